"""Nodes, their alerts and their logs."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from ..errors import SandlotError


@dataclass(frozen=True, kw_only=True)
class NodeInfo:
    id: str
    version: str
    cgroups: str
    cpus: int
    sandboxes: int
    queued: int
    reclaiming: int
    pool_size: int
    pool_ready: int
    snapshots: int = 0
    monitoring: str = "off"
    encrypted: bool = False
    waivers: list[str] = field(default_factory=list)
    runtimes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Node:
    """One machine of a cluster. Its `id` is `None` if its address has never answered."""

    state: str
    sandboxes: int
    cpus: int
    cpus_used: float
    memory_bytes: int
    memory_used_bytes: int
    id: str | None = None
    address: str | None = None
    down_since: datetime | None = None
    detail: str = ""
    draining: bool = False
    version: str = ""
    runtimes: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Drain:
    """What a node still has. `staying` says why sandboxes cannot move now, by ID."""

    draining: bool
    sandboxes: int
    snapshots: int
    staying: dict[str, SandlotError]


@dataclass(frozen=True, kw_only=True)
class Health:
    status: str
    duration_ms: float


@dataclass(frozen=True, kw_only=True)
class Alert:
    """One rule as it stands on one node. Its `value` has been over its `threshold` from `since` on."""

    name: str
    state: str
    severity: str
    summary: str
    node: str
    value: float
    threshold: float
    since: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class LogEntry:
    """One line of a node's log, or of the `gateway`'s if that is set."""

    time: datetime
    level: str
    message: str
    node: str = ""
    gateway: str = ""
    sandbox_id: str = ""
    job: str = ""
    project: str = ""
    trace_id: str = ""
    span_id: str = ""
    attributes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Logs:
    """Lines, oldest first. `missing` has the nodes that could not be searched."""

    entries: list[LogEntry]
    missing: list[str]
