"""`tardis-condor status`."""

import shutil
import time
from pathlib import Path

import click
import msgspec

from tardis_condor.cli.source import FromDaemon, FromPool, Json, open_source
from tardis_condor.cli.table import table
from tardis_condor.errors import TardisCondorError
from tardis_condor.overlay.report import UNKNOWN
from tardis_condor.text import printable
from tardis_condor.units import format_duration


def show_status(path: Path, uuid: str | None, *, as_json: bool, watch: bool) -> int:
    """The exit code is 1 if there is no answer to give."""
    with open_source(path) as source:
        while watch:
            try:
                lines = _view(source, uuid, as_json)[0]
            except TardisCondorError as error:
                lines = [str(error)]
            _redraw(lines, whole=as_json)
            time.sleep(source.watch_interval)
        lines, known = _view(source, uuid, as_json)
    click.echo("\n".join(lines))
    return 0 if known else 1


def _view(source: FromDaemon | FromPool, uuid: str | None, as_json: bool) -> tuple[list[str], bool]:
    if uuid is None:
        answer, describe = source.everything(), _describe_pool
        known = answer["pool"]["age"] is not None
    else:
        answer, describe = source.machine(uuid), _describe_machine
        known = answer["status"] != UNKNOWN
    return [msgspec.json.encode(answer).decode()] if as_json else describe(answer), known


def _redraw(lines: list[str], *, whole: bool) -> None:
    room = shutil.get_terminal_size().lines - 2
    if not whole:
        click.clear()
        if len(lines) > room:
            lines = [*lines[:room], f"... and {len(lines) - room:,} more lines"]
    click.echo("\n".join(lines))


def _describe_machine(machine: Json, /) -> list[str]:
    lines = [f"{machine['uuid']}: {machine['status']}", f"  why          {machine['reason']}"]
    if machine["cores"]:
        lines += [f"  {key:<12} {machine[key]:.0%}" for key in ("allocation", "utilisation")]
        lines += [f"  {name:<12} {ratio:.3g}" for name, ratio in machine["ratios"].items()]
    return [printable(line) for line in lines]


def _describe_pool(answer: Json, /) -> list[str]:
    pool = answer["pool"]
    lines = [click.style(printable(pool["notice"]), fg="yellow")] if pool["notice"] else []
    if pool["age"] is None:
        return lines
    counts = ", ".join(f"{count:,} {status}" for status, count in pool["drones"].items() if count)
    lines.append(
        f"Drones: {counts or 'none'}; {pool['cores']:,.0f} cores, allocation "
        f"{pool['allocation']:.0%}, utilisation {pool['utilisation']:.0%}"
    )
    lines += [
        f"Collector {each['address']}: up {format_duration(each['uptime'] or 0)}"
        + ("" if each["warm"] else ", warming up")
        for each in pool["collectors"]
        if each["reachable"]
    ]
    if answer["machines"]:
        header = ["DRONE", "STATUS", "JOBS", "CORES", "ALLOCATION", "UTILISATION", "AGE", "RULE"]
        rows = map(_machine_row, sorted(answer["machines"], key=lambda each: each["uuid"]))
        lines += ["", *table(header, rows, "<<>>>>><")]
    return lines + _describe_fleet(answer["fleet"]) if "fleet" in answer else lines


def _describe_fleet(fleet: Json) -> list[str]:
    idle = "unknown" if fleet["idle_jobs"] is None else f"{fleet['idle_jobs']:,}"
    types = [_type_row(site, each) for site in fleet["sites"] for each in site["machine_types"]]
    lines = [
        *(
            "",
            f"Idle jobs: {idle}; demand {fleet['demand']:,.0f} cores, supply {fleet['supply']:,.0f}",
            "",
        ),
        *table(["MACHINE TYPE", "DEMAND", "SUPPLY", "QUOTA", "BREAKER", "NOTE"], types, "<>>><<"),
    ]
    if fleet["drones"]:
        pilots = (
            [d["uuid"], d["pilot"] or "", d["phase"], format_duration(d["phase_age"]), d["reason"]]
            for d in fleet["drones"]
        )
        lines += ["", *table(["DRONE", "PILOT", "PHASE", "FOR", "WHY"], pilots, "<<<><")]
    if fleet["decisions"]:
        latest = (
            [format_duration(time.time() - e["time"]), e["text"]] for e in fleet["decisions"][-8:]
        )
        lines += ["", *table(["AGO", "DECISION"], latest, "><")]
    return lines


def _type_row(site: Json, machine: Json) -> list[object]:
    backing_off = machine["backing_off"] and "backing off: drones stay empty although jobs wait"
    return [
        *(
            f"{site['name']}/{machine['name']}",
            f"{machine['demand']:.0f}",
            f"{machine['supply']:g}",
        ),
        *("none" if site["quota"] is None else f"{site['quota']:g}", site["breaker"]),
        site["error"] or site["last_failure"] or backing_off or machine["obstacle"] or "",
    ]


def _machine_row(machine: Json) -> list[object]:
    return [
        *(machine["uuid"], machine["status"], machine["jobs"], f"{machine['cores']:g}"),
        *(f"{machine['allocation']:.0%}", f"{machine['utilisation']:.0%}"),
        *(format_duration(machine["age"] or 0), machine["rule"]),
    ]
