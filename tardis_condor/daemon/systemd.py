"""systemd's notification protocol, as in sd_notify(3)."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable

logger = logging.getLogger(__name__)


class Notifier:
    def __init__(self) -> None:
        # Taken out of the environment, or HTCondor's tools would speak in our name.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self._watchdog = int(os.environ.pop("WATCHDOG_USEC", "0")) / 1e6

    def send(self, *lines: str) -> None:
        if not self._address:
            return
        address = "\0" + self._address[1:] if self._address[0] == "@" else self._address
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as channel:
            try:
                channel.sendto("\n".join(lines).encode(), address)
            except OSError as error:
                logger.debug("cannot notify systemd: %s", error)

    async def feed_watchdog(self, is_alive: Callable[[], bool]) -> None:
        while self._watchdog:
            if is_alive():
                self.send("WATCHDOG=1")
            await asyncio.sleep(self._watchdog / 4)
