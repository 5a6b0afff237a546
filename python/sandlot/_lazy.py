"""Converting images to load lazily."""

from __future__ import annotations

from collections.abc import Callable

from ._call import Call
from ._handle import Scoped
from ._layers import follow_progress
from ._records import Converted


class LazyLoading(Scoped):
    async def convert_image(self, image: str, *, progress: Callable[[int, int], object] | None = None) -> Converted:
        """Make an image in a registry load lazily under its own name. What is done already is skipped."""
        call = Call("POST /v1/images/convert", json={"image": image})
        return await follow_progress(self._session, call, progress, Converted, "converted")
