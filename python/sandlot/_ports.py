"""Reaches servers in a sandbox through the node."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import httpcore
import httpx

from ._call import CHUNK_BYTES, Call, Content, segment, upload_of
from ._handle import Scoped
from ._options import as_bytes
from ._records.sandboxes import HTTPReply
from ._session import PROXIED, Reply, Session
from .errors import ClientError, PlatformError, SandlotError, WorkloadError

_URL_PUNCTUATION = "%!$&'()*+,;=:@"


class AsyncConnection(Scoped):
    """A TCP connection to a port on a sandbox's loopback."""

    def __init__(self, session: Session, reply: Reply) -> None:
        self._session, self._reply = session, reply
        self._stream = reply.response.extensions["network_stream"]

    async def send(self, data: str | bytes) -> None:
        """Send all of it."""
        whole = as_bytes(data)
        for at in range(0, len(whole), CHUNK_BYTES):
            await self._use(self._stream.write, whole[at : at + CHUNK_BYTES], None)

    async def receive(self, max_bytes: int = 65536, *, timeout_seconds: float | None = None) -> bytes:
        """Return what comes next, or b"" once the other side has finished. Raise TimeoutError if nothing does."""
        return bytes(await self._use(self._stream.read, max_bytes, timeout_seconds))

    async def close_write(self) -> None:
        """Tell the other side that nothing more will be sent."""
        if self._session.endpoint.encrypted:
            raise ClientError("invalid_request", "a connection over HTTPS cannot be half closed")
        self._stream.get_extra_info("socket").shutdown(socket.SHUT_WR)

    async def close(self) -> None:
        await self._reply.close()

    _end = close

    async def _use(self, operation: Any, *arguments: Any) -> Any:
        try:
            done = operation(*arguments)
            return done if self._session.driver.blocks else await done
        except httpcore.TimeoutException:
            raise TimeoutError("the sandbox sent nothing in time") from None
        except httpcore.NetworkError as error:
            # From here, a reset by the workload and one by the node look alike.
            raise PlatformError("unavailable", f"the connection to the sandbox's port broke: {error}") from error


async def connect(session: Session, sandbox_id: str, port: int) -> AsyncConnection:
    call = Call("GET /v1/sandboxes/{id}/ports/{port}", sandbox_id, port)
    call.headers |= {"connection": "Upgrade", "upgrade": "tcp"}
    slowed = []

    def read_no_further(event: str, details: dict[str, Any]) -> None:
        # Before 1.0.3, httpcore drops what it has read past the headers: a server's greeting.
        if event.endswith((".connect_tcp.complete", ".connect_unix_socket.complete", ".start_tls.complete")):
            stream, read = details["return_value"], details["return_value"].read
            stream.read = lambda _size, timeout=None: read(1, timeout)
            slowed.append(stream)

    reply = await session.retry(call, lambda: session.send(call, upgrade=read_no_further))
    for stream in slowed:
        del stream.read
    return AsyncConnection(session, reply)


def proxy_call(
    sandbox_id: str, port: int, method: str, path: str, headers: Mapping[str, str], json: Any, content: Content | None
) -> Call:
    upload = None if content is None else upload_of(content)
    call = Call("GET /v1/sandboxes/{id}/proxy/{port}/{path}", sandbox_id, port, "", json=json, upload=upload)
    call.method = method.upper()
    call.target = call.target.removesuffix(segment("")) + _target(path)
    call.headers |= {name.lower(): value for name, value in headers.items()}
    if "authorization" in call.headers:
        raise ClientError("invalid_request", "the header Authorization is the node's; send your own over connect()")
    return call


async def request(session: Session, sandbox_id: str, call: Call, max_bytes: int | None) -> HTTPReply:
    """Make one attempt: the node cannot make a repeat safe for a server that is not its own."""
    reply = None
    try:
        reply = await session.send(call, proxied=True)
        body = await reply.read_all(max_bytes)
    except PlatformError as error:
        if isinstance(error.__cause__, httpx.ReadTimeout | httpx.WriteTimeout):
            raise TimeoutError(f"the sandbox's server was silent for {call.timeout} seconds") from None
        if reply is None or not await _node_is_well(session, sandbox_id):
            raise
        raise WorkloadError("port_closed", "the sandbox's server broke off its reply") from error
    fields = {name: value for name, value in reply.response.headers.items() if name != PROXIED}
    return HTTPReply(reply.response.status_code, fields, body)


async def _node_is_well(session: Session, sandbox_id: str) -> bool:
    """A reply that breaks off is the workload's fault only if the node still serves the sandbox."""
    try:
        await session.do(Call("GET /v1/sandboxes/{id}/usage", sandbox_id, once=True, timeout=10))
    except SandlotError:
        return False
    return True


def _target(path: str) -> str:
    # Dots are escaped, or they would climb out of the proxy's route to the rest of the API.
    path, mark, query = path.removeprefix("/").partition("?")
    parts = [segment(part) if part in (".", "..") else quote(part, _URL_PUNCTUATION) for part in path.split("/")]
    return "/".join(parts) + mark + quote(query, _URL_PUNCTUATION + "/?")
