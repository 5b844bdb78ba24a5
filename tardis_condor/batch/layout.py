"""Checks a new batch and lays out its folders."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tardis_condor.batch.folder import JOIN, STREAMS, Folder, Manifest
from tardis_condor.batch.ledger import with_streams
from tardis_condor.errors import SpecError
from tardis_condor.jobs import JobSet, JobSpec, Schedd
from tardis_condor.jobs.jobset import new_tag
from tardis_condor.jobs.plan import Plan

MOST_JOBS = 100_000


class Draft(NamedTuple):
    """A batch that is valid, but of which nothing is written or submitted."""

    jobs: JobSet
    plan: Plan  # includes the join
    specs: dict[str, JobSpec]
    join: JobSpec | None


async def draft(
    folder: Folder,
    schedd: Schedd,
    jobs: Mapping[str, JobSpec],
    join: JobSpec | None,
    max_memory: str | int | None,
    remote_dir: str | None,
) -> Draft:
    if not 0 < len(jobs) <= MOST_JOBS:
        raise SpecError(f"a batch has 1 to {MOST_JOBS:,} jobs")
    tag, here = new_tag(), await schedd.files.working_directory()
    home = str(folder.path)
    if not schedd.files.is_local:
        home = posixpath.join(here, remote_dir or ".tardis-condor", tag.name)
    if join and JOIN in jobs:
        raise SpecError(f"job {JOIN}: that name is the join's")
    specs = {name: _anchored(name, spec, here) for name, spec in jobs.items()}
    joining = {JOIN: _anchored(JOIN, join, here)} if join else {}
    job_set = JobSet(schedd, home, tag=tag, fresh=True, max_memory=max_memory)
    streamed = {name: with_streams(spec, home, name) for name, spec in specs.items()}
    plan = await job_set.plan(streamed | joining, later=joining)
    return Draft(job_set, plan, specs, joining.get(JOIN))


async def lay_out(folder: Folder, schedd: Schedd, batch: Draft) -> Manifest:
    """Leaves the join out of the draft's plan."""
    await batch.plan.check_expressions(schedd.access)
    if batch.join:
        del batch.plan.commands[JOIN]
    home = batch.jobs.folder
    manifest = Manifest(
        tag=batch.jobs.tag,
        schedd=await schedd.name(),
        named=schedd.target.name is not None,
        pool=schedd.target.pool,
        spool=schedd.target.spool,
        access=schedd.backend,
        timeout=schedd.timeout,
        remote_folder=None if schedd.files.is_local else home,
        jobs=batch.specs,
        join=batch.join,
    )
    folder.create()
    await schedd.files.make_folders([f"{home}/{stream}" for stream in STREAMS])
    return manifest


def _anchored(name: str, spec: JobSpec, here: str) -> JobSpec:
    """With absolute paths, since a retry may start from anywhere."""
    if "#" in name:
        raise SpecError(f"job {name!r}: a name holds no #")
    if spec.stdout or spec.stderr:
        raise SpecError(f"job {name}: a batch keeps stdout and stderr in its own folder")
    return replace(
        spec,
        directory=posixpath.join(here, spec.directory) if spec.directory else here,
        dotenv=spec.dotenv and str(Path(spec.dotenv).absolute()),
        attachments={key: str(Path(path).absolute()) for key, path in spec.attachments.items()},
    )
