"""Failures, by blame: retry what the platform broke, and penalise only what the workload broke."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._records.commands import ExecResult

__all__ = ["ClientError", "PlatformError", "SandlotError", "WorkloadError"]


class SandlotError(Exception):
    """A failure with a stable `code`, and a `detail` for a person."""

    blame = "platform"

    def __init__(
        self,
        code: str,
        detail: str,
        *,
        retryable: bool = False,
        status: int | None = None,
        retry_after_seconds: float = 0,
        result: ExecResult | None = None,
    ) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.retryable = retryable
        self.status = status
        self.retry_after_seconds = retry_after_seconds
        self.result = result

    def __str__(self) -> str:
        return f"{self.detail} [{self.code}]"


class ClientError(SandlotError):
    """The caller asked for something wrong, or for something that is not there."""

    blame = "client"


class WorkloadError(SandlotError):
    """The code in the sandbox failed, or ran into its own limits."""

    blame = "workload"


class PlatformError(SandlotError):
    """Sandlot, its host or the network failed. It says nothing about the workload."""

    blame = "platform"


def _blamed(blame: str, code: str, detail: str, **more: Any) -> SandlotError:
    # A blame from a later release must not count against the workload.
    kind = {"client": ClientError, "workload": WorkloadError}.get(blame, PlatformError)
    return kind(code, detail, **more)
