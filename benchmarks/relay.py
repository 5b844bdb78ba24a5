"""A loopback relay that delays each direction by 25 ms, and counts the bytes to the client."""

import asyncio
import multiprocessing
from contextlib import contextmanager

from tardis_condor.sandbox.folder import free_port

DELAY = 0.025


@contextmanager
def relay(target_port):
    context = multiprocessing.get_context("spawn")
    port, received, ready = free_port(), context.Value("q", 0), context.Event()
    process = context.Process(target=_run, args=[port, target_port, received, ready], daemon=True)
    process.start()
    ready.wait()
    try:
        yield port, received
    finally:
        process.kill()


def _run(port, target_port, received, ready):
    async def pump(reader, writer, counter):
        line = asyncio.Queue()

        async def deliver():
            while (item := await line.get())[1]:
                await asyncio.sleep(item[0] - loop.time())
                writer.write(item[1])
            writer.close()

        loop, delivery, data = asyncio.get_running_loop(), asyncio.create_task(deliver()), True
        while data:
            data = await reader.read(2**20)
            if counter:
                counter.value += len(data)
            line.put_nowait((loop.time() + DELAY, data))
        await delivery

    async def connect(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target_port)
        pumps = pump(reader, far_writer, None), pump(far_reader, writer, received)
        await asyncio.gather(*pumps, return_exceptions=True)

    async def serve():
        server = await asyncio.start_server(connect, "127.0.0.1", port)
        ready.set()
        await server.serve_forever()

    asyncio.run(serve())
