"""`PoolAccess` through HTCondor's command-line tools."""

from collections.abc import Sequence

from tardis_condor.condor.pool_access import AdKind, DrainReply
from tardis_condor.condor.tools import Tools
from tardis_condor.errors import CondorError
from tardis_condor.executors import Executor
from tardis_condor.text import one_line


class PoolTools(Tools):
    """`slot_options` are further arguments of the condor_status calls that list slots."""

    def __init__(
        self, executor: Executor, timeout: float, slot_options: Sequence[str] = ()
    ) -> None:
        super().__init__(executor, timeout)
        self._slot_options = slot_options

    async def collector_host(self) -> str:
        result = await self._run("condor_config_val", "COLLECTOR_HOST", read_only=True)
        if result.exit_code or not result.stdout.strip():
            raise CondorError(
                f"set options.pool, as COLLECTOR_HOST is unknown: {one_line(result.stderr)}"
            )
        return result.stdout.splitlines()[-1].decode(errors="replace")

    async def query(
        self, kind: AdKind, collector: str, constraint: str, columns: Sequence[str]
    ) -> bytes:
        selection = self._slot_options if kind == "slot" else [f"-{kind}"]
        return await self._table(
            *("condor_status", "-pool", collector, *selection, "-constraint", constraint),
            *("-sort", "no", "-af:t", *columns),
        )

    async def drain(self, startd: str, collector: str, check: str) -> DrainReply:
        result = await self._run(
            "condor_drain", "-pool", collector, "-graceful", "-check", check, startd
        )
        if result.exit_code:
            return _read_drain_refusal(result.stderr.decode(errors="replace"))
        return DrainReply.STARTED

    async def cancel_drain(self, startd: str, collector: str) -> None:
        await self._output("condor_drain", "-pool", collector, "-cancel", startd)

    async def stop_startd_peacefully(self, master_constraint: str, collector: str) -> None:
        output = await self._output(
            *("condor_off", "-pool", collector, "-peaceful", "-startd"),
            *("-constraint", master_constraint),
        )
        if b"Kill-Daemon-Peacefully" not in output:
            raise CondorError(one_line(output))


_DRAIN_REFUSALS = {
    "error code 10001": DrainReply.ALREADY_DRAINING,
    "error code 10003": DrainReply.CHECK_FAILED,
    "Can't find address for startd": DrainReply.NOT_FOUND,
}


def _read_drain_refusal(message: str) -> DrainReply:
    for sign, reply in _DRAIN_REFUSALS.items():
        if sign in message:
            return reply
    if "Failed to start" in message:
        raise CondorError(
            "the startd denied the request or cannot be reached; draining needs ADMINISTRATOR access"
        )
    if "(null)" in message:
        raise CondorError("the collector cannot be reached")
    raise CondorError(one_line(message))
