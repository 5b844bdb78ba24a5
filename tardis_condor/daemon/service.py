"""`tardis-condor run`: start, reload on SIGHUP, stop on SIGTERM or SIGINT."""

import asyncio
import logging
import signal
import time
from pathlib import Path

from tardis_condor.config import Config, load_config
from tardis_condor.daemon.logs import configure_logging
from tardis_condor.daemon.server import serving
from tardis_condor.daemon.state import StateDir
from tardis_condor.daemon.subject import Subject
from tardis_condor.daemon.systemd import Notifier
from tardis_condor.errors import TardisCondorError
from tardis_condor.tasks import together

logger = logging.getLogger(__name__)


class Service:
    def __init__(self, path: Path, *, verbose: bool = False) -> None:
        self._config = load_config(path)
        self._verbose = verbose
        self._notifier = Notifier()
        self._reload_wanted = asyncio.Event()
        configure_logging(self._config, verbose=verbose)

    async def run(self) -> None:
        work = asyncio.create_task(self._serve())

        def stop() -> None:
            if not work.cancelling():
                self._notifier.send("STOPPING=1")
                work.cancel()

        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, stop)
        loop.add_signal_handler(signal.SIGINT, stop)
        loop.add_signal_handler(signal.SIGHUP, self._reload_wanted.set)
        await asyncio.wait([work])
        if not work.cancelled():
            work.result()
        logger.info("stopped")

    async def _serve(self) -> None:
        config = self._config
        with StateDir(config.daemon.state_dir).claimed():
            async with config.adapter() as adapter:
                subject = Subject(adapter)
                async with serving(subject, config.daemon, config.path):
                    self._notifier.send("READY=1")
                    await together(
                        self._notifier.feed_watchdog(subject.is_alive), self._reloads(subject)
                    )

    async def _reloads(self, subject: Subject) -> None:
        while await self._reload_wanted.wait():
            self._reload_wanted.clear()
            self._notifier.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                await self._apply(load_config(self._config.path), subject)
            except TardisCondorError as error:
                logger.error("reload rejected, the old settings stay: %s", error)
                self._notifier.send("READY=1", f"STATUS=Reload rejected: {error}")
            else:
                logger.info("reloaded %s", self._config.path)
                self._notifier.send("READY=1", "STATUS=")

    async def _apply(self, config: Config, subject: Subject) -> None:
        """Whatever can fail comes first, so a bad file changes nothing."""
        executor = config.batch_system.executor()
        configure_logging(config, verbose=self._verbose)
        if config.daemon != self._config.daemon:
            logger.warning("changes to the Daemon section take effect at the next start")
        await subject.adapter.reconfigure(executor, config.batch_system, config.prefixes)
