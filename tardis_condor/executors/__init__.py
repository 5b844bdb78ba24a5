"""Ways to run a command: argv, stdin and a deadline in, a result out."""

from tardis_condor.executors.base import Executor, Result
from tardis_condor.executors.shell import ShellExecutor
from tardis_condor.executors.ssh import SSHExecutor

__all__ = ["Executor", "Result", "SSHExecutor", "ShellExecutor"]
