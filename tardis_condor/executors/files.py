"""Files on the machine where an executor runs its commands."""

import io
import os
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Protocol

from tardis_condor.errors import ExecutorError
from tardis_condor.executors.base import Executor
from tardis_condor.executors.shell import ShellExecutor
from tardis_condor.text import one_line

_NAMES_PER_COMMAND = 500


class Files(Protocol):
    is_local: bool

    async def working_directory(self) -> str: ...

    async def make_folders(self, paths: Sequence[str]) -> None:
        """New ones are private."""

    async def write(self, folder: str, contents: Mapping[str, bytes]) -> None:
        """Write private files, by name, into an existing folder."""

    async def read(self, path: str, offset: int, size: int) -> bytes:
        """Nothing, if the file is missing or shorter."""

    async def missing(self, paths: Sequence[str]) -> set[str]: ...


def files_of(executor: Executor, timeout: float) -> Files:
    return LocalFiles() if isinstance(executor, ShellExecutor) else RemoteFiles(executor, timeout)


class LocalFiles:
    is_local = True

    async def working_directory(self) -> str:
        return os.getcwd()

    async def make_folders(self, paths: Sequence[str]) -> None:
        for path in paths:
            os.makedirs(path, 0o700, exist_ok=True)

    async def write(self, folder: str, contents: Mapping[str, bytes]) -> None:
        for name, content in contents.items():
            write_atomically(Path(folder, name), content)

    async def read(self, path: str, offset: int, size: int) -> bytes:
        try:
            with open(path, "rb") as file:
                file.seek(offset)
                return file.read(size)
        except FileNotFoundError:
            return b""

    async def missing(self, paths: Sequence[str]) -> set[str]:
        return {path for path in paths if not os.path.exists(path)}


def write_atomically(path: Path, content: bytes, *, durable: bool = False) -> None:
    """A private file that a reader sees whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)


class RemoteFiles:
    is_local = False

    def __init__(self, executor: Executor, timeout: float) -> None:
        self._executor = executor
        self._timeout = timeout

    async def working_directory(self) -> str:
        return os.fsdecode(await self._shell("pwd")).rstrip("\n")

    async def make_folders(self, paths: Sequence[str]) -> None:
        await self._shell('umask 077; mkdir -p -- "$@"', *paths)

    async def write(self, folder: str, contents: Mapping[str, bytes]) -> None:
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
            for name, content in contents.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(content), 0o600
                tar.addfile(member, io.BytesIO(content))
        await self._shell('tar -xzm --no-same-owner -C "$1"', folder, stdin=archive.getvalue())

    async def read(self, path: str, offset: int, size: int) -> bytes:
        script = '[ ! -e "$1" ] || tail -c "+$2" -- "$1" | head -c "$3"'
        return await self._shell(script, path, str(offset + 1), str(size))

    async def missing(self, paths: Sequence[str]) -> set[str]:
        if not paths:
            return set()
        script = 'while IFS= read -r path; do [ -e "$path" ] || printf "%s\\n" "$path"; done'
        listing = os.fsencode("".join(f"{path}\n" for path in paths))
        return set(os.fsdecode(await self._shell(script, stdin=listing)).split("\n")) - {""}

    async def download(self, folder: str, names: Sequence[str], target: Path) -> None:
        """Copy the files `names`, relative to `folder`, as far as they exist."""
        absent = await self.missing([str(PurePosixPath(folder, name)) for name in names])
        present = [name for name in names if str(PurePosixPath(folder, name)) not in absent]
        for start in range(0, len(present), _NAMES_PER_COMMAND):
            chunk = present[start : start + _NAMES_PER_COMMAND]
            archive = await self._shell('cd "$1" && shift && tar -c -- "$@"', folder, *chunk)
            with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
                for name in chunk:
                    if source := tar.extractfile(name):
                        write_atomically(target / name, source.read())

    async def remove(self, paths: Sequence[str]) -> None:
        await self._shell("xargs -0 rm -f --", stdin=os.fsencode("\0".join(paths)))

    async def _shell(self, script: str, *arguments: str, stdin: bytes = b"") -> bytes:
        """Every script here is harmless to run twice."""
        result = await self._executor.run(
            ["sh", "-c", script, "sh", *arguments],
            timeout=self._timeout,
            stdin=stdin,
            read_only=True,
        )
        if result.exit_code:
            raise ExecutorError(f"file access on the submit host failed: {one_line(result.stderr)}")
        return result.stdout
