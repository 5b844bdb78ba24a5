"""Our drones as the pool of a pipeline under `python -m cobald.daemon`."""

import asyncio
from contextlib import closing
from pathlib import Path

from cobald.daemon import service

from tardis_condor.config import load_config
from tardis_condor.config.sites import read_fleet
from tardis_condor.daemon.running import running
from tardis_condor.drones.pools import FleetPool
from tardis_condor.drones.registry import FILE_NAME, Registry
from tardis_condor.drones.survey import clock
from tardis_condor.errors import ConfigError


@service(flavour=asyncio)
class ServicePool(FleetPool):
    def __init__(self, configuration: str) -> None:
        self._config = load_config(Path(configuration))
        if (settings := read_fleet(self._config)) is None:
            raise ConfigError(f"{configuration}: Sites is missing")
        super().__init__(settings)
        # A decorator starts from the demand that it finds, so that must cover the running drones.
        with closing(
            Registry(self._config.daemon.state_dir / FILE_NAME, "", rehearsal=True)
        ) as registry:
            self.update(registry.restore(settings, clock()), None)

    async def run(self) -> None:
        async with running(self._config, self) as subject:
            if subject.fleet:
                await subject.fleet.run()
