"""Follows jobs by their event log, and checks that against queue and history now and then."""

import time
from collections.abc import Collection, Mapping

import msgspec
from msgspec.structs import replace

from tardis_condor.condor.event_log import Event, Position, read_log
from tardis_condor.errors import TardisCondorError
from tardis_condor.jobs.schedd import Schedd, Tag, note
from tardis_condor.jobs.state import JobAd, JobId, JobState, JobStatus, after_event

RECONCILE_INTERVAL = 30
INTERVAL_WITHOUT_LOG = 2


class Progress(msgspec.Struct, omit_defaults=True):
    """All that a later process needs to go on tracking."""

    jobs: dict[str, JobStatus] = {}
    position: Position = Position()


class Tracker:
    def __init__(self, schedd: Schedd, tag: Tag, log: str, progress: Progress) -> None:
        self.progress = progress
        self.problem: str | None = None  # why the last reconciliation failed
        self._schedd, self._tag, self._log = schedd, tag, log
        self._keys = {status.id[1:]: key for key, status in progress.jobs.items()}
        self._foreign: set[tuple[int, int]] = set()
        self._changed: set[str] = set()
        self._reconciled_at = time.monotonic()

    def track(self, key: str, job: JobId) -> None:
        self.progress.jobs[key] = JobStatus(job)
        self._keys[job[1:]] = key
        self._changed.add(key)

    async def logged(self, keys: Collection[str]) -> dict[str, JobId]:
        """Those of `keys` whose submission is in the log."""
        name, wanted = await self._schedd.name(), {note(self._tag, key): key for key in keys}
        return {
            wanted[event.log_notes]: JobId(name, event.cluster, event.proc)
            async for piece in read_log(self._schedd.files, self._log, Position())
            for event in piece.events
            if event.log_notes in wanted and not self._schedd.target.spool
        }

    async def adopt(self, jobs: Mapping[str, JobId]) -> None:
        """Track jobs whose events we have passed over already."""
        logged = not self._schedd.target.spool
        if logged:
            await self._read_log()
        for key, job in jobs.items():
            self.track(key, job)
        if logged:
            numbers = {job[1:] for job in jobs.values()}
            async for piece in read_log(self._schedd.files, self._log, Position()):
                for event in piece.events:
                    if (event.cluster, event.proc) in numbers:
                        self._apply(event)
        await self.reconcile()

    async def poll(self, *, reconcile: bool = False) -> set[str]:
        """The keys of the jobs that changed. While the schedd is away, jobs stay as they were."""
        spooled = self._schedd.target.spool  # then the log is out of reach, in the spool
        interval = INTERVAL_WITHOUT_LOG if spooled or self.problem else RECONCILE_INTERVAL
        try:
            has_gap = not spooled and await self._read_log()
            if reconcile or has_gap or time.monotonic() - self._reconciled_at > interval:
                self._reconciled_at = time.monotonic()
                await self.reconcile()
                self.problem = None
        except TardisCondorError as error:
            self.problem = str(error)
        changed, self._changed = self._changed, set()
        return changed

    async def reconcile(self) -> None:
        """Take the schedd's word for every job that has not ended."""
        open_jobs = {each.id: key for key, each in self.progress.jobs.items() if not each.ended}
        if not open_jobs:
            return
        ads = {ad.status.id: ad for ad in await self._schedd.queue(self._tag)}
        if completed := [job for job, ad in ads.items() if ad.awaits_fetch and job in open_jobs]:
            await self._schedd.fetch_output(self._tag, completed)
        if self._schedd.target.spool:
            done = (job for job, ad in ads.items() if ad.status.state is JobState.COMPLETED)
            if fetched := [job for job in done if job in open_jobs]:
                await self._schedd.remove(self._tag, fetched)
        if departed := [job for job in open_jobs if job not in ads]:
            ads |= {ad.status.id: ad for ad in await self._schedd.history(self._tag, departed)}
        before = dict(self.progress.jobs)
        if not self._schedd.target.spool:
            await self._read_log()
        for job, key in open_jobs.items():
            known, ad = self.progress.jobs[key], ads.get(job)
            # An event that has just come in may be newer than the ad, unless that is final.
            if known is before[key] or (not known.ended and ad and ad.status.ended):
                self._update(key, _merged(known, ad))

    async def _read_log(self) -> bool:
        """True if events may have been lost."""
        has_gap = False
        async for piece in read_log(self._schedd.files, self._log, self.progress.position):
            self.progress.position = piece.position
            has_gap |= piece.has_gap
            for event in piece.events:
                self._apply(event)
        return has_gap

    def _apply(self, event: Event) -> None:
        number = event.cluster, event.proc
        if (key := self._keys.get(number)) is None:
            return
        if event.event_type_number == 0:  # a stale or shared log may have another job by this id
            ours = event.log_notes == note(self._tag, key)
            (self._foreign.discard if ours else self._foreign.add)(number)
        elif number not in self._foreign and not self.progress.jobs[key].ended:
            self._update(key, after_event(self.progress.jobs[key], event))

    def _update(self, key: str, status: JobStatus) -> None:
        if status != self.progress.jobs[key]:
            self.progress.jobs[key] = status
            self._changed.add(key)


def _merged(known: JobStatus, ad: JobAd | None) -> JobStatus:
    if ad is None:
        reason = "neither the queue, the history nor the event log tell what became of it"
        return replace(known, state=JobState.MISSING, reason=reason)
    status = ad.status
    # An ad counts a start as soon as a shadow exists, and the log will count that one again.
    starts = max(known.starts, status.starts - (status.state is JobState.RUNNING))
    reason = status.reason or (known.reason if status.state is known.state else "")
    evictions = max(status.evictions, known.evictions)
    return replace(status, starts=starts, evictions=evictions, reason=reason)
