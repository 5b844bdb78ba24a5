"""Turns demand into submits, withdrawals and drains. Pure, without I/O."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from tardis_condor.drones.lifecycle import may_drain
from tardis_condor.drones.model import (
    ACTIVE,
    Action,
    Decision,
    Demand,
    Drone,
    Facts,
    Phase,
    State,
    Verb,
)
from tardis_condor.drones.room import Room
from tardis_condor.drones.settings import FleetSettings, Kind


def retire_due(state: State, facts: Facts, settings: FleetSettings) -> Decision:
    """The drones that have to go whatever the demand."""
    scaler = _Scaler(state, facts, settings)
    for drone in list(state.drones.values()):
        site = settings.sites.get(drone.kind.site)
        if site and drone.joined is not None and facts.now - drone.joined > site.lifetime:
            scaler.retire(drone, "older than drone_minimum_lifetime")
        elif drone.kind not in settings.types:
            scaler.retire(drone, "its machine type is no longer configured")
    for site in settings.sites.values():
        kinds = [kind for kind in settings.types if kind.site == site.name]
        scaler.shrink(Demand(kinds, site.quota, "over the site's quota"), strictly=True)
    for kind, machine in settings.types.items():
        scaler.shrink(Demand([kind], machine.quota, "over the machine type's quota"), strictly=True)
    return Decision(state._replace(drones=scaler.drones), scaler.actions)


def scale(
    state: State,
    demands: Iterable[Demand],
    facts: Facts,
    settings: FleetSettings,
    new_uuid: Callable[[str], str],
) -> Decision:
    """Bring the active drones to what is demanded, within quotas and budgets."""
    scaler = _Scaler(state, facts, settings)
    for demand in demands:
        scaler.shrink(demand)
        scaler.grow(demand, new_uuid)
    return Decision(state._replace(drones=scaler.drones), scaler.actions)


class _Scaler:
    def __init__(self, state: State, facts: Facts, settings: FleetSettings) -> None:
        self.drones = dict(state.drones)
        self.actions: list[Action] = []
        self._facts, self._settings = facts, settings
        self._room = Room(self.drones.values(), state.breakers, facts, settings)
        self._active: dict[Kind, dict[str, Drone]] = {kind: {} for kind in settings.types}
        self._busy_drains = 0
        for drone in self.drones.values():
            if drone.phase in ACTIVE:
                self._active.setdefault(drone.kind, {})[drone.uuid] = drone
            elif drone.phase is Phase.DRAINING and drone.jobs:
                self._busy_drains += 1

    def grow(self, demand: Demand, new_uuid: Callable[[str], str]) -> None:
        cores = {kind: self._cores([kind]) for kind in demand.kinds}
        while sum(cores.values()) < demand.cores:
            possible = [kind for kind in demand.kinds if self._room.obstacle(kind) is None]
            if not possible:
                return
            machine = self._settings.types[min(possible, key=cores.__getitem__)]
            drone = Drone(
                uuid=new_uuid(machine.kind.site),
                kind=machine.kind,
                queue=machine.queue,
                cores=machine.size.cores,
                created=self._facts.now,
                since=self._facts.now,
                reason=demand.reason,
            )
            self._room.take(drone.kind)
            cores[drone.kind] += drone.cores
            self.drones[drone.uuid] = drone
            self.actions.append(Action(Verb.SUBMIT, drone, demand.reason))

    def shrink(self, demand: Demand, *, strictly: bool = False) -> None:
        """Unless `strictly`, a drone stays if any part of it is wanted."""
        surplus = self._cores(demand.kinds) - demand.cores
        if surplus <= 0:
            return
        candidates = (drone for kind in demand.kinds for drone in self._active[kind].values())
        for drone in sorted(candidates, key=_cost_of_losing):
            if surplus >= drone.cores or (strictly and surplus > 0):
                # If it cannot go yet, it will: no busier drone has to go in its place.
                self.retire(drone, demand.reason)
                surplus -= drone.cores

    def retire(self, drone: Drone, reason: str) -> None:
        """A pilot that is starting is left to join, so that it can be drained first."""
        now = self._facts.now
        if not self._facts.overlay_answers or drone.queue not in self._facts.queues:
            return
        if drone.phase is Phase.QUEUED and not drone.jobs:
            verb, drone = Verb.WITHDRAW, replace(drone, phase=Phase.LEAVING, dismissed=True)
        elif drone.phase is Phase.AVAILABLE and may_drain(drone, now):
            if drone.jobs and self._busy_drains >= self._settings.scaling.max_busy_drains:
                return
            self._busy_drains += bool(drone.jobs)
            verb, drone = Verb.DRAIN, replace(drone, phase=Phase.DRAINING, drain_asked=now)
        else:
            return
        self.drones[drone.uuid] = drone = replace(drone, since=now, reason=reason)
        del self._active[drone.kind][drone.uuid]
        self.actions.append(Action(verb, drone, reason))

    def _cores(self, kinds: Iterable[Kind]) -> float:
        return sum(drone.cores for kind in kinds for drone in self._active[kind].values())


def _cost_of_losing(drone: Drone) -> tuple[int, float, float]:
    """Pilots that have not started go first, the newest of them first; then the emptiest drones."""
    order = [Phase.QUEUED, Phase.SUBMITTING, Phase.STARTING, Phase.AVAILABLE].index(drone.phase)
    return order, drone.jobs / drone.cores, -drone.created
