"""A batch's jobs and attempts, kept in step with its folder and its schedd."""

import posixpath
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from tardis_condor.batch.folder import JOIN, STREAMS, Folder, Manifest, State
from tardis_condor.batch.report import OUTCOMES, BatchReport, JobReport, report_job
from tardis_condor.errors import TardisCondorError
from tardis_condor.jobs import JobSet, JobSpec, Schedd


def with_streams(spec: JobSpec, home: str, name: str) -> JobSpec:
    return replace(spec, **{stream: f"{home}/{stream}/{name}" for stream in STREAMS})


class Ledger:
    """A job's key names one attempt: its name, then NAME#2 and so on. Use it within a `turn`."""

    def __init__(self, folder: Folder, manifest: Manifest, schedd: Schedd, *, fresh: bool) -> None:
        self.home = manifest.remote_folder or str(folder.path)
        self.problem: str | None = None
        self._folder, self._manifest, self._schedd = folder, manifest, schedd
        self._specs = manifest.jobs | ({JOIN: manifest.join} if manifest.join else {})
        self._adopt(State(), fresh=fresh)

    def _adopt(self, state: State, *, fresh: bool = False) -> None:
        self.state = state
        self.jobs = JobSet(
            self._schedd, self.home, tag=self._manifest.tag, progress=state.progress, fresh=fresh
        )
        self._behind = True

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._folder.locked() as changed_state:
            if changed_state:
                self._adopt(changed_state)
            try:
                yield
            except BaseException:
                self.save()
                raise

    def save(self, *, durable: bool = False) -> None:
        self._folder.save(self.state, durable=durable)

    def keys(self) -> dict[str, str]:
        """By name, the current attempt of each job, and of the join once that is due."""
        attempts = dict.fromkeys(self._manifest.jobs, 1) | self.state.attempts
        return {name: name if n == 1 else f"{name}#{n}" for name, n in attempts.items()}

    def _outstanding(self) -> dict[str, str]:
        return {
            key: name
            for name, key in self.keys().items()
            if key not in self.jobs.jobs and key not in self.state.withdrawn
        }

    async def submit_outstanding(self) -> bool:
        """True if there were any."""
        outstanding = self._outstanding().items()
        if outstanding:
            self.save(durable=True)
            await self.jobs.submit(
                {key: with_streams(self._specs[name], self.home, name) for key, name in outstanding}
            )
            self.save()
        return bool(outstanding)

    async def catch_up(self, *, reconcile: bool = False) -> bool:
        """True if anything has changed."""
        changed = bool(await self.jobs.poll(reconcile=reconcile)) or self._behind
        problem = self.jobs.problem
        if changed:
            self._behind = True
            try:
                await self.jobs.recover(self._outstanding())
                await self._check_outputs()
                self._behind = False
            except TardisCondorError as error:
                problem = str(error)
            self.save()
        changed, self.problem = changed or problem != self.problem, problem
        return changed

    async def _check_outputs(self) -> None:
        """Once for each job, since the join may well move them."""
        paths = {
            key: {posixpath.join(spec.directory or "", path): path for path in spec.outputs}
            for name, key in self.keys().items()
            if (spec := self._specs[name]).outputs and key not in self.state.missing_outputs
            if (job := self.jobs.jobs.get(key)) and job.exit_code == 0
        }
        absent = await self._schedd.files.missing(
            [path for each in paths.values() for path in each]
        )
        for key, each in paths.items():
            self.state.missing_outputs[key] = [each[path] for path in each if path in absent]

    def report(self) -> BatchReport:
        jobs = {name: self._report(name, key) for name, key in self.keys().items()}
        join = jobs.pop(JOIN, None) if self._manifest.join else None
        counts = Counter(job.state for job in jobs.values())
        return BatchReport(
            counts={outcome: counts[outcome] for outcome in OUTCOMES},
            jobs=list(jobs.values()),
            join=join,
            join_pending=self._manifest.join is not None and join is None,
            problem=self.problem,
        )

    def _report(self, name: str, key: str) -> JobReport:
        attempt = self.state.attempts.get(name, 1)
        if status := self.jobs.jobs.get(key):
            lacking = self.state.missing_outputs.get(key) if self._specs[name].outputs else []
            return report_job(name, attempt, status, lacking)
        if key in self.state.withdrawn:
            return JobReport(name=name, attempt=attempt, state="cancelled", cause="never submitted")
        return JobReport(name=name, attempt=attempt, state="idle", cause="not submitted yet")
