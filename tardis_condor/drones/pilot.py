"""The built-in pilot's files and job."""

import base64
import math
import re
import time
from importlib.resources import files
from pathlib import Path

import msgspec

from tardis_condor.documents import read_bytes
from tardis_condor.drones.jdl import drone_variables
from tardis_condor.drones.settings import FleetSettings, MachineType
from tardis_condor.errors import CondorError, ConfigError
from tardis_condor.executors import Executor
from tardis_condor.jobs import JobSpec
from tardis_condor.jobs.commands import submit_commands
from tardis_condor.text import one_line

TOKEN_LIFETIME = 90 * 86400  # a running pilot needs its token again after a collector restart
TOKEN_RENEWAL = 86400
TOKEN_RESERVE = 30 * 86400  # for a pilot's last jobs
LAST_START = "TardisCondorLastStart"  # in a slot's ad
_TOKEN = re.compile(rb"^[\w-]+\.[\w-]+\.[\w-]+(?=\s*$)", re.MULTILINE)
_SCOPES = ("ADVERTISE_STARTD", "ADVERTISE_MASTER", "READ")
_ONE_MACHINE = {
    "NETWORK_INTERFACE": "127.0.0.1",
    "BIND_ALL_INTERFACES": "false",
    "NETWORK_HOSTNAME": "localhost",
    "ENABLE_IPV6": "false",
    "CCB_ADDRESS": "",
}


class PilotKit:
    """`executor` reaches the overlay, whose collector issues a token unless one is configured."""

    def __init__(self, settings: FleetSettings, executor: Executor, timeout: float) -> None:
        self._settings = settings
        self._executor, self._timeout = executor, timeout
        self._fetched = b""
        self._renew_at = -math.inf

    async def files(self, collectors: list[str]) -> dict[str, bytes]:
        """By name. The token travels as a file, because everybody can read a job's ad."""
        token = await self.token(collectors[0])
        return {
            "pilot.sh": (files(__package__) / "pilot.sh").read_bytes(),
            "pilot.conf": (self._config(collectors) + _last_start(token)).encode(),
            "pilot.token": token,
        }

    async def token(self, collector: str) -> bytes:
        if path := self._settings.pilot.token:
            if _expiry(own := read_token(path)) < time.time():
                raise ConfigError(f"the token in {path} has expired")
            return own
        if time.monotonic() >= self._renew_at:
            scopes = [word for scope in _SCOPES for word in ("-authz", scope)]
            argv = ["condor_token_fetch", "-pool", collector, "-type", "COLLECTOR", *scopes]
            result = await self._executor.run(
                [*argv, "-lifetime", str(TOKEN_LIFETIME)], timeout=self._timeout, read_only=True
            )
            if not (token := _TOKEN.search(result.stdout)):
                cause = one_line(result.stderr)
                raise CondorError(
                    f"the overlay issues no token for pilots; set Pilot.token: {cause}"
                )
            self._fetched = token[0] + b"\n"
            left = _expiry(token[0]) - time.time()  # the collector may grant less than we ask for
            self._renew_at = time.monotonic() + min(TOKEN_RENEWAL, left / 10)
        return self._fetched

    def _config(self, collectors: list[str]) -> str:
        pilot, idle_timeout = self._settings.pilot, self._settings.scaling.idle_timeout
        hosts = pilot.collectors or ", ".join(collectors)
        knobs = {
            "COLLECTOR_HOST": hosts,
            "MAXJOBRETIREMENTTIME": round(pilot.retirement_time),
            # Later than the daemon would drain it. A pilot that is cut off gets no claim either.
            "STARTD_NOCLAIM_SHUTDOWN": math.ceil(pilot.unused_timeout or idle_timeout + 600),
            **(_ONE_MACHINE if hosts.startswith(("127.", "localhost")) else {}),
            **pilot.config,
        }
        own = "".join(f"{name} = {value}\n" for name, value in knobs.items())
        return (files(__package__) / "pilot.conf").read_text() + "\n" + own


def read_token(path: Path) -> bytes:
    if not (token := _TOKEN.search(read_bytes(path).removeprefix(b"\xef\xbb\xbf"))):
        raise ConfigError(f"{path} holds no HTCondor token")
    return token[0] + b"\n"


class _Claims(msgspec.Struct):
    exp: float = math.inf


def _expiry(token: bytes) -> float:
    try:
        claims = base64.urlsafe_b64decode(token.split(b".")[1] + b"==")
        return msgspec.json.decode(claims, type=_Claims).exp
    except ValueError:
        raise ConfigError("the token for pilots is damaged") from None


def _last_start(token: bytes) -> str:
    """A drone whose token has expired drops out of the pool, so it has to run empty before."""
    if (expiry := _expiry(token)) == math.inf:
        return ""
    reserve = min(TOKEN_RESERVE, (expiry - time.time()) / 3)
    return (
        f"{LAST_START} = {int(expiry - reserve)}\n"
        f"STARTD_ATTRS = $(STARTD_ATTRS) {LAST_START}\n"
        f"START = ($(START:true)) && time() < $({LAST_START})\n"
    )


def pilot_commands(machine: MachineType, folder: str, uuid: str) -> dict[str, str]:
    """`folder` is where the kit's files are on the submit host. Raises `SpecError`."""
    variables = drone_variables(machine.size, machine.disk) | {"Uuid": uuid}
    environment = {f"TardisDrone{name}": value for name, value in variables.items()}
    spec = JobSpec(
        **{
            "command": 'exec bash "$PILOT_SCRIPT"',
            "request_cpus": math.ceil(machine.size.cores),
            "request_memory": machine.size.memory,
            "request_disk": machine.disk,
            "request_gpus": math.ceil(machine.size.gpus) or None,
            "batch_name": f"pilots {machine.kind}",
            "transfer": True,
            **machine.job,
            "environment": {**machine.job.get("environment", {}), **environment},
        }
    )
    attached = {
        "PILOT_SCRIPT": "pilot.sh",
        "PILOT_CONFIG": "pilot.conf",
        "PILOT_TOKEN": "pilot.token",
    }
    return submit_commands(
        spec, folder, {name: f"{folder}/{file}" for name, file in attached.items()}
    )
