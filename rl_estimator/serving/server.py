"""The listening socket, uvicorn, and the thread that watches for new versions."""

import asyncio
import contextlib
import ipaddress
import logging
import re
import socket
import threading
from pathlib import Path

import uvicorn

from rl_estimator.errors import UserError
from rl_estimator.serving.app import App
from rl_estimator.serving.connections import Connections
from rl_estimator.serving.limits import CONNECTIONS, DRAIN_SECONDS, HEADER_BYTES, IDLE_SECONDS, Limits
from rl_estimator.serving.metrics import Metrics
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
        metrics = Metrics(self._versions)
        self._app = App(self._versions, name, limits, metrics)
        self._uvicorn = _Uvicorn(self._app, self._socket, limits, metrics)
        self.has_stopped = False

    @property
    def stopping(self) -> threading.Event:
        return self._uvicorn.stopping

    def run(self) -> None:
        """Until `stop`, SIGTERM or Ctrl-C. Requests under way are answered first."""
        watcher = threading.Thread(target=self._watch, daemon=True)
        watcher.start()
        try:
            self._uvicorn.run(sockets=[])
        finally:
            self.stopping.set()
            self._socket.close()
            self._app.close()
            watcher.join()
            self.has_stopped = True

    def stop(self) -> None:
        self._uvicorn.should_exit = True

    def waiting_for(self) -> str:
        """What keeps `run` from returning."""
        folder = self._versions.reading
        return f"{folder} to load" if folder else "the model to answer a request"

    def _watch(self) -> None:
        reported = None
        while not self.stopping.wait(_POLL_SECONDS):
            try:
                self._versions.refresh()
                reported = None
            except OSError as error:
                if str(error) != reported:
                    logger.warning("Cannot look for new versions: %s", error)
                reported = str(error)


class _Uvicorn(uvicorn.Server):
    """Gets its connections from `Connections`, and not from a listener of its own."""

    def __init__(self, app: App, listener: socket.socket, limits: Limits, metrics: Metrics) -> None:
        config = uvicorn.Config(
            app.asgi,
            loop="asyncio",
            lifespan="off",
            ws="none",
            log_config=None,  # Its default closes every log handler in the process.
            log_level="error",  # Its warnings are one line for each bad request.
            access_log=False,
            proxy_headers=False,
            h11_max_incomplete_event_size=HEADER_BYTES,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        super().__init__(config)
        self.stopping = threading.Event()
        self._listener = listener
        self._connections = Connections(config, self.server_state, limits.stall_seconds, metrics)

    async def main_loop(self) -> None:
        jobs = asyncio.gather(self._connections.accept(self._listener), self._connections.drop_stalled())
        jobs.add_done_callback(lambda _: setattr(self, "should_exit", True))
        await super().main_loop()
        self.stopping.set()
        jobs.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await jobs
        asyncio.get_running_loop().remove_reader(self._listener.fileno())
        self._listener.close()
        unanswered = len(self.server_state.tasks)
        if unanswered:
            logger.info("Stopping. Waiting up to %d s for requests under way: %d.", DRAIN_SECONDS, unanswered)


def _listen(host: str, port: int) -> socket.socket:
    listener = None
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # asyncio turns off Nagle's 40 ms delay only on sockets that name their protocol.
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(CONNECTIONS)
    except (OSError, UnicodeError) as error:
        if listener:
            listener.close()
        cause = getattr(error, "strerror", error)
        raise UserError(f"Cannot listen on {host}:{port}: {cause}. Change --host or --port.") from None
    return listener
