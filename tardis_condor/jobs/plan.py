"""Jobs that have passed every check, with the files that they need."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from tardis_condor.condor.event_log import JSON_FORMAT
from tardis_condor.condor.schedd_access import ScheddAccess
from tardis_condor.condor.submit_language import plain
from tardis_condor.errors import BadExpression, SpecError
from tardis_condor.executors.files import Files
from tardis_condor.jobs import launch
from tardis_condor.jobs.commands import expressions, submit_commands
from tardis_condor.jobs.spec import JobSpec
from tardis_condor.text import printable

_KEY = re.compile(r"\w[\w .+=@:#-]{0,199}(?<! )(#\d+)?")  # a batch numbers its retries


class Plan:
    def __init__(self, folder: str, log: str, max_memory: int | None) -> None:
        self.commands: dict[str, dict[str, str]] = {}
        self.uploads: dict[str, bytes] = {}
        self._folder = folder
        self._logging = {"log": plain(log), **JSON_FORMAT}
        self._max_memory = max_memory
        self._expressions: dict[str, str] = {}  # each with a job that has it
        self._uploaded: dict[tuple[str, object], str] = {}

    async def add(self, specs: Mapping[str, JobSpec], files: Files, later: Collection[str]) -> None:
        relative = any(not posixpath.isabs(spec.directory or "") for spec in specs.values())
        home = await files.working_directory() if relative else "/"
        needed_by: dict[str, str] = {}
        for key, spec in specs.items():
            directory = posixpath.join(home, spec.directory) if spec.directory else home
            try:
                self.commands[key] = self._commands(key, spec, directory)
            except SpecError as error:
                raise SpecError(printable(f"job {key}: {error}")) from None
            self._expressions.update(dict.fromkeys(expressions(spec), key))
            for path in "", *(() if key in later else spec.inputs):
                if "://" not in path:
                    needed_by.setdefault(posixpath.join(directory, path), key)
        for path in await files.missing(list(needed_by)):
            raise SpecError(f"job {needed_by[path]}: {path} does not exist on the submit host")

    async def check_expressions(self, access: ScheddAccess) -> None:
        """Only HTCondor can parse them, and it would not notice until their cluster's turn."""
        owners = self._expressions

        async def parse(some: list[str]) -> None:
            try:
                await access.queue(" && ".join(["false", *(f"({e})" for e in some)]), ["0", "0"])
            except BadExpression:
                if len(some) == 1:
                    raise SpecError(
                        f"job {owners[some[0]]}: not a ClassAd expression: {some[0]}"
                    ) from None
                for each in some:
                    await parse([each])

        for start in range(0, len(owners), 100):
            await parse(list(owners)[start : start + 100])

    def _commands(self, key: str, spec: JobSpec, directory: str) -> dict[str, str]:
        if not _KEY.fullmatch(key):
            raise SpecError(
                "a name is up to 200 letters, digits, inner spaces and _ . + = @ : -, "
                "and starts with a letter, digit or _"
            )
        attached = {name: self._upload(path, _read) for name, path in spec.attachments.items()}
        if spec.dotenv:
            attached[launch.DOTENV] = self._upload(spec.dotenv, launch.dotenv_script)
        return submit_commands(spec, directory, attached, self._max_memory) | self._logging

    def _upload(self, path: str, read: Callable[[str], bytes]) -> str:
        if (path, read) not in self._uploaded:
            content = read(path)
            # Named by its origin: the name is public, and a digest would let a secret be guessed.
            origin = f"{read.__name__} {Path(path).absolute()} {Path(path).stat().st_mtime_ns}"
            name = "attachment-" + hashlib.sha256(ascii(origin).encode()).hexdigest()[:24]
            self.uploads[name] = content
            self._uploaded[path, read] = posixpath.join(self._folder, name)
        return self._uploaded[path, read]


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise SpecError(f"{path}: {error.strerror}") from None
