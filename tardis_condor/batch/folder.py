"""A batch's folder. What is written here must open in every later release."""

import asyncio
import fcntl
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from tardis_condor.condor.backends import Backend
from tardis_condor.errors import BatchError
from tardis_condor.executors.files import write_atomically
from tardis_condor.jobs import JobSpec
from tardis_condor.jobs.schedd import Tag
from tardis_condor.jobs.tracker import Progress

T = TypeVar("T")

FORMAT = 1
JOIN = "join"
STREAMS = ("stdout", "stderr")
_DRY_RUN = "dry-run.sub"


class Manifest(msgspec.Struct, kw_only=True):
    """batch.json, written once, before anything is submitted."""

    format: int = FORMAT
    tag: Tag
    schedd: str
    named: bool  # False for the submit host's own schedd
    pool: str | None
    spool: bool
    access: Backend
    timeout: float
    remote_folder: str | None
    jobs: dict[str, JobSpec]
    join: JobSpec | None


class State(msgspec.Struct, omit_defaults=True):
    """state.json. An attempt is recorded here before it is submitted."""

    attempts: dict[str, int] = {}  # by name; 1 for every job but the join, unless given
    progress: Progress = msgspec.field(default_factory=Progress)
    missing_outputs: dict[str, list[str]] = {}  # by key, once a job has exited with 0
    withdrawn: set[str] = set()  # keys that were cancelled before they were submitted
    fetched: set[str] = set()
    retried: set[str] = set()  # keys of held jobs that a retry set out to remove


class _Versioned(msgspec.Struct):
    format: int


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.source = self.path / "batch.yaml"  # a copy of the batch file, for its executor
        self._claimed = False
        self._state_version: tuple[int, int] | None = None

    def refuse_if_used(self) -> None:
        if self._claimed or not self.path.exists():
            return
        if not self.path.is_dir() or {entry.name for entry in self.path.iterdir()} - {_DRY_RUN}:
            raise BatchError(f"{self.path} exists already; a batch needs a new folder")

    def create(self) -> None:
        if not self._claimed:
            self._make_private()
            for stream in STREAMS:
                (self.path / stream).mkdir()  # of two processes that race, one fails here
            (self.path / _DRY_RUN).unlink(missing_ok=True)
            self._claimed = True

    @contextmanager
    def seeded(self, files: Mapping[str, bytes]) -> Iterator[None]:
        """Create it with files that a batch needs. They go again if no batch comes of it."""
        existed = self.path.exists()
        self.create()
        try:
            for name, content in files.items():
                (self.path / name).parent.mkdir(exist_ok=True)
                write_atomically(self.path / name, content)
            yield
        finally:
            if not (self.path / "batch.json").exists():
                for entry in self.path.iterdir():
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
                if not existed:
                    self.path.rmdir()

    def write_dry_run(self, description: str) -> Path:
        self._make_private()
        write_atomically(self.path / _DRY_RUN, description.encode())
        return self.path / _DRY_RUN

    def _make_private(self) -> None:
        self.refuse_if_used()
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.chmod(0o700)

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomically(self.path / "batch.json", msgspec.json.encode(manifest), durable=True)

    def manifest(self) -> Manifest:
        if not (self.path / "batch.json").exists():
            raise BatchError(f"{self.path} holds no submitted batch")
        if (version := self._read("batch.json", _Versioned).format) != FORMAT:
            raise BatchError(f"{self.path} has format {version}; upgrade tardis-condor to open it")
        return self._read("batch.json", Manifest)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[State | None]:
        """Keep other processes out. Gives the state, if one of them has changed it."""
        with (self.path / "lock").open("a") as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    await asyncio.sleep(0.03)
            known, self._state_version = self._state_version, self._version()
            yield (
                self._read("state.json", State)
                if self._state_version not in (known, None)
                else None
            )

    def save(self, state: State, *, durable: bool = False) -> None:
        write_atomically(self.path / "state.json", msgspec.json.encode(state), durable=durable)
        self._state_version = self._version()

    def _version(self) -> tuple[int, int] | None:
        try:
            stat = (self.path / "state.json").stat()
        except FileNotFoundError:
            return None
        return stat.st_ino, stat.st_mtime_ns

    def _read(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode((self.path / name).read_bytes(), type=kind)
        except msgspec.DecodeError as error:
            raise BatchError(f"{self.path / name} is damaged: {error}") from None
