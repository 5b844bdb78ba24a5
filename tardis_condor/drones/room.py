"""How many more pilots each machine type may have, by our own records."""

from collections import Counter
from collections.abc import Iterable, Mapping

from tardis_condor.drones.health import Breaker
from tardis_condor.drones.model import ON_THE_WAY, WAITING, Drone, Facts
from tardis_condor.drones.settings import FleetSettings, Kind


class Room:
    def __init__(
        self,
        drones: Iterable[Drone],
        breakers: Mapping[str, Breaker],
        facts: Facts,
        settings: FleetSettings,
    ) -> None:
        self._breakers, self._facts, self._settings = breakers, facts, settings
        self.site_cores: dict[str, float] = dict.fromkeys(settings.sites, 0)
        self._type_cores: dict[Kind, float] = dict.fromkeys(settings.types, 0)
        self._queued: Counter[str] = Counter()
        self._on_the_way: Counter[str] = Counter()
        for drone in drones:
            site = drone.kind.site
            self.site_cores[site] = self.site_cores.get(site, 0) + drone.cores
            self._type_cores[drone.kind] = self._type_cores.get(drone.kind, 0) + drone.cores
            if drone.phase in ON_THE_WAY:
                self._on_the_way[site] += 1
                self._queued[site] += drone.phase in WAITING

    def obstacle(self, kind: Kind) -> str | None:
        """Why there is no room for one more, if so."""
        machine, site = self._settings.types[kind], self._settings.sites[kind.site]
        breaker = self._breakers.get(site.name, Breaker()).state(self._facts.now)
        if not self._facts.overlay_answers:
            return "no collector answers"
        if machine.queue not in self._facts.queues:
            return "waiting for the site's schedd"
        if breaker == "open" or (breaker == "probing" and self._on_the_way[site.name]):
            return f"the site's breaker is {breaker}"
        if self.site_cores[site.name] + machine.size.cores > site.quota:
            return "at the site's quota"
        if self._type_cores[kind] + machine.size.cores > machine.quota:
            return "at the machine type's quota"
        if self._queued[site.name] >= self._settings.scaling.max_queued:
            return "at max_queued"
        return None

    def take(self, kind: Kind) -> None:
        cores = self._settings.types[kind].size.cores
        self.site_cores[kind.site] += cores
        self._type_cores[kind] += cores
        self._queued[kind.site] += 1
        self._on_the_way[kind.site] += 1
