"""How the adapter watches a pool."""

import re
from typing import Annotated, Literal

import msgspec

from tardis_condor.condor.backends import Backend
from tardis_condor.documents import Duration, duration

DEFAULT_RATIOS = {
    "cpu_ratio": "Real(TotalSlotCpus-Cpus)/TotalSlotCpus",
    "memory_ratio": "Real(TotalSlotMemory-Memory)/TotalSlotMemory",
}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The keys of a `BatchSystem` section, with durations in seconds."""

    max_age: Annotated[float, duration(bare_unit=60)] = 60
    ratios: dict[str, str] = msgspec.field(default_factory=DEFAULT_RATIOS.copy)
    options: dict[str, str | None] = {}
    timeout: Annotated[float, duration(at_least=0.1)] = 30
    collector_warmup: Duration = 3600
    absence_grace: Duration = 120
    max_stale: Duration = 3600
    drain: Literal["safe", "graceful"] = "safe"
    access: Backend = "tools"

    @property
    def interval(self) -> float:
        """Between refreshes. To TARDIS a `max_age` of 0 means as fresh as can be."""
        return self.max_age or 1

    @property
    def collectors(self) -> list[str]:
        return split_collectors(self.options.get("pool") or "")

    @property
    def status_arguments(self) -> list[str]:
        """The `options` that only condor_status can interpret."""
        return [
            argument
            for name, value in self.options.items()
            if name not in ("pool", "constraint")
            for argument in ([f"-{name}"] if value is None else [f"-{name}", value])
        ]


def split_collectors(hosts: str) -> list[str]:
    """
    >>> split_collectors("a:9620, b?sock=collector a:9620")
    ['a:9620', 'b?sock=collector']
    """
    return list(dict.fromkeys(re.findall(r"[^\s,]+", hosts)))
