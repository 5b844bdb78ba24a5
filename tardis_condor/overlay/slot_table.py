"""What to ask a collector about slots, and how to read and update the answer."""

import sys
from collections.abc import Iterable, Sequence

from tardis_condor.condor import classad
from tardis_condor.errors import CondorError
from tardis_condor.overlay.status import STOPPING, Load, Slot, second_of, slot_status

HAS_UUID = '(TardisDroneUuid ?: "") =!= ""'
UUID = "string(TardisDroneUuid)"
ID = f'({HAS_UUID} ? {UUID} : split(Machine, ".")[0])'
STAMP_COLUMNS = [classad.text_of("Name"), "int(LastHeardFrom)"]
ID_COLUMN = f"{HAS_UUID} ? {classad.evaluated_text_of(UUID)} : {classad.text_of('Machine')}"
_LOAD_COLUMNS = [
    classad.text_of("State"),
    classad.text_of("Activity"),
    "int(NumDynamicSlots ?: (Cpus < TotalSlotCpus))",
    "real(TotalSlotCpus)",
    # In a peaceful stop the slot stays Unclaimed while its jobs retire without a time limit.
    'ExpectedMachineGracefulDrainingCompletion >= 2147483647 && ChildActivity[0] == "Retiring"',
]


def ratio_column(expression: str) -> str:
    return f"real(({' '.join(expression.splitlines())}))"


def canonical_id(uuid: str) -> str:
    r"""Ids are valid Unicode: a byte that is not UTF-8 is spelt `\xNN`."""
    return uuid.encode(errors="surrogateescape").decode(errors="backslashreplace")


def read_id(cell: bytes, name_cell: bytes) -> str:
    """A drone's id is its TardisDroneUuid, else the first label of its machine's name."""
    text = classad.read_text(cell) or (classad.read_text(name_cell) or "").rpartition("@")[2]
    return canonical_id(text if cell.startswith(b"{") else text.partition(".")[0])


class SlotTable:
    def __init__(self, ratios: Iterable[str]) -> None:
        expressions = list(ratios)
        inputs = dict.fromkeys(name for each in expressions for name in classad.attributes_in(each))
        # The inputs as written, to see whether one of them is itself a formula.
        written = ', " ", '.join(map(classad.text_of, inputs))
        self.columns = [
            *(*STAMP_COLUMNS, ID_COLUMN, *_LOAD_COLUMNS),
            *map(ratio_column, expressions),
            f'strcat({written or 0}, ";")',
        ]
        self._steady = not any(map(classad.depends_on_time, expressions))

    def parse(self, table: bytes, collector: str) -> tuple[list[Slot], bool]:
        """The slots, and whether their ratios will stay as they are until the ads change."""
        slots = []
        loads: dict[bytes, Load] = {}
        try:
            for line in table.splitlines():
                name, heard, uuid, rest = line.split(b"\t", 3)
                if (load := loads.get(rest)) is None:
                    load = loads[rest] = self._load(rest)
                if uuid.startswith(b'{ "') and b"\\" not in uuid:
                    drone = uuid[3:-3].decode(errors="backslashreplace")
                else:
                    drone = read_id(uuid, name)
                slots.append(Slot(b"%s\t%s" % (name, heard), drone, load, collector))
        except ValueError:
            raise CondorError("the reply is not the table that was asked for") from None
        inputs = b" ".join({rest.rpartition(b"\t")[2] for rest in loads})
        return slots, self._steady and _only_constants(inputs)

    def _load(self, cells: bytes) -> Load:
        state_cell, activity_cell, jobs_cell, cores, stops, *ratios, _inputs = cells.split(b"\t")
        state, activity = (classad.read_text(cell) or "?" for cell in (state_cell, activity_cell))
        jobs, stopping = int(classad.read_number(jobs_cell) or 0), stops == b"true"
        return Load.of(
            slot_status(state, activity, jobs, stopping=stopping),
            STOPPING if stopping and state != "Drained" else sys.intern(f"{state}/{activity}"),
            jobs,
            max(classad.read_number(cores) or 1.0, 0.001),
            tuple(map(classad.read_number, ratios)),
        )


def _only_constants(written: bytes) -> bool:
    rest = written.translate(None, b"0123456789.+-; ")
    if not rest.strip(b"E"):  # the usual case, numbers alone, needs no parsing
        return True
    text = written.decode(errors="replace")
    return not classad.attributes_in(text) and not classad.depends_on_time(text)


def patch(
    known: Sequence[Slot], recent: Sequence[Slot], stamps: Iterable[bytes], asked: int
) -> list[Slot] | None:
    """The slots that `stamps` lists, taken from `recent` or else `known`; None if they fall short.

    `recent` and `stamps` were asked for side by side, at the collector's second `asked` or later,
    so `stamps` may name a version that arrived too late for `recent`. The one before it stands in.
    """
    by_stamp = {slot.stamp: slot for slot in known}
    renewed = {slot.stamp: slot for slot in recent}
    if len(by_stamp) < len(known) or len(renewed) < len(recent):
        return None  # startds on different addresses share a name, so stamps are ambiguous
    by_stamp.update(renewed)
    slots, late_names = [], set()
    for stamp in stamps:
        if (slot := by_stamp.pop(stamp, None)) is not None:
            slots.append(slot)
        elif second_of(stamp) >= asked:
            late_names.add(stamp.partition(b"\t")[0])
        else:
            return None
    stand_ins = {
        (name, slot.drone): slot
        for stamp, slot in by_stamp.items()
        if (name := stamp.partition(b"\t")[0]) in late_names
    }
    return slots + list(stand_ins.values())
