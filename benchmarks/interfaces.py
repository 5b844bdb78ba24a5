"""The HTTP API, the page and the CLI."""

import asyncio
import itertools
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measure import Row, worst_while
from tardis_condor.sandbox import wait_until
from tardis_condor.sandbox.folder import free_port
from tardis_condor.sandbox.service import Daemon

BARE_SERVER = """
import sys
from aiohttp import web
async def handle(request):
    return web.Response(body=b"{}", content_type="application/json")
app = web.Application()
app.router.add_get("/v1/machines/{uuid}", handle)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None)
"""


class Client:
    """As little work as possible on our side, so that the server is what is measured."""

    def __init__(self, port):
        self._port, self._streams = port, None

    async def get(self, path):
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        reader, writer = self._streams
        writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        await reader.readexactly(int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0]))


async def rate(port, uuids, requests=6000):
    paths = (f"/v1/machines/{uuid}" for uuid in itertools.islice(itertools.cycle(uuids), requests))

    async def work(client):
        for path in paths:
            await client.get(path)

    start = time.perf_counter()
    await asyncio.gather(*(work(Client(port)) for _ in range(16)))
    return requests / (time.perf_counter() - start)


def timed(*argv, rounds=3):
    def once():
        start = time.perf_counter()
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(rounds))


def fetch(url):
    script = (
        f"import urllib.request as u; u.build_opener(u.ProxyHandler({{}})).open({url!r}).read()"
    )
    return asyncio.to_thread(subprocess.run, [sys.executable, "-c", script], check=True)


CLI = Path(sys.executable).with_name("tardis-condor")


async def http(population):
    pool, port = population.pool, free_port()
    daemon = Daemon(pool, f"daemon{population.size}", BatchSystem={"max_age": "10h"}).start()
    log = pool.path / "bare.log"
    bare = pool.sandbox.spawn([sys.executable, "-u", "-c", BARE_SERVER, str(port)], log=log)
    wait_until(lambda: "Running" in log.read_text(), "the bare server")
    client, one = Client(daemon.port), f"/v1/machines/{population.uuids[0]}"
    await client.get(one)
    rates = [
        [await rate(each, population.uuids) for each in (daemon.port, port)] for _ in range(21)
    ]
    bare.kill()
    ours, theirs = map(statistics.median, zip(*rates, strict=True))
    yield Row("HTTP lookups (peer: bare aiohttp)", ours, theirs, "/s", goal=0.7)
    listing = fetch(f"{daemon.url}/v1/machines")
    yield Row(
        "Worst lookup during a full listing", await worst_while(listing, lambda: client.get(one))
    )
    for name, path in ("Status page", "/?sort=allocation"), ("Metrics", "/metrics"):
        start = time.perf_counter()
        await client.get(path)
        yield Row(name, time.perf_counter() - start)
    yield Row("`status`", timed(CLI, "status", "-c", daemon.config))
    yield Row("`status UUID`", timed(CLI, "status", population.uuids[0], "-c", daemon.config))
    daemon.stop()


async def start_up(sandbox):
    commands = [sys.executable, "-c", ""], [CLI, "--help"]
    times = [[timed(*each, rounds=1) for each in commands] for _ in range(41)]
    bare, ours = map(statistics.median, zip(*times, strict=True))
    yield Row("`--help` (peer: bare interpreter)", ours, bare, goal=0.2)
