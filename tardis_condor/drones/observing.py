"""Applies the facts of one pass to all drones. Pure, without I/O."""

from collections.abc import Mapping, Set

from msgspec.structs import replace

from tardis_condor.drones.health import Breaker, Snub
from tardis_condor.drones.lifecycle import Lifecycle, News, Step
from tardis_condor.drones.model import Action, Decision, Drone, Facts, State
from tardis_condor.drones.settings import FleetSettings, Kind
from tardis_condor.jobs import JobState


def observe(state: State, facts: Facts, settings: FleetSettings, *, drain_idle: bool) -> Decision:
    """Move each drone as far as the facts allow. At a site in doubt, nothing moves."""
    lifecycle = Lifecycle(facts, settings.scaling, drain_idle)
    drones = {**_strays(state.drones, facts, settings), **state.drones}
    breakers, snubs = dict(state.breakers), _current_snubs(state.snubs, facts)
    actions, ended = [], []
    queues = {machine.queue for machine in settings.types.values()}
    for before in list(drones.values()):
        kind = before.kind
        drone, verb, news, has_ended = _step(before, lifecycle, settings, queues)
        if has_ended:
            ended.append(drone)
            del drones[drone.uuid]
        else:
            drones[drone.uuid] = drone
        if verb:
            actions.append(Action(verb, drone, drone.reason))
        if news is News.JOINED:
            breakers.pop(kind.site, None)
        elif news is News.FAILED:
            breaker = breakers.get(kind.site, Breaker())
            breakers[kind.site] = breaker.failed(drone.reason, facts.now, settings.scaling)
        elif news is News.NEVER_USED and (clusters := _clusters_for(kind, facts)):
            snubs[kind] = snubs.get(kind, Snub()).again(clusters, facts.now, settings.scaling)
        if drone.has_worked and not before.has_worked and snubs.get(kind, Snub()).until < facts.now:
            snubs.pop(kind, None)
    return Decision(State(drones, breakers, snubs), actions, ended)


def _step(drone: Drone, lifecycle: Lifecycle, settings: FleetSettings, queues: Set[str]) -> Step:
    """`queues` are the configured ones."""
    if (site := settings.sites.get(drone.kind.site)) is None:
        reason = "its site is no longer configured, so its pilot is left to itself"
        return Step(replace(drone, reason=reason), ended=True)
    queue = drone.queue
    if queue not in queues:  # SubmitOptions name another schedd, or the same one differently
        if (machine := settings.types.get(drone.kind)) is None:
            return lifecycle.out_of_reach(drone)
        queue = machine.queue
    if (pilots := lifecycle.facts.queues.get(queue)) is None:
        return Step(drone)
    if queue != drone.queue:
        if drone.uuid not in pilots:
            return lifecycle.out_of_reach(drone)
        drone = replace(drone, queue=queue)
    return lifecycle.step(drone, pilots.get(drone.uuid), site.timeout)


def _strays(known: Mapping[str, Drone], facts: Facts, settings: FleetSettings) -> dict[str, Drone]:
    """Pilots with our tag and overlay of which we have no record, as after losing the registry."""
    return {
        uuid: Drone(
            uuid=uuid,
            kind=pilot.kind,
            queue=queue,
            cores=machine.size.cores,
            created=0,
            since=facts.now,
        )
        for queue, pilots in facts.queues.items()
        for uuid in pilots.keys() - known.keys()
        if (pilot := pilots[uuid]).state is not JobState.REMOVED
        if (machine := settings.types.get(pilot.kind))
        if not pilot.overlay or pilot.overlay & facts.collectors
    }


def _clusters_for(kind: Kind, facts: Facts) -> frozenset[tuple[str, int]]:
    groups = facts.backlog.groups if facts.backlog else ()
    return frozenset(group.cluster for group in groups if kind in group.kinds)


def _current_snubs(snubs: Mapping[Kind, Snub], facts: Facts) -> dict[Kind, Snub]:
    if not facts.backlog or not facts.backlog.complete:
        return dict(snubs)
    return {
        kind: snub for kind, snub in snubs.items() if snub.clusters & _clusters_for(kind, facts)
    }
