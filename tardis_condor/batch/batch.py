"""A batch, which any process can pick up from its folder."""

import asyncio
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Self

from tardis_condor.batch.batch_file import read_executor_of
from tardis_condor.batch.folder import JOIN, STREAMS, Folder, Manifest
from tardis_condor.batch.layout import draft, lay_out
from tardis_condor.batch.ledger import Ledger
from tardis_condor.batch.report import ACTIVE, BatchReport
from tardis_condor.errors import BatchError
from tardis_condor.executors import Executor
from tardis_condor.executors.files import RemoteFiles
from tardis_condor.jobs import Cancellation, JobSpec, JobState, Schedd

StrPath = str | os.PathLike[str]


class Batch:
    """Get one from `submit` or `open`. Closing it, or dying, leaves the jobs running."""

    def __init__(self, folder: Folder, manifest: Manifest, schedd: Schedd, fresh: bool) -> None:
        self.path = folder.path
        self.size = len(manifest.jobs)
        self._schedd = schedd
        self._ledger = Ledger(folder, manifest, schedd, fresh=fresh)

    @classmethod
    async def submit(
        cls,
        directory: StrPath | Folder,
        jobs: Mapping[str, JobSpec],
        *,
        join: JobSpec | None = None,
        schedd: Schedd | None = None,
        max_memory: str | int | None = None,
        remote_dir: str | None = None,
    ) -> Self:
        """`join` runs once, after every job has succeeded. The batch takes over `schedd`."""
        folder = directory if isinstance(directory, Folder) else Folder(Path(directory))
        schedd = schedd or Schedd()
        try:
            folder.refuse_if_used()
            checked = await draft(folder, schedd, jobs, join, max_memory, remote_dir)
            manifest = await lay_out(folder, schedd, checked)
            folder.write_manifest(manifest)
            batch = cls(folder, manifest, schedd, fresh=True)
            async with batch._ledger.turn():
                await batch._ledger.jobs.submit(checked.plan)
                batch._ledger.save()
        except BaseException:
            await schedd.aclose()
            raise
        return batch

    @classmethod
    def open(cls, directory: StrPath, executor: Executor | None = None) -> Self:
        """A batch that Python submitted through an executor needs that executor again."""
        folder = Folder(Path(directory))
        manifest = folder.manifest()
        if executor is None and folder.source.exists():
            executor = read_executor_of(folder.source)
        schedd = Schedd(
            executor,
            name=manifest.schedd if manifest.named else None,
            pool=manifest.pool,
            spool=manifest.spool,
            access=manifest.access,
            timeout=manifest.timeout,
            known_as=manifest.schedd,
        )
        if schedd.files.is_local != (manifest.remote_folder is None):
            raise BatchError(f"open {folder.path} with the executor that it was submitted through")
        return cls(folder, manifest, schedd, fresh=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._schedd.aclose()

    async def status(self) -> BatchReport:
        """Submits nothing."""
        async with self._ledger.turn():
            await self._ledger.catch_up(reconcile=True)
            return self._ledger.report()

    async def wait(
        self,
        timeout: float | None = None,
        *,
        join: bool = True,
        on_change: Callable[[BatchReport], object] = lambda report: None,
    ) -> BatchReport:
        """Until no job is idle or running, or for `timeout` seconds; then fetch what has ended.

        It also completes an interrupted submission, and runs the join unless `join` is False.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        ledger, thorough = self._ledger, True
        while True:
            async with ledger.turn():
                if await ledger.catch_up(reconcile=thorough) or thorough:
                    report = await self._advance(join=join)
                    on_change(report)
                # A hold in the log may have been released since, so the schedd has the last word.
                if (
                    report.succeeded
                    or (thorough and not report.active)
                    or time.monotonic() >= deadline
                ):
                    await self._fetch(report)
                    return report
            thorough = not report.active
            await asyncio.sleep(ledger.jobs.poll_interval * (1 + len(report.jobs) / 5000))

    async def collect(self, *, tidy: bool = False) -> BatchReport:
        """Fetch the output of the jobs that have ended, and run the join if it is due.

        `tidy` deletes stdout and stderr of the jobs that succeeded, unless the join is still to.
        """
        report = await self.wait(0)
        if report.join and report.active:
            report = await self.wait()
        if tidy and not report.join_pending and (report.join is None or report.succeeded):
            names = _streams(job.name for job in report.jobs if job.state == "succeeded")
            if isinstance(files := self._schedd.files, RemoteFiles):
                await files.remove([f"{self._ledger.home}/{name}" for name in names])
            for name in names:
                (self.path / name).unlink(missing_ok=True)
        return report

    async def retry(self, *, cancelled: bool = False) -> list[str]:
        """Submit the failed and held jobs again. Their earlier output moves to attempts/."""
        ledger = self._ledger
        async with ledger.turn():
            await self._catch_up_or_fail()
            report, keys = ledger.report(), ledger.keys()
            again = [
                job
                for job in report.failures
                if cancelled or job.state != "cancelled" or keys[job.name] in ledger.state.retried
            ]
            held = [keys[job.name] for job in again if job.state == "held"]
            ledger.state.retried.update(held)  # should we not get further than removing them
            ledger.save()
            for key, result in (await ledger.jobs.cancel(held)).items():
                if result is Cancellation.ALREADY_ENDED:
                    raise BatchError(f"job {key} was released meanwhile; try again")
                if (
                    result is Cancellation.FAILED
                    and ledger.jobs.jobs[key].state is not JobState.MISSING
                ):
                    raise BatchError(f"cannot remove the held job {key}: {ledger.jobs.problem}")
            await self._fetch(report)
            for job in again:
                ledger.state.attempts[job.name] = job.attempt + 1
                for name in _streams([job.name]):
                    if (self.path / name).exists():
                        kept = self.path / "attempts" / str(job.attempt) / name
                        kept.parent.mkdir(parents=True, exist_ok=True)
                        (self.path / name).replace(kept)
            await ledger.submit_outstanding()
        return [job.name for job in again]

    async def cancel(self, names: Iterable[str] | None = None) -> dict[str, Cancellation]:
        """Cancel the named jobs, or all."""
        ledger = self._ledger
        async with ledger.turn():
            await self._catch_up_or_fail()
            report = ledger.report()
            if names is None and report.join_pending and report.succeeded:
                ledger.state.attempts[JOIN] = 1  # due, so it is withdrawn below
            keys = ledger.keys()
            try:
                keys = keys if names is None else {name: keys[name] for name in names}
            except KeyError as error:
                raise BatchError(f"the batch has no job {error}") from None
            unsubmitted = set(keys.values()) - ledger.jobs.jobs.keys()
            ledger.state.withdrawn |= unsubmitted
            ledger.state.retried.difference_update(keys.values())
            results = await ledger.jobs.cancel(set(keys.values()) - unsubmitted)
            ledger.save()
        return {name: results.get(key, Cancellation.CANCELLED) for name, key in keys.items()}

    async def _advance(self, *, join: bool) -> BatchReport:
        """Submit whatever is due, if the schedd is there."""
        ledger = self._ledger
        report = ledger.report()
        if join and report.join_pending and report.succeeded:
            ledger.state.attempts[JOIN] = 1
        elif ledger.problem:
            return report
        return ledger.report() if await ledger.submit_outstanding() else report

    async def _catch_up_or_fail(self) -> None:
        await self._ledger.catch_up(reconcile=True)
        if self._ledger.problem:
            raise BatchError(f"the schedd cannot be asked: {self._ledger.problem}")

    async def _fetch(self, report: BatchReport) -> None:
        if isinstance(files := self._schedd.files, RemoteFiles):
            keys, fetched = self._ledger.keys(), self._ledger.state.fetched
            due = [
                j
                for j in report.everything
                if j.state not in ACTIVE and keys[j.name] not in fetched
            ]
            await files.download(self._ledger.home, _streams(job.name for job in due), self.path)
            fetched.update(keys[job.name] for job in due if job.state != "held")
            self._ledger.save()


def _streams(names: Iterable[str]) -> list[str]:
    return [f"{stream}/{name}" for name in names for stream in STREAMS]
