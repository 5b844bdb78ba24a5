"""Private pools of real HTCondor daemons on loopback, for the demo, tests and benchmarks."""

from tardis_condor.sandbox.folder import Sandbox, wait_until
from tardis_condor.sandbox.pool import Node, Pool

__all__ = ["Node", "Pool", "Sandbox", "wait_until"]
