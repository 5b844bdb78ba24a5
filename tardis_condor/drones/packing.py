"""How many pilots the idle jobs need, beyond the capacity that is free or about to be."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tardis_condor.drones.health import Snub
from tardis_condor.drones.model import ACTIVE, WAITING, Backlog, Drone, JobGroup
from tardis_condor.drones.room import Room
from tardis_condor.drones.settings import FleetSettings, Kind, Size

Shape = tuple[Size, frozenset[Kind]]


class Need(NamedTuple):
    queued: Counter[Kind]  # of the pilots that wait at their sites, those that have a use
    new: Counter[Kind]


def pack(
    backlog: Backlog,
    drones: Iterable[Drone],
    snubs: Mapping[Kind, Snub],
    room: Room,
    settings: FleetSettings,
    now: float,
) -> Need:
    """A site that has left a pilot waiting for `join_timeout` comes last, but keeps its pilots."""
    jobs, need = _Jobs(_shapes(backlog.groups, snubs, now)), Need(Counter(), Counter())
    waiting: list[Drone] = []
    for drone in drones:
        if drone.kind not in settings.types:
            continue
        if drone.phase in WAITING:
            waiting.append(drone)
        elif drone.phase in ACTIVE and jobs.left:
            # One that had not joined when the jobs were counted had taken none of them.
            for size in backlog.free.get(drone.uuid, [settings.types[drone.kind].size]):
                jobs.fill(drone.kind, size)
    patience = now - settings.scaling.join_timeout
    stalled = {drone.kind for drone in waiting if drone.since < patience}
    for kinds in [kind for kind in settings.types if kind not in stalled], sorted(stalled):
        for drone in waiting:
            if drone.kind in kinds and jobs.fill(drone.kind, settings.types[drone.kind].size):
                need.queued[drone.kind] += 1
        while kind := jobs.best_machine(kinds, room, settings):
            jobs.fill(kind, settings.types[kind].size)
            room.take(kind)
            need.new[kind] += 1
    return need


def _shapes(groups: Sequence[JobGroup], snubs: Mapping[Kind, Snub], now: float) -> Counter[Shape]:
    shapes: Counter[Shape] = Counter()
    may_probe = {kind for kind, snub in snubs.items() if now >= snub.until}
    for cluster, size, kinds, number in groups:
        shunned = {kind for kind, snub in snubs.items() if cluster in snub.clusters}
        if probing := shunned & may_probe & kinds:
            may_probe -= probing
            shapes[size, kinds - shunned | probing] += 1
            number -= 1
        shapes[size, kinds - shunned] += number
    return shapes


class _Jobs:
    """First fit, largest jobs first."""

    def __init__(self, shapes: Counter[Shape]) -> None:
        order = sorted(
            +shapes, key=lambda shape: (-shape[0].gpus, -shape[0].cores, -shape[0].memory)
        )
        self.left = {shape: shapes[shape] for shape in order if shape[1]}

    def fill(self, kind: Kind, free: Size) -> bool:
        """Place what fits. False if nothing does."""
        placed = self._placement(kind, free)
        for shape, number in placed.items():
            self.left[shape] -= number
            if not self.left[shape]:
                del self.left[shape]
        return bool(placed)

    def best_machine(
        self, kinds: Sequence[Kind], room: Room, settings: FleetSettings
    ) -> Kind | None:
        """The one that wastes least; among equals, at the site that holds the fewest cores."""
        ranked = []
        for kind in kinds:
            size = settings.types[kind].size
            if room.obstacle(kind) is None and (placed := self._placement(kind, size)):
                cores = sum(job.cores * number for (job, _), number in placed.items())
                wastes_gpus = size.gpus > 0 and not any(job.gpus for job, _ in placed)
                ranked.append((wastes_gpus, -cores / size.cores, room.site_cores[kind.site], kind))
        return min(ranked)[-1] if ranked else None

    def _placement(self, kind: Kind, free: Size) -> dict[Shape, int]:
        placed = {}
        for (job, kinds), left in self.left.items():
            if free.cores <= 0:
                break
            if kind in kinds and (number := min(left, free.holds(job))) > 0:
                placed[job, kinds] = number
                free = free.minus(job, number)
        return placed
