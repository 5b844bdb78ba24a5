"""Helpers that several test modules share."""

import asyncio
import inspect
import time

import psutil

from tardis_condor import HTCondorAdapter, StatusUnknown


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


def adapter_for(pool, executor=None, **settings):
    """Refreshes often and gives up on a drone quickly, so that a wrong answer would show."""
    defaults = {"max_age": 0.3, "absence_grace": 0.5}
    return HTCondorAdapter(executor or pool.executor(), **defaults | settings)


async def status_of(adapter, uuid):
    try:
        return (await adapter.get_machine_status(uuid)).name
    except StatusUnknown:
        return "Unknown"


async def reaches(adapter, uuid, status):
    async def reached():
        return await status_of(adapter, uuid) == status

    await eventually(reached)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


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
