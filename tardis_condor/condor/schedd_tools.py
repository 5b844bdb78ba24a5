"""`ScheddAccess` through HTCondor's command-line tools."""

import os
import re
from collections.abc import Sequence

from tardis_condor.condor.schedd_access import Target
from tardis_condor.condor.tools import Tools
from tardis_condor.errors import CondorError
from tardis_condor.executors import Executor
from tardis_condor.text import one_line

_ID_RANGE = re.compile(rb"^(\d+)\.(\d+) - \1\.(\d+)", re.MULTILINE)


class ScheddTools(Tools):
    def __init__(
        self, executor: Executor, timeout: float, target: Target, submit_options: Sequence[str] = ()
    ) -> None:
        super().__init__(executor, timeout)
        self._target = target
        self._where = [
            *(["-pool", target.pool] if target.pool else []),
            *(["-name", target.name] if target.name else []),
        ]
        self._submit_options = [*(["-spool"] if target.spool else []), *submit_options]

    async def name(self) -> str:
        if self._target.name:
            return self._target.name
        totals = await self._output("condor_q", "-totals", "-constraint", "false", read_only=True)
        if found := re.search(rb"-- Schedd: (\S+)", totals):
            return os.fsdecode(found[1])
        raise CondorError(f"condor_q names no schedd: {one_line(totals)}")

    async def submit(self, description: str) -> list[tuple[int, int]]:
        output = await self._output(
            *("condor_submit", "-terse", *self._where, *self._submit_options),
            stdin=os.fsencode(description),
        )
        return [
            (int(cluster), process)
            for cluster, first, last in _ID_RANGE.findall(output)
            for process in range(int(first), int(last) + 1)
        ]

    async def queue(self, constraint: str, columns: Sequence[str]) -> bytes:
        return await self._table(
            "condor_q", *self._where, "-allusers", "-constraint", constraint, columns=columns
        )

    async def history(
        self, constraint: str, columns: Sequence[str], *, until: str, limit: int | None = None
    ) -> bytes:
        return await self._table(
            *("condor_history", *self._where, "-constraint", constraint, "-since", until),
            *(["-match", str(limit)] if limit else []),
            columns=columns,
        )

    async def remove(self, constraint: str) -> None:
        await self._output("condor_rm", *self._where, "-constraint", constraint)

    async def fetch_output(self, constraint: str) -> None:
        await self._output("condor_transfer_data", *self._where, "-constraint", constraint)
