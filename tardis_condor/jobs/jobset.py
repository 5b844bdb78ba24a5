"""Named jobs that share a tag, a folder and an event log."""

import asyncio
import enum
import posixpath
import secrets
import time
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from tardis_condor.errors import TardisCondorError
from tardis_condor.jobs.plan import Plan
from tardis_condor.jobs.schedd import Schedd, Tag, descriptions
from tardis_condor.jobs.spec import JobSpec
from tardis_condor.jobs.state import JobId, JobState, JobStatus
from tardis_condor.jobs.tracker import Progress, Tracker
from tardis_condor.units import MB, parse_size


class Cancellation(enum.StrEnum):
    CANCELLED = "cancelled"
    ALREADY_ENDED = "already_ended"
    FAILED = "failed"  # it is still there, or the schedd cannot be asked


def new_tag() -> Tag:
    return Tag(secrets.token_hex(12), time.time())


class JobSet:
    """`folder` is an absolute path on the submit host. To go on in a later process, store the
    `tag` before submitting, and pass it back with the last `progress`. A `fresh` tag has not been
    used, which saves looking for its jobs.
    """

    def __init__(
        self,
        schedd: Schedd,
        folder: str | Path,
        *,
        tag: Tag | None = None,
        progress: Progress | None = None,
        fresh: bool = False,
        max_memory: str | int | None = None,
    ) -> None:
        self.schedd, self.folder, self.tag = schedd, str(folder), tag or new_tag()
        self._log = posixpath.join(self.folder, "events.log")
        self._tracker = Tracker(schedd, self.tag, self._log, progress or Progress())
        self._max_memory = None if max_memory is None else parse_size(str(max_memory), MB)
        # The keys that may be in the schedd without our knowing; None if any may.
        self._may_have_submitted: set[str] | None = None if tag and not fresh else set()
        self._turn = asyncio.Lock()  # an event must not be read before its job's id is known

    @property
    def progress(self) -> Progress:
        return self._tracker.progress

    @property
    def jobs(self) -> Mapping[str, JobStatus]:
        """Each job's status as of the last `poll`."""
        return self._tracker.progress.jobs

    @property
    def problem(self) -> str | None:
        """Why the schedd could not be asked last time, if so."""
        return self._tracker.problem

    async def plan(self, specs: Mapping[str, JobSpec], later: Collection[str] = ()) -> Plan:
        """Check the jobs, raising `SpecError` for the first that is wrong. Submits nothing.

        The inputs of the jobs named in `later` need not exist yet.
        """
        plan = Plan(self.folder, self._log, self._max_memory)
        await plan.add(specs, self.schedd.files, later)
        return plan

    def describe(self, plan: Plan) -> str:
        """The submit descriptions, one after the other."""
        return "\n".join(descriptions(self.tag, plan.commands))

    async def submit(self, specs: Mapping[str, JobSpec] | Plan) -> dict[str, JobId]:
        """Submit those whose key is new to this tag. After an error, call it again."""
        plan = specs if isinstance(specs, Plan) else await self.plan(specs)
        if not isinstance(specs, Plan) and len(plan.commands) > 1:
            await plan.check_expressions(self.schedd.access)
        async with self._turn:
            await self._recover(plan.commands)
            new = {key: job for key, job in plan.commands.items() if key not in self.jobs}
            if new:
                await self.schedd.files.make_folders([self.folder])
                if plan.uploads:
                    await self.schedd.files.write(self.folder, plan.uploads)
                if self._may_have_submitted is not None:
                    self._may_have_submitted.update(new)
                for key, job in (await self.schedd.submit(self.tag, new)).items():
                    self._tracker.track(key, job)
        return {key: self.jobs[key].id for key in plan.commands}

    async def recover(self, keys: Iterable[str]) -> None:
        """Track those of `keys` that an interrupted `submit` got through."""
        async with self._turn:
            await self._recover(keys)

    async def _recover(self, keys: Iterable[str]) -> None:
        suspects = self._may_have_submitted
        doubtful = [k for k in keys if k not in self.jobs and (suspects is None or k in suspects)]
        if doubtful:
            # A history is rotated away sooner or later, so the log has a say as well.
            found = await self._tracker.logged(doubtful) | await self.schedd.find(
                self.tag, doubtful
            )
            if found:
                await self._tracker.adopt(found)

    async def poll(self, *, reconcile: bool = False) -> set[str]:
        """Catch up with the event log, and return the keys of the jobs that changed."""
        async with self._turn:
            return await self._tracker.poll(reconcile=reconcile)

    async def wait(self) -> Mapping[str, JobStatus]:
        """Until no job is idle or running."""
        while True:
            await self.poll()
            if not any(
                job.state in (JobState.IDLE, JobState.RUNNING) for job in self.jobs.values()
            ):
                return self.jobs
            await asyncio.sleep(self.poll_interval)

    @property
    def poll_interval(self) -> float:
        return 0.1 if self.schedd.files.is_local else 1.0

    async def cancel(self, keys: Iterable[str]) -> dict[str, Cancellation]:
        """Each result is read from the schedd afterwards, as condor_rm's own report misleads."""
        async with self._turn:
            wanted = list(keys)
            targets = {key for key in wanted if not self.jobs[key].ended}
            refusal = None
            try:
                await self.schedd.remove(self.tag, [self.jobs[key].id for key in targets])
            except TardisCondorError as error:
                refusal = str(error)
            try:
                await self._tracker.reconcile()
            except TardisCondorError as error:
                refusal = str(error)
            self._tracker.problem = None if all(self.jobs[k].ended for k in targets) else refusal

        def result(key: str) -> Cancellation:
            if key in targets and self.jobs[key].state is JobState.REMOVED:
                return Cancellation.CANCELLED
            return Cancellation.ALREADY_ENDED if self.jobs[key].ended else Cancellation.FAILED

        return {key: result(key) for key in wanted}
