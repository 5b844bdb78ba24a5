"""A function mapped over items, as a batch."""

import base64
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from tardis_condor.batch import map_job
from tardis_condor.batch.batch import Batch, StrPath
from tardis_condor.batch.folder import Folder
from tardis_condor.batch.report import JobReport
from tardis_condor.errors import BatchError, SpecError
from tardis_condor.executors import Executor
from tardis_condor.jobs import JobSpec, Schedd
from tardis_condor.text import one_line


class RemoteTraceback(Exception):
    """The cause of an exception that a job raised. Its text is the traceback there."""


class RemoteMap:
    """`batch` is the batch behind it, for its status, retries and cancelling."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    @classmethod
    async def submit(
        cls,
        directory: StrPath,
        function: Callable[[Any], Any],
        items: Iterable[Any],
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Sequence[Any] = (),
        chunk_size: int = 1,
        python: str = sys.executable,
        schedd: Schedd | None = None,
        **job: Any,
    ) -> Self:
        """Each job calls `initializer`, then `function` on `chunk_size` items.

        `python` must be of our version and have cloudpickle. `job` takes fields of `JobSpec`.
        """
        import cloudpickle

        if chunk_size < 1:
            raise SpecError("chunk_size must be 1 or more")
        everything, folder = list(items), Folder(Path(directory))
        search_path = [os.path.abspath(entry) for entry in sys.path]
        files = {
            "job.py": Path(map_job.__file__).read_bytes(),
            "function": pickle.dumps(search_path)
            + cloudpickle.dumps((function, initializer, initargs)),
        }
        shared = {"MAP_JOB": "job.py", "MAP_FUNCTION": "function"}
        specs = {}
        for start in range(0, len(everything) or 1, chunk_size):
            name = str(start // chunk_size)
            files[name] = cloudpickle.dumps(everything[start : start + chunk_size])
            attached = shared | {"MAP_ITEMS": name}
            specs[name] = JobSpec(
                ["sh", "-c", 'exec "$0" "$MAP_JOB"', python],
                attachments={
                    key: str(folder.path / "map" / file) for key, file in attached.items()
                },
                **job,
            )
        with folder.seeded({f"map/{name}": content for name, content in files.items()}):
            return cls(await Batch.submit(folder, specs, schedd=schedd))

    @classmethod
    def open(cls, directory: StrPath, executor: Executor | None = None) -> Self:
        return cls(Batch.open(directory, executor))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.batch.aclose()

    async def results(self, timeout: float | None = None) -> list[Any]:
        """In the order of the items. Raises what the first job to fail raised, or `TimeoutError`."""
        report = await self.batch.wait(timeout)
        if report.active:
            raise TimeoutError(f"jobs of {self.batch.path} are still idle or running")
        return [value for job in report.jobs for value in self._values(job)]

    def _values(self, job: JobReport) -> list[Any]:
        _, found, encoded = self._read("stdout", job).rpartition(map_job.MARK)
        if not found or job.state not in ("succeeded", "failed"):
            last_words = one_line(self._read("stderr", job)[-300:])
            raise BatchError(
                f"job {job.name} gave no result: {job.cause or 'no output'}. {last_words}"
            )
        trace, pickled = pickle.loads(base64.b64decode(encoded.partition(b"\n")[0]))
        if trace is None:
            return list(pickle.loads(pickled))
        try:
            error = pickle.loads(pickled)
        except Exception:
            error = BatchError(f"job {job.name} raised {one_line(trace.splitlines()[-1])}")
        raise error from RemoteTraceback(f"in job {job.name}:\n{trace}")

    def _read(self, stream: str, job: JobReport) -> bytes:
        path = self.batch.path / stream / job.name
        return path.read_bytes() if path.exists() else b""
