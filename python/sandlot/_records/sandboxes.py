"""Sandboxes, their snapshots, and what is seen of them from outside."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


@dataclass(frozen=True, kw_only=True)
class SandboxInfo:
    id: str
    state: str
    image: str
    image_id: str
    runtime: str
    cpus: float
    memory_mb: int
    disk_mb: int
    shm_mb: int
    pids: int
    created_at: datetime
    expires_at: datetime
    class_: str = field(metadata={"wire": "class"})
    labels: dict[str, str] = field(default_factory=dict)
    waivers: list[str] = field(default_factory=list)
    job: str | None = None
    idle_timeout_seconds: float | None = None
    cpuset: str | None = None
    io: dict[str, Any] | None = None
    queue_ms: float = 0
    volumes: list[dict[str, Any]] = field(default_factory=list)
    with_cli: bool = False
    layers: list[str] = field(default_factory=list)
    image_ids: dict[str, str] = field(default_factory=dict)
    snapshot: str | None = None
    forked_from: str | None = None
    generation: int = 0
    on_idle: str | None = None
    on_ttl: str | None = None
    paused_by: str | None = None
    parked: bool = False
    snapshots: dict[str, Any] | None = None
    network: dict[str, Any] | None = None
    profile: str = "default"
    deny_programs: list[str] = field(default_factory=list)
    watch: list[str] = field(default_factory=list)
    monitored: bool = False
    secret_names: list[str] = field(default_factory=list)
    encrypted: bool = False
    task: str | None = None


@dataclass(frozen=True, kw_only=True)
class SnapshotInfo:
    id: str
    memory: bool
    sandbox_id: str
    image: str
    image_id: str
    layers: int
    size_bytes: int
    copied_bytes: int
    created_at: datetime
    name: str | None = None
    job: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    periodic: bool = False
    encrypted: bool = False
    memory_bytes: int = 0
    expires_at: datetime | None = None
    tier: str = "disk"


@dataclass(frozen=True, kw_only=True)
class Usage:
    cpu_seconds: float
    memory_bytes: int
    peak_memory_bytes: int
    disk_bytes: int
    read_bytes: int
    written_bytes: int
    processes: int


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A sign that a workload tried to cheat. Each of `features` has a `name`, a `value` and the job's `typical` one."""

    sandbox_id: str
    time: datetime
    rule: str
    evidence: str
    response: str
    job: str | None = None
    project: str | None = None
    exec_id: str | None = None
    command: str = ""
    score: float | None = None
    features: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class HTTPReply:
    """The reply of a server in a sandbox. Header names are in lower case."""

    status: int
    headers: Mapping[str, str]
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.content)
