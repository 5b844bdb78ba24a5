"""Jobs that run until they are told to end, and know whether they were ever interrupted."""

import tempfile
from pathlib import Path

from tardis_condor.sandbox.folder import wait_until
from tardis_condor.sandbox.pool import Pool

_SCRIPT = """#!/bin/sh
echo "$2" >> "$1/started"
until [ -e "$1/release" ]; do sleep 0.2; done
echo "$2" >> "$1/finished"
"""


class Payload:
    """`commands` are further lines of the submit description."""

    def __init__(
        self, pool: Pool, count: int = 1, *, cpus: int = 1, memory: int = 512, commands: str = ""
    ) -> None:
        self.count = count
        self._folder = folder = Path(tempfile.mkdtemp(prefix="payload", dir=pool.path))
        for name in "started", "finished":
            (folder / name).touch()
        (folder / "job").write_text(_SCRIPT)
        (folder / "job").chmod(0o700)
        description = (
            f"executable = {folder}/job\narguments = {folder} $(Process)\ninitialdir = {folder}\n"
            f"request_cpus = {cpus}\nrequest_memory = {memory}\nrequest_disk = 1024\n"
            f"{commands}\nqueue {count}\n"
        )
        self.cluster = pool.run("condor_submit", "-terse", stdin=description).partition(".")[0]

    @property
    def starts(self) -> int:
        return len((self._folder / "started").read_text().split())

    @property
    def finished(self) -> int:
        return len((self._folder / "finished").read_text().split())

    def wait_until_running(self) -> "Payload":
        wait_until(lambda: self.starts >= self.count, "the jobs to start")
        return self

    def release(self) -> None:
        (self._folder / "release").touch()

    def finish(self) -> bool:
        """Let the jobs end. True if each ran to its end on its first start."""
        self.release()
        wait_until(
            lambda: self.finished >= self.count or self.starts > self.count, "the jobs to end"
        )
        return self.starts == self.finished == self.count
