"""The built-in pilot's files and job."""

import math
from importlib.resources import files

from tardis_condor.drones.jdl import drone_variables
from tardis_condor.drones.pilot_token import TokenSource, last_start_config
from tardis_condor.drones.settings import FleetSettings, MachineType
from tardis_condor.executors import Executor
from tardis_condor.jobs import JobSpec
from tardis_condor.jobs.commands import submit_commands

_ONE_MACHINE = {
    "NETWORK_INTERFACE": "127.0.0.1",
    "BIND_ALL_INTERFACES": "false",
    "NETWORK_HOSTNAME": "localhost",
    "ENABLE_IPV6": "false",
    "CCB_ADDRESS": "",
}


class PilotKit:
    def __init__(self, settings: FleetSettings, executor: Executor, timeout: float) -> None:
        self._settings = settings
        self._tokens = TokenSource(settings.pilot.token, executor, timeout)

    async def files(self, collectors: list[str]) -> dict[str, bytes]:
        """By name. The token travels as a file, because everybody can read a job's ad."""
        token = await self._tokens.token(collectors[0])
        return {
            "pilot.sh": (files(__package__) / "pilot.sh").read_bytes(),
            "pilot.conf": (self._config(collectors) + last_start_config(token)).encode(),
            "pilot.token": token,
        }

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
