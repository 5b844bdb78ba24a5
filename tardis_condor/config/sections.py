"""The `BatchSystem` and `Daemon` sections."""

import ipaddress
import os
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from tardis_condor.executors import ShellExecutor
from tardis_condor.executors.section import ExecutorSection
from tardis_condor.overlay.settings import Settings


class BatchSystemSection(Settings, frozen=True, kw_only=True):
    adapter: Literal["HTCondor", "TardisCondor"] = "HTCondor"
    executor: ExecutorSection = ShellExecutor

    def __post_init__(self) -> None:
        super().__post_init__()
        if "pool" in self.options and not self.collectors:
            raise ValueError("options.pool needs a collector, such as cm.example.org:9618")

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Settings.__struct_fields__}


def _default_state_dir() -> Path:
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "tardis-condor"


class DaemonSection(msgspec.Struct, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8618
    state_dir: Path = msgspec.field(default_factory=_default_state_dir)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    allowed_hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")

    def relative_to(self, folder: Path) -> "DaemonSection":
        paths = {name: getattr(self, name) for name in ("state_dir", "tls_cert", "tls_key")}
        return msgspec.structs.replace(
            self, **{name: folder / path for name, path in paths.items() if path}
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
