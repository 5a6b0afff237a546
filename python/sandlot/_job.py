"""A job that this process keeps."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _decode
from ._call import Call
from ._handle import Scoped, opening
from ._lease import Lease
from ._options import CreateOptions
from ._records.commands import ExecResult, PendingCommand
from ._records.jobs import JobChange, JobInfo, Prefetch
from ._records.sandboxes import Finding
from ._sandbox import AsyncSandbox
from ._session import OWNER_HEADER
from .errors import SandlotError

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._client import AsyncClient


class AsyncJob(Scoped):
    """A group of sandboxes under a lease. Only the process that opened it renews it; a copy does not."""

    def __init__(self, client: AsyncClient, info: JobInfo) -> None:
        self._session, self._client, self.name = client._session, client, info.name
        self._owner = info.owner
        self._lease: Lease | None = Lease(self._session, info)

    def __repr__(self) -> str:
        return f"<AsyncJob {self.name}>"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_lease": None}

    @property
    def error(self) -> SandlotError | None:
        """Why the lease was lost, if it was."""
        return self._lease.error if self._lease else None

    @opening
    async def create(self, *, idempotency_key: str | None = None, **options: Unpack[CreateOptions]) -> AsyncSandbox:
        """Create a sandbox in this job."""
        options["job"] = self.name
        return await self._client.create(idempotency_key=idempotency_key, **options)

    async def create_batch(
        self, count: int, *, idempotency_key: str | None = None, **options: Unpack[CreateOptions]
    ) -> list[AsyncSandbox]:
        """Create several like sandboxes in this job, all or none."""
        options["job"] = self.name
        return await self._client.create_batch(count, idempotency_key=idempotency_key, **options)

    async def sandboxes(self) -> list[AsyncSandbox]:
        """Return its sandboxes, oldest first."""
        return await self._client.sandboxes(job=self.name)

    async def findings(self) -> list[Finding]:
        """Return the signs of cheating in its sandboxes, oldest first."""
        return await self._client.findings(job=self.name)

    async def wait_for_prefetch(self, *, progress: Callable[[Prefetch], object] | None = None) -> Prefetch:
        """Return once none of its `images` and `datasets` is pending. Failures are in the result, and do not raise."""
        return await self._client.wait_for_prefetch(self.name, progress=progress)

    async def pause(self, *, hibernate: bool = False, stop_ttl: bool = False) -> JobChange:
        """Pause each of its sandboxes."""
        return await self._client.pause_job(self.name, hibernate=hibernate, stop_ttl=stop_ttl)

    async def resume(self) -> JobChange:
        """Resume each of its sandboxes."""
        return await self._client.resume_job(self.name)

    async def pending(self) -> list[PendingCommand]:
        """Return the commands, in a job that parks, whose results no caller has received."""
        call = Call("GET /v1/jobs/{name}/pending", self.name)
        return await self._session.fetch(call, _decode.records(PendingCommand, "commands"))

    async def collect(self, command: PendingCommand) -> ExecResult:
        """Wait for a pending command's result."""
        names, body = (command.sandbox_id, command.exec_id), {"encoding": "base64"}
        call = Call("POST /v1/sandboxes/{id}/execs/{exec_id}/collect", *names, json=body)
        return await self._session.record(call, ExecResult)

    def abandon(self) -> None:
        """Stop renewing. The job lasts until its lease lapses, unless another process keeps it."""
        if self._lease:
            self._lease.stop()

    async def close(self) -> int:
        """Stop renewing, end the job, destroy its sandboxes and return how many: none if another has taken it over."""
        self.abandon()
        call = Call("DELETE /v1/jobs/{name}", self.name)
        if self._owner:
            call.headers[OWNER_HEADER] = self._owner
        try:
            count = await self._session.fetch(call, _decode.count)
        except SandlotError as error:
            if error.code != "job_fenced":
                raise
            return 0
        if self._session.owners.get(self.name) == self._owner:
            self._session.owners.pop(self.name, None)
        return count

    _end = close

    async def __aexit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        # A preemption often arrives as an exception, and what it interrupts is for the next owner.
        if kind is not None and self._owner:
            return self.abandon()
        return await super().__aexit__(kind, error, traceback)
