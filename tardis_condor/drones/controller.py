"""The default controller: demand follows the overlay's idle jobs."""

from collections import Counter

from cobald.interfaces import Controller

from tardis_condor.drones.model import WAITING, Backlog
from tardis_condor.drones.packing import Need, pack
from tardis_condor.drones.pools import FleetPool
from tardis_condor.drones.room import Room
from tardis_condor.drones.settings import Kind
from tardis_condor.errors import ConfigError

# A job that has just been matched can show as idle while its slot is taken, or the reverse. So a
# shortage must show in two readings, and a queued pilot must be useless for this long.
WITHDRAW_AFTER = 20


class IdleJobController(Controller):  # type: ignore[misc]
    """Never asks for fewer drones than run already: those go when they have been empty for long."""

    target: FleetPool

    def __init__(self, target: FleetPool) -> None:
        if not isinstance(target, FleetPool):
            raise ConfigError("!TardisCondorController must come right before !TardisCondorPool")
        super().__init__(target)
        target.controller = self
        self._last_shortage: Counter[Kind] = Counter()
        self._last_backlog: Backlog | None = None
        self._useless_since: dict[Kind, float] = {}

    def regulate(self, interval: float) -> None:
        pool, facts = self.target, self.target.facts
        if facts is None:
            return
        drones, settings = pool.state.drones.values(), pool.settings
        queued = Counter(drone.kind for drone in drones if drone.phase in WAITING)
        complete = facts.backlog is not None and facts.backlog.complete
        need = Need(queued, Counter())
        if facts.backlog:
            room = Room(drones, pool.state.breakers, facts, settings)
            need = pack(facts.backlog, drones, pool.state.snubs, room, settings, facts.now)
        useless = queued - need.queued if complete else Counter()
        self._useless_since = {kind: self._useless_since.get(kind, facts.now) for kind in useless}
        new: Counter[Kind] = Counter()
        if facts.backlog is not self._last_backlog:
            new = need.new & self._last_shortage
            # A large schedd may answer only every other time, which is no sign that its jobs left.
            self._last_shortage = need.new if complete else need.new | self._last_shortage
            self._last_backlog = facts.backlog
        for kind, machine in pool.types.items():
            change = new[kind]
            machine.reason = "idle jobs need it"
            if (
                not change
                and facts.now - self._useless_since.get(kind, facts.now) >= WITHDRAW_AFTER
            ):
                change, machine.reason = -useless[kind], "no idle job needs it"
            machine.demand = pool.figures[kind].active + change * settings.types[kind].size.cores
