"""A node's images."""

from __future__ import annotations

import os
from collections.abc import Callable

from . import _decode, _snapshot
from ._call import Call, Content, upload_of
from ._handle import Scoped
from ._layers import counting, follow_progress, follow_pull
from ._records.images import Converted, Image, Scan


class Images(Scoped):
    async def images(self) -> list[Image]:
        """Return every image in the node's store."""
        return await self._session.fetch(Call("GET /v1/images"), _decode.records(Image, "images"))

    async def pull_image(
        self, image: str, *, whole: bool = False, progress: Callable[[int, int], object] | None = None
    ) -> Image:
        """Fetch an image, or refresh its tag. `progress` gets the bytes done and the total.

        A lazy image's files are fetched as they are read, unless it is pulled `whole`.
        """
        call = Call("POST /v1/images/pull", json={"image": image, "whole": whole or None})
        return await follow_pull(self._session, call, progress)

    async def import_image(
        self, name: str, archive: os.PathLike[str] | Content, *, progress: Callable[[int], object] | None = None
    ) -> Image:
        """Store a `docker save` archive, an OCI archive or a root filesystem tar: its path, or its content.

        `progress` gets the bytes sent so far, perhaps on another thread.
        """
        if isinstance(archive, str | os.PathLike):
            with open(archive, "rb") as file:
                return await self.import_image(name, file, progress=progress)
        call = Call("PUT /v1/images", query={"name": name}, upload=counting(upload_of(archive), progress))
        return await self._session.record(call, Image)

    async def image_scan(self, name: str) -> Scan:
        """Return what the scanner of the node's image policy last found in an image."""
        return await self._session.record(Call("GET /v1/images/scan", query={"name": name}), Scan)

    async def scan_image(self, name: str) -> Scan:
        """Scan an image now. What is found raises nothing: see `passed`."""
        return await self._session.record(Call("POST /v1/images/scan", json={"image": name}), Scan)

    async def push_image(
        self, name: str, reference: str, *, progress: Callable[[int, int], object] | None = None
    ) -> str:
        """Send an image to a registry, and return its manifest's digest."""
        return await _snapshot.push(self._session, {"image": name, "reference": reference}, progress)

    async def remove_image(self, name: str) -> None:
        """Remove an image that no sandbox uses."""
        await self._session.do(Call("DELETE /v1/images", query={"name": name}))

    async def convert_image(self, image: str, *, progress: Callable[[int, int], object] | None = None) -> Converted:
        """Make an image in a registry load lazily under its own name. What is done already is skipped."""
        call = Call("POST /v1/images/convert", json={"image": image})
        return await follow_progress(self._session, call, progress, Converted, "converted")
