"""The listening socket and its connections, uvicorn, and the thread that watches for new versions."""

import asyncio
import contextlib
import heapq
import http
import ipaddress
import json
import logging
import re
import resource
import socket
import threading
import time
from pathlib import Path
from typing import Any, Dict, Set

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from rl_estimator.errors import UserError
from rl_estimator.policies.serving.app import App, Metrics
from rl_estimator.policies.serving.limits import (
    CONNECTIONS,
    DRAIN_SECONDS,
    HEADER_BYTES,
    IDLE_SECONDS,
    SLOWEST_BYTES_PER_SECOND,
    Limits,
)
from rl_estimator.policies.serving.versions import Versions

_POLL_SECONDS = 0.5
_SPARE_DESCRIPTORS = 64  # For loading versions.
_GRACE_SECONDS = 1  # A connection this lively is never dropped to make room.
_SWEEP_SECONDS = 0.25
_WARNING_SECONDS = 60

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


class Connection(H11Protocol):
    """Knows how far its client has fallen behind. Each byte that moves makes up a little time."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._kept_pace_until = time.monotonic()
        self._unsent = 0

    @property
    def is_unfinished(self) -> bool:
        """Whether the client has more of a request to send, or more of a reply to take."""
        state = self.conn.their_state
        has_begun = state is h11.IDLE and bool(self.conn.trailing_data[0])
        return has_begun or state is h11.SEND_BODY or self.transport.get_write_buffer_size() > 0

    def lag(self) -> float:
        unsent = self.transport.get_write_buffer_size()
        self._credit(max(0, self._unsent - unsent))
        self._unsent = unsent
        if self.cycle and not self.cycle.response_complete and not self.is_unfinished:
            self._kept_pace_until = time.monotonic()  # It is the client that waits.
        return time.monotonic() - self._kept_pace_until

    def data_received(self, data: bytes) -> None:
        self._credit(len(data) if self.is_unfinished else float("inf"))
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._kept_pace_until = time.monotonic()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        self.drop(400, "This is not a valid HTTP request, or its headers are too long.")

    def drop(self, status: int, message: str) -> None:
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            body = json.dumps({"error": message}) + "\n"
            head = f"HTTP/1.1 {status} {http.HTTPStatus(status).phrase}\r\nConnection: close\r\n"
            head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            self.transport.write((head + body).encode())
        self.transport.abort()

    def _credit(self, moved_bytes: float) -> None:
        earned = self._kept_pace_until + moved_bytes / SLOWEST_BYTES_PER_SECOND
        self._kept_pace_until = min(time.monotonic(), earned)


class Connections:
    """Accepts connections, and drops those that stall or crowd others out. uvicorn does neither."""

    def __init__(self, config: Any, state: Any, stall_seconds: int, metrics: Metrics) -> None:
        self._arguments = {"config": config, "server_state": state, "app_state": {}}
        self._open: Set[Connection] = state.connections
        self._opening: Set[Any] = set()
        self._stall_seconds = stall_seconds
        self._metrics = metrics
        self._warned: Dict[str, float] = {}
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if descriptors == resource.RLIM_INFINITY:
            descriptors = CONNECTIONS + _SPARE_DESCRIPTORS
        self._limit = min(CONNECTIONS, max(descriptors // 2, descriptors - _SPARE_DESCRIPTORS))
        metrics.add_gauge("connections", "Open connections.", lambda: len(self._open))

    async def accept(self, listener: socket.socket) -> None:
        """asyncio's own loop accepts until descriptors run out, then logs a traceback for each attempt."""
        loop: Any = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            if len(self._open) + len(self._opening) >= self._limit:
                self._make_room()
                await asyncio.sleep(0.02)
                continue
            try:
                client, _ = await loop.sock_accept(listener)
            except OSError as error:
                self._warn(f"Cannot accept a connection: {error.strerror}.")
                await asyncio.sleep(0.1)
                continue
            opening = loop.create_task(
                loop.connect_accepted_socket(lambda: Connection(**self._arguments), client)
            )
            self._opening.add(opening)
            opening.add_done_callback(self._opening.discard)

    async def drop_stalled(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for connection in list(self._open):
                lag = connection.lag()
                if lag > self._stall_seconds and connection.is_unfinished:
                    message = f"The client stalled for more than {self._stall_seconds} s (--stall_seconds)."
                    self._drop(connection, "stalled", 408, message)
                elif lag > IDLE_SECONDS and not connection.is_unfinished:
                    connection.transport.abort()

    def _make_room(self) -> None:
        """Drops from the larger group, so that a crowd of half-sent requests leaves idle clients alone."""
        unfinished = {connection for connection in self._open if connection.is_unfinished}
        crowd = max(unfinished, self._open - unfinished, key=len)
        message = f"The server is at its limit of {self._limit:,} connections, and drops the least active."
        for connection in heapq.nlargest(self._limit // 16 + 1, crowd, key=Connection.lag):
            if connection.lag() > _GRACE_SECONDS:
                self._drop(connection, "crowded", 503, message)

    def _drop(self, connection: Connection, reason: str, status: int, message: str) -> None:
        if connection.is_unfinished:
            connection.drop(status, message)
        else:  # An idle client would take a reply for the answer to its next request.
            connection.transport.abort()
        self._metrics.count_dropped(reason)
        self._warn(f"Dropped a connection. {message}")

    def _warn(self, message: str) -> None:
        now = time.monotonic()
        if now >= self._warned.get(message, -_WARNING_SECONDS) + _WARNING_SECONDS:
            self._warned[message] = now
            logger.warning("%s This is logged at most once a minute.", message)
