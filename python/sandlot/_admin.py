"""Projects, keys and the audit log, which need a key with the scope admin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from . import _decode
from ._call import Call
from ._handle import Scoped
from ._options import Quota
from ._records.access import AuditEntry, Key, Project

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Administration(Scoped):
    async def set_project(self, name: str, *, registry_credentials: bool = False, **quota: Unpack[Quota]) -> Project:
        """Make a project, or replace all its settings. Without `registry_credentials` it pulls anonymously."""
        body = {"name": name, "quota": quota, "registry_credentials": registry_credentials}
        return await self._session.record(Call("POST /v1/projects", json=body), Project)

    async def projects(self) -> list[Project]:
        """Return every project, in order of name."""
        return await self._session.fetch(Call("GET /v1/projects"), _decode.records(Project, "projects"))

    async def delete_project(self, name: str) -> None:
        """Delete a project that has no sandboxes, snapshots or images, and revoke its keys."""
        await self._session.do(Call("DELETE /v1/projects/{name}", name))

    async def create_key(
        self, project: str | None, *, name: str = "", scopes: Sequence[Literal["read", "run", "images", "admin"]] = ()
    ) -> Key:
        """Make an API key, whose `secret` cannot be had again. With no project, it sees all."""
        body = {"project": project, "name": name, "scopes": scopes}
        return await self._session.record(Call("POST /v1/keys", json=body), Key)

    async def keys(self) -> list[Key]:
        """Return the keys without their secrets, oldest first."""
        return await self._session.fetch(Call("GET /v1/keys"), _decode.records(Key, "keys"))

    async def revoke_key(self, key_id: str) -> None:
        """Revoke a key, and end its calls. An unknown ID is no error."""
        await self._session.do(Call("DELETE /v1/keys/{id}", key_id))

    async def audit_log(self, *, page_size: int | None = None) -> list[AuditEntry]:
        """Return the administrative actions, oldest first."""
        parse = _decode.records(AuditEntry, "entries")
        return await self._session.pages(
            lambda at: Call("GET /v1/audit", query={"limit": page_size, "cursor": at}), parse
        )
