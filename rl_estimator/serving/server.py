"""The listening socket, uvicorn, and the thread that watches for new versions."""

import ipaddress
import logging
import re
import socket
import threading
from pathlib import Path

import uvicorn

from rl_estimator.errors import UserError
from rl_estimator.serving.app import Limits, make_app
from rl_estimator.serving.versions import Versions

_POLL_SECONDS = 0.5

logger = logging.getLogger(__name__)


class Server:
    """Once made, it has a version loaded and is listening at `url`."""

    def __init__(self, export_dir: Path, name: str, host: str, port: int, count: int, limits: Limits) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", name):
            raise UserError(f"--name is {name!r}. It goes into URLs: use letters, digits, '_', '.' and '-'.")
        self._versions = Versions(export_dir, count)
        self._socket = _listen(host, port)
        address, port = self._socket.getsockname()[:2]
        if not ipaddress.ip_address(address.partition("%")[0]).is_loopback:
            logger.warning("There is no authentication: whoever can reach %s can use this policy.", address)
        self.url = f"http://{f'[{address}]' if ':' in address else address}:{port}/v1/models/{name}"
        config = uvicorn.Config(
            make_app(self._versions, name, limits),
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=600,  # An environment may take its time between two steps.
            timeout_graceful_shutdown=5,
        )
        self._uvicorn = uvicorn.Server(config)

    def run(self) -> None:
        """Until `stop`, SIGTERM or Ctrl-C. Requests under way are answered first."""
        stopped = threading.Event()
        watcher = threading.Thread(target=self._watch, args=[stopped], daemon=True)
        watcher.start()
        try:
            self._uvicorn.run([self._socket])
        finally:
            stopped.set()
            watcher.join()
            self._socket.close()

    def stop(self) -> None:
        self._uvicorn.should_exit = True

    def _watch(self, stopped: threading.Event) -> None:
        reported = None
        while not stopped.wait(_POLL_SECONDS):
            try:
                self._versions.refresh()
                reported = None
            except OSError as error:
                if str(error) != reported:
                    logger.warning("Cannot look for new versions: %s", error)
                reported = str(error)


def _listen(host: str, port: int) -> socket.socket:
    listener = None
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # asyncio turns off Nagle's 40 ms delay only on sockets that name their protocol.
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except (OSError, UnicodeError) as error:
        if listener:
            listener.close()
        cause = getattr(error, "strerror", error)
        raise UserError(f"Cannot listen on {host}:{port}: {cause}. Change --host or --port.") from None
    return listener
