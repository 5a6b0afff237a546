"""A request as plain data, ready for any number of attempts."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import quote, urlencode

from ._options import as_bytes
from .errors import ClientError

CHUNK_BYTES = 256 << 10
_MAX_KEY_BYTES = 256

Content = str | bytes | IO[bytes] | Iterable[bytes] | AsyncIterable[bytes]
Body = bytes | Iterable[bytes] | AsyncIterable[bytes]


@dataclass(frozen=True)
class Upload:
    open: Callable[[], Body]
    repeatable: bool = True


def upload_of(content: Content) -> Upload:
    if isinstance(content, str | bytes | bytearray | memoryview):
        whole = as_bytes(content) if isinstance(content, str) else bytes(content)
        if len(whole) <= CHUNK_BYTES:
            return Upload(lambda: whole)
        # In pieces, or each partial send would copy all that is left.
        return Upload(lambda: (whole[at : at + CHUNK_BYTES] for at in range(0, len(whole), CHUNK_BYTES)))
    if isinstance(content, AsyncIterable):
        return Upload(lambda: content, repeatable=False)
    if hasattr(content, "read"):
        return _upload_of_file(content)
    if not isinstance(content, Iterable):
        raise TypeError(f"content is text, bytes, a binary file or an iterable of bytes, not {type(content).__name__}")
    return Upload(lambda: map(as_bytes, content), repeatable=False)


def _upload_of_file(file: Any) -> Upload:
    start = file.tell() if hasattr(file, "seekable") and file.seekable() else None
    read = getattr(file, "read1", file.read)  # what a pipe has now, without waiting for a whole chunk

    def chunks() -> Iterable[bytes]:
        if start is not None:
            file.seek(start)
        while chunk := read(CHUNK_BYTES):
            yield as_bytes(chunk)

    return Upload(chunks, repeatable=start is not None)


class Call:
    """`route` is the method and path as the OpenAPI document has them, and `names` fill its braces."""

    def __init__(
        self,
        route: str,
        *names: str | int,
        query: Mapping[str, Any] | None = None,
        json: Any = None,
        upload: Upload | None = None,
        key: str | None = None,
        once: bool = False,
        timeout: float | None = None,
    ) -> None:
        self.method, path = route.split(" ")
        left = iter(names)
        self.target = "/".join(segment(str(next(left))) if part.startswith("{") else part for part in path.split("/"))
        if given := {name: value for name, value in (query or {}).items() if value is not None}:
            self.target += "?" + urlencode(given, doseq=True, errors="surrogateescape")
        self.headers: dict[str, str] = {}
        self.json_body = None if json is None else _encode(json)
        if self.json_body is not None:
            upload = upload_of(self.json_body)
            self.headers["content-type"] = "application/json"
        if self.method == "POST":
            self.headers["idempotency-key"] = _key_header(key)
        self.upload = upload
        self.once = once or (upload is not None and not upload.repeatable)
        self.timeout = timeout  # of silence; commands and transfers have none


def segment(name: str) -> str:
    if name in (".", ".."):
        return "%2E" * len(name)
    # The node finds nothing under a NUL, where an empty segment would be another route.
    return quote(name, safe="", errors="surrogateescape") or "%00"


def random_name() -> str:
    # Not from the random module, which trainers seed.
    return os.urandom(16).hex()


def _key_header(key: str | None) -> str:
    if key is None:
        return random_name()
    if not key.isprintable() or not 0 < len(key.encode()) <= _MAX_KEY_BYTES:
        raise ClientError("invalid_request", f"an idempotency key is 1 to {_MAX_KEY_BYTES} printable bytes")
    return f'"{key}"'


def _encode(body: Any) -> bytes:
    try:
        return as_bytes(json.dumps(body, ensure_ascii=False, allow_nan=False, default=_plain))
    except ValueError as error:
        raise ClientError("invalid_request", f"the request is not JSON: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a request cannot hold a value of type {type(value).__name__}")
