"""Projects, keys and the audit log."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class Project:
    name: str
    id: str = ""
    quota: dict[str, float] = field(default_factory=dict)
    registry_credentials: bool = False


@dataclass(frozen=True, kw_only=True)
class Key:
    id: str
    scopes: list[str]
    created_at: datetime
    name: str = ""
    project: str | None = None
    secret: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    seq: int
    time: datetime
    key_id: str
    source: str
    action: str
    subject: str = ""
    error: str | None = None
