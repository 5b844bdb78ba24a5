"""Lend idle capacity to an HTCondor pool."""

import importlib

TYPE_CHECKING = False  # importing typing would double the time that this module takes to load
if TYPE_CHECKING:
    from tardis_condor.config import open_adapter
    from tardis_condor.errors import (
        ConfigError,
        DrainDeferred,
        DrainError,
        ExecutorError,
        OutcomeUnknown,
        StatusUnknown,
        TardisCondorError,
    )
    from tardis_condor.executors import Executor, Result, ShellExecutor, SSHExecutor
    from tardis_condor.overlay.adapter import HTCondorAdapter
    from tardis_condor.overlay.status import MachineStatus

__all__ = [
    "ConfigError",
    "DrainDeferred",
    "DrainError",
    "Executor",
    "ExecutorError",
    "HTCondorAdapter",
    "MachineStatus",
    "OutcomeUnknown",
    "Result",
    "SSHExecutor",
    "ShellExecutor",
    "StatusUnknown",
    "TardisCondorError",
    "open_adapter",
]

_HOMES = ("errors", "executors", "overlay.status", "overlay.adapter", "config")


def __getattr__(name: str) -> object:
    """Public names load on first use, so that the CLI and COBalD's plugin scan start fast."""
    if name in __all__:
        for home in _HOMES:
            module = importlib.import_module(f"{__name__}.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
