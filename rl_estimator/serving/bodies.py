"""Receives request bodies, plain or gzip, within a limit for each and a limit for all together."""

import contextlib
import zlib
from typing import AsyncIterator

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from rl_estimator.errors import UserError
from rl_estimator.serving.limits import HELD_BODIES, SMALL_BODY_BYTES

_GZIP_FORMAT = 16 + zlib.MAX_WBITS


class Bodies:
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
