"""Files, and changes to them."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime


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
