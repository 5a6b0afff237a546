"""Commands, their output and their results."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from ..errors import SandlotError, _blamed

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
class ProcessInfo:
    exec_id: str
    pid: int
    command: str
    terminal: bool
    started_at: datetime
    result: ExecResult | None = None
    request: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class PendingCommand:
    sandbox_id: str
    exec_id: str
    command: str
    started_at: datetime
