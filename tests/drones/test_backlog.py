"""Reading the overlay's idle jobs."""

from tardis_condor.drones import backlog
from tardis_condor.sandbox.payload import Payload
from tests.drones.simulation import SETTINGS
from tests.support import adapter_for


async def test_schedd_that_keeps_failing_is_written_off(pool, monkeypatch):
    knobs = {"DAEMON_LIST": "MASTER SCHEDD", "SCHEDD_NAME": "dead"}
    dead = pool.drone("dead", knobs=knobs)
    dead.start()
    pool.wait_for_ad("-schedd", "dead@localhost")
    dead.kill()
    Payload(pool, 3)
    async with adapter_for(pool) as adapter:
        await adapter.refresh()
        reader = backlog.BacklogReader(adapter.cache, adapter.executor, SETTINGS)
        assert not (await reader.read_patiently()).complete
        monkeypatch.setattr(backlog, "_WRITE_OFF_AFTER", 0)
        found = await reader.read_patiently()
        await reader.aclose()
    assert (found.complete, sum(group.number for group in found.groups)) == (True, 3)
