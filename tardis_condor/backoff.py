"""How long to wait after failures in a row."""


def backoff(failures: int, first: float, longest: float) -> float:
    """
    >>> [backoff(failures, first=1, longest=5) for failures in range(5)]
    [0.0, 1.0, 2.0, 4.0, 5]
    """
    return min(longest, first * 2.0 ** min(failures - 1, 32)) if failures else 0.0
