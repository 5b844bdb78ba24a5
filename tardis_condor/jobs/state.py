"""A job's state, from the event log or from its ad. Pure, without I/O."""

import enum
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tardis_condor.condor import classad
from tardis_condor.condor.event_log import Event
from tardis_condor.text import one_line

SPOOLING = 16
WALL_TIME_HOLDS = (46, 47)


class JobId(NamedTuple):
    schedd: str
    cluster: int
    proc: int

    def __str__(self) -> str:
        return f"{self.schedd}#{self.cluster}.{self.proc}"


class JobState(enum.StrEnum):
    IDLE = "idle"
    RUNNING = "running"
    HELD = "held"
    COMPLETED = "completed"
    REMOVED = "removed"
    MISSING = "missing"  # neither queue, history nor log know how it ended


class JobStatus(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    id: JobId
    state: JobState = JobState.IDLE
    exit_code: int | None = None
    signal: int | None = None
    hold_code: int | None = None
    reason: str = ""
    starts: int = 0  # attempts to run it, failed ones included
    evictions: int = 0

    @property
    def ended(self) -> bool:
        return self.state in (JobState.COMPLETED, JobState.REMOVED)

    @property
    def timed_out(self) -> bool:
        return self.state is JobState.HELD and self.hold_code in WALL_TIME_HOLDS

    @property
    def restart_loop(self) -> bool:
        """Whether it keeps being started and sent back to the queue."""
        return not self.ended and self.starts - (self.state is JobState.RUNNING) >= 3


def after_event(status: JobStatus, event: Event) -> JobStatus:
    match event.event_type_number:
        case 1:
            return replace(status, state=JobState.RUNNING, starts=status.starts + 1, reason="")
        case 4:
            return replace(status, state=JobState.IDLE, evictions=status.evictions + 1)
        case 5:
            code, signal = event.return_value, event.terminated_by_signal
            return replace(
                status, state=JobState.COMPLETED, exit_code=code, signal=signal, reason=""
            )
        case 7 | 24:  # the shadow failed, or could not reconnect
            starts = status.starts + (status.state is JobState.IDLE)
            reason = one_line(event.message or event.reason)
            return replace(status, state=JobState.IDLE, starts=starts, reason=reason)
        case 9:
            return replace(status, state=JobState.REMOVED, reason=one_line(event.reason))
        case 12 if event.hold_reason_code != SPOOLING:
            code, reason = event.hold_reason_code, one_line(event.hold_reason)
            return replace(status, state=JobState.HELD, hold_code=code, reason=reason)
        case 13:
            return replace(status, state=JobState.IDLE, hold_code=None, reason="")
    return status


class JobAd(NamedTuple):
    key: str
    status: JobStatus
    awaits_input: bool  # submitted for spooling, but its files never came
    awaits_fetch: bool


KEY = "TardisCondorKey"
AD_COLUMNS = [
    classad.text_of(KEY),
    "ClusterId",
    "ProcId",
    "JobStatus",
    # A spooled job that completed and was then removed has the status of a removed one.
    "JobStatus == 3 && CompletionDate > 0",
    "ExitBySignal =?= true ? undefined : int(ExitCode)",
    "ExitBySignal =?= true ? int(ExitSignal) : undefined",
    "int(HoldReasonCode)",
    classad.evaluated_text_of('(JobStatus == 5 ? HoldReason : RemoveReason) ?: ""'),
    "int(NumShadowStarts)",
    "int(NumJobStarts)",
    f"(HoldReasonCode ?: LastHoldReasonCode) == {SPOOLING} && StageInFinish =?= undefined",
    "StageInFinish > 0 && StageOutFinish =?= undefined",
]
_STATES = {
    b"1": JobState.IDLE,
    b"3": JobState.REMOVED,
    b"4": JobState.COMPLETED,
    b"5": JobState.HELD,
}


def state_of(job_status: bytes) -> JobState:
    """Suspended and transferring jobs still hold their slot, so they count as running."""
    return _STATES.get(job_status, JobState.RUNNING)


def read_ad(schedd: str, cells: list[bytes]) -> JobAd:
    key, cluster, proc, code, done, exit_code, signal, hold, why, tries, runs, no_input, spooled = (
        cells
    )
    state = JobState.COMPLETED if done == b"true" else state_of(code)
    if state is JobState.HELD and _number(hold) == SPOOLING:
        state = JobState.IDLE
    completed = state is JobState.COMPLETED
    has_reason = state in (JobState.HELD, JobState.REMOVED)
    status = JobStatus(
        JobId(schedd, int(cluster), int(proc)),
        state,
        exit_code=_number(exit_code) if completed else None,
        signal=_number(signal) if completed else None,
        hold_code=_number(hold) if state is JobState.HELD else None,
        reason=one_line(classad.read_text(why) or "") if has_reason else "",
        starts=_number(tries) or 0,
        evictions=max(0, (_number(runs) or 0) - (completed or state is JobState.RUNNING)),
    )
    return JobAd(
        classad.read_text(key) or "", status, no_input == b"true", completed and spooled == b"true"
    )


def _number(cell: bytes) -> int | None:
    return int(cell) if cell.lstrip(b"-").isdigit() else None
