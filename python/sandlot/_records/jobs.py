"""Jobs."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from ..errors import SandlotError


@dataclass(frozen=True, kw_only=True)
class Prefetch:
    """Counts the images and data sets that a job has named ahead. `failures` has the first 20 errors, by name."""

    ready: int = 0
    pending: int = 0
    no_room: int = 0
    used: int = 0
    failed: int = 0
    done_bytes: int = 0
    total_bytes: int = 0
    failures: dict[str, SandlotError] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class JobInfo:
    name: str
    priority: int
    sandboxes: int
    lease_seconds: float | None = None
    expires_at: datetime | None = None
    on_finding: str = "report"
    on_lapse: str | None = None
    park_seconds: float | None = None
    parked_until: datetime | None = None
    owner: str | None = None
    prefetch: Prefetch | None = None


@dataclass(frozen=True)
class JobChange:
    """`count` sandboxes are as asked. `failures` has the others' errors, by ID."""

    count: int
    failures: dict[str, SandlotError]
