"""Sends calls to one node, again if need be."""

from __future__ import annotations

import contextlib
import functools
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import httpx

from . import _decode
from ._call import Call
from ._drivers import Driver, Read, Trace
from ._endpoint import Endpoint
from ._local import node_address, signs_by_default
from ._retry import Backoff, network_error, reply_error
from .errors import ClientError, SandlotError

T = TypeVar("T")

RETRY_SECONDS = 30.0
OWNER_HEADER = "sandlot-job-owner"
PROXIED = "sandlot-proxied"
_MAX_PROBLEM_BYTES = 64 << 10


class Reply:
    """A reply whose body is still to come. Reading it to its end, or a failure, closes it."""

    def __init__(self, session: Session, transport: Any, response: httpx.Response, read: Read) -> None:
        self.response = response
        self._session, self._transport, self._read = session, transport, read
        self._ended = False
        self._pending = bytearray()

    async def read(self) -> bytes:
        """Return the next piece, or b"" at the end."""
        if self._ended:
            return b""
        try:
            if self._transport is None:
                raise httpx.ReadError("the connection is closed")
            chunk = await self._read()
        except httpx.TransportError as cause:
            await self.close()
            raise network_error(self._session.endpoint, cause) from cause
        except GeneratorExit:
            raise
        except BaseException:
            await self.close()
            raise
        if not chunk:
            self._ended = True
            await self.close()
        return chunk

    async def read_all(self, max_bytes: int | None = None) -> bytes:
        chunks, size = [], 0
        while chunk := await self.read():
            chunks.append(chunk)
            size += len(chunk)
            if max_bytes is not None and size > max_bytes:
                await self.close()
                raise ClientError("too_large", f"the content is over max_bytes, which is {max_bytes}")
        return b"".join(chunks)

    async def read_line(self) -> bytes:
        """Return the next line of a reply that cannot end here."""
        while (end := self._pending.find(b"\n")) < 0:
            if not (chunk := await self.read()):
                raise network_error(self._session.endpoint, EOFError("it ended early"))
            self._pending += chunk
        line = bytes(self._pending[:end])
        del self._pending[: end + 1]
        return line

    async def drain(self) -> None:
        """Read past a last line, which frees the connection for reuse."""
        with contextlib.suppress(SandlotError):
            await self.read_all(_MAX_PROBLEM_BYTES)

    async def close(self) -> None:
        transport, self._transport = self._transport, None
        if transport is not None:
            await self._session.driver.release(self._session.endpoint, transport, self.response, keep=self._ended)


class Session:
    """It holds no connection, so it can be pickled, forked, and shared by threads and event loops."""

    def __init__(self, endpoint: Endpoint, driver: Driver, retry_for: float = RETRY_SECONDS) -> None:
        self.endpoint, self.driver, self.retry_for = endpoint, driver, retry_for
        self.owners: dict[str, str] = {}  # by job, for those that park

    async def do(self, call: Call) -> None:
        await self.content(call)

    async def fetch(self, call: Call, parse: Callable[[Any], T]) -> T:
        body = await self.content(call)
        with _decode.reading_reply():
            return parse(json.loads(body))

    async def record(self, call: Call, kind: type[T]) -> T:
        return await self.fetch(call, functools.partial(_decode.record, kind))

    async def pages(self, call: Callable[[str | None], Call], parse: Callable[[Any], list[T]]) -> list[T]:
        """Return the items of every page. `call` gets the cursor."""
        found, cursor = [], None
        while cursor != "":
            page, cursor = await self.fetch(call(cursor), lambda wire: (parse(wire), _decode.cursor(wire)))
            found += page
        return found

    async def content(self, call: Call, max_bytes: int | None = None) -> bytes:
        async def attempt() -> bytes:
            return await (await self.send(call)).read_all(max_bytes)

        return await self.retry(call, attempt)

    async def open(self, call: Call) -> Reply:
        return await self.retry(call, lambda: self.send(call))

    async def retry(self, call: Call, attempt: Callable[[], Awaitable[T]]) -> T:
        backoff = self.backoff()
        while True:
            began = time.monotonic()
            try:
                return await attempt()
            except SandlotError as failure:
                if call.once or (pause := backoff.pause_after(failure, time.monotonic() - began)) is None:
                    raise
            await self.driver.sleep(pause)

    def backoff(self) -> Backoff:
        return Backoff(self.endpoint, self.retry_for)

    async def send(self, call: Call, *, upgrade: Trace | None = None, proxied: bool = False) -> Reply:
        """Make one attempt, and return the reply if it is the kind that was asked for."""
        if owners := list(self.owners.values()):
            call.headers.setdefault(OWNER_HEADER, ",".join(owners))
        request = self.endpoint.request(call, self.driver.body(call.upload.open()) if call.upload else None)
        transport = self.driver.connection(self.endpoint, fresh=upgrade is not None)
        try:
            response, read = await self.driver.send(transport, request, upgrade)
        except GeneratorExit:
            raise
        except BaseException as cause:
            await self.driver.release(self.endpoint, transport, None, keep=False)
            if isinstance(cause, httpx.TransportError):
                failure = network_error(self.endpoint, cause)
                raise failure from failure.__cause__
            raise
        reply = Reply(self, transport, response, read)
        if proxied:
            wanted = PROXIED in response.headers
        elif upgrade:
            wanted = response.status_code == 101
        else:
            # A page of HTML with a good status is a proxy's, and must not pass for a file's contents.
            wanted = response.is_success and not response.headers.get("content-type", "").startswith("text/html")
        if wanted:
            self.endpoint.reached = True
            return reply
        try:
            problem = await reply.read_all(_MAX_PROBLEM_BYTES)
        except SandlotError:
            problem = b""  # the status alone will do
        raise reply_error(self.endpoint, response.status_code, response.headers, problem)


def default_endpoint(signs: bool | None = None) -> Endpoint:
    return _shared_endpoint(*node_address(), signs_by_default() if signs is None else signs)


# Shared, so that each new handle knows whether the node has been reached.
_shared_endpoint = functools.lru_cache(maxsize=16)(Endpoint)
