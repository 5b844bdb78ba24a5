"""`Sites`, each site's own section, `Scaling` and `Pilot`."""

import math
import re
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from tardis_condor.condor.schedd_access import Target
from tardis_condor.condor.tools import OptionValue, option_arguments
from tardis_condor.config.load import Config, locate
from tardis_condor.config.plugins import part_only_tardis_has, read_plugins
from tardis_condor.documents import Entry, Unread, duration, read_text, values_for
from tardis_condor.drones.jdl import drone_variables, fill_template
from tardis_condor.drones.pilot import pilot_commands
from tardis_condor.drones.pilot_token import read_token
from tardis_condor.drones.settings import (
    UNLIMITED,
    FleetSettings,
    Kind,
    MachineType,
    PilotSettings,
    Scaling,
    Site,
    Size,
)
from tardis_condor.errors import ConfigError
from tardis_condor.executors import ShellExecutor
from tardis_condor.executors.section import ExecutorSection
from tardis_condor.jobs import JobSpec
from tardis_condor.text import suggest

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_PILOT_JOB_KEYS = (
    *("environment", "worker_init", "requirements", "accounting_group", "priority", "wall_time"),
    *("container_image", "bind_paths", "stdout", "stderr", "extra"),
)
_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
_Seconds = Annotated[float, duration(bare_unit=1)]


class _SiteItem(msgspec.Struct):
    name: str
    adapter: str
    quota: float | None = None
    drone_minimum_lifetime: _Seconds | None = None
    drone_heartbeat_interval: _Seconds | None = None


class _SiteSection(msgspec.Struct):
    MachineTypes: Unread
    MachineMetaData: Unread
    MachineTypeConfiguration: Unread | None = None
    executor: ExecutorSection = ShellExecutor
    max_age: Annotated[float, duration(bare_unit=60)] = math.inf
    timeout: Annotated[float, duration(at_least=0.1)] = 60
    bulk_size: Annotated[int, msgspec.Meta(ge=1)] = 100
    bulk_delay: _Seconds = 0  # a pass gathers its submits already


class _MetaData(msgspec.Struct):
    Cores: _Positive
    Memory: _Positive | None = None
    Disk: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None
    GPUs: Annotated[int, msgspec.Meta(ge=0)] = 0


class _TypeSection(msgspec.Struct):
    jdl: Unread | None = None
    SubmitOptions: dict[str, OptionValue] = {}
    quota: float | None = None
    constraint: str | None = None
    job: Unread | None = None


def read_fleet(config: Config) -> FleetSettings | None:
    sections = config.sections
    if "Sites" not in sections or not sections["Sites"].items():
        for name in sections.keys() & {"Scaling", "Pilot"}:
            sections[name].fail("it has no effect without Sites")
        return None
    if foreign := part_only_tardis_has(config):
        foreign.fail(
            "only TARDIS has this; keep running TARDIS and set adapter: TardisCondor "
            "(the TARDIS bridge, see docs/tardis.md)"
        )
    sites: dict[str, Site] = {}
    types: dict[Kind, MachineType] = {}
    for entry in sections["Sites"].items():
        item = entry.to(_SiteItem)
        if not _NAME.fullmatch(item.name) or item.name.lower() in map(str.lower, sites):
            entry.fail("a site needs a name of its own, of letters, digits and . _ -")
        if item.name not in sections:
            entry.fail(f"the section {item.name} is missing; {suggest(item.name, sections)}")
        section = sections[item.name].to(_SiteSection)
        heartbeat = item.drone_heartbeat_interval
        sites[item.name] = Site(
            name=item.name,
            quota=_quota(item.quota),
            lifetime=item.drone_minimum_lifetime or math.inf,
            heartbeat=min(10 if heartbeat is None else heartbeat, section.max_age),
            bulk_size=section.bulk_size,
            timeout=section.timeout,
            executor=section.executor,
        )
        types |= {each.kind: each for each in _machine_types(item.name, section, config)}
    return FleetSettings(
        sites=sites,
        types=types,
        scaling=sections["Scaling"].to(Scaling) if "Scaling" in sections else Scaling(),
        pilot=_pilot(config),
        **read_plugins(config),
    )


def _quota(cores: float | None) -> float:
    return cores if cores is not None and cores >= 0 else math.inf


def _machine_types(site: str, section: _SiteSection, config: Config) -> list[MachineType]:
    names = section.MachineTypes.to(list[str])
    if not names or not all(map(_NAME.fullmatch, names)):
        section.MachineTypes.fail("expected names of letters, digits and . _ -")
    sizes = section.MachineMetaData.fields()
    options = section.MachineTypeConfiguration.fields() if section.MachineTypeConfiguration else {}
    # TARDIS users switch a type off by taking it out of MachineTypes, so spare entries are fine.
    for spare in options.keys() - sizes.keys() - set(names):
        options[spare].fail(f"unknown machine type; {suggest(spare, names)}")
    machines = []
    for name in names:
        if name not in sizes:
            section.MachineMetaData.fail(f"{name} is missing; {suggest(name, sizes)}")
        own = options[name].to(_TypeSection) if name in options else _TypeSection()
        machines.append(_machine_type(Kind(site, name), sizes[name], own, config))
    return machines


def _machine_type(kind: Kind, meta_entry: Entry, own: _TypeSection, config: Config) -> MachineType:
    meta = meta_entry.to(_MetaData)
    options = dict(own.SubmitOptions)
    spool = "spool" in options or "remote" in options
    options.pop("spool", None)
    target = Target(
        options.pop("remote", None) or options.pop("name", None), options.pop("pool", None), spool
    )
    size = Size(meta.Cores, round(meta.Memory * 1024) if meta.Memory else UNLIMITED, meta.GPUs)
    machine = MachineType(
        kind=kind,
        size=size,
        disk=None if meta.Disk is None else round(meta.Disk * 1024**2),
        quota=_quota(own.quota),
        constraint=own.constraint and " ".join(own.constraint.splitlines()),
        target=target,
        submit_options=option_arguments(options),
    )
    if own.jdl:
        if own.job:
            own.job.fail("it is for the built-in pilot, so it has no effect beside jdl")
        path = locate(own.jdl.to(Path), config.path)
        try:
            return replace(
                machine, jdl=fill_template(read_text(path), drone_variables(size, machine.disk))
            )
        except ConfigError as error:
            own.jdl.fail(str(error))
        except ValueError as error:
            own.jdl.fail(f"{path}: {error}")
    if meta.Memory is None:
        meta_entry.fail("Memory is missing, which the built-in pilot needs")
    if config.batch_system.access != "tools":
        meta_entry.fail("draining the built-in pilot needs access: tools")
    machine = replace(
        machine, job=values_for(JobSpec, own.job.fields(_PILOT_JOB_KEYS)) if own.job else {}
    )
    try:
        pilot_commands(machine, "/", "check")
    except ValueError as error:
        (own.job or meta_entry).fail(str(error))
    return machine


def _pilot(config: Config) -> PilotSettings:
    if "Pilot" not in config.sections:
        return PilotSettings()
    pilot = config.sections["Pilot"].to(PilotSettings)
    if any("\n" in f"{name}{value}" for name, value in pilot.config.items()):
        config.sections["Pilot"].fail("each setting in config is one line")
    if pilot.token:
        read_token(token := locate(pilot.token, config.path))
        return replace(pilot, token=token)
    return pilot
