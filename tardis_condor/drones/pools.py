"""The fleet, its sites and their machine types as COBalD pools, measured in cores.

Controllers may run in another thread. They only read figures and set a number, which the next
pass acts on.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from cobald.interfaces import Pool

from tardis_condor.drones.model import ACTIVE, Demand, Facts, Phase, State
from tardis_condor.drones.settings import FleetSettings, Kind


class Figures(NamedTuple):
    active: float = 0  # available or on the way
    supply: float = 0
    allocated: float = 0
    utilised: float = 0
    wanted: float = 1  # above 0 if jobs wait


class Regulator(Protocol):
    def regulate(self, interval: float) -> None: ...


class DronePool(Pool):  # type: ignore[misc]
    """Demand set on a pool overrides that of its children."""

    def __init__(
        self,
        fleet: "FleetPool",
        kinds: Sequence[Kind],
        quota: float,
        children: Sequence["DronePool"],
    ) -> None:
        self.kinds, self.children = kinds, children
        self.quota: float = (
            min(quota, sum(child.quota for child in children)) if children else quota
        )
        self.reason = "the pipeline's demand"
        self._fleet = fleet
        self._demand: float | None = None

    @property
    def demand(self) -> float:
        if self._demand is not None:
            return self._demand
        return sum(child.demand for child in self.children) if self.children else self._sum().active

    @demand.setter
    def demand(self, cores: float) -> None:
        if not math.isnan(cores):
            self._demand = max(0.0, min(cores, self.quota))

    @property
    def supply(self) -> float:
        return self._sum().supply

    @property
    def allocation(self) -> float:
        return self._share(self._sum().allocated)

    @property
    def utilisation(self) -> float:
        return self._share(self._sum().utilised)

    def demands(self) -> Iterator[Demand]:
        if self._demand is not None:
            yield Demand(self.kinds, self._demand, self.reason)
        else:
            for child in self.children:
                yield from child.demands()

    def _share(self, cores: float) -> float:
        """Without drones it looks full only while jobs wait, so that a controller can rest at 0."""
        total = self._sum()
        return cores / total.supply if total.supply else float(total.wanted > 0)

    def _sum(self) -> Figures:
        figures = self._fleet.figures
        return Figures(
            *map(sum, zip(*(figures.get(k, Figures()) for k in self.kinds), strict=True))
        )


class FleetPool(DronePool):
    """`controller` is the default one, if that is in charge; each pass calls it."""

    def __init__(self, settings: FleetSettings) -> None:
        self.controller: Regulator | None = None
        self.figures: Mapping[Kind, Figures] = {}
        self.state = State({})
        self.facts: Facts | None = None
        self._demand = None
        self.configure(settings)

    def configure(self, settings: FleetSettings) -> None:
        self.settings, demand = settings, self._demand
        self.types = {k: DronePool(self, [k], each.quota, ()) for k, each in settings.types.items()}
        self.sites = {}
        for name, site in settings.sites.items():
            kinds = [kind for kind in settings.types if kind.site == name]
            self.sites[name] = DronePool(self, kinds, site.quota, [self.types[k] for k in kinds])
        super().__init__(self, list(settings.types), math.inf, list(self.sites.values()))
        if demand is not None:
            self.demand = demand

    def update(self, state: State, facts: Facts | None) -> None:
        sums = {kind: [0.0, 0.0, 0.0, 0.0] for kind in self.settings.types}
        for drone in state.drones.values():
            if drone.phase in ACTIVE and (row := sums.get(drone.kind)):
                row[0] += drone.cores
                if drone.phase is Phase.AVAILABLE and drone.load:
                    row[1] += drone.cores
                    row[2] += drone.cores * drone.load.allocation
                    row[3] += drone.cores * drone.load.utilisation
        if facts is None:
            wanted: set[Kind] = set()
        elif facts.backlog and facts.backlog.complete:
            wanted = set().union(*{group.kinds for group in facts.backlog.groups})
        else:  # as in TARDIS, which never knows
            wanted = set(sums)
        self.state, self.facts = state, facts
        self.figures = {
            kind: Figures(active, supply, allocated, utilised, kind in wanted)
            for kind, (active, supply, allocated, utilised) in sums.items()
        }
