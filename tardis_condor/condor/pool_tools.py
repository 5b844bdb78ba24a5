"""`PoolAccess` through HTCondor's command-line tools."""

from collections.abc import Sequence

from tardis_condor.condor.pool_access import AdKind, DrainReply, read_drain_refusal
from tardis_condor.errors import BadExpression, CondorError
from tardis_condor.executors import Executor, Result
from tardis_condor.text import one_line

_KIND_FLAGS = {"collector": "-collector", "master": "-master", "schedd": "-schedd"}


class PoolTools:
    """`slot_options` are further arguments of the condor_status calls that list slots."""

    def __init__(
        self, executor: Executor, timeout: float, slot_options: Sequence[str] = ()
    ) -> None:
        self._executor = executor
        self._timeout = timeout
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
        selection = self._slot_options if kind == "slot" else [_KIND_FLAGS[kind]]
        result = await self._run(
            *("condor_status", "-pool", collector, *selection, "-constraint", constraint),
            *("-sort", "no", "-af:t", *columns),
            read_only=True,
        )
        if result.exit_code:
            complaint = one_line(result.stderr.partition(b"\n\n")[0] or result.stdout, limit=200)
            raise (BadExpression if "Parse error" in complaint else CondorError)(complaint)
        return _without_noise(result.stdout)

    async def drain(self, startd: str, collector: str, check: str) -> DrainReply:
        result = await self._run(
            "condor_drain", "-pool", collector, "-graceful", "-check", check, startd
        )
        if result.exit_code:
            return read_drain_refusal(result.stderr.decode(errors="replace"))
        return DrainReply.STARTED

    async def cancel_drain(self, startd: str, collector: str) -> None:
        result = await self._run("condor_drain", "-pool", collector, "-cancel", startd)
        if result.exit_code:
            read_drain_refusal(result.stderr.decode(errors="replace"))
            raise CondorError(one_line(result.stderr))

    async def stop_startd_peacefully(self, master_constraint: str, collector: str) -> None:
        result = await self._run(
            *("condor_off", "-pool", collector, "-peaceful", "-startd"),
            *("-constraint", master_constraint),
        )
        if result.exit_code or b"Kill-Daemon-Peacefully" not in result.stdout:
            raise CondorError(one_line(result.stderr + result.stdout))

    async def aclose(self) -> None:
        await self._executor.aclose()

    async def _run(self, *argv: str, read_only: bool = False) -> Result:
        return await self._executor.run(argv, timeout=self._timeout, read_only=read_only)


def _without_noise(output: bytes) -> bytes:
    r"""Cut the lines before and after a table, such as what a site's wrapper script prints.

    >>> _without_noise(b"hello\na\tb\nc\td\nbye\n"), _without_noise(b"hello\n")
    (b'a\tb\nc\td\n', b'')
    """
    first, last = output.find(b"\t"), output.rfind(b"\t")
    if first < 0:
        return b""
    end = output.find(b"\n", last)
    if end < 0:
        raise CondorError("the reply was cut short")
    return output[output.rfind(b"\n", 0, first) + 1 : end + 1]
