"""Reads the overlay's idle jobs, and the free capacity of our drones."""

import asyncio
import logging
import math
import time
from collections import Counter

from tardis_condor.condor import classad
from tardis_condor.condor.backends import open_schedd
from tardis_condor.condor.pool_access import rows
from tardis_condor.condor.schedd_access import ScheddAccess, Target
from tardis_condor.drones.model import Backlog, JobGroup
from tardis_condor.drones.pilot_token import LAST_START
from tardis_condor.drones.settings import FleetSettings, Size
from tardis_condor.errors import TardisCondorError
from tardis_condor.executors import Executor
from tardis_condor.overlay import slot_table
from tardis_condor.overlay.cache import CacheMap
from tardis_condor.tasks import cancel_all, together
from tardis_condor.text import printable

logger = logging.getLogger(__name__)

# Scheduler, grid and local universe jobs need no slot.
IDLE = "JobStatus == 1 && !member(JobUniverse, {7, 9, 12})"
_MEMORY_STEP = 128  # a startd rounds requests up to this
_PATIENCE = 1.5
_SCHEDD_MEMORY = 900  # a schedd's ad is missing for a while after a collector restart
_WRITE_OFF_AFTER = 900

_Free = dict[str, list[Size]]


class BacklogReader:
    def __init__(self, cache: CacheMap, executor: Executor, settings: FleetSettings) -> None:
        self.problems: dict[str, str] = {}  # by schedd
        self._cache, self._executor, self._types = cache, executor, settings.types
        self._listed_at: dict[str, float] = {}
        self._failing_since: dict[str, float] = {}
        self._access: dict[tuple[str, str], ScheddAccess] = {}
        self._columns = [
            *("ClusterId", "RequestCpus", "RequestMemory", "RequestGPUs"),
            "RequestDisk",
            *(
                f"({each.constraint}) =?= true" if each.constraint else "true"
                for each in settings.types.values()
            ),
        ]
        self._had_jobs = True
        self._asking: dict[str, tuple[asyncio.Task[list[JobGroup] | None], _Free | None]] = {}

    async def read(self) -> Backlog | None:
        collectors = list(self._cache.snapshot.answering())
        try:
            await together(*map(self._discover, collectors))
            # Capacity first: a job that starts in between is then missed, not counted twice.
            free = await self._free() if self._had_jobs and collectors else None
        except TardisCondorError:
            return None
        if not collectors:
            return None
        for name in self._listed_at.keys() - self._asking.keys():
            self._asking[name] = asyncio.create_task(self._groups(name, collectors[0])), free
        if self._asking:  # a slow schedd's answer is taken up by a later call
            await asyncio.wait([task for task, _ in self._asking.values()], timeout=_PATIENCE)
        answers = [
            self._asking.pop(name) for name, (task, _) in list(self._asking.items()) if task.done()
        ]
        groups = [group for task, _ in answers for group in task.result() or ()]
        # Capacity as it was before the oldest of these answers.
        free = next((earlier for task, earlier in answers if task.result()), free)
        had_jobs, self._had_jobs = self._had_jobs, bool(groups or self._asking)
        if groups and not had_jobs:
            return await self.read()
        silent = self._asking.keys() | self.problems.keys()
        return Backlog(groups, free or {}, complete=all(map(self._is_written_off, silent)))

    def _is_written_off(self, schedd: str) -> bool:
        """One that refuses us for good must not keep pilots coming for jobs that it may have."""
        since = self._failing_since.get(schedd, math.inf)
        return time.monotonic() - since > _WRITE_OFF_AFTER

    async def read_patiently(self) -> Backlog | None:
        """Until every schedd has answered or failed once."""
        while (backlog := await self.read()) and self._asking.keys() - self.problems.keys():
            pass
        return backlog

    async def aclose(self) -> None:
        await cancel_all(task for task, _ in self._asking.values())
        for access in self._access.values():
            await access.aclose()

    async def _discover(self, collector: str) -> None:
        table = await self._cache.access.query("schedd", collector, "true", ["Name", "MyType"])
        now = time.monotonic()
        names = filter(None, (classad.read_text(name) for name, _ in rows(table)))
        self._listed_at = {
            **{name: at for name, at in self._listed_at.items() if now - at < _SCHEDD_MEMORY},
            **{name: now for name in names if not name.startswith("-")},
        }
        for name in self.problems.keys() - self._listed_at.keys():
            del self.problems[name], self._failing_since[name]

    async def _free(self) -> _Free:
        columns = [*slot_table.ID_COLUMNS, LAST_START, "Cpus", "Memory", "GPUs"]
        free: dict[str, list[Size]] = {}
        for collector in self._cache.snapshot.answering():
            table = await self._cache.access.query(
                "slot", collector, self._cache.reader.constraint, columns
            )
            found: dict[str, list[Size]] = {}
            for uuid, machine, last_start, *amounts in rows(table):
                size = Size(*(classad.read_number(cell) or 0 for cell in amounts))
                if (
                    moment := classad.read_number(last_start)
                ) is not None and moment <= time.time():
                    size = Size(0, 0)
                found.setdefault(slot_table.read_id(uuid, machine), []).append(size)
            free = found | free
        return free

    async def _groups(self, name: str, collector: str) -> list[JobGroup] | None:
        if (name, collector) not in self._access:
            settings = self._cache.settings
            self._access[name, collector] = open_schedd(
                settings.access, self._executor, settings.timeout, Target(name, collector)
            )
        try:
            table = await self._access[name, collector].queue(IDLE, self._columns)
        except TardisCondorError as error:
            if name not in self.problems:
                logger.warning("cannot read the idle jobs of schedd %s: %s", printable(name), error)
                self._failing_since[name] = time.monotonic()
            self.problems[name] = str(error)
            return None
        self.problems.pop(name, None)
        self._failing_since.pop(name, None)
        groups = (self._group(name, line, n) for line, n in Counter(table.splitlines()).items())
        return [group for group in groups if group.kinds]

    def _group(self, schedd: str, line: bytes, number: int) -> JobGroup:
        cluster, *cells = line.split(b"\t")
        cores, memory, gpus, disk = (max(0, classad.read_number(cell) or 0) for cell in cells[:4])
        size = Size(max(1, cores), max(1, math.ceil(memory / _MEMORY_STEP)) * _MEMORY_STEP, gpus)
        kinds = frozenset(
            machine.kind
            for machine, allowed in zip(self._types.values(), cells[4:], strict=True)
            if allowed == b"true" and machine.size.holds(size) and disk <= (machine.disk or disk)
        )
        return JobGroup((schedd, int(cluster)), size, kinds, number)
