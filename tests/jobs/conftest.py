import pytest

from tardis_condor.jobs import JobSet, Schedd
from tardis_condor.sandbox import Pool


@pytest.fixture(scope="module")
def shared_pool(module_sandbox):
    pool = Pool(module_sandbox, knobs={"PERIODIC_EXPR_INTERVAL": 1}).start()
    pool.start_drone("worker", cpus=16, memory=16384, knobs={"POLLING_INTERVAL": 1})
    return pool


@pytest.fixture(params=["tools", "bindings"])
def access(request):
    return request.param


@pytest.fixture
async def jobs(shared_pool, access, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with Schedd(shared_pool.executor(), access=access) as schedd:
        made = JobSet(schedd, tmp_path / "set")
        yield made
        await made.cancel(made.jobs)
