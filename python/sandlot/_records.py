"""What the node replies. Fields have the API's names; a later release may add more."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from .errors import SandlotError, _blamed

_SHOWN_CHARACTERS = 2000


@dataclass(frozen=True, kw_only=True)
class MemoryUse:
    limit_bytes: int
    peak_bytes: int
    kills: int


@dataclass(frozen=True, kw_only=True)
class ShellStatus:
    restarted: bool
    ended: bool


@dataclass(frozen=True, kw_only=True)
class ExecResult:
    """What a command did. `stdout_bytes` and `stderr_bytes` count all that it wrote, kept or not."""

    exec_id: str
    outcome: str
    exit_code: int
    signal: int | None = None
    raw_stdout: bytes = field(default=b"", metadata={"wire": "stdout"})
    raw_stderr: bytes = field(default=b"", metadata={"wire": "stderr"})
    truncated: bool = False
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    duration_ms: float = 0
    queue_ms: float = 0
    blame: str | None = None
    memory: MemoryUse | None = None
    denied_program: str | None = None
    fault: SandlotError | None = None
    shell: ShellStatus | None = None

    @property
    def stdout(self) -> str:
        """The output as text, with U+FFFD for what is not UTF-8."""
        return self.raw_stdout.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.raw_stderr.decode(errors="replace")

    @property
    def ok(self) -> bool:
        """It exited by itself with status 0, and every file that it opened could be loaded."""
        return self.outcome == "exited" and self.exit_code == 0 and self.fault is None

    def check(self) -> ExecResult:
        """Return this result if it is a success, and else raise by its blame, with the outcome as the code."""
        if self.ok and self.blame != "platform":
            return self
        detail = f"the command ended as {self.outcome}, with status {self.exit_code}"
        if self.blame == "platform":
            detail += f", because {self.fault}" if self.fault else ", because of the node"
        if said := self.stderr.strip():
            detail += f"; its stderr ends {said[-_SHOWN_CHARACTERS:]!r}"
        raise _blamed(self.blame or "workload", self.outcome, detail, retryable=self.blame == "platform", result=self)


@dataclass(frozen=True)
class Output:
    """A piece of a command's output. A character that is split between pieces is in the later one's `text`."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str
    offset: int = 0


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """Each path that was to be collected is in either `files` or `file_errors`."""

    sandbox_id: str
    result: ExecResult
    files: dict[str, bytes]
    file_errors: dict[str, SandlotError]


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


@dataclass(frozen=True)
class Change:
    """`kind` is added, modified or deleted. A path that is not UTF-8 is as `os.fsdecode` has it."""

    path: str
    kind: str


@dataclass(frozen=True)
class Diff:
    changes: list[Change]
    truncated: bool


@dataclass(frozen=True, kw_only=True)
class FileInfo:
    """`type` is file, directory, symlink or other. A link is described itself; `target_type` is None if it dangles."""

    path: str
    type: str
    size: int
    mode: int
    uid: int
    gid: int
    owner: str
    group: str
    modified_at: datetime
    target: str | None = None
    target_type: str | None = None
    target_mode: int = 0
    attributes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class FileEvent:
    """`type` is created, written, removed, renamed or changed. `name` is relative to the watched directory."""

    type: str
    name: str = ""
    info: FileInfo | None = None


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


@dataclass(frozen=True, kw_only=True)
class ProcessInfo:
    exec_id: str
    pid: int
    command: str
    terminal: bool
    started_at: datetime
    result: ExecResult | None = None
    request: dict[str, Any] | None = None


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


@dataclass(frozen=True)
class Drain:
    """What a node still has. `staying` says why sandboxes cannot move now, by ID."""

    draining: bool
    sandboxes: int
    snapshots: int
    staying: dict[str, SandlotError]


@dataclass(frozen=True, kw_only=True)
class PendingCommand:
    sandbox_id: str
    exec_id: str
    command: str
    started_at: datetime


@dataclass(frozen=True, kw_only=True)
class Vulnerability:
    id: str
    severity: str
    target: str
    package: str | None = None
    version: str | None = None
    fixed_in: str | None = None
    title: str | None = None


@dataclass(frozen=True, kw_only=True)
class Scan:
    """What the node's scanner last said of an image. That of an `Image` has no `vulnerabilities`."""

    image_id: str
    scanned_at: datetime
    passed: bool
    severity: str
    counts: dict[str, int] = field(default_factory=dict)
    vulnerabilities: list[Vulnerability] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class BuildEvent:
    """A step has `started`, has given `output`, has made `progress` with a pull, or is `done`."""

    type: str
    step: int
    steps: int
    line: int
    instruction: str = ""
    data: str = ""
    done_bytes: int = 0
    total_bytes: int = 0
    cached: bool = False
    duration_ms: float = 0


@dataclass(frozen=True, kw_only=True)
class Image:
    name: str
    tier: str = "disk"
    digest: str | None = None
    signed: bool = False
    scan: Scan | None = None
    refusal: str | None = None
    id: str
    source: str
    layers: int
    size_bytes: int
    in_use: bool
    added_at: datetime
    pinned: bool = False
    restricted: bool = False
    lazy: bool = False


@dataclass(frozen=True, kw_only=True)
class Converted:
    """An image's layers: how many it has, how many this call converted, and how many must still be pulled whole."""

    image: str
    layers: int
    converted: int
    unsuited: int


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


@dataclass(frozen=True, kw_only=True)
class Health:
    status: str
    duration_ms: float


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
