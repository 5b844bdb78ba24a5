"""Tries the sites and the idle-job query, changing nothing."""

from collections.abc import AsyncIterator

from tardis_condor.drones.backlog import BacklogReader
from tardis_condor.drones.pilot_token import TokenSource
from tardis_condor.drones.settings import FleetSettings
from tardis_condor.drones.site_queue import open_queues
from tardis_condor.errors import TardisCondorError
from tardis_condor.overlay.adapter import HTCondorAdapter
from tardis_condor.overlay.diagnosis import Finding


async def diagnose_fleet(
    adapter: HTCondorAdapter, settings: FleetSettings
) -> AsyncIterator[Finding]:
    for name, queue in open_queues(settings, "check", "").items():
        await queue.poll()
        await queue.aclose()
        yield Finding(
            "FAIL" if queue.error else "ok", f"site {name}: {queue.error or 'its schedd answers'}"
        )
    if not await adapter.refresh():
        return
    reader = BacklogReader(adapter.cache, adapter.executor, settings)
    backlog = await reader.read_patiently()
    await reader.aclose()
    for schedd, problem in reader.problems.items():
        yield Finding(
            "FAIL", f"idle jobs of {schedd}: {problem}; check READ access and each constraint"
        )
    if backlog and backlog.complete:
        yield Finding(
            "ok", f"idle jobs: {sum(g.number for g in backlog.groups):,} fit a machine type"
        )
    if any(machine.jdl is None for machine in settings.types.values()):
        tokens = TokenSource(settings.pilot.token, adapter.executor, adapter.cache.settings.timeout)
        try:
            await tokens.token(next(iter(adapter.cache.snapshot.answering())))
        except TardisCondorError as error:
            yield Finding("FAIL", f"pilot: {error}")
        else:
            yield Finding("ok", "pilot: has a token")
