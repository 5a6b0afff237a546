"""How the platform itself fares."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from typing import Any, Literal

from . import _decode
from ._call import Call
from ._handle import Scoped
from ._records.nodes import Alert, LogEntry, Logs
from .errors import ClientError

_PAGE_SIZE = 1000


class Observation(Scoped):
    async def alerts(self) -> list[Alert]:
        """Return every rule's state on each node, those that are ok included."""
        return await self._session.fetch(Call("GET /v1/alerts"), _decode.records(Alert, "alerts"))

    async def logs(
        self,
        *,
        sandbox: str | None = None,
        job: str | None = None,
        project: str | None = None,
        node: str | None = None,
        level: Literal["debug", "info", "warn", "error"] | None = None,
        text: str | None = None,
        since: datetime | timedelta | None = None,
        until: datetime | timedelta | None = None,
        last: int | None = 1000,
    ) -> Logs:
        """Return the `last` of the platform's own lines that match all that is given, or with None all of them.

        A timedelta is an age, and a datetime with no zone is local.
        """
        query: dict[str, Any] = {"sandbox": sandbox, "job": job, "project": project, "node": node, "text": text}
        if empty := [name for name, value in query.items() if value == ""]:
            raise ClientError("invalid_request", f"{empty[0]} is empty")  # an unset variable must not select all
        if last is not None and last < 1:
            raise ClientError("invalid_request", f"last must be at least 1, or None, not {last}")
        query |= {"level": level, "since": _moment(since), "until": _moment(until), "newest_first": "true"}
        entries: list[LogEntry] = []
        missing: set[str] = set()
        cursor = None
        while cursor != "" and len(entries) != last:
            limit = _PAGE_SIZE if last is None else min(_PAGE_SIZE, last - len(entries))
            call = Call("GET /v1/logs", query=query | {"limit": limit, "cursor": cursor})
            page, cursor = await self._session.fetch(call, _page)
            entries += page.entries
            missing.update(page.missing)
        return Logs(entries[::-1], sorted(missing))


def _page(wire: Any) -> tuple[Logs, str]:
    return Logs(_decode.records(LogEntry, "entries")(wire), list(wire.get("missing") or [])), _decode.cursor(wire)


def _moment(when: datetime | timedelta | None) -> str | None:
    if when is None:
        return None
    if isinstance(when, timedelta):
        when = datetime.now(timezone.utc) - when
    if not isinstance(when, datetime):
        raise TypeError(f"since and until take a datetime or a timedelta, not {type(when).__name__}")
    return when.astimezone(timezone.utc).isoformat()
