"""Sites, demand and drones, in the shape that the API, the page and the CLI show."""

import math
from collections import Counter

import msgspec

from tardis_condor.drones.fleet import Fleet
from tardis_condor.drones.health import Breaker
from tardis_condor.drones.journal import Entry
from tardis_condor.drones.model import Drone, Phase
from tardis_condor.drones.room import Room
from tardis_condor.drones.survey import clock


class DroneReport(msgspec.Struct, kw_only=True, gc=False):
    uuid: str
    site: str
    machine_type: str
    cores: float
    pilot: str | None
    phase: Phase
    phase_age: float
    jobs: int
    reason: str


class TypeReport(msgspec.Struct, kw_only=True):
    name: str
    demand: float
    supply: float
    drones: dict[Phase, int]
    backing_off: bool
    obstacle: str | None


class SiteReport(msgspec.Struct, kw_only=True):
    name: str
    reachable: bool
    error: str | None
    breaker: str
    last_failure: str | None
    quota: float | None
    cores: float
    machine_types: list[TypeReport]


class FleetReport(msgspec.Struct, kw_only=True):
    demand: float = 0
    supply: float = 0
    idle_jobs: int | None = None
    sites: list[SiteReport] = []
    decisions: list[Entry] = []


def report_drone(fleet: Fleet, drone: Drone) -> DroneReport:
    queue = fleet.queues.get(drone.queue)
    doubt = queue and queue.error
    return DroneReport(
        uuid=drone.uuid,
        site=drone.kind.site,
        machine_type=drone.kind.machine_type,
        cores=drone.cores,
        pilot=drone.job and "{}.{}".format(*drone.job),
        phase=drone.phase,
        phase_age=round(clock() - drone.since, 1),
        jobs=drone.jobs,
        reason=f"{drone.reason}; left as it is: {doubt}" if doubt else drone.reason,
    )


def report_fleet(fleet: Fleet | None) -> FleetReport:
    if fleet is None:
        return FleetReport()
    pool, state, facts, now = fleet.pool, fleet.state, fleet.pool.facts, clock()
    room = facts and Room(state.drones.values(), state.breakers, facts, pool.settings)
    phases = Counter((drone.kind, drone.phase) for drone in state.drones.values())
    sites = []
    for name, site in pool.settings.sites.items():
        errors = [q.error for q in fleet.queues.values() if q.site.name == name and q.error]
        breaker = state.breakers.get(name, Breaker())
        types = [
            TypeReport(
                name=kind.machine_type,
                demand=pool.types[kind].demand,
                supply=pool.types[kind].supply,
                drones={phase: phases[kind, phase] for phase in Phase},
                backing_off=kind in state.snubs,
                obstacle=room.obstacle(kind) if room else None,
            )
            for kind in pool.sites[name].kinds
        ]
        sites.append(
            SiteReport(
                name=name,
                reachable=not errors,
                error=errors[0] if errors else None,
                breaker=breaker.state(now),
                last_failure=breaker.cause or None,
                quota=site.quota if math.isfinite(site.quota) else None,
                cores=room.site_cores[name] if room else 0,
                machine_types=types,
            )
        )
    backlog = facts and facts.backlog
    return FleetReport(
        demand=min(pool.demand, 1e15),
        supply=pool.supply,
        idle_jobs=sum(group.number for group in backlog.groups) if backlog else None,
        sites=sites,
        decisions=list(fleet.journal.entries),
    )
