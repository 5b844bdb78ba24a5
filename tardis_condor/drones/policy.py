"""One pass: facts in, decision out. It does no I/O, so days of it can be simulated in seconds."""

import secrets
from collections.abc import Callable

from tardis_condor.drones.model import Decision, Facts, State
from tardis_condor.drones.observing import observe
from tardis_condor.drones.pools import FleetPool
from tardis_condor.drones.scaling import retire_due, scale
from tardis_condor.drones.settings import drone_prefix


def random_uuid(site: str) -> str:
    return drone_prefix(site) + secrets.token_hex(5)


def decide(
    state: State, facts: Facts, pool: FleetPool, new_uuid: Callable[[str], str] = random_uuid
) -> Decision:
    observed = observe(state, facts, pool.settings, drain_idle=pool.controller is not None)
    retired = retire_due(observed.state, facts, pool.settings)
    pool.update(retired.state, facts)
    if pool.controller:
        pool.controller.regulate(pool.settings.scaling.interval)
    scaled = scale(retired.state, pool.demands(), facts, pool.settings, new_uuid)
    return Decision(
        scaled.state, observed.actions + retired.actions + scaled.actions, observed.ended
    )
