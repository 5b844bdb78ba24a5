"""The YAML file that describes a batch."""

import re
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from tardis_condor.batch.layout import MOST_JOBS
from tardis_condor.condor.backends import Backend
from tardis_condor.documents import Entry, ReadWith, Unread, duration, read_document, values_for
from tardis_condor.executors import Executor, ShellExecutor
from tardis_condor.executors.section import ExecutorSection, read_executor
from tardis_condor.jobs import JobSpec, Schedd
from tardis_condor.units import MB, parse_size

_PLACEHOLDER = re.compile(r"(?<!\$)\{(index|count)\}")  # ${index} belongs to the shell
_SPEC_KEYS = [name for name in JobSpec.__struct_fields__ if name not in ("stdout", "stderr")]
_MERGED_KEYS = ("environment", "extra", "attachments")
# These are about one job's files, so the join does not inherit them.
_PER_JOB_KEYS = ("command", "inputs", "outputs")


def _size(entry: Entry) -> str:
    parse_size(entry.text(), MB)
    return entry.text()


class _Settings(msgspec.Struct):
    count: Annotated[int, msgspec.Meta(ge=1, le=MOST_JOBS)] | None = None
    jobs: Unread | None = None
    join: Unread | None = None
    max_memory: Annotated[str, ReadWith(_size)] | None = None
    executor: ExecutorSection = ShellExecutor
    remote_dir: str | None = None
    schedd: str | None = None
    pool: str | None = None
    spool: bool = False
    access: Backend = "tools"
    timeout: Annotated[float, duration(at_least=0.1)] = 60


class BatchFile(NamedTuple):
    jobs: dict[str, JobSpec]
    join: JobSpec | None
    schedd: Schedd
    max_memory: str | None
    remote_dir: str | None


def read_batch_file(path: Path) -> BatchFile:
    root = read_document(path)
    fields = root.fields([*_SPEC_KEYS, *_Settings.__struct_fields__])
    settings = _Settings(**values_for(_Settings, fields))
    defaults = values_for(JobSpec, fields)
    if (settings.count is None) == (settings.jobs is None):
        root.fail("give either count or jobs")
    if settings.pool and not settings.schedd:
        fields["pool"].fail("it says where to find a schedd, so give schedd as well")
    if settings.jobs is None:
        count, template = settings.count or 0, _complete(root, defaults)
        jobs = {str(n): JobSpec(**_filled(template, index=n, count=count)) for n in range(count)}
    else:
        jobs = _named_jobs(settings.jobs, defaults)
    schedd = Schedd(
        settings.executor(),
        name=settings.schedd,
        pool=settings.pool,
        spool=settings.spool,
        access=settings.access,
        timeout=settings.timeout,
    )
    join = _join(settings.join, defaults, settings.count) if settings.join else None
    return BatchFile(jobs, join, schedd, settings.max_memory, settings.remote_dir)


def read_executor_of(path: Path) -> Executor | None:
    entry = read_document(path).fields().get("executor")
    return read_executor(entry)() if entry else None


def _named_jobs(entries: Entry, defaults: dict[str, Any]) -> dict[str, JobSpec]:
    jobs = {}
    for entry in entries.items():
        fields = entry.fields(["name", *_SPEC_KEYS])
        if "name" not in fields:
            entry.fail("name is missing")
        if (name := fields["name"].text()) in jobs:
            fields["name"].fail(f"another job is called {name}")
        own = values_for(JobSpec, fields)
        jobs[name] = JobSpec(**_complete(entry, _overridden(defaults, own)))
    return jobs


def _join(entry: Entry, defaults: dict[str, Any], count: int | None) -> JobSpec:
    fields = entry.fields(_SPEC_KEYS) if entry.is_mapping else {"command": entry}
    inherited = {key: value for key, value in defaults.items() if key not in _PER_JOB_KEYS}
    inherited = inherited if count is None else _without_index(inherited)
    values = _complete(entry, _overridden(inherited, values_for(JobSpec, fields)))
    return JobSpec(**(values if count is None else _filled(values, count=count)))


def _without_index(value: Any) -> Any:
    """What is left of the defaults for a job that has no index."""

    def is_shared(item: Any) -> bool:
        return not isinstance(item, str) or "index" not in _PLACEHOLDER.findall(item)

    if isinstance(value, dict):
        return {key: _without_index(item) for key, item in value.items() if is_shared(item)}
    return list(filter(is_shared, value)) if isinstance(value, list) else value


def _overridden(defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = {
        key: defaults[key] | own[key] for key in _MERGED_KEYS if key in defaults and key in own
    }
    return defaults | own | merged


def _complete(entry: Entry, values: dict[str, Any]) -> dict[str, Any]:
    if "command" not in values:
        entry.fail("command is missing")
    return values


def _filled(value: Any, **numbers: int) -> Any:
    if isinstance(value, str):
        return _PLACEHOLDER.sub(lambda found: str(numbers.get(found[1], found[0])), value)
    if isinstance(value, dict):
        return {key: _filled(item, **numbers) for key, item in value.items()}
    return [_filled(item, **numbers) for item in value] if isinstance(value, list) else value
