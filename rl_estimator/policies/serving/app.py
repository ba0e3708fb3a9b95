"""The routes of TensorFlow Serving's REST API, with health and metrics, on Starlette."""

import asyncio
import contextlib
import gc
import json
import logging
import re
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any, AsyncIterator, Callable, Dict, Iterator, List, Match, Optional

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from rl_estimator.errors import UserError
from rl_estimator.policies.policy import Policy
from rl_estimator.policies.serving import protocol
from rl_estimator.policies.serving.limits import HELD_BODIES, LARGE_BODY_BYTES, SMALL_BODY_BYTES, Limits
from rl_estimator.policies.serving.versions import Version, Versions
from rl_estimator.specs import Input

_PATH = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,255})|/labels/(?P<label>[^/:]+))?"
    r"(?P<call>|/metadata|:predict|:classify|:regress)",
    re.IGNORECASE | re.ASCII,
)
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

logger = logging.getLogger(__name__)


class Metrics:
    """For Prometheus. Labels take few values, whatever clients send."""

    def __init__(self, versions: Versions) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_VersionCollector(versions))  # type: ignore[arg-type]
        self._ours: Dict[str, Any] = {"namespace": "rl_estimator", "registry": registry}
        self._requests = Counter("requests", "Requests answered.", ["call", "code"], **self._ours)
        self._seconds = Histogram(
            "request_seconds", "From headers to reply.", ["call"], buckets=_SECONDS, **self._ours
        )
        self._dropped = Counter(
            "dropped_connections", "Connections that the server cut.", ["reason"], **self._ours
        )
        self._other = Counter("other_categories", "Labels that were rare or new.", ["input"], **self._ours)
        self._missing = Counter("missing_numbers", "Numbers that were missing.", ["input"], **self._ours)

    def count_unknown(self, field: Input, count: int) -> None:
        (self._other if field.labels else self._missing).labels(field.name).inc(count)

    def count_request(self, call: str, code: int, seconds: float) -> None:
        self._requests.labels(call, code).inc()
        self._seconds.labels(call).observe(seconds)

    def count_dropped(self, reason: str) -> None:
        self._dropped.labels(reason).inc()

    def add_gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(name, meaning, **self._ours).set_function(read)


class _VersionCollector:
    def __init__(self, versions: Versions) -> None:
        self._versions = versions

    def collect(self) -> Iterator[Any]:
        family = GaugeMetricFamily(
            "rl_estimator_version_available", "1 if it is served, 0 if it did not load.", labels=["version"]
        )
        for version in self._versions.known:
            if version.policy or version.error:
                family.add_metric([str(version.number)], version.policy is not None)
        yield family


class App:
    """`asgi` is what uvicorn runs."""

    def __init__(self, versions: Versions, name: str, limits: Limits, metrics: Metrics) -> None:
        self._versions = versions
        self._name = name
        self._max_batch = limits.batch
        self._metrics = metrics
        self._bodies = Bodies(limits.body_bytes)
        # Apart, so that a request waits only behind others of its own size.
        self._medium_lane, self._large_lane = ThreadPoolExecutor(4), ThreadPoolExecutor(1)
        metrics.add_gauge("held_body_bytes", "Of requests under way.", lambda: self._bodies.held_bytes)
        self.asgi = Starlette(
            routes=[
                Route("/health", self._health),
                Route("/monitoring/prometheus/metrics", self._prometheus),
                Route("/{path:path}", self._counted, methods=["GET", "POST"]),
            ],
            exception_handlers={HTTPException: _on_routing_error},
        )

    def close(self) -> None:
        self._medium_lane.shutdown()
        self._large_lane.shutdown()

    async def _health(self, request: Request) -> Response:
        newest = next(version for version in self._versions.known if version.policy)
        return _reply({"status": "ok", "version": str(newest.number)})

    async def _prometheus(self, request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._metrics.registry), headers={"Content-Type": content_type})

    async def _counted(self, request: Request) -> Response:
        start, path = time.perf_counter(), _PATH.fullmatch(request.scope["path"])
        try:
            response = await self._answer(request, path)
        except asyncio.CancelledError:
            response = _reply({"error": "The server stopped before this request was done."}, 503)
        except Exception as error:
            response = _error(error)
        call = (path["call"][1:].lower() or "status") if path else "unknown"
        self._metrics.count_request(call, response.status_code, time.perf_counter() - start)
        return response

    async def _answer(self, request: Request, path: Optional[Match[str]]) -> Response:
        name = self._name
        if not path:
            raise HTTPException(
                404, f"No such path. Try /v1/models/{name}, then /metadata or :predict after it."
            )
        call = path["call"].lower()
        method = "POST" if call.startswith(":") else "GET"
        if request.method != method:
            raise HTTPException(405, f"This path takes {method}.", {"Allow": method})
        if path["name"] != name:
            raise HTTPException(404, f"There is no model {path['name']!r:.80}. This server has {name}.")
        if path["label"]:
            raise UserError("No version has a label here. Use /versions/NUMBER.")
        known = _matching(self._versions.known, path["version"])
        if not call:
            statuses = [
                protocol.version_status(v.number, "AVAILABLE" if v.policy else "END", v.error) for v in known
            ]
            return _reply({"model_version_status": statuses})
        version = next((version for version in known if version.policy), known[0])
        if version.policy is None:
            raise HTTPException(404, f"Version {version.number} is not being served. {version.error}".strip())
        if call == "/metadata":
            return _reply(protocol.metadata(version.policy, name, version.number))
        if call != ":predict":
            raise UserError(f"A policy has no {call[1:]} signature. Use :predict.")
        async with self._bodies.receive(request) as body:
            if len(body) < SMALL_BODY_BYTES:
                return self._predict(version.policy, body)
            in_thread = asyncio.get_running_loop().run_in_executor
            if len(body) < LARGE_BODY_BYTES:
                return await in_thread(self._medium_lane, self._predict, version.policy, body)
            return await in_thread(self._large_lane, self._predict_large, version.policy, body)

    def _predict(self, policy: Policy, body: bytearray) -> Response:
        """No error leaves: its traceback would hold the parsed request until a full garbage collection."""
        try:
            return _reply(protocol.predict(policy, bytes(body), self._max_batch, self._metrics.count_unknown))
        except Exception as error:
            return _error(error)

    def _predict_large(self, policy: Policy, body: bytearray) -> Response:
        """Each collection would walk all the parsed lists, free nothing, and stop every thread."""
        gc.disable()
        try:
            return self._predict(policy, body)
        finally:
            gc.enable()


def _matching(known: List[Version], number: Any) -> List[Version]:
    found = [version for version in known if number is None or version.number == int(number)]
    if not found:
        serving = ", ".join(str(version.number) for version in known if version.policy)
        raise HTTPException(404, f"Version {number} is not being served. These are: {serving}.")
    return found


def _reply(content: protocol.Json, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(content, separators=(",", ":")) + "\n", status, headers, "application/json")


def _error(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _reply({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, UserError):
        return _reply({"error": str(error)}, 400)
    logger.error("A request failed.", exc_info=error)
    return _reply({"error": f"The server failed with {type(error).__name__}. Its log has the details."}, 500)


async def _on_routing_error(request: Request, error: Exception) -> Response:
    return _error(error)


class Bodies:
    """Receives request bodies, plain or gzip, within a limit for each and a limit for all together."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.held_bytes = 0

    @contextlib.asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[bytearray]:
        """The body is emptied on leaving, so that no traceback or finished job keeps its memory."""
        body = bytearray()
        try:
            await self._fill(body, request)
            yield body
        finally:
            self.held_bytes -= len(body)
            body.clear()

    async def _fill(self, body: bytearray, request: Request) -> None:
        self._require_within_limit(int(request.headers.get("content-length", 0)))
        is_gzip = "gzip" in request.headers.get("content-encoding", "").lower()
        expander = zlib.decompressobj(_GZIP_FORMAT) if is_gzip else None
        received = 0
        try:
            async for chunk in request.stream():
                received += len(chunk)
                self._require_within_limit(received)
                self._append(
                    body, expander.decompress(chunk, self._limit - len(body) + 1) if expander else chunk
                )
                if expander and expander.unused_data:
                    raise zlib.error("more data follows its end")
            if expander and not expander.eof:
                raise zlib.error("it is cut short")
        except zlib.error as error:
            raise UserError(
                f"Content-Encoding is gzip, and the body is not one gzip stream: {error}."
            ) from None
        except ClientDisconnect:
            raise UserError("The client left before the body was complete.") from None

    def _append(self, body: bytearray, data: bytes) -> None:
        size = len(body) + len(data)
        self._require_within_limit(size)
        if size >= SMALL_BODY_BYTES and self.held_bytes + len(data) > HELD_BODIES * self._limit:
            raise HTTPException(
                503, "Too many large requests are under way. Try again.", {"Retry-After": "1"}
            )
        body += data
        self.held_bytes += len(data)

    def _require_within_limit(self, size: int) -> None:
        if size > self._limit:
            raise HTTPException(
                413,
                f"The body, sent or expanded, is above the limit of {self._limit:,} bytes (--max_body_mb).",
            )
