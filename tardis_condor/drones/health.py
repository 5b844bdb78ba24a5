"""Memory of what has not worked: sites whose pilots fail, and jobs that no drone has attracted."""

import math
from typing import Literal, NamedTuple

from tardis_condor.backoff import backoff
from tardis_condor.drones.settings import Scaling

LONGEST_PAUSE = 3600


class Breaker(NamedTuple):
    """Opens after failures in a row. After a pause, one pilot at a time may try."""

    failures: int = 0
    openings: int = 0
    until: float = -math.inf
    cause: str = ""

    def state(self, now: float) -> Literal["closed", "open", "probing"]:
        return "open" if now < self.until else "probing" if self.openings else "closed"

    def failed(self, cause: str, now: float, scaling: Scaling) -> "Breaker":
        if now < self.until:  # stragglers of the wave that opened it
            return self
        if self.failures + 1 < scaling.breaker_failures:
            return Breaker(self.failures + 1, cause=cause)
        pause = backoff(self.openings + 1, scaling.breaker_pause, LONGEST_PAUSE)
        return Breaker(self.failures + 1, self.openings + 1, now + pause, cause)


class Snub(NamedTuple):
    """Clusters that waited while a drone of one machine type stayed empty.

    They get no drone of that type until `until`, and then one at a time. Other jobs still do.
    """

    clusters: frozenset[tuple[str, int]] = frozenset()
    times: int = 0
    until: float = -math.inf

    def again(self, clusters: frozenset[tuple[str, int]], now: float, scaling: Scaling) -> "Snub":
        if now < self.until:
            return self._replace(clusters=self.clusters | clusters)
        pause = backoff(self.times + 1, max(scaling.idle_timeout, 60), LONGEST_PAUSE)
        return Snub(clusters, self.times + 1, now + pause)
