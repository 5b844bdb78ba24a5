"""What the policy knows, what it is told, and what it asks for."""

import enum
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec

from tardis_condor.drones.health import Breaker, Snub
from tardis_condor.drones.settings import Kind, Size
from tardis_condor.jobs import JobState
from tardis_condor.overlay.presence import Rule
from tardis_condor.overlay.status import Load, MachineStatus


class Phase(enum.StrEnum):
    SUBMITTING = "submitting"
    QUEUED = "queued"
    STARTING = "starting"
    OVERDUE = "overdue"
    AVAILABLE = "available"
    DRAINING = "draining"
    LEAVING = "leaving"


WAITING = (Phase.SUBMITTING, Phase.QUEUED)
ON_THE_WAY = (*WAITING, Phase.STARTING)
ACTIVE = (*ON_THE_WAY, Phase.AVAILABLE)


class Drone(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    # Kept in the registry:
    uuid: str
    kind: Kind
    queue: str
    cores: float
    created: float
    job: tuple[int, int] | None = None
    joined: float | None = None
    untagged: bool = False  # its pilot is TARDIS's
    overlay: frozenset[str] = frozenset()  # the collectors that it may be reporting to
    # Worked out again after a restart:
    phase: Phase = Phase.SUBMITTING
    since: float = 0
    reason: str = ""
    load: Load | None = None
    starts: int = 0
    empty_since: float | None = None
    has_worked: bool = False
    drain_asked: float = -math.inf
    dismissed: bool = False  # we have asked for its pilot's removal

    @property
    def jobs(self) -> int:
        return self.load.jobs if self.load else 0


class Pilot(NamedTuple):
    job: tuple[int, int]
    state: JobState
    kind: Kind
    starts: int = 0
    spooling: bool = False
    hold_reason: str = ""
    overlay: frozenset[str] = frozenset()  # the collectors that it was submitted for


class Seen(NamedTuple):
    """What the overlay says of a drone."""

    rule: Rule
    status: MachineStatus | None = None
    load: Load | None = None
    drain_pending: bool = False


class JobGroup(NamedTuple):
    """Idle jobs that are alike."""

    cluster: tuple[str, int]
    size: Size
    kinds: frozenset[Kind]  # the machine types whose constraint they meet
    number: int


class Backlog(NamedTuple):
    groups: Sequence[JobGroup]
    free: Mapping[str, Sequence[Size]]  # by drone, for each of its slots
    complete: bool = True  # False if a schedd did not answer


class Facts(msgspec.Struct, frozen=True, kw_only=True):
    now: float
    queues: Mapping[str, Mapping[str, Pilot]]  # by queue and drone; none for a site in doubt
    seen: Callable[[str], Seen]
    overlay_answers: bool
    collectors: frozenset[str] = frozenset()
    watched_since: float = math.inf  # every collector answers, and knows any drone started since
    warmup: float = 0  # how long a live drone may be missing from a collector
    backlog: Backlog | None = None  # None if unknown


class Verb(enum.StrEnum):
    SUBMIT = "submit"
    DRAIN = "drain"
    WITHDRAW = "withdraw"  # remove a pilot unless it is running by then
    REMOVE = "remove"


class Action(NamedTuple):
    verb: Verb
    drone: Drone
    reason: str


class State(NamedTuple):
    drones: Mapping[str, Drone]
    breakers: Mapping[str, Breaker] = {}
    snubs: Mapping[Kind, Snub] = {}


class Demand(NamedTuple):
    """Cores wanted from some machine types together."""

    kinds: Collection[Kind]
    cores: float
    reason: str


class Decision(NamedTuple):
    state: State
    actions: list[Action]
    ended: Sequence[Drone] = ()
