"""What a job is to do, and with what."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec

from tardis_condor.documents import Entry, ReadWith


def _text_or_words(entry: Entry) -> Any:
    return entry.to(list[str]) if entry.is_list else entry.text()


_Amount = Annotated[int | float | str | None, ReadWith(lambda entry: entry.to(str | None))]


class JobSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """A string `command` is a bash script; a list is a program and its arguments.

    Paths are on the submit host and relative to `directory`, except `dotenv` and `attachments`,
    which are read here. Each attachment reaches the job as a private file, whose path is in the
    environment variable of that name.
    """

    command: Annotated[str | Sequence[str], ReadWith(_text_or_words)]
    environment: Mapping[str, str] = {}
    worker_init: str = ""
    dotenv: str | None = None
    attachments: Mapping[str, str] = {}
    directory: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    stream_output: bool = False
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    transfer: bool | None = None  # None: where the file system is not shared
    request_cpus: int | None = None
    request_memory: _Amount = None  # a bare number is MB
    request_disk: _Amount = None  # a bare number is kB
    request_gpus: int | None = None
    wall_time: _Amount = None  # a bare number is seconds, in Python only
    max_starts: int | None = 20
    priority: int | None = None
    requirements: str | None = None
    accounting_group: str | None = None
    batch_name: str | None = None
    kill_signal: str | None = None
    container_image: str | None = None
    bind_paths: Sequence[str] = ()
    extra: Mapping[str, str] = {}
