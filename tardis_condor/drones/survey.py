"""Gathers the facts of one pass. A party that is slow is in doubt; it holds up nobody else."""

import asyncio
import math
import time
from collections.abc import Collection, Mapping
from functools import partial

from tardis_condor.condor import classad
from tardis_condor.condor.pool_access import rows
from tardis_condor.drones.backlog import BacklogReader
from tardis_condor.drones.model import Backlog, Drone, Facts, Phase, Seen
from tardis_condor.drones.site_queue import SiteQueue
from tardis_condor.overlay import slot_table
from tardis_condor.overlay.adapter import HTCondorAdapter
from tardis_condor.tasks import cancel_all, together

PATIENCE = 2
DUTY = 5  # a large query is repeated no sooner than this many times its duration
_BACKLOG_KEEPS = 60
_IDS_PER_QUERY = 500
_MOVING = (Phase.STARTING, Phase.DRAINING, Phase.LEAVING)
_EPOCH = time.time() - time.monotonic()


def clock() -> float:
    """Unix time as of our start, which then goes on steadily whatever is done to the wall clock."""
    return _EPOCH + time.monotonic()


class Survey:
    def __init__(
        self, adapter: HTCondorAdapter, queues: Mapping[str, SiteQueue], backlog: BacklogReader
    ) -> None:
        self._adapter, self._queues, self.reader = adapter, queues, backlog
        self._backlog: Backlog | None = None
        self._backlog_due = self._backlog_expiry = -math.inf
        self._reading: asyncio.Task[None] | None = None
        self._refreshing: asyncio.Task[bool] | None = None

    async def facts(self, drones: Collection[Drone]) -> Facts:
        cache = self._adapter.cache
        for name, queue in self._queues.items():
            queue.poll_if_due(partial(self._untagged, drones, name))
        if _is_free(self._reading) and time.monotonic() >= self._backlog_due:
            self._reading = asyncio.create_task(self._read_backlog())
        # `max_age` suits drones at rest. One that is coming or going is watched at every pass.
        rested = time.monotonic() - cache.snapshot.at >= DUTY * cache.last_duration
        moving = any(drone.phase in _MOVING and drone.queue in self._queues for drone in drones)
        if _is_free(self._refreshing) and moving and rested and cache.snapshot.answering():
            self._refreshing = asyncio.create_task(cache.refresh())
        tasks = [self._reading, self._refreshing, *(queue.task for queue in self._queues.values())]
        done, _ = await asyncio.wait(filter(None, tasks), timeout=PATIENCE)
        for task in done:
            task.result()
        return Facts(
            now=clock(),
            queues={name: q.pilots for name, q in self._queues.items() if q.pilots is not None},
            seen=self._seen,
            overlay_answers=self._adapter.report.is_fresh(),
            collectors=frozenset(cache.snapshot.collectors),
            watched_since=self._watched_since(),
            warmup=cache.settings.collector_warmup,
            backlog=self._backlog if time.monotonic() < self._backlog_expiry else None,
        )

    async def in_use(self, uuids: list[str]) -> set[str]:
        """The last look before a running pilot is removed, at slots of every type and as of now."""
        busy = '(State =!= "Drained" || Activity =!= "Idle" || (NumDynamicSlots ?: 0) > 0)'
        cache, found = self._adapter.cache, set()
        if not (collectors := cache.snapshot.answering()):
            return set(uuids)
        for start in range(0, len(uuids), _IDS_PER_QUERY):
            chosen = classad.any_of(
                classad.equals(slot_table.ID, uuid)
                for uuid in uuids[start : start + _IDS_PER_QUERY]
            )
            queries = (
                cache.access.query("slot", c, f"{busy} && {chosen}", slot_table.ID_COLUMNS)
                for c in collectors
            )
            for table in await together(*queries):
                found |= {slot_table.read_id(*cells) for cells in rows(table)}
        return found

    async def aclose(self) -> None:
        await cancel_all([self._reading, self._refreshing])
        await self.reader.aclose()

    def _untagged(self, drones: Collection[Drone], name: str) -> list[Drone]:
        """TARDIS's pilots that may be in this queue, perhaps under an earlier name of its schedd."""
        kinds = self._queues[name].machines
        return [d for d in drones if d.untagged and (d.queue == name or d.kind in kinds)]

    def _watched_since(self) -> float:
        """A drone may report to just one collector, so each has to vouch for itself."""
        cache = self._adapter.cache
        collectors = cache.snapshot.collectors.values()
        if not collectors or not all(each.reply for each in collectors):
            return math.inf
        young = (each for each in collectors if not each.was_warm(cache.settings.collector_warmup))
        return _EPOCH + max((each.born for each in young), default=-math.inf)

    def _seen(self, uuid: str) -> Seen:
        status, rule, drone, _ = self._adapter.cache.verdict(uuid)
        drainer = self._adapter.drainer
        status = status and drainer.corrected(uuid, status)
        return Seen(rule, status, drone.load if drone else None, drainer.is_pending(uuid))

    async def _read_backlog(self) -> None:
        started = time.monotonic()
        await self._adapter.cache.ready()
        self._backlog = await self.reader.read()
        took = time.monotonic() - started
        self._backlog_due = started + DUTY * min(took, PATIENCE)
        self._backlog_expiry = time.monotonic() + took + _BACKLOG_KEEPS


def _is_free(task: asyncio.Task[object] | None) -> bool:
    return task is None or task.done()
