"""The program, arguments and environment with which HTCondor starts a job."""

import io
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

import dotenv.parser

from tardis_condor.condor.submit_language import can_carry
from tardis_condor.documents import read_text
from tardis_condor.errors import SpecError
from tardis_condor.jobs.spec import JobSpec

DOTENV = "TARDIS_CONDOR_DOTENV"
LONGEST_WORD = 100_000  # Linux passes no argument or variable over 128 KiB
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r", "$": "\\0044"})


def argv(spec: JobSpec, attached: Mapping[str, str]) -> list[str]:
    """`attached` has the path on the submit host of each attachment, by its variable."""
    if not spec.command or (isinstance(spec.command, str) and not spec.command.strip()):
        raise SpecError("it is empty")
    lines = []
    for variable, path in attached.items():
        name, check = shlex.quote(posixpath.basename(path)), variable_name(variable)
        lines.append(f'{check}={shlex.quote(path)}; [ -e {name} ] && {check}="$PWD"/{name}')
        lines.append(f'. "${DOTENV}"' if variable == DOTENV else f"export {variable}")
    if spec.worker_init.strip():
        lines.append(f"{{ :\n{spec.worker_init}\n}} || exit $?")
    is_script = isinstance(spec.command, str)
    script = "\n".join([*lines, spec.command if isinstance(spec.command, str) else 'exec "$@"'])
    shell = "/bin/bash" if is_script or spec.worker_init.strip() else "/bin/sh"
    words = [] if is_script else list(spec.command)
    if can_carry(script):
        return _within_limit([shell, "-c", script, "job", *words])
    unpack = 'eval "$(printf %b "$1" | { echo shift; cat; })"'
    return _within_limit([shell, "-c", unpack, "job", script.translate(_ESCAPES), *words])


def environment(spec: JobSpec) -> list[str]:
    variables = dict(spec.environment)
    if spec.bind_paths:
        if not spec.container_image:
            raise SpecError("bind_paths needs container_image")
        binds = ",".join(fold_binds(spec.bind_paths))
        variables |= {"APPTAINER_BINDPATH": binds, "SINGULARITY_BINDPATH": binds}
    return _within_limit([f"{variable_name(name)}={value}" for name, value in variables.items()])


def variable_name(name: str) -> str:
    if not _VARIABLE.fullmatch(name):
        raise SpecError(f"{name!r} is not a variable name")
    return name


def _within_limit(words: list[str]) -> list[str]:
    if any(len(word) > LONGEST_WORD for word in words):
        raise SpecError(f"longer than {LONGEST_WORD:,} characters; put it in a file")
    return words


def dotenv_script(path: str) -> bytes:
    """Its values reach the job in a file, because everybody can read a job's ad."""
    lines = []
    for binding in dotenv.parser.parse_stream(io.StringIO(read_text(Path(path)))):
        if binding.key is None and not binding.error:
            continue
        if binding.value is None or not _VARIABLE.fullmatch(binding.key or ""):
            raise SpecError(f"{path}:{binding.original.line}: expected NAME=value")
        lines.append(f"export {binding.key}={shlex.quote(binding.value)}\n")
    return "".join(lines).encode()


def fold_binds(binds: Iterable[str]) -> list[str]:
    """Leave out each `source[:target[:options]]` that another one mounts in the same way.

    >>> fold_binds(["/data/a", "/data/", "/data", "/database", "/data/b:/b", "/data/c:/data/c:ro"])
    ['/data/b:/b', '/data', '/data/c:/data/c:ro', '/database']
    """
    mounts = set()
    for bind in binds:
        source, target, options, *excess = [*bind.split(":"), "", ""]
        if "," in bind or len(excess) > 2 or not (source[:1] == (target or source)[:1] == "/"):
            raise SpecError(f"{bind!r} is not /source[:/target[:options]] without commas")
        inside, outside = (PurePosixPath(posixpath.normpath(p)) for p in (target or source, source))
        mounts.add((inside, outside, options))
    kept: list[tuple[PurePosixPath, PurePosixPath, str]] = []
    for inside, outside, options in sorted(mounts):
        over = next((mount for mount in reversed(kept) if inside.is_relative_to(mount[0])), None)
        if not over or (over[1] / inside.relative_to(over[0]), over[2]) != (outside, options):
            kept.append((inside, outside, options))
    return [
        f"{outside}:{inside}:{options}".rstrip(":")
        if options or inside != outside
        else str(outside)
        for inside, outside, options in kept
    ]
