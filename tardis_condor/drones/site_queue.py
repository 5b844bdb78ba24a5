"""One schedd of a site: its pilots as last seen, and the commands that change them."""

import asyncio
import functools
import logging
import math
import posixpath
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

from tardis_condor.condor import classad, submit_language
from tardis_condor.condor.pool_access import rows
from tardis_condor.drones.model import Drone, Pilot
from tardis_condor.drones.pilot import PilotKit, pilot_commands
from tardis_condor.drones.settings import FleetSettings, Kind, MachineType, Site
from tardis_condor.errors import TardisCondorError
from tardis_condor.executors import Executor
from tardis_condor.jobs import JobId, JobState, Schedd
from tardis_condor.jobs.schedd import TAG, Tag, among_each
from tardis_condor.jobs.state import KEY, SPOOLING, state_of
from tardis_condor.text import one_line

logger = logging.getLogger(__name__)

_TYPE = "TardisCondorType"
_SITE = "TardisCondorSite"
_OVERLAY = "TardisCondorOverlay"
_UNTAGGED = f"{TAG} =?= undefined"
_LAUNCH = (
    "strcat(" + ", ".join(f'({a} ?: "")' for a in ("Env", "Environment", "Args", "Arguments")) + ")"
)
_COLUMNS = [
    "ClusterId",
    "ProcId",
    KEY,
    _TYPE,
    _OVERLAY,
    "JobStatus",
    "NumShadowStarts",  # NumJobStarts reaches the schedd minutes late
    "HoldReasonCode",
    "HoldReason",
]


class SiteQueue:
    """Does one thing at a time, so `pilots` is never older than our last change to the queue."""

    def __init__(
        self,
        site: Site,
        machines: Sequence[MachineType],
        executor: Executor,
        owner: str,
        local_folder: str,
    ) -> None:
        self.site = site
        self.pilots: Mapping[str, Pilot] | None = None
        self.error: str | None = None
        self.task: asyncio.Task[None] | None = None
        self.machines = {machine.kind: machine for machine in machines}
        self._schedds = {
            machine.kind: Schedd(
                executor,
                **machine.target._asdict(),
                timeout=site.timeout,
                submit_options=machine.submit_options,
            )
            for machine in machines
        }
        self._schedd = next(iter(self._schedds.values()))
        self._owner, self._local_folder = owner, local_folder
        self._ours = f"{classad.equals(TAG, owner)} && {classad.equals(_SITE, site.name)}"
        self._polled_at = -math.inf

    def poll_if_due(self, untagged: Callable[[], Sequence[Drone]]) -> None:
        due = time.monotonic() - self._polled_at >= self.site.heartbeat
        if (self.task is None or self.task.done()) and (due or self.pilots is None):
            self.task = asyncio.create_task(self.poll(untagged()))

    def change(self, work: Callable[[], Awaitable[None]]) -> None:
        async def after_polling(earlier: asyncio.Task[None] | None) -> None:
            if earlier:
                await earlier
            self.pilots = None
            try:
                await work()
            except Exception:  # the next look at the queue tells what came of it
                logger.exception("commands to site %s failed", self.site.name)

        self.pilots = None
        self.task = asyncio.create_task(after_polling(self.task))

    async def poll(self, untagged: Sequence[Drone] = ()) -> None:
        self._polled_at = time.monotonic()
        try:
            table = await self._schedd.access.queue(self._ours, _COLUMNS)
            pilots = await asyncio.to_thread(self._read, table)
            pilots |= await self._adopted(untagged) if untagged else {}
        except TardisCondorError as error:
            if self.error is None:
                logger.warning("site %s does not answer: %s", self.site.name, error)
            self.pilots, self.error = None, str(error)
        else:
            if self.error is not None:
                logger.info("site %s answers", self.site.name)
            self.pilots, self.error = pilots, None

    def _read(self, table: bytes) -> dict[str, Pilot]:
        return {classad.read_text(cells[2]) or "": self._pilot(cells) for cells in rows(table)}

    def _pilot(self, cells: Sequence[bytes]) -> Pilot:
        cluster, proc, _key, machine_type, overlay, status, starts, hold_code, why = cells
        state = state_of(status)
        return Pilot(
            (int(cluster), int(proc)),
            state,
            Kind(self.site.name, classad.read_text(machine_type) or ""),
            int(starts) if starts.isdigit() else 0,
            hold_code == b"%d" % SPOOLING,
            one_line(classad.read_text(why) or "") if state is JobState.HELD else "",
            _addresses(overlay),
        )

    async def _adopted(self, drones: Sequence[Drone]) -> dict[str, Pilot]:
        """TARDIS's pilots have no tag, and a job id may be reused, so look for the drone's id."""
        by_job = {drone.job: drone.uuid for drone in drones}
        clusters = [job[0] for job in by_job if job]
        table = await self._schedd.access.queue(
            f'{_UNTAGGED} && ClusterId >= {min(clusters)} && ClusterId <= {max(clusters)} && regexp("uuid=", {_LAUNCH}, "i")',
            [*_COLUMNS, _LAUNCH],
        )
        pilots = ((self._pilot(cells), launch) for *cells, launch in rows(table))
        return {
            uuid: pilot
            for pilot, launch in pilots
            if (uuid := by_job.get(pilot.job)) and uuid in (classad.read_text(launch) or "")
        }

    async def submit(
        self, kind: Kind, uuids: Sequence[str], collectors: list[str], kit: PilotKit
    ) -> dict[str, JobId]:
        machine, schedd = self.machines[kind], self._schedds[kind]
        marks = {
            f"My.{_OVERLAY}": submit_language.string(" ".join(sorted(collectors))),
            f"My.{_SITE}": submit_language.string(kind.site),
            f"My.{_TYPE}": submit_language.string(kind.machine_type),
        }
        jobs = dict.fromkeys(uuids, marks)
        if machine.jdl is None:
            folder = self._local_folder
            if not schedd.files.is_local:
                home = await schedd.files.working_directory()
                folder = posixpath.join(home, ".tardis-condor", self._owner)
            await schedd.files.make_folders([folder])
            await schedd.files.write(folder, await kit.files(collectors))
            jobs = {uuid: pilot_commands(machine, folder, uuid) | marks for uuid in uuids}
        return await schedd.submit(Tag(self._owner, time.time()), jobs, machine.jdl or "")

    async def remove(self, drones: Sequence[Drone], *, even_if_running: bool) -> None:
        """The schedd itself checks that a pilot has not started since we looked."""
        guard = "true" if even_if_running else "member(JobStatus, {1, 4, 5})"
        for ownership, untagged in (self._ours, False), (_UNTAGGED, True):
            ids = [
                JobId("", *each.job) for each in drones if each.job and each.untagged is untagged
            ]
            for constraint in among_each(ids):
                await self._schedd.access.remove(f"{ownership} && {guard} && {constraint}")

    async def aclose(self) -> None:
        await self._schedd.aclose()


@functools.lru_cache(64)  # pilots share it
def _addresses(cell: bytes) -> frozenset[str]:
    return frozenset((classad.read_text(cell) or "").split())


def open_queues(settings: FleetSettings, owner: str, local_folder: str) -> dict[str, SiteQueue]:
    executors = {name: site.executor() for name, site in settings.sites.items()}
    machines: dict[str, list[MachineType]] = {}
    for machine in settings.types.values():
        machines.setdefault(machine.queue, []).append(machine)
    return {
        name: SiteQueue(settings.sites[site], each, executors[site], owner, local_folder)
        for name, each in machines.items()
        for site in [each[0].kind.site]
    }
