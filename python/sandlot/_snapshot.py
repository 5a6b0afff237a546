"""A snapshot, and the calls that it shares with a sandbox."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _decode, _sandbox
from ._call import Call
from ._handle import Scoped
from ._layers import follow_progress
from ._options import ForkOptions, SnapshotRef, fork_body, ref_of
from ._records.files import Diff
from ._records.images import Image, Pushed
from ._records.sandboxes import SnapshotInfo
from ._session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncSnapshot(Scoped):
    """A sandbox at one instant. It stays until `delete`, the end of a `with` block, or its expiry."""

    def __init__(self, session: Session, info: SnapshotInfo) -> None:
        self._session, self.id, self.info = session, info.id, info

    def __repr__(self) -> str:
        return f"<AsyncSnapshot {self.info.name or self.id} of {self.info.sandbox_id}>"

    async def refresh(self) -> SnapshotInfo:
        """Fetch `info` anew."""
        self.info = (await get(self._session, self.id)).info
        return self.info

    async def update(
        self, *, name: str | None = None, ttl_seconds: float | None = None, replace: bool = False
    ) -> SnapshotInfo:
        """Name it, or set how long it has left. A first name ends the expiry that it had for lack of one.

        With `replace`, the snapshot that has the name is deleted.
        """
        body = {"name": name or "", "replace": replace} | ({} if ttl_seconds is None else {"ttl_seconds": ttl_seconds})
        self.info = await self._session.record(Call("POST /v1/snapshots/{ref}", self.id, json=body), SnapshotInfo)
        return self.info

    async def fork(
        self, count: int = 1, *, idempotency_key: str | None = None, **options: Unpack[ForkOptions]
    ) -> list[_sandbox.AsyncSandbox]:
        """Make sandboxes like the one that it was taken of, all or none."""
        call = Call("POST /v1/snapshots/{ref}/fork", self.id, json=fork_body(count, options), key=idempotency_key)
        return await self._session.fetch(call, lambda wire: _sandbox.handles(self._session, wire))

    async def diff(
        self, since: SnapshotRef | None = None, *, path: str | None = None, limit: int | None = None
    ) -> Diff:
        """List the paths that differ from its image, or from another snapshot."""
        query = {"from": ref_of(since), "path": path, "limit": limit}
        return await self._session.fetch(Call("GET /v1/snapshots/{ref}/diff", self.id, query=query), read_diff)

    async def tag(self, image: str, *, changes_only: bool = False) -> Image:
        """Make an image of its files, or with `changes_only` a layer of what differs from its image and layers."""
        body = {"image": image, "changes_only": changes_only}
        return await self._session.record(Call("POST /v1/snapshots/{ref}/tag", self.id, json=body), Image)

    async def push(self, reference: str, *, progress: Callable[[int, int], object] | None = None) -> str:
        """Send its files to a registry as an OCI image, and return the manifest's digest."""
        return await push(self._session, {"snapshot": self.id, "reference": reference}, progress)

    async def delete(self) -> None:
        """Delete it, which harms nothing that was made from it. Repeating this is no error."""
        await delete(self._session, self.id)

    _end = delete


async def get(session: Session, ref: str) -> AsyncSnapshot:
    return AsyncSnapshot(session, await session.record(Call("GET /v1/snapshots/{ref}", ref), SnapshotInfo))


async def delete(session: Session, ref: str) -> None:
    await session.do(Call("DELETE /v1/snapshots/{ref}", ref))


async def push(session: Session, body: dict[str, str], progress: Callable[[int, int], object] | None) -> str:
    return (await follow_progress(session, Call("POST /v1/images/push", json=body), progress, Pushed, "pushed")).digest


def read_diff(wire: Any) -> Diff:
    return Diff(_decode.changes(wire["changes"]), wire["truncated"] is True)
