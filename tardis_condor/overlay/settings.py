"""How the adapter watches a pool."""

import re
from typing import Annotated, Literal

import msgspec

from tardis_condor.condor.backends import Backend
from tardis_condor.condor.tools import OptionValue, option_arguments
from tardis_condor.documents import Duration, duration

DEFAULT_RATIOS = {
    "cpu_ratio": "Real(TotalSlotCpus-Cpus)/TotalSlotCpus",
    "memory_ratio": "Real(TotalSlotMemory-Memory)/TotalSlotMemory",
}


# condor_status options that change which kind of ad is listed, how many, or in what form.
_RESHAPING_OPTIONS = (
    *("af", "autoformat", "format", "print-format", "json", "xml", "long", "total", "compact"),
    *("limit", "any", "master", "schedd", "collector", "negotiator", "submitters", "startd"),
    *("avail", "claimed", "run", "help", "version"),
)


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The keys of a `BatchSystem` section, with durations in seconds."""

    max_age: Annotated[float, duration(bare_unit=60)] = 60
    ratios: dict[str, str] = msgspec.field(default_factory=DEFAULT_RATIOS.copy)
    options: dict[str, OptionValue] = {}
    timeout: Annotated[float, duration(at_least=0.1)] = 30
    collector_warmup: Duration = 3600
    absence_grace: Duration = 120
    max_stale: Duration = 3600
    drain: Literal["safe", "graceful"] = "safe"
    access: Backend = "tools"

    def __post_init__(self) -> None:
        for name in self.options:
            if any(option.startswith(name.partition(":")[0]) for option in _RESHAPING_OPTIONS):
                raise ValueError(f"options.{name} would hide drones from the adapter; remove it")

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
        ours = ("pool", "constraint")
        return option_arguments({k: v for k, v in self.options.items() if k not in ours})


def split_collectors(hosts: str) -> list[str]:
    """
    >>> split_collectors("a:9620, b?sock=collector a:9620")
    ['a:9620', 'b?sock=collector']
    """
    return list(dict.fromkeys(re.findall(r"[^\s,]+", hosts)))
