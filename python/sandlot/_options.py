"""The options of requests, which have the API's names, and the bodies that they become."""

from __future__ import annotations

import base64
import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypedDict

from .errors import ClientError

# Shell text, or a program and its arguments.
Command = str | Sequence[str | os.PathLike[str]]


Action = Literal["destroy", "pause", "hibernate"]


class _Identified(Protocol):
    @property
    def id(self) -> str: ...


# A snapshot's handle, ID or name.
SnapshotRef = str | _Identified


class SnapshotSchedule(TypedDict, total=False):
    interval_seconds: float
    keep: int
    memory: bool


class Network(TypedDict, total=False):
    allow: Sequence[str]
    except_: Sequence[str]
    mbps: float


class Quota(TypedDict, total=False):
    sandboxes: int
    cpus: float
    memory_mb: int
    disk_mb: int
    snapshots: int


class Volume(TypedDict, total=False):
    host_path: str | os.PathLike[str]
    path: str
    read_only: bool
    dataset: str


class IOLimits(TypedDict, total=False):
    read_mbps: float
    write_mbps: float
    read_iops: int
    write_iops: int
    priority: Literal["high", "normal", "low", "idle"]


class CreateOptions(TypedDict, total=False):
    image: str | None
    snapshot: SnapshotRef | None
    files_only: bool
    layers: Sequence[str] | None
    runtime: str | None
    cpus: float | None
    memory_mb: int | None
    disk_mb: int | None
    shm_mb: int | None
    pids: int | None
    env: Mapping[str, str] | None
    user: str | None
    cwd: str | None
    labels: Mapping[str, str] | None
    ttl_seconds: float | None
    job: str | None
    idle_timeout_seconds: float | None
    priority: int | None
    deadline_seconds: float | None
    class_: Literal["latency_sensitive", "best_effort"] | None
    allow_best_effort: bool
    node_labels: Mapping[str, str] | None
    cpuset: str | None
    io: IOLimits | None
    volumes: Sequence[Volume] | None
    with_cli: bool
    on_idle: Action | None
    on_ttl: Action | None
    snapshots: SnapshotSchedule | None
    secrets: Mapping[str, str] | None
    encrypted: bool
    network: Network | None
    profile: Literal["default", "strict"] | None
    seccomp: Mapping[str, Any] | None
    deny_programs: Sequence[str] | None
    watch: Sequence[str] | None


class ForkOptions(TypedDict, total=False):
    memory: bool
    files_only: bool
    job: str | None
    labels: Mapping[str, str] | None
    env: Mapping[str, str] | None
    secrets: Mapping[str, str] | None
    ttl_seconds: float | None


class _CommandOptions(TypedDict, total=False):
    env: Mapping[str, str] | None
    cwd: str | None
    user: str | None
    timeout_seconds: float | None
    exec_id: str | None
    keep_stdin_open: bool


class ExecOptions(_CommandOptions, total=False):
    stdin: str | bytes | None
    max_output_bytes: int | None
    shell: str | None


class ProcessOptions(_CommandOptions, total=False):
    terminal: tuple[int, int] | None  # rows, columns
    login: bool
    whole_output: bool


@dataclass(frozen=True)
class File:
    """A file of a run, where its content alone does not say enough."""

    content: str | bytes
    executable: bool = False


class RunOptions(ExecOptions, total=False):
    sandbox: CreateOptions
    files: Mapping[str, str | bytes | File]
    collect: Sequence[str]


class Run(RunOptions):
    """One run of a batch: the arguments of `Client.run`."""

    command: Command


def create_body(options: Mapping[str, Any]) -> dict[str, Any]:
    body = _given(options, CreateOptions)
    if "class_" in body:
        body["class"] = body.pop("class_")
    if "network" in body:
        body["network"] = {"except" if key == "except_" else key: value for key, value in body["network"].items()}
    if "snapshot" in body:
        body["snapshot"] = ref_of(body["snapshot"])
    if job := os.environ.get("SANDLOT_JOB"):
        body.setdefault("job", job)
    return body


def fork_body(count: int, options: Mapping[str, Any]) -> dict[str, Any]:
    return _given(options, ForkOptions) | {"count": count}


def ref_of(snapshot: SnapshotRef | None) -> str | None:
    if snapshot == "":
        # An unset variable must not stand for the sandbox's start.
        raise ClientError("invalid_request", "the snapshot's name is empty")
    return snapshot if snapshot is None or isinstance(snapshot, str) else snapshot.id


def exec_body(command: Command, options: Mapping[str, Any]) -> dict[str, Any]:
    body = _given(options, ExecOptions) | _command(command) | {"encoding": "base64"}
    if "stdin" in body:
        body["stdin"] = _base64(body["stdin"])
    return body


def process_body(command: Command, options: Mapping[str, Any]) -> dict[str, Any]:
    body = _given(options, ProcessOptions) | _command(command)
    if "terminal" in body:
        rows, columns = body["terminal"]
        body["terminal"] = {"rows": rows, "columns": columns}
    return body


def run_body(run: Mapping[str, Any]) -> dict[str, Any]:
    options = _given(run, Run)
    if "command" not in options:
        raise TypeError("a run needs a command")
    sandbox, files, collect = options.pop("sandbox", {}), options.pop("files", {}), options.pop("collect", [])
    return {
        "sandbox": create_body(sandbox),
        "files": [_file(path, file if isinstance(file, File) else File(file)) for path, file in files.items()],
        "exec": exec_body(options.pop("command"), options),
        "collect": collect,
    }


def as_bytes(content: str | bytes) -> bytes:
    try:
        return content.encode() if isinstance(content, str) else content
    except UnicodeEncodeError as error:
        raise ClientError("invalid_request", f"text must be valid Unicode; send the rest as bytes: {error}") from None


def _given(options: Mapping[str, Any], known: type) -> dict[str, Any]:
    for name in options:
        if name not in known.__annotations__:
            near = difflib.get_close_matches(name, known.__annotations__, n=1)
            hint = f"did you mean {near[0]!r}?" if near else "the options are " + ", ".join(known.__annotations__)
            raise TypeError(f"unknown option {name!r}; {hint}")
    return {name: value for name, value in options.items() if value is not None}


def _command(command: Command) -> dict[str, Any]:
    if isinstance(command, str):
        return {"command": command}
    if isinstance(command, bytes) or not isinstance(command, Sequence):
        raise TypeError(f"a command is shell text or a list of arguments, not {type(command).__name__}")
    return {"argv": list(command)}


def _file(path: str, file: File) -> dict[str, Any]:
    return {"path": path, "content": _base64(file.content), "executable": file.executable}


def _base64(content: str | bytes) -> str:
    return base64.b64encode(as_bytes(content)).decode()
