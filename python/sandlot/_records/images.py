"""Images, their builds and their scans."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime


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
class Pushed:
    """An image in a registry."""

    digest: str
