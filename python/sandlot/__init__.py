"""Disposable Linux sandboxes, for training and evaluating agents. Start with `Sandbox.create`."""

import importlib
from typing import TYPE_CHECKING

from . import _local  # noqa: F401  # registers its exit handler ahead of the program's own
from .errors import ClientError, PlatformError, SandlotError, WorkloadError

if TYPE_CHECKING:
    from . import env as env
    from ._client import AsyncClient
    from ._commands import AsyncProcess, AsyncStream
    from ._group import Member, run_group, run_group_async
    from ._job import AsyncJob
    from ._options import (
        CreateOptions,
        ExecOptions,
        File,
        ForkOptions,
        IOLimits,
        Network,
        Quota,
        Run,
        SnapshotSchedule,
        Volume,
    )
    from ._ports import AsyncConnection
    from ._records.access import AuditEntry, Key, Project
    from ._records.commands import ExecResult, MemoryUse, Output, PendingCommand, ProcessInfo, RunResult, ShellStatus
    from ._records.files import Change, Diff, FileEvent, FileInfo
    from ._records.images import BuildEvent, Converted, Image, Scan, Vulnerability
    from ._records.jobs import JobChange, JobInfo, Prefetch
    from ._records.nodes import Alert, Drain, Health, LogEntry, Logs, Node, NodeInfo
    from ._records.sandboxes import Finding, HTTPReply, SandboxInfo, SnapshotInfo, Usage
    from ._records.tasks import (
        Artifact,
        Check,
        GradeResult,
        GradeTimings,
        TaskCheck,
        TaskInfo,
        TaskVariable,
        VerifierRun,
    )
    from ._sandbox import AsyncSandbox, AsyncShell
    from ._snapshot import AsyncSnapshot
    from ._sync import Client, Connection, Job, Process, Sandbox, Shell, Snapshot, Stream, Task, Watch
    from ._task import AsyncTask
    from ._watch import AsyncWatch
else:
    # httpx and asyncio take a tenth of a second to import, so they wait for their first use.
    def __getattr__(name):
        if name == "env":
            return importlib.import_module(".env", __name__)
        if name in __all__:
            records = ("access", "commands", "files", "images", "jobs", "nodes", "sandboxes", "tasks")
            for home in (*("_records." + topic for topic in records), "_options", "_sync", "_group"):
                if found := getattr(importlib.import_module("." + home, __name__), name, None):
                    globals()[name] = found
                    return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__all__, "env", "errors"]


__all__ = [
    "Alert",
    "Artifact",
    "AsyncClient",
    "AsyncConnection",
    "AsyncJob",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncShell",
    "AsyncSnapshot",
    "AsyncStream",
    "AsyncTask",
    "AsyncWatch",
    "AuditEntry",
    "BuildEvent",
    "Change",
    "Check",
    "Client",
    "ClientError",
    "Connection",
    "Converted",
    "CreateOptions",
    "Diff",
    "Drain",
    "ExecOptions",
    "ExecResult",
    "File",
    "FileEvent",
    "FileInfo",
    "Finding",
    "ForkOptions",
    "GradeResult",
    "GradeTimings",
    "HTTPReply",
    "Health",
    "IOLimits",
    "Image",
    "Job",
    "JobChange",
    "JobInfo",
    "Key",
    "LogEntry",
    "Logs",
    "Member",
    "MemoryUse",
    "Network",
    "Node",
    "NodeInfo",
    "Output",
    "PendingCommand",
    "PlatformError",
    "Prefetch",
    "Process",
    "ProcessInfo",
    "Project",
    "Quota",
    "Run",
    "RunResult",
    "Sandbox",
    "SandboxInfo",
    "SandlotError",
    "Scan",
    "Shell",
    "ShellStatus",
    "Snapshot",
    "SnapshotInfo",
    "SnapshotSchedule",
    "Stream",
    "Task",
    "TaskCheck",
    "TaskInfo",
    "TaskVariable",
    "Usage",
    "VerifierRun",
    "Volume",
    "Vulnerability",
    "Watch",
    "WorkloadError",
    "run_group",
    "run_group_async",
]
