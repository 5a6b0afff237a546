"""How the platform itself fares."""

from __future__ import annotations

from . import _decode
from ._call import Call
from ._handle import Scoped
from ._records import Alert


class Observation(Scoped):
    async def alerts(self) -> list[Alert]:
        """Return every rule's state on each node, those that are ok included."""
        return await self._session.fetch(Call("GET /v1/alerts"), _decode.records(Alert, "alerts"))
