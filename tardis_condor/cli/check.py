"""`tardis-condor check`."""

import asyncio
from pathlib import Path

import click

from tardis_condor.config import Config, load_config
from tardis_condor.daemon.server import tls_context
from tardis_condor.overlay.diagnosis import Finding, diagnose
from tardis_condor.text import printable

_COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


def run_checks(path: Path, *, offline: bool) -> bool:
    config = load_config(path)
    config.adapter()
    tls_context(config.daemon)
    _show(Finding("ok", f"{path} is valid"))
    return offline or asyncio.run(_try_online(config))


async def _try_online(config: Config) -> bool:
    access = config.adapter().cache.access
    try:
        return all([_show(finding) async for finding in diagnose(access, config.batch_system)])
    finally:
        await access.aclose()


def _show(finding: Finding) -> bool:
    label = click.style(f"{finding.level:<4}", fg=_COLOURS[finding.level])
    click.echo(f"{label}  {printable(finding.text)}")
    return finding.level != "FAIL"
