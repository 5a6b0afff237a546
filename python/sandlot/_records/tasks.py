"""Tasks, their checks and their grades."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ..errors import SandlotError
from .files import Change
from .sandboxes import Finding, Usage


@dataclass(frozen=True, kw_only=True)
class TaskVariable:
    name: str
    required: bool


@dataclass(frozen=True, kw_only=True)
class Artifact:
    source: str
    destination: str
    exclude: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class TaskInfo:
    """Whoever runs the agent enforces `agent_timeout_seconds`. A reward of at least `full_reward` is a pass."""

    id: str
    name: str
    instruction: str
    image: str
    has_solution: bool
    verifier_timeout_seconds: float
    verifier_mode: str
    full_reward: float
    created_at: datetime
    agent_timeout_seconds: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    variables: list[TaskVariable] = field(default_factory=list)
    artifacts: list[Artifact] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True, kw_only=True)
class TaskCheck:
    task_id: str
    task: str
    ok: bool
    checks: list[Check]


@dataclass(frozen=True, kw_only=True)
class VerifierRun:
    """Its `output` may quote the tests: keep it from the agent."""

    outcome: str
    exit_code: int
    output: str
    attempts: int
    guarded: bool
    truncated: bool = False
    servers: str | None = None


@dataclass(frozen=True, kw_only=True)
class GradeTimings:
    agent_ms: float
    snapshot_ms: float
    verifier_ms: float
    grade_ms: float


@dataclass(frozen=True, kw_only=True)
class GradeResult:
    """It has either a `reward` or a `cause`. Count a WorkloadError as a failure, and never score a PlatformError."""

    sandbox_id: str
    task_id: str
    task: str
    timings: GradeTimings
    reward: float | None = None
    rewards: dict[str, float] = field(default_factory=dict)
    cause: SandlotError | None = None
    findings: list[Finding] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    changes_truncated: bool = False
    restored: list[str] = field(default_factory=list)
    verifier: VerifierRun | None = None
    usage: Usage | None = None
    trajectory: list[dict[str, Any]] = field(default_factory=list, repr=False)
    trajectory_next: str | None = None
