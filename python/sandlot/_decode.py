"""Turns the node's JSON into records and errors. Unknown fields are ignored."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import functools
import math
import re
import types
import typing
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, TypeVar

from ._records.commands import ExecResult, RunResult
from ._records.files import Change
from ._records.jobs import JobChange
from ._records.nodes import Drain
from ._records.tasks import GradeResult
from .errors import PlatformError, SandlotError, _blamed

T = TypeVar("T")


@contextlib.contextmanager
def reading_reply() -> Iterator[None]:
    """Blames the platform for a reply of the wrong shape."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise PlatformError("unavailable", f"the server's reply is malformed: {error!r:.200}") from error


def record(kind: type[T], wire: Any) -> T:
    readers = _readers(typing.cast(type, kind))
    return kind(**{name: read(wire[key]) for name, key, read in readers if wire.get(key) is not None})


def records(kind: type[T], key: str) -> Callable[[Any], list[T]]:
    return lambda wire: [record(kind, entry) for entry in wire[key] or []]


def cursor(wire: Any) -> str:
    return str(wire.get("next") or "")


def count(wire: Any) -> int:
    return int(wire["count"])


def exact_bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def error(wire: Any) -> SandlotError:
    return _blamed(
        str(wire["blame"]),
        str(wire["code"]),
        str(wire.get("detail", "")),
        retryable=wire.get("retryable") is True,
        status=wire.get("status"),
        retry_after_seconds=_typed(int, wire.get("retry_after_seconds") or 0),
    )


def run_result(wire: Any) -> RunResult:
    files = wire.get("files") or []
    return RunResult(
        sandbox_id=wire["sandbox_id"],
        result=record(ExecResult, wire["result"]),
        files={file["path"]: exact_bytes(file["content"]) for file in files if not file.get("error")},
        file_errors={file["path"]: error(file["error"]) for file in files if file.get("error")},
    )


def job_change(wire: Any) -> JobChange:
    return JobChange(count(wire), {each["sandbox_id"]: error(each["error"]) for each in wire.get("failures") or []})


def drain(wire: Any) -> Drain:
    staying = {each["sandbox_id"]: error(each["error"]) for each in wire.get("staying") or []}
    return Drain(wire["draining"], wire["sandboxes"], wire["snapshots"], staying)


def changes(wire: Any) -> list[Change]:
    def path(entry: Any) -> Any:
        raw = entry.get("raw_path")
        return exact_bytes(raw).decode(errors="surrogateescape") if raw else entry["path"]

    return [Change(path(entry), entry["kind"]) for entry in wire or []]


def text_result(wire: Any) -> ExecResult:
    """Read the result of a command whose output is text, not base64."""
    result = record(ExecResult, wire | {"stdout": None, "stderr": None})
    return dataclasses.replace(result, raw_stdout=wire["stdout"].encode(), raw_stderr=wire["stderr"].encode())


def grade_result(wire: Any) -> GradeResult:
    result = record(GradeResult, wire)
    if (result.reward is None) == (result.cause is None) or not math.isfinite(result.reward or 0):
        raise ValueError("a grade has either a finite reward or a cause")
    # Go writes 1.0 as 1, and a tensor of those would be of integers.
    reward = None if result.reward is None else float(result.reward)
    return dataclasses.replace(result, reward=reward, rewards={name: float(n) for name, n in result.rewards.items()})


@functools.cache
def _readers(kind: Any) -> list[tuple[str, str, Callable[[Any], Any]]]:
    hints = typing.get_type_hints(kind)
    return [(f.name, f.metadata.get("wire", f.name), _reader(hints[f.name])) for f in dataclasses.fields(kind)]


def _reader(hint: Any) -> Callable[[Any], Any]:
    if isinstance(hint, types.UnionType):
        hint = typing.get_args(hint)[0]  # the other is None
    if hint is bytes:
        return exact_bytes
    if hint is datetime:
        return _time
    if hint is SandlotError:
        return error
    if hint == list[Change]:
        return changes
    if hint == dict[str, SandlotError]:
        return lambda failures: {each["image"]: error(each["error"]) for each in failures}
    if hasattr(hint, "__dataclass_fields__"):
        return functools.partial(record, hint)
    if typing.get_origin(hint) is list and hasattr(kind := typing.get_args(hint)[0], "__dataclass_fields__"):
        return lambda wire: [record(kind, entry) for entry in _typed(list, wire)]
    return functools.partial(_typed, int | float if hint is float else typing.get_origin(hint) or hint)


def _typed(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r:.40} is not {kind}")
    return value


def _time(text: str) -> datetime:
    # Python 3.10 reads neither Z nor nanoseconds.
    text = re.sub(r"\.(\d+)", lambda digits: "." + digits[1][:6].ljust(6, "0"), text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
