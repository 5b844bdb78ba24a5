"""Submitting a batch file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tardis_condor.batch.batch import Batch, StrPath
from tardis_condor.batch.batch_file import read_batch_file
from tardis_condor.batch.folder import JOIN, Folder
from tardis_condor.batch.layout import draft
from tardis_condor.documents import read_bytes
from tardis_condor.errors import SpecError


async def submit_file(file: StrPath, directory: StrPath) -> Batch:
    content, folder = read_batch_file(Path(file)), Folder(Path(directory))
    with _blaming(file), folder.seeded({folder.source.name: read_bytes(Path(file))}):
        return await Batch.submit(
            folder,
            content.jobs,
            join=content.join,
            schedd=content.schedd,
            max_memory=content.max_memory,
            remote_dir=content.remote_dir,
        )


async def dry_run(file: StrPath, directory: StrPath) -> Path:
    """Write what would be submitted. The folder still counts as new."""
    jobs, join, schedd, max_memory, remote_dir = read_batch_file(Path(file))
    folder = Folder(Path(directory))
    folder.refuse_if_used()
    async with schedd:
        with _blaming(file):
            checked = await draft(folder, schedd, jobs, join, max_memory, remote_dir)
    if join:
        del checked.plan.commands[JOIN]
    return folder.write_dry_run(checked.jobs.describe(checked.plan))


@contextmanager
def _blaming(file: StrPath) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        raise SpecError(f"{file}: {error}") from None
