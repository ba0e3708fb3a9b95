"""The routes of TensorFlow Serving's REST API, on Starlette."""

import json
import re
from typing import Any, List, NamedTuple

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from rl_estimator.acting.policy import Policy
from rl_estimator.errors import UserError
from rl_estimator.serving import protocol
from rl_estimator.serving.versions import Version, Versions

_PATH = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
    r"(?P<call>|/metadata|:predict|:classify|:regress)",
    re.IGNORECASE,
)
_SMALL_BODY = 64 * 1024  # Below this, handing the work to a thread costs more than the work.


class Limits(NamedTuple):
    body_bytes: int
    batch: int


def make_app(versions: Versions, name: str, limits: Limits) -> Starlette:
    async def answer(request: Request) -> Response:
        path = _PATH.fullmatch(request.scope["path"])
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
        known = _matching(versions.known, path["version"])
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
        body = await _read_body(request, limits.body_bytes)
        if len(body) < _SMALL_BODY:
            return _predict(version.policy, body, limits.batch)
        return await run_in_threadpool(_predict, version.policy, body, limits.batch)

    return Starlette(
        routes=[Route("/{path:path}", answer, methods=["GET", "POST"])],
        exception_handlers={kind: _error for kind in (HTTPException, UserError, Exception)},
    )


def _matching(known: List[Version], number: Any) -> List[Version]:
    found = [version for version in known if number is None or version.number == int(number)]
    if not found:
        serving = ", ".join(str(version.number) for version in known if version.policy)
        raise HTTPException(404, f"Version {number} is not being served. These are: {serving}.")
    return found


async def _read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"The body is larger than the limit of {limit:,} bytes (--max_body_mb).")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise UserError("The client left before the body was complete.") from None
    return bytes(body)


def _predict(policy: Policy, body: bytes, max_batch: int) -> Response:
    return _reply(protocol.predict(policy, body, max_batch))


def _reply(content: protocol.Json, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(content, separators=(",", ":")) + "\n", status, headers, "application/json")


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _reply({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, UserError):
        return _reply({"error": str(error)}, 400)
    return _reply({"error": f"The server failed with {type(error).__name__}. Its log has the details."}, 500)
