"""What to ask a collector about slots, and how to read and update the answer."""

import functools
import re
import sys
from collections.abc import Collection, Iterable, Sequence

from tardis_condor.condor import classad
from tardis_condor.errors import CondorError
from tardis_condor.overlay.status import STOPPING, Load, Slot, slot_status
from tardis_condor.tasks import taking_turns

HAS_UUID = '(TardisDroneUuid ?: "") =!= ""'
UUID = "string(TardisDroneUuid)"
ID = f'({HAS_UUID} ? {UUID} : split(Machine, ".")[0])'
# condor_status parses any column but a bare attribute anew for each ad, so those are kept few.
STAMP_COLUMNS = ["Name", "LastHeardFrom"]
ID_COLUMNS = ["TardisDroneUuid", "Machine"]
_LOAD_COLUMNS = ["State", "Activity", "NumDynamicSlots", "Cpus", "TotalSlotCpus"]
# In a peaceful stop the slot stays Unclaimed while its jobs retire without a time limit.
_DRAINED_BY = "ExpectedMachineGracefulDrainingCompletion"
_NEVER = re.compile(rb"\t(?:2147483647|[3-9]\d{9})\n")
IS_STOPPING = f'{_DRAINED_BY} >= 2147483647 && ChildActivity[0] == "Retiring"'
# A startd publishes these as numbers. Any other attribute may be a formula that holds the time.
_MEASURED = re.compile(r"(total(slot)?)?(cpus|memory|disk|gpus|(condor)?loadavg)", re.IGNORECASE)
_QUOTE, _BACKSLASH = b'"\\'


def ratio_column(expression: str) -> str:
    return f"({' '.join(expression.splitlines())})"


def canonical_id(uuid: str) -> str:
    r"""Ids are valid Unicode: a byte that is not UTF-8 is spelt `\xNN`."""
    if uuid.isascii():
        return uuid
    return uuid.encode(errors="surrogateescape").decode(errors="backslashreplace")


def read_id(uuid: bytes, machine: bytes) -> str:
    """A drone's id is its TardisDroneUuid, else the first label of its machine's name."""
    if uuid.isdigit():
        return uuid.decode()
    text = classad.read_text(uuid) or (classad.read_text(machine) or "").partition(".")[0]
    return canonical_id(text)


def may_show_a_stop(table: bytes) -> bool:
    return _NEVER.search(table) is not None


class SlotTable:
    def __init__(self, ratios: Iterable[str]) -> None:
        expressions = list(ratios)
        inputs = dict.fromkeys(name for each in expressions for name in classad.attributes_in(each))
        formulas = [f"unparse({name})" for name in inputs if not _MEASURED.fullmatch(name)]
        self.columns = [
            *(*STAMP_COLUMNS, *ID_COLUMNS, *_LOAD_COLUMNS),
            *map(ratio_column, expressions),
            *formulas,
            _DRAINED_BY,
        ]
        self._ratios = slice(len(_LOAD_COLUMNS), len(_LOAD_COLUMNS) + len(expressions))
        self._steady = not any(map(classad.depends_on_time, expressions))

    def parse(
        self, table: bytes, collector: str, stopping: Collection[bytes] = ()
    ) -> tuple[list[Slot], bool]:
        """The slots, and whether their ratios will stay as they are until the ads change.

        `stopping` has the names, as cells, of the slots that meet `IS_STOPPING`.
        """
        slots = []
        loads: dict[bytes, Load] = {}
        try:
            for line in taking_turns(table.splitlines()):
                name, heard, uuid, machine, rest = line.split(b"\t", 4)
                rest = rest.rpartition(b"\t")[0]
                if (load := loads.get(rest)) is None:
                    load = loads[rest] = self._load(rest)
                if stopping and name in stopping:
                    load = self._load(rest, stopping=True)
                if len(uuid) > 2 and uuid[0] == _QUOTE and _BACKSLASH not in uuid:
                    drone = uuid[1:-1].decode()
                else:
                    drone = read_id(uuid, machine)
                stamp = b"%s\t%s" % (name, heard)
                slots.append(Slot(stamp, _second(heard), drone, load, collector))
        except ValueError:
            raise CondorError("the reply is not the table that was asked for") from None
        formulas = {cell for rest in loads for cell in rest.split(b"\t")[self._ratios.stop :]}
        return slots, self._steady and all(map(_is_constant, formulas))

    def _load(self, line: bytes, *, stopping: bool = False) -> Load:
        cells = line.split(b"\t")
        state, activity = (classad.read_text(cell) or "?" for cell in cells[:2])
        claims, free, total = map(classad.read_number, cells[2 : self._ratios.start])
        jobs = int((free or 0) < (total or 0) if claims is None else claims)
        return Load.of(
            slot_status(state, activity, jobs, stopping=stopping),
            STOPPING if stopping and state != "Drained" else sys.intern(f"{state}/{activity}"),
            jobs,
            max(total or 1.0, 0.001),
            tuple(map(classad.read_number, cells[self._ratios])),
        )


@functools.lru_cache(4096)  # so that slots share the number
def _second(cell: bytes) -> int:
    return int(cell) if cell.isdigit() else 0


def _is_constant(cell: bytes) -> bool:
    formula = classad.read_text(cell) or ""
    return not classad.attributes_in(formula) and not classad.depends_on_time(formula)


def patch(
    known: Iterable[Slot], recent: Sequence[Slot], stamps: Iterable[bytes], since: int
) -> list[Slot] | None:
    """The slots that `stamps` lists, taken from `recent` or else `known`; None if they fall short.

    `recent` has the ads received from the second `since` on. It was asked for beside `stamps`, so
    the two may have different versions of an ad that changed just then; either will do.
    """
    candidates = [*(slot for slot in taking_turns(known) if slot.heard < since), *recent]
    by_stamp = {slot.stamp: slot for slot in candidates}
    if len(by_stamp) < len(candidates):
        return None  # startds on different addresses share a name, so stamps are ambiguous
    slots, changing = [], set()
    for stamp in taking_turns(stamps):
        if (slot := by_stamp.pop(stamp, None)) is not None:
            slots.append(slot)
            continue
        name, _, heard = stamp.partition(b"\t")
        if _second(heard) < since:
            return None
        changing.add(name)
    stand_ins = {
        (name, slot.drone): slot
        for stamp, slot in (by_stamp.items() if changing else ())
        if (name := stamp.partition(b"\t")[0]) in changing
    }
    return slots + list(stand_ins.values())
