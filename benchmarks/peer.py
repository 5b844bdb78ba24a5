"""TARDIS 0.9.0's adapter, set up like ours."""

import os
from datetime import datetime

from tardis.adapters.batchsystems.htcondor import HTCondorAdapter
from tardis.configuration.configuration import Configuration

from tardis_condor.overlay.settings import DEFAULT_RATIOS


class Tardis(HTCondorAdapter):
    def __init__(self, pool, executor=None):
        os.environ.update(pool.environment)
        section = {"max_age": 600, "ratios": DEFAULT_RATIOS, "options": {"pool": pool.address}}
        Configuration({"BatchSystem": section | ({"executor": executor} if executor else {})})
        super().__init__()

    async def refresh(self):
        self._htcondor_status._last_update = datetime.fromtimestamp(0)
        await self._htcondor_status.update_status()

    def __len__(self):
        return len(self._htcondor_status)
