"""What the demo's parts share: narration and checks."""

import json
import textwrap
from typing import Any

import click

from tardis_condor.errors import SandboxError
from tardis_condor.sandbox.service import Daemon


def say(text: str) -> None:
    click.secho(f"\n==> {text}", bold=True)


def show_command(daemon: Daemon, *arguments: str) -> None:
    done = daemon.cli(*arguments)
    click.secho(f"    $ tardis-condor {' '.join(arguments)}", fg="cyan")
    click.echo(textwrap.indent(done.stdout + done.stderr, "    "), nl=False)
    expect(done.returncode == 0, f"{arguments[0]} succeeds")


def ask(daemon: Daemon, *arguments: str) -> Any:
    return json.loads(daemon.cli("status", *arguments, "--json").stdout)


def expect(holds: bool, claim: str) -> None:
    if not holds:
        raise SandboxError(f"the demo expected that {claim}")
