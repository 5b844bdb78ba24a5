"""Helpers that several test modules share."""

import asyncio
import inspect
import time


async def eventually(condition, timeout=90):
    """The first true value of `condition`, which may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"still false after {timeout}s"
        await asyncio.sleep(0.1)


class Recorder:
    """An executor that notes the commands it passes on."""

    def __init__(self, executor):
        self.executor = executor
        self.commands = []
        self.running = self.most_running = 0

    async def run(self, argv, **options):
        self.commands.append(list(argv))
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            return await self.executor.run(argv, **options)
        finally:
            self.running -= 1

    async def aclose(self):
        await self.executor.aclose()
