"""The protocol that every executor follows."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Result(NamedTuple):
    exit_code: int
    stdout: bytes
    stderr: bytes


class Executor(Protocol):
    async def run(
        self, argv: Sequence[str], *, timeout: float, stdin: bytes = b"", read_only: bool = False
    ) -> Result:
        """Run `argv` to its end. A non-zero exit is a result, not an error.

        On timeout or cancellation the command is killed with its children. `read_only` says that
        running it twice is harmless. Raises `OutcomeUnknown` if the command may have taken effect
        without a result, and a plain `ExecutorError` if it never started.
        """

    async def aclose(self) -> None:
        """Release connections. A later `run` opens them again."""
