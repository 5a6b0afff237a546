"""Dockerfile builds."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping

from . import _decode
from ._call import Call, Content, upload_of
from ._context import context_upload
from ._records.images import BuildEvent, Image
from ._session import Session
from .errors import ClientError

_MAX_URL_BYTES = 65000  # what httpx sends


class Builds:
    _session: Session

    async def build_image(
        self,
        name: str,
        context: os.PathLike[str] | Content | None = None,
        *,
        dockerfile: str | os.PathLike[str] | None = None,
        dockerfile_text: str | None = None,
        target: str | None = None,
        args: Mapping[str, str] | None = None,
        allow: Iterable[str] = (),
        no_cache: bool = False,
        timeout_seconds: float | None = None,
        runtime: str | None = None,
        cpus: float | None = None,
        memory_mb: int | None = None,
        disk_mb: int | None = None,
        progress: Callable[[BuildEvent], object] | None = None,
        idempotency_key: str | None = None,
    ) -> Image:
        """Build a Dockerfile. The context is a directory's path, or the content of a tar.

        `dockerfile` is a path in the context. Steps have no network but what `allow` lists.
        """
        if any("=" in key for key in args or {}):
            raise ClientError("invalid_request", "the name of a build argument holds an equals sign")
        path = None if dockerfile is None else os.fspath(dockerfile)
        if isinstance(context, str | os.PathLike):
            upload = context_upload(os.fspath(context), None if dockerfile_text else path or "Dockerfile")
        else:
            upload = upload_of(b"" if context is None else context)
        query = {
            "name": name,
            "dockerfile": path,
            "dockerfile_text": dockerfile_text,
            "target": target,
            "arg": [f"{key}={value}" for key, value in (args or {}).items()],
            "allow": [allow] if isinstance(allow, str) else list(allow),
            "no_cache": "true" if no_cache else None,
            "timeout_seconds": timeout_seconds,
            "runtime": runtime,
            "cpus": cpus,
            "memory_mb": memory_mb,
            "disk_mb": disk_mb,
        }
        call = Call("POST /v1/images/build", query=query, upload=upload, key=idempotency_key)
        if len(call.target) > _MAX_URL_BYTES:
            raise ClientError("too_large", f"dockerfile_text and args are over {_MAX_URL_BYTES} bytes once encoded")

        async def attempt() -> Image:
            reply = await self._session.send(call)
            try:
                while True:
                    line = await reply.read_line()
                    with _decode.reading_reply():
                        wire = json.loads(line)
                        if wire.get("error"):
                            raise _decode.error(wire["error"])
                        if wire.get("image"):
                            return _decode.record(Image, wire["image"])
                        event = _decode.record(BuildEvent, wire)
                    if progress:
                        call.once = True
                        progress(event)
            finally:
                await reply.close()

        return await self._session.retry(call, attempt)

    async def prune_build_cache(self) -> int:
        """Forget the cached steps that no build is using, and return how many."""
        return await self._session.fetch(Call("DELETE /v1/images/build/cache"), lambda wire: int(wire["steps"]))
