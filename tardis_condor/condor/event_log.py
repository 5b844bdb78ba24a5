"""Reads a job event log in JSON, a piece at a time, without keeping it open."""

import re
import zlib
from collections.abc import AsyncIterator

import msgspec

from tardis_condor.executors.files import Files

JSON_FORMAT = {"My.UserLogUseXML": "2"}
_PIECE = 2**20
_OVERLAP = 256
_EVENT_START = re.compile(rb"^(?=\{)", re.MULTILINE)


class Event(msgspec.Struct, rename="pascal", gc=False):
    event_type_number: int
    cluster: int
    proc: int = -1
    log_notes: str = ""
    return_value: int | None = None
    terminated_by_signal: int | None = None
    hold_reason: str = ""
    hold_reason_code: int | None = None
    reason: str = ""
    message: str = ""


class Position(msgspec.Struct, frozen=True):
    """How far a log has been read. The checksum of the bytes before tells if it is still that log."""

    offset: int = 0
    checksum: int = 0


class Piece(msgspec.Struct):
    events: list[Event]
    position: Position
    has_gap: bool = False  # events may have been lost
    has_more: bool = False


_decode = msgspec.json.Decoder(Event).decode


async def read_log(files: Files, path: str, position: Position) -> AsyncIterator[Piece]:
    while True:
        yield (piece := await _read_piece(files, path, position))
        if not piece.has_more:
            return
        position = piece.position


async def _read_piece(files: Files, path: str, position: Position) -> Piece:
    overlap = min(position.offset, _OVERLAP)
    data = await files.read(path, position.offset - overlap, overlap + _PIECE)
    if zlib.crc32(data[:overlap]) != position.checksum:  # truncated, rotated or replaced
        return Piece([], Position(), has_gap=True, has_more=True)
    has_more = len(data) == overlap + _PIECE
    *whole, last = _EVENT_START.split(data[overlap:])
    end = len(data)
    if _parse(last) or (has_more and not any(whole)):
        whole.append(last)
    else:  # it is still being written
        end -= len(last)
    parsed = [_parse(text) for text in whole if text.strip(b".\n")]
    return Piece(
        [event for event in parsed if event],
        Position(position.offset - overlap + end, zlib.crc32(data[max(0, end - _OVERLAP) : end])),
        has_gap=None in parsed,
        has_more=has_more,
    )


def _parse(text: bytes) -> Event | None:
    try:
        return _decode(text[: text.rfind(b"}") + 1].decode(errors="replace"))
    except msgspec.DecodeError:
        return None
