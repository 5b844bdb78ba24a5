import math
from collections import Counter

import pytest
from cobald.interfaces import Controller, Pool
from msgspec.structs import replace

from tardis_condor.drones.controller import WITHDRAW_AFTER, IdleJobController
from tardis_condor.drones.model import Backlog, Drone, Facts, JobGroup, Pilot, Seen, State
from tardis_condor.drones.policy import decide
from tardis_condor.drones.pools import FleetPool
from tardis_condor.drones.settings import Size
from tardis_condor.jobs import JobState
from tardis_condor.overlay.presence import Rule
from tardis_condor.overlay.status import Load, MachineStatus
from tests.drones.simulation import BIG, JOB, SETTINGS, STEP, A, B, Simulation


@pytest.mark.parametrize("pipeline", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_days_of_faults_remove_no_busy_drone_exceed_no_quota_and_end_every_pilot(seed, pipeline):
    simulation = Simulation(seed, pipeline=pipeline)
    for _ in range(3 * 86400 // STEP):
        simulation.step(calm=False)
    for _ in range(7 * 86400 // STEP):
        simulation.step(calm=True)
        if not (simulation.waiting or simulation.pilots or simulation.state.drones):
            break
    assert (simulation.waiting, simulation.pilots, simulation.state.drones) == (0, {}, {})
    assert simulation.finished > 1000


class Scene:
    def __init__(self, *, controller=True):
        self.pool, self.state, self.now = FleetPool(SETTINGS), State({}), 0
        self.queues, self.seen, self.free, self.groups = {"a": {}, "b": {}}, {}, {}, []
        self.stale_backlog, self.collectors, self.watched_since = None, {"ours"}, math.inf
        if controller:
            IdleJobController(self.pool)

    def add(self, uuid, kind, jobs=None, state=JobState.RUNNING):
        size = SETTINGS.types[kind].size
        self.state.drones[uuid] = Drone(
            uuid=uuid, kind=kind, queue=kind.site, cores=size.cores, created=0
        )
        self.queues[kind.site][uuid] = Pilot((1, 0), state, kind)
        if jobs is not None:
            load = Load.of(MachineStatus.Available, "", jobs, size.cores, (jobs / size.cores,))
            self.seen[uuid] = Seen(Rule.LISTED, load.status, load)
            self.free[uuid] = [size.minus(JOB, jobs)]

    def queue_jobs(self, number, size=JOB, kinds=SETTINGS.types):
        self.groups.append(JobGroup(("schedd", 1), size, frozenset(kinds), number))

    def actions(self, passes=2, seconds=1):
        taken = Counter()
        for _ in range(passes):
            self.now += seconds
            facts = Facts(
                now=self.now,
                queues=self.queues,
                seen=lambda uuid: self.seen.get(uuid, Seen(Rule.NO_EVIDENCE)),
                overlay_answers=True,
                backlog=self.stale_backlog or Backlog(self.groups, self.free),
                collectors=frozenset(self.collectors),
                watched_since=self.watched_since,
                warmup=3600,
            )
            self.state, actions, _ = decide(self.state, facts, self.pool)
            taken.update(
                (verb, drone.kind if verb == "submit" else drone.uuid) for verb, drone, _ in actions
            )
        return dict(taken)


@pytest.mark.parametrize(
    ("number", "size", "kinds", "expected"),
    [
        (5, JOB, [A], {A: 2}),
        (3, Size(1, 5000), [A], {A: 3}),  # memory allows one each
        (1, Size(8, 1024), [A, B, BIG], {BIG: 1}),
        (1, Size(1, 1024, 1), [A, B, BIG], {BIG: 1}),
        (8, JOB, [A, B, BIG], {A: 1, B: 1}),  # spread, and no GPU wasted
        (999, JOB, [A], {A: 3}),
        (999, JOB, [B], {B: 3}),  # max_queued
    ],
)
def test_packing(number, size, kinds, expected):
    scene = Scene()
    scene.queue_jobs(number, size, kinds)
    assert scene.actions(passes=4) == {("submit", kind): n for kind, n in expected.items()}


def test_free_capacity_and_pilots_on_their_way_are_subtracted():
    scene = Scene()
    scene.add("half", B, jobs=2)
    scene.add("starting", B)
    scene.add("queued", B, state=JobState.IDLE)
    scene.queue_jobs(10)
    assert scene.actions() == {}
    scene.queue_jobs(1)
    assert sum(scene.actions().values()) == 1


def test_useless_queued_pilot_is_withdrawn_but_a_starting_one_is_left_to_join():
    scene = Scene()
    scene.add("queued", A, state=JobState.IDLE)
    scene.add("starting", A)
    assert scene.actions() == {}
    assert scene.actions(1, WITHDRAW_AFTER) == {("withdraw", "queued"): 1}


def test_site_that_keeps_pilots_waiting_loses_the_demand():
    scene = Scene()
    scene.add("queued", A, state=JobState.IDLE)
    scene.queue_jobs(4)
    assert scene.actions() == {}
    scene.now += SETTINGS.scaling.join_timeout
    assert scene.actions() == {("submit", B): 1}


def test_overdue_pilot_stays_until_every_collector_can_vouch():
    scene = Scene()
    scene.add("silent", A)
    scene.seen["silent"] = Seen(Rule.NEVER_SEEN, MachineStatus.NotAvailable)
    assert scene.actions(2, 3600) == {}
    scene.watched_since = scene.now  # one is back, but younger than the pilot
    assert scene.actions(2, 3600) == {}
    scene.watched_since = -math.inf
    assert scene.actions(1) == {("remove", "silent"): 1}


def test_overdue_pilot_that_has_to_stay_is_one_failure_and_no_capacity():
    scene = Scene()
    scene.add("silent", A)
    scene.queue_jobs(4)
    assert scene.actions() == {}
    scene.now += SETTINGS.scaling.join_timeout
    assert scene.actions(4) == {("submit", B): 1}
    scene.watched_since = -math.inf
    assert scene.actions(1) == {("remove", "silent"): 1}
    assert scene.state.breakers["a"].failures == 1


def test_overdue_pilots_that_have_to_stay_neither_meet_demand_nor_block_the_probe():
    scene = Scene(controller=False)
    for n in range(SETTINGS.scaling.breaker_failures):
        scene.add(f"silent{n}", B)
    scene.actions(2, SETTINGS.scaling.join_timeout)
    scene.pool.types[B].demand = 4
    assert scene.actions(1) == {}
    assert scene.actions(1, SETTINGS.scaling.breaker_pause) == {("submit", B): 1}


def test_drone_that_had_joined_before_a_restart_gets_the_collector_warmup_to_come_back():
    scene = Scene()
    scene.add("d", A)
    scene.state.drones["d"] = replace(scene.state.drones["d"], joined=0, dismissed=True)
    scene.seen["d"] = Seen(Rule.NEVER_SEEN, MachineStatus.NotAvailable)
    scene.watched_since = -math.inf
    assert scene.actions(8, 600) == {}
    assert scene.actions(1, 600) == {("remove", "d"): 1}


@pytest.mark.parametrize("rule", [Rule.GONE, Rule.NEVER_SEEN])
@pytest.mark.parametrize(("listed_since", "expected"), [(False, {}), (True, {("remove", "d")})])
def test_other_collectors_can_miss_a_drone_only_after_listing_it(rule, listed_since, expected):
    scene = Scene()
    scene.add("d", A, jobs=1)
    scene.actions()
    scene.collectors, scene.watched_since = {"theirs"}, -math.inf
    scene.actions(passes=listed_since)
    scene.seen["d"] = Seen(rule, MachineStatus.NotAvailable)
    assert set(scene.actions(3, 3600)) == set(expected)


def test_falling_demand_takes_the_emptiest_first_within_the_budget():
    scene = Scene(controller=False)
    for jobs in 4, 0, 2, 1:
        scene.add(f"with{jobs}", B, jobs=jobs)
    assert scene.actions() == {}
    assert (scene.pool.demand, scene.pool.supply, scene.pool.allocation) == (16, 16, 7 / 16)
    scene.pool.demand = -5
    assert scene.actions(1) == {("drain", f"with{jobs}"): 1 for jobs in (0, 1, 2)}


def test_pools_are_cobald_pools_that_rest_at_zero_and_keep_within_quota():
    scene = Scene(controller=False)
    assert all(isinstance(pool, Pool) for pool in [scene.pool, *scene.pool.sites.values()])
    assert issubclass(IdleJobController, Controller)
    scene.actions()
    assert scene.pool.utilisation == 0
    scene.queue_jobs(1)
    scene.pool.sites["a"].demand = 1e9
    assert scene.actions() == {("submit", A): 3}
    assert (scene.pool.utilisation, scene.pool.demand) == (1, 14)


def test_drone_past_its_lifetime_is_drained():
    scene = Scene()
    scene.add("old", B, jobs=1)
    scene.state.drones["old"] = replace(scene.state.drones["old"], joined=-7 * 3600)
    assert scene.actions(1) == {("drain", "old"): 1}


def test_old_backlog_does_not_bring_a_pilot_for_jobs_that_have_started():
    scene = Scene()
    scene.queue_jobs(4)
    scene.add("joined since", A, jobs=4)
    scene.stale_backlog = Backlog(scene.groups, {})
    assert scene.actions(10) == {}


def test_pilot_that_starts_despite_its_withdrawal_is_left_to_join():
    scene = Scene()
    scene.add("d", A, state=JobState.IDLE)
    assert scene.actions(2, WITHDRAW_AFTER) == {("withdraw", "d"): 1}
    scene.queues["a"]["d"] = Pilot((1, 0), JobState.RUNNING, A, starts=1)
    scene.seen["d"] = Seen(Rule.NEVER_SEEN, MachineStatus.NotAvailable)
    assert scene.actions() == {}


def test_only_strays_of_our_overlay_are_adopted():
    scene = Scene()
    for overlay in "ours", "theirs":
        scene.queues["a"][overlay] = Pilot(
            (1, 0), JobState.RUNNING, A, overlay=frozenset([overlay])
        )
    scene.actions()
    assert list(scene.state.drones) == ["ours"]


def test_drone_follows_its_machine_type_to_a_renamed_schedd():
    scene = Scene()
    scene.add("d", A, jobs=1)
    scene.state.drones["d"] = replace(scene.state.drones["d"], queue="a old-name")
    scene.actions()
    assert scene.state.drones["d"].phase == "available"


def test_drone_at_a_schedd_that_was_replaced_takes_up_quota_until_it_is_gone():
    scene = Scene()
    scene.add("d", A, jobs=1)
    scene.state.drones["d"] = replace(scene.state.drones["d"], queue="a old", job=(1, 0))
    del scene.queues["a"]["d"]
    scene.queue_jobs(999, kinds=[A])
    assert scene.actions(4) == {("submit", A): 2}
    scene.seen["d"] = Seen(Rule.GONE, MachineStatus.NotAvailable)
    assert scene.actions() == {("submit", A): 1}


def test_drone_of_a_deleted_site_is_forgotten_and_its_pilot_left_alone():
    scene = Scene()
    scene.add("d", A, jobs=1)
    scene.state.drones["d"] = replace(scene.state.drones["d"], kind=A._replace(site="deleted"))
    del scene.queues["a"]["d"]
    assert (scene.actions(), scene.state.drones) == ({}, {})


def test_schedd_that_answers_every_other_time_still_gets_pilots():
    scene = Scene()
    scene.queue_jobs(4, kinds=[A])
    assert scene.actions(1) == {}
    scene.stale_backlog = Backlog([], {}, complete=False)
    assert scene.actions(1) == {}
    scene.stale_backlog = None
    assert scene.actions(1) == {("submit", A): 1}
