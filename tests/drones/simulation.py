"""Sites, an overlay and users in memory, with seeded faults, around the real policy."""

import itertools
import math
import random
from dataclasses import dataclass, field

from msgspec.structs import replace

from tardis_condor.drones.controller import IdleJobController
from tardis_condor.drones.model import Backlog, Facts, JobGroup, Pilot, Seen, State, Verb
from tardis_condor.drones.policy import decide
from tardis_condor.drones.pools import FleetPool
from tardis_condor.drones.settings import FleetSettings, Kind, MachineType, Scaling, Site, Size
from tardis_condor.jobs import JobState
from tardis_condor.overlay.presence import Rule
from tardis_condor.overlay.status import Load, MachineStatus

STEP = 60
JOB = Size(1, 1024)
A, B, BIG = Kind("a", "small"), Kind("b", "small"), Kind("b", "big")
SETTINGS = FleetSettings(
    sites={"a": Site(name="a", quota=14), "b": Site(name="b", quota=40, lifetime=6 * 3600)},
    types={
        A: MachineType(kind=A, size=Size(4, 8192)),
        B: MachineType(kind=B, size=Size(4, 8192), quota=16),
        BIG: MachineType(kind=BIG, size=Size(16, 32768, 1)),
    },
    scaling=Scaling(max_queued=3, max_busy_drains=2),
)


@dataclass
class SimulatedPilot:
    kind: Kind
    number: int
    state: JobState = JobState.IDLE
    starts: int = 0
    can_join: bool = True
    joined: bool = False
    draining: bool = False
    jobs: list = field(default_factory=list)  # the times at which they end


class Simulation:
    def __init__(self, seed, *, pipeline):
        self.rng, self.now, self.pipeline = random.Random(seed), 0, pipeline
        self.pilots, self.ads, self.waiting, self.finished = {}, {}, 0, 0
        self.down_until = dict.fromkeys(["a", "b", "overlay"], 0)
        self.numbers = itertools.count()
        self.restart_daemon({})

    def restart_daemon(self, drones):
        self.state, self.pool = State(drones), FleetPool(SETTINGS)
        if not self.pipeline:
            IdleJobController(self.pool)

    def is_up(self, party):
        return self.now >= self.down_until[party]

    def step(self, *, calm):
        self.now += STEP
        if not calm:
            self._misfortune()
        self._progress()
        if self.pipeline and (calm or self.rng.random() < 0.05):
            self.pool.demand = 4 * bool(self.waiting) if calm else self.rng.uniform(-20, 90)
        decision = decide(
            self.state, self._facts(), self.pool, lambda s: f"{s}-{next(self.numbers)}"
        )
        self.state = decision.state
        for verb, drone, _ in decision.actions:
            assert self.is_up("overlay") and self.is_up(drone.kind.site), "acted while in doubt"
            if calm or self.rng.random() > 0.1:  # else the command is lost
                self._apply(verb, drone)
        self._check_quotas()

    def _misfortune(self):
        rng = self.rng
        if rng.random() < 0.02:
            self.waiting += rng.randint(1, 60)
        if rng.random() < 0.01:
            self.down_until[rng.choice(sorted(self.down_until))] = self.now + rng.choice(
                [120, 3000]
            )
        if rng.random() < 0.004:
            self.restart_daemon({} if rng.random() < 0.5 else dict(self.state.drones))
        for uuid, pilot in list(self.pilots.items()):
            if pilot.state is JobState.RUNNING and rng.random() < 0.003:
                self.waiting += len(pilot.jobs)
                pilot.jobs, pilot.joined, pilot.draining = [], False, False
                pilot.state = rng.choice([JobState.IDLE, JobState.HELD, JobState.COMPLETED])
                if pilot.state is JobState.COMPLETED:
                    del self.pilots[uuid]

    def _progress(self):
        for uuid, pilot in self.pilots.items():
            if pilot.state is JobState.IDLE and self.rng.random() < 0.3:
                pilot.state, pilot.starts = JobState.RUNNING, pilot.starts + 1
                pilot.can_join = self.rng.random() > 0.1
            elif pilot.state is JobState.RUNNING and pilot.can_join and self.is_up("overlay"):
                pilot.joined = True
                self.finished += sum(end <= self.now for end in pilot.jobs)
                pilot.jobs = [end for end in pilot.jobs if end > self.now]
                while self.waiting and not pilot.draining and self._free(pilot).holds(JOB):
                    self.waiting -= 1
                    pilot.jobs.append(self.now + self.rng.choice([60, 600, 3600]))
                self.ads[uuid] = self.now, self._load(pilot)

    def _free(self, pilot):
        return SETTINGS.types[pilot.kind].size.minus(JOB, len(pilot.jobs))

    def _load(self, pilot):
        drained = MachineStatus.Draining if pilot.jobs else MachineStatus.Drained
        status = drained if pilot.draining else MachineStatus.Available
        cores = SETTINGS.types[pilot.kind].size.cores
        return Load.of(status, "", len(pilot.jobs), cores, (len(pilot.jobs) / cores,))

    def _seen(self, uuid):
        if uuid not in self.ads:
            return Seen(Rule.NEVER_SEEN, MachineStatus.NotAvailable)
        heard, load = self.ads[uuid]
        if not self.is_up("overlay"):
            return Seen(Rule.HELD, load.status, load)
        if self.now - heard > 4000:  # a killed drone's ad stays for a while
            return Seen(Rule.GONE, MachineStatus.NotAvailable)
        return Seen(Rule.LISTED, load.status, load)

    def _facts(self):
        queues = {site: {} for site in SETTINGS.sites if self.is_up(site)}
        for uuid, each in self.pilots.items():
            pilot = Pilot((each.number, 0), each.state, each.kind, each.starts)
            queues.get(each.kind.site, {})[uuid] = pilot
        groups = [
            JobGroup(("schedd", self.now // 3600), JOB, frozenset(SETTINGS.types), self.waiting)
        ]
        free = {uuid: [self._free(pilot)] for uuid, pilot in self.pilots.items() if pilot.joined}
        return Facts(
            now=self.now,
            queues=queues,
            seen=self._seen,
            overlay_answers=self.is_up("overlay"),
            watched_since=-math.inf if self.is_up("overlay") else math.inf,
            backlog=Backlog(groups * bool(self.waiting), free) if self.is_up("overlay") else None,
        )

    def _apply(self, verb, drone):
        pilot = self.pilots.get(drone.uuid)
        if verb is Verb.SUBMIT:
            self.pilots[drone.uuid] = pilot = SimulatedPilot(drone.kind, next(self.numbers))
            if self.rng.random() > 0.1:  # else the answer is lost
                self.state.drones[drone.uuid] = replace(drone, job=(pilot.number, 0))
        elif verb is Verb.DRAIN:
            pilot.draining = pilot.joined
        elif verb is Verb.REMOVE or pilot.state is not JobState.RUNNING:
            assert not pilot.jobs, f"{drone.uuid} was removed while busy: {drone.reason}"
            del self.pilots[drone.uuid]

    def _check_quotas(self):
        def cores(kinds):
            return sum(
                SETTINGS.types[p.kind].size.cores for p in self.pilots.values() if p.kind in kinds
            )

        assert cores([A]) <= 14 and cores([B]) <= 16 and cores([B, BIG]) <= 40
        assert 0 <= self.pool.demand <= 54
