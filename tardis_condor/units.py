"""Durations and sizes, as people write and read them."""

import re

KB, MB = 2**10, 2**20
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:\d{1,12}(?:\.\d*)?|\.\d+)"
_TERM = re.compile(rf"({_NUMBER})\s*(ms|sec|s|min|m|h|d)\s*")


def parse_duration(text: str, bare_unit: float | None = None) -> float:
    """Seconds in `text`. A number without a unit counts `bare_unit` seconds, if that is given.

    >>> parse_duration("1h 30m"), parse_duration("2", bare_unit=60), parse_duration("01:00:05")
    (5400.0, 120.0, 3605.0)
    """
    cleaned = text.strip().lower()
    if re.fullmatch(_NUMBER, cleaned):
        if bare_unit is None and float(cleaned):
            raise ValueError(f"{cleaned} needs a unit, such as {cleaned}s or {cleaned}m")
        return float(cleaned) * (bare_unit or 0)
    if clock := re.fullmatch(r"(\d{1,6}):(\d\d):(\d\d)", cleaned):
        return float(int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3]))
    if not cleaned or _TERM.sub("", cleaned):
        raise ValueError(f"{text!r} is not a duration, such as 30s, 5m or 1h")
    return sum(float(number) * _SECONDS[unit] for number, unit in _TERM.findall(cleaned))


def format_duration(seconds: float) -> str:
    """
    >>> [format_duration(seconds) for seconds in (0.4, 75, 7260, 200_000)]
    ['0s', '1m 15s', '2h 1m', '2d 7h']
    """
    whole = max(0, int(seconds))
    if whole < 60:
        return f"{whole}s"
    large, small = ("m", "s") if whole < 3600 else ("h", "m") if whole < 86400 else ("d", "h")
    count, rest = divmod(whole, int(_SECONDS[large]))
    smaller = int(rest // _SECONDS[small])
    return f"{count}{large} {smaller}{small}" if smaller else f"{count}{large}"


def parse_size(text: str, bare_unit: int) -> int:
    """Bytes in `text`. As in HTCondor, a kB is 1024 bytes.

    >>> parse_size("1.5 GB", MB) // MB, parse_size("512", MB) // MB, parse_size("2GiB", KB) // MB
    (1536, 512, 2048)
    """
    found = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])(?:i?b)?)?", text.strip().lower())
    if not found:
        raise ValueError(f"{text!r} is not a size, such as 512MB or 2GB")
    unit = KB ** (1 + "kmgt".index(found[2])) if found[2] else bare_unit
    return round(float(found[1]) * unit)
