"""Decisions and changes, each logged once and the latest kept for the status views."""

import logging
import time
from collections import Counter, deque
from collections.abc import Mapping

import msgspec

from tardis_condor.drones.health import Breaker
from tardis_condor.drones.model import Decision, State, Verb
from tardis_condor.drones.survey import clock
from tardis_condor.text import printable
from tardis_condor.units import format_duration

logger = logging.getLogger(__name__)

KEPT = 50
MOST_LINES = 20  # more of a kind than this in one pass are counted instead
_REPEAT_PROBLEM_AFTER = 600


class Entry(msgspec.Struct):
    time: float
    text: str


class Journal:
    def __init__(self, *, dry_run: bool) -> None:
        self.entries: deque[Entry] = deque(maxlen=KEPT)
        self.actions: Counter[tuple[Verb, str]] = Counter()  # by verb and reason
        self._dry_run = dry_run
        self._standing: set[str] = set()  # decisions are repeated until they have taken effect
        self._problems: dict[str, float] = {}
        self._breakers: Mapping[str, Breaker] = {}  # a failed submit opens one between passes

    def record(self, before: State, decision: Decision) -> None:
        groups: dict[tuple[Verb, object, str], list[str]] = {}
        for verb, drone, reason in decision.actions:
            groups.setdefault((verb, drone.kind, reason), []).append(drone.uuid)
        lines = {}
        for (verb, kind, reason), uuids in groups.items():
            if verb is Verb.SUBMIT or len(uuids) > MOST_LINES:
                pilots = "1 pilot" if len(uuids) == 1 else f"{len(uuids)} pilots"
                lines[f"{verb} {pilots} of {kind}: {reason}"] = verb, reason, len(uuids)
            else:
                lines |= {f"{verb} {uuid}: {reason}": (verb, reason, 1) for uuid in uuids}
        for line, (verb, reason, count) in lines.items():
            if line not in self._standing or (verb is Verb.SUBMIT and not self._dry_run):
                self.actions[verb, reason.partition(":")[0]] += count  # without foreign text
                self._note(f"would {line}" if self._dry_run else line)
        self._standing = set(lines)
        self._record_changes(before, decision)

    def problem(self, text: str) -> None:
        now = time.monotonic()
        self._problems = {
            t: at for t, at in self._problems.items() if now - at < _REPEAT_PROBLEM_AFTER
        }
        if text not in self._problems:
            self._problems[text] = now
            self._note(text, logging.WARNING)

    def _record_changes(self, before: State, decision: Decision) -> None:
        if len(decision.ended) > MOST_LINES:
            self._note(f"{len(decision.ended)} drones ended")
        else:
            for drone in decision.ended:
                self._note(f"{drone.uuid} ended: {drone.reason}")
        if self._dry_run:
            return
        after = decision.state
        for site in self._breakers.keys() | after.breakers.keys():
            old, new = self._breakers.get(site), after.breakers.get(site)
            if new and new.openings > (old.openings if old else 0):
                pause = format_duration(new.until - clock() + 0.5)
                self._note(f"no pilots to {site} for {pause}: {new.cause}", logging.WARNING)
            elif old and old.openings and not new:
                self._note(f"pilots work again at {site}")
        self._breakers = after.breakers
        for kind, snub in after.snubs.items():
            if kind not in before.snubs or snub.times > before.snubs[kind].times:
                self._note(f"backing off from {kind}: its drones stay empty although jobs wait")

    def _note(self, text: str, level: int = logging.INFO) -> None:
        self.entries.append(Entry(round(time.time(), 3), printable(text)))
        if self._dry_run:
            print(self.entries[-1].text, flush=True)
        else:
            logger.log(level, "%s", self.entries[-1].text)
