"""One drone's next step. Its phase follows from the facts, so it can skip any number of phases.

Deadlines: submitting, the site's timeout; starting, `join_timeout`; leaving, `LEAVE_TIMEOUT`.
Queued has none, because a place in a site's queue is valuable and costs nothing; available and
draining have none, because jobs take as long as they take; overdue lasts as long as the doubt.
"""

import enum
from typing import Any, NamedTuple

from msgspec.structs import replace

from tardis_condor.drones.model import ON_THE_WAY, Drone, Facts, Phase, Pilot, Seen, Verb
from tardis_condor.drones.settings import Scaling
from tardis_condor.jobs import JobState
from tardis_condor.overlay.presence import Rule
from tardis_condor.overlay.status import MachineStatus

LEAVE_TIMEOUT = 600
SPOOL_TIMEOUT = 600
DRAIN_RETRY = 60


class News(enum.Enum):
    """What a step says about the drone's site or machine type."""

    JOINED = enum.auto()
    FAILED = enum.auto()
    NEVER_USED = enum.auto()


class Step(NamedTuple):
    drone: Drone
    verb: Verb | None = None
    news: News | None = None
    ended: bool = False


class Lifecycle(NamedTuple):
    facts: Facts
    scaling: Scaling
    drain_idle: bool  # False where a pipeline's demand may want idle drones kept

    def step(self, drone: Drone, pilot: Pilot | None, submit_timeout: float) -> Step:
        step = self._step(drone, pilot, submit_timeout)
        return Step(drone) if step.verb and not self.facts.overlay_answers else step

    def out_of_reach(self, drone: Drone) -> Step:
        """Its schedd is no longer configured. It counts against the quota while it may be there."""
        if self.facts.seen(drone.uuid).rule in (Rule.GONE, Rule.NEVER_SEEN):
            return Step(replace(drone, reason="it is neither in the pool nor in reach"), ended=True)
        return Step(self._enter(drone, Phase.LEAVING, "its schedd is no longer configured"))

    def _step(self, drone: Drone, pilot: Pilot | None, submit_timeout: float) -> Step:
        now = self.facts.now
        if pilot is None:
            if drone.job is not None:
                return self._end(drone, "its pilot has left the site's queue")
            if now - drone.created > submit_timeout:
                return Step(replace(drone, reason="its pilot never reached the site"), ended=True)
            return Step(drone)
        seen = self.facts.seen(drone.uuid)
        overlay = self._overlay(drone, pilot, seen)
        if drone.job != pilot.job or drone.load is not seen.load or drone.overlay != overlay:
            drone = replace(drone, job=pilot.job, load=seen.load, overlay=overlay)
        if pilot.starts > drone.starts:
            # Started again, or despite a withdrawal: what we concluded before no longer holds.
            if drone.starts or drone.phase is Phase.LEAVING:
                drone = replace(
                    drone, phase=Phase.STARTING, since=now, empty_since=None, dismissed=False
                )
            drone = replace(drone, starts=pilot.starts)
        if pilot.state is JobState.REMOVED:
            if drone.phase is Phase.LEAVING and now - drone.since > LEAVE_TIMEOUT:
                return self._end(drone, "its pilot was removed")
            return Step(self._enter(drone, Phase.LEAVING, "its pilot is being removed"))
        if pilot.state is JobState.COMPLETED:
            return self._dismiss(drone, Verb.WITHDRAW, "its pilot has exited")
        if pilot.state is JobState.HELD:
            return self._held(drone, pilot)
        # The overlay can hear of a first start before we hear of it from the site.
        if pilot.state is JobState.IDLE and (pilot.starts or seen.load is None):
            reason = "its pilot was requeued" if pilot.starts else "its pilot waits at the site"
            return Step(self._enter(drone, Phase.QUEUED, reason))
        return (
            self._listed(drone, seen) if seen.rule is Rule.LISTED else self._unlisted(drone, seen)
        )

    def _overlay(self, drone: Drone, pilot: Pilot, seen: Seen) -> frozenset[str]:
        if seen.rule is Rule.LISTED:
            return self.facts.collectors
        assumed = self.facts.collectors if self.facts.overlay_answers else frozenset()
        return drone.overlay or pilot.overlay or assumed

    def _held(self, drone: Drone, pilot: Pilot) -> Step:
        if pilot.spooling and self.facts.now - drone.created < SPOOL_TIMEOUT:
            return Step(self._enter(drone, Phase.QUEUED, "its pilot's files are being spooled"))
        reason = f"its pilot is held: {pilot.hold_reason}"
        if drone.jobs:
            return Step(self._enter(drone, Phase.LEAVING, f"{reason}; its ad still shows jobs"))
        return self._dismiss(drone, Verb.WITHDRAW, reason)

    def _unlisted(self, drone: Drone, seen: Seen) -> Step:
        if self.facts.overlay_answers and not drone.overlay <= self.facts.collectors:
            reason = "it may run jobs for a collector that is no longer configured"
            return Step(self._enter(drone, Phase.LEAVING, reason))
        if seen.rule in (Rule.HELD, Rule.STALE):
            phase = Phase.STARTING if drone.phase in ON_THE_WAY else drone.phase
            return Step(self._enter(drone, phase, "not listed, but not confirmed gone"))
        if seen.rule is Rule.GONE and drone.phase not in (*ON_THE_WAY, Phase.OVERDUE):
            return self._dismiss(drone, Verb.REMOVE, "its drone has left the pool")
        waited = self.facts.now - drone.since
        overdue = (
            drone.phase is Phase.OVERDUE
            or (drone.phase is Phase.STARTING and waited >= self.scaling.join_timeout)
            or (drone.phase is Phase.LEAVING and drone.dismissed)
        )
        if not overdue:
            return Step(self._enter(drone, Phase.STARTING, "its pilot runs, and is yet to join"))
        if not self.facts.overlay_answers:
            return Step(drone)
        if self.facts.watched_since > drone.created:
            reason = "it has not joined, but not every collector can vouch for that"
        # Its collector may have lost it just before we were restarted, and our doubt with us.
        elif drone.joined is not None and seen.rule is not Rule.GONE and waited < self.facts.warmup:
            reason = "it had joined, and may be back"
        else:
            return self._dismiss(drone, Verb.REMOVE, "it did not join within join_timeout")
        return Step(self._enter(drone, Phase.OVERDUE, reason), None, _failure(drone))

    def _listed(self, drone: Drone, seen: Seen) -> Step:
        now, news = self.facts.now, None
        if drone.joined is None:
            drone, news = replace(drone, joined=now), News.JOINED
        if drone.jobs and (drone.empty_since is not None or not drone.has_worked):
            drone = replace(drone, empty_since=None, has_worked=True)
        elif not drone.jobs and drone.empty_since is None:
            drone = replace(drone, empty_since=now)
        if seen.status is MachineStatus.Drained:
            return self._dismiss(drone, Verb.REMOVE, "drained and empty")
        if seen.status is MachineStatus.Draining or seen.drain_pending:
            return Step(self._enter(drone, Phase.DRAINING, "waits for its jobs to end"), None, news)
        refuses_jobs = seen.status is MachineStatus.NotAvailable
        unused = (
            drone.empty_since is not None and now - drone.empty_since >= self.scaling.idle_timeout
        )
        if unused and (self.drain_idle or refuses_jobs) and may_drain(drone, now):
            drone = self._enter(drone, Phase.DRAINING, "empty for idle_timeout", drain_asked=now)
            return Step(drone, Verb.DRAIN, news if drone.has_worked else News.NEVER_USED)
        if refuses_jobs:
            return Step(self._enter(drone, Phase.STARTING, "its slots take no jobs"), None, news)
        reason = "runs jobs" if drone.jobs else "waits for jobs"
        if not may_drain(drone, now):
            reason += "; its drain failed or was cancelled"
        return Step(self._enter(drone, Phase.AVAILABLE, reason), None, news)

    def _enter(self, drone: Drone, phase: Phase, reason: str, **changes: Any) -> Drone:
        if phase is not drone.phase:
            changes["since"] = self.facts.now
            changes.setdefault("dismissed", drone.dismissed and phase is Phase.LEAVING)
        elif reason == drone.reason and not changes:
            return drone
        return replace(drone, phase=phase, reason=reason, **changes)

    def _dismiss(self, drone: Drone, verb: Verb, reason: str) -> Step:
        return Step(
            self._enter(drone, Phase.LEAVING, reason, dismissed=True), verb, _failure(drone)
        )

    def _end(self, drone: Drone, reason: str) -> Step:
        return Step(replace(drone, reason=reason), None, _failure(drone), ended=True)


def may_drain(drone: Drone, now: float) -> bool:
    return now - drone.drain_asked >= DRAIN_RETRY


def _failure(drone: Drone) -> News | None:
    counted = drone.dismissed or drone.phase is Phase.OVERDUE
    return News.FAILED if drone.joined is None and not counted else None
