"""Layers, data sets and pins."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import TypeVar

from . import _decode
from ._call import Body, Call, Content, Upload, upload_of
from ._handle import Scoped
from ._pack import pack
from ._records.images import Image
from ._records.jobs import JobInfo, Prefetch
from ._session import Session

T = TypeVar("T")

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.005, 0.25


class Layers(Scoped):
    async def import_layer(
        self,
        name: str,
        source: os.PathLike[str] | Content,
        *,
        path: str | None = None,
        owner: str | int | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> Image:
        """Store a directory or a tar, by its path or its content, as a layer or a data set.

        A layer's files appear under `path`. `owner` is uid or "uid:gid"; without it, root owns a directory's
        files, and a tar's keep their owners. `progress` gets the bytes sent so far, perhaps on another thread.
        """
        if not isinstance(source, str | os.PathLike):
            tar = upload_of(source)
        elif os.path.isdir(source):
            contents = os.fspath(source) + "/."  # which follows a link
            tar = Upload(lambda: pack(contents, ".", keep_owners=False))
        else:
            with open(source, "rb") as file:
                return await self.import_layer(name, file, path=path, owner=owner, progress=progress)
        upload = counting(tar, progress)
        call = Call("PUT /v1/layers", query={"name": name, "path": path, "owner": owner}, upload=upload)
        return await self._session.record(call, Image)

    async def pin_image(self, image: str, *, progress: Callable[[int, int], object] | None = None) -> Image:
        """Keep an image from eviction, and fetch it if it is missing. `progress` gets the bytes done and the total."""
        return await follow_pull(self._session, Call("POST /v1/images/pin", json={"image": image}), progress)

    async def unpin_image(self, name: str) -> None:
        """Let an image be evicted again. One that is not pinned is no error."""
        await self._session.do(Call("DELETE /v1/images/pin", query={"name": name}))

    async def wait_for_prefetch(self, job: str, *, progress: Callable[[Prefetch], object] | None = None) -> Prefetch:
        """Return once nothing that a job has named ahead is pending. Failures are in the result, and do not raise."""
        wait = _FIRST_WAIT_SECONDS
        while True:
            now = (await self._session.record(Call("GET /v1/jobs/{name}", job), JobInfo)).prefetch or Prefetch()
            if progress:
                progress(now)
            if not now.pending:
                return now
            await self._session.driver.sleep(wait)
            wait = min(2 * wait, _LONGEST_WAIT_SECONDS)


def counting(upload: Upload, progress: Callable[[int], object] | None) -> Upload:
    return Upload(lambda: _counted(upload.open(), progress), upload.repeatable) if progress else upload


def _counted(body: Body, progress: Callable[[int], object]) -> Body:
    sent = 0

    def count(chunk: bytes) -> bytes:
        nonlocal sent
        sent += len(chunk)
        progress(sent)
        return chunk

    def each(chunks: Iterable[bytes]) -> Iterator[bytes]:
        yield from map(count, chunks)

    async def each_awaited(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            yield count(chunk)

    if isinstance(body, bytes):
        return count(body)
    return each_awaited(body) if isinstance(body, AsyncIterable) else each(body)


async def follow_pull(session: Session, call: Call, progress: Callable[[int, int], object] | None) -> Image:
    return await follow_progress(session, call, progress, Image, "image")


async def follow_progress(
    session: Session, call: Call, progress: Callable[[int, int], object] | None, kind: type[T], last: str
) -> T:
    """Read a reply's lines of progress, up to the one that has the field `last`."""

    async def attempt() -> T:
        reply = await session.send(call)
        try:
            while True:
                line = await reply.read_line()
                with _decode.reading_reply():
                    event = json.loads(line)
                    if event.get("error"):
                        raise _decode.error(event["error"])
                    if event.get(last):
                        return _decode.record(kind, event[last])
                    step = event.get("progress")
                    counts = (step["done_bytes"], step["total_bytes"]) if step else None
                if progress and counts:
                    progress(*counts)
        finally:
            await reply.close()

    return await session.retry(call, attempt)
