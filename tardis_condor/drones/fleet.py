"""The reconcile loop: gather facts, decide, record, act."""

import asyncio
import hashlib
import logging
import socket
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from tardis_condor.drones.backlog import BacklogReader
from tardis_condor.drones.health import Breaker
from tardis_condor.drones.journal import Journal
from tardis_condor.drones.model import Action, Drone, State, Verb
from tardis_condor.drones.pilot import PilotKit
from tardis_condor.drones.policy import decide
from tardis_condor.drones.pools import FleetPool
from tardis_condor.drones.registry import FILE_NAME, Registry
from tardis_condor.drones.settings import FleetSettings, Kind
from tardis_condor.drones.site_queue import SiteQueue, open_queues
from tardis_condor.drones.survey import Survey, clock
from tardis_condor.errors import OutcomeUnknown, TardisCondorError
from tardis_condor.overlay.adapter import HTCondorAdapter
from tardis_condor.tasks import cancel_all

logger = logging.getLogger(__name__)

_STUCK_AFTER = 120


class Fleet:
    """The caller holds `state_dir`, unless this is a `dry_run`, which changes nothing anywhere."""

    def __init__(
        self, adapter: HTCondorAdapter, pool: FleetPool, state_dir: Path, *, dry_run: bool = False
    ) -> None:
        self.pool, self.journal = pool, Journal(dry_run=dry_run)
        self._adapter, self._state_dir, self._dry_run = adapter, state_dir, dry_run
        self._last_pass = time.monotonic()
        self._turn = asyncio.Lock()

    async def __aenter__(self) -> Self:
        # Derived, so that our pilots are found again even if the state folder is lost.
        origin = ascii([socket.gethostname(), str(self._state_dir.resolve())])
        owner = self.pool.settings.scaling.owner or hashlib.sha256(origin.encode()).hexdigest()[:24]
        self._registry = Registry(self._state_dir / FILE_NAME, owner, rehearsal=self._dry_run)
        self.state = self._registry.restore(self.pool.settings, clock())
        self.pool.update(self.state, None)
        self._connect(self._open_queues(self.pool.settings))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._disconnect()
        self._registry.close()

    async def run(self) -> None:
        while True:
            started = time.monotonic()
            try:
                await self.reconcile()
            except TardisCondorError as error:
                self.journal.problem(f"nothing is done: {error}")
            interval = self.pool.settings.scaling.interval
            await asyncio.sleep(max(interval - (time.monotonic() - started), interval / 4))

    def is_alive(self) -> bool:
        return (
            time.monotonic() - self._last_pass < self.pool.settings.scaling.interval + _STUCK_AFTER
        )

    async def reconfigure(self, settings: FleetSettings) -> None:
        queues = self._open_queues(settings)
        async with self._turn:
            await self._disconnect()
            self.pool.configure(settings)
            self._connect(queues)

    async def reconcile(self) -> None:
        """One pass. Its commands go on in the background."""
        async with self._turn:
            facts = await self.survey.facts(self.state.drones.values())
            self._last_pass = time.monotonic()
            decision = decide(self.state, facts, self.pool)
            if self._dry_run:
                self.journal.record(self.state, decision)
                self.state = _without_acting(self.state, decision.state, decision.actions)
                return
            self._registry.save(decision.state.drones)  # before any pilot is submitted
            self.journal.record(self.state, decision)
            self.state = decision.state
            by_queue: dict[str, list[Action]] = {}
            for action in decision.actions:
                if action.verb is Verb.DRAIN:
                    self._adapter.drainer.start(action.drone.uuid)
                else:
                    by_queue.setdefault(action.drone.queue, []).append(action)
            for name, actions in by_queue.items():
                self.queues[name].change(partial(self._act, self.queues[name], actions))

    async def _act(self, queue: SiteQueue, actions: Sequence[Action]) -> None:
        drones = {verb: [each.drone for each in actions if each.verb is verb] for verb in Verb}
        for kind in dict.fromkeys(drone.kind for drone in drones[Verb.SUBMIT]):
            uuids = [drone.uuid for drone in drones[Verb.SUBMIT] if drone.kind == kind]
            for start in range(0, len(uuids), queue.site.bulk_size):
                await self._submit(queue, kind, uuids[start : start + queue.site.bulk_size])
        try:
            await queue.remove(drones[Verb.WITHDRAW], even_if_running=False)
        except TardisCondorError as error:
            site = queue.site.name
            self.journal.problem(f"pilots at {site} stay, perhaps as they have started: {error}")
        if running := drones[Verb.REMOVE]:
            try:
                in_use = await self.survey.in_use([drone.uuid for drone in running])
                for uuid in in_use:
                    self.journal.problem(f"drone {uuid} stays: it has a slot that is not drained")
                empty = [drone for drone in running if drone.uuid not in in_use]
                await queue.remove(empty, even_if_running=True)
            except TardisCondorError as error:
                self.journal.problem(f"cannot remove pilots at {queue.site.name}: {error}")

    async def _submit(self, queue: SiteQueue, kind: Kind, uuids: Sequence[str]) -> None:
        snapshot = self._adapter.cache.snapshot
        collectors = list(dict.fromkeys([*snapshot.answering(), *snapshot.collectors]))
        try:
            ids = await queue.submit(kind, uuids, collectors, self._kit)
        except (TardisCondorError, OSError) as error:
            cause = f"cannot submit to {kind}: {error}"
            self.journal.problem(cause)
            breaker = self.state.breakers.get(kind.site, Breaker())
            breakers = {
                **self.state.breakers,
                kind.site: breaker.failed(cause, clock(), self.pool.settings.scaling),
            }
            # After an unknown outcome the records stay and count, until the queue tells.
            refused = () if isinstance(error, OutcomeUnknown) else set(uuids)
            drones = {uuid: d for uuid, d in self.state.drones.items() if uuid not in refused}
            self.state = self.state._replace(drones=drones, breakers=breakers)
        else:
            known = self.state.drones
            placed = {uuid: replace(known[uuid], job=job[1:]) for uuid, job in ids.items()}
            self.state = self.state._replace(drones={**known, **placed})

    def _open_queues(self, settings: FleetSettings) -> dict[str, SiteQueue]:
        return open_queues(settings, self._registry.owner, str(self._state_dir / "pilot"))

    def _connect(self, queues: dict[str, SiteQueue]) -> None:
        adapter, settings = self._adapter, self.pool.settings
        self.queues = queues
        self.survey = Survey(
            adapter, queues, BacklogReader(adapter.cache, adapter.executor, settings)
        )
        self._kit = PilotKit(settings, adapter.executor, adapter.cache.settings.timeout)

    async def _disconnect(self) -> None:
        await cancel_all(queue.task for queue in self.queues.values())
        await self.survey.aclose()
        for queue in self.queues.values():
            await queue.aclose()


def _without_acting(before: State, after: State, actions: Sequence[Action]) -> State:
    """So that the next pass comes to the same decisions."""
    drones: dict[str, Drone] = dict(after.drones)
    for _, drone, _ in actions:
        if drone.uuid in before.drones:
            drones[drone.uuid] = before.drones[drone.uuid]
        else:
            del drones[drone.uuid]
    return before._replace(drones=drones)
