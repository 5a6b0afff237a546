"""A sandbox, and its persistent shells."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _decode, _ports, _snapshot
from ._call import Call, Content, random_name
from ._commands import AsyncProcess, AsyncStream, RunningCommand, list_processes, new_exec_id
from ._drivers import Asyncio
from ._files import MAX_READ_BYTES, Files
from ._handle import Scoped, opening
from ._options import (
    Command,
    CreateOptions,
    ExecOptions,
    ForkOptions,
    ProcessOptions,
    SnapshotRef,
    create_body,
    exec_body,
    fork_body,
    process_body,
    ref_of,
)
from ._ports import AsyncConnection
from ._records.commands import ExecResult, ProcessInfo
from ._records.files import Diff
from ._records.sandboxes import Finding, HTTPReply, SandboxInfo, SnapshotInfo, Usage
from ._records.tasks import GradeResult
from ._session import Session, default_endpoint
from .errors import SandlotError

if TYPE_CHECKING:
    from typing_extensions import Unpack

_WAIT_SECONDS = 30


class AsyncSandbox(Files):
    """A sandbox. It lives until `destroy`, the end of a `with` block, its TTL or its job's end."""

    def __init__(self, session: Session, info: SandboxInfo) -> None:
        self._session, self.id, self.info = session, info.id, info

    def __repr__(self) -> str:
        return f"<AsyncSandbox {self.id} of {self.info.image}>"

    @staticmethod
    @opening
    async def create(*, idempotency_key: str | None = None, **options: Unpack[CreateOptions]) -> AsyncSandbox:
        """Create one on the node at SANDLOT_URL, or else on a private node."""
        return await create(Session(default_endpoint(), Asyncio()), options, idempotency_key)

    async def refresh(self) -> SandboxInfo:
        """Fetch `info` anew."""
        return await self._update(Call("GET /v1/sandboxes/{id}", self.id))

    async def set_ttl(self, seconds: float) -> SandboxInfo:
        """Move its end to this long from now."""
        return await self._update(Call("POST /v1/sandboxes/{id}/ttl", self.id, json={"ttl_seconds": seconds}))

    async def _update(self, call: Call) -> SandboxInfo:
        self.info = await self._session.record(call, SandboxInfo)
        return self.info

    async def usage(self) -> Usage:
        """Return the CPU time, memory and disk that it has used."""
        return await self._session.record(Call("GET /v1/sandboxes/{id}/usage", self.id), Usage)

    def events(self, *, page_size: int | None = None, follow: bool = False) -> AsyncGenerator[dict[str, Any], None]:
        """Yield its trajectory in the API's form, also after it is gone. `follow` goes on until it is."""
        return events(self._session, self.id, page_size, follow)

    async def findings(self) -> list[Finding]:
        """Return the signs that it has cheated, also after it is gone."""
        return await findings(self._session, self.id)

    async def set_network(self, allow: Sequence[str], *, except_: Sequence[str] = (), mbps: float = 0) -> SandboxInfo:
        """Replace what it may reach, and cut its other connections. An empty list is nothing."""
        body = {"allow": allow, "except": except_, "mbps": mbps}
        return await self._update(Call("POST /v1/sandboxes/{id}/network", self.id, json=body))

    async def destroy(self) -> None:
        """Return once all of it is gone. Repeating this is no error."""
        await destroy(self._session, self.id)

    _end = destroy

    @opening
    async def snapshot(
        self,
        name: str | None = None,
        *,
        memory: bool = False,
        labels: Mapping[str, str] | None = None,
        ttl_seconds: float = 0,
        idempotency_key: str | None = None,
    ) -> _snapshot.AsyncSnapshot:
        """Save its files, and with `memory` its processes. It runs on."""
        body = {"name": name or "", "memory": memory, "labels": labels or {}, "ttl_seconds": ttl_seconds}
        call = Call("POST /v1/sandboxes/{id}/snapshots", self.id, json=body, key=idempotency_key)
        return _snapshot.AsyncSnapshot(self._session, await self._session.record(call, SnapshotInfo))

    async def schedule_snapshots(self, interval_seconds: float, *, keep: int = 0, memory: bool = False) -> SandboxInfo:
        """Have it saved again and again. An interval of 0 stops that."""
        body = {"interval_seconds": interval_seconds, "keep": keep, "memory": memory}
        return await self._update(Call("POST /v1/sandboxes/{id}/schedule", self.id, json=body))

    async def fork(
        self, count: int = 1, *, idempotency_key: str | None = None, **options: Unpack[ForkOptions]
    ) -> list[AsyncSandbox]:
        """Make copies of it, all or none."""
        call = Call("POST /v1/sandboxes/{id}/fork", self.id, json=fork_body(count, options), key=idempotency_key)
        return await self._session.fetch(call, lambda wire: handles(self._session, wire))

    async def reset(self, snapshot: SnapshotRef | None = None, *, files_only: bool = False) -> SandboxInfo:
        """Take it back to a snapshot, or to its start. It keeps its ID."""
        body = {"snapshot": ref_of(snapshot) or "", "files_only": files_only}
        return await self._update(Call("POST /v1/sandboxes/{id}/reset", self.id, json=body))

    async def diff(
        self, since: SnapshotRef | None = None, *, path: str | None = None, limit: int | None = None
    ) -> Diff:
        """List the paths that have changed since its start, or since a snapshot."""
        call = Call("GET /v1/sandboxes/{id}/diff", self.id, query={"from": ref_of(since), "path": path, "limit": limit})
        return await self._session.fetch(call, _snapshot.read_diff)

    async def pause(self, *, hibernate: bool = False, stop_ttl: bool = False) -> SandboxInfo:
        """Freeze it, or save it to disk, until `resume` or a call that needs its processes."""
        body = {"hibernate": hibernate, "stop_ttl": stop_ttl}
        return await self._update(Call("POST /v1/sandboxes/{id}/pause", self.id, json=body))

    async def resume(self) -> SandboxInfo:
        """Let it run."""
        return await self._update(Call("POST /v1/sandboxes/{id}/resume", self.id))

    async def solve(
        self, *, variables: Mapping[str, str] | None = None, idempotency_key: str | None = None
    ) -> ExecResult:
        """Run its task's own solution."""
        call = Call("POST /v1/sandboxes/{id}/solve", self.id, json={"variables": variables or {}}, key=idempotency_key)
        return await self._session.fetch(call, _decode.text_result)

    async def grade(
        self,
        *,
        final: bool = False,
        no_trajectory: bool = False,
        variables: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> GradeResult:
        """Score a rollout as it is now. It runs on. A grading that gives no reward raises nothing: see `cause`.

        `final` says that the episode is over, so the verifier may reach the agent's own servers in place of copies.
        """
        body = {"final": final, "no_trajectory": no_trajectory, "variables": variables or {}}
        call = Call("POST /v1/sandboxes/{id}/grade", self.id, json=body, key=idempotency_key)
        return await self._session.fetch(call, _decode.grade_result)

    async def exec(
        self, command: Command, *, idempotency_key: str | None = None, **options: Unpack[ExecOptions]
    ) -> ExecResult:
        """Run shell text, or a list of arguments. A command that fails raises nothing: see `ExecResult.check`.

        Ctrl-C, or the task's cancellation, kills the command and all that it started.
        """
        body = exec_body(command, options)
        body["exec_id"] = body.get("exec_id") or new_exec_id(idempotency_key)
        call = Call("POST /v1/sandboxes/{id}/exec", self.id, json=body, key=idempotency_key)
        try:
            return await self._session.record(call, ExecResult)
        except BaseException as failure:
            await RunningCommand(self._session, self.id, body["exec_id"])._cancel_for(failure)
            raise

    @opening
    async def stream(self, command: Command, **options: Unpack[ExecOptions]) -> AsyncStream:
        """Start a command whose output is read as it comes. A slow reader slows it."""
        body = exec_body(command, options)
        body["exec_id"] = body.get("exec_id") or random_name()
        call = Call("POST /v1/sandboxes/{id}/exec/stream", self.id, json=body)
        stream = AsyncStream(self._session, self.id, body["exec_id"], lambda _: call, None)
        await stream._advance()
        return stream

    async def cancel(self, exec_id: str) -> None:
        """Kill the command of this `exec_id` and all that it started, and return once they are dead."""
        await RunningCommand(self._session, self.id, exec_id).cancel()

    def shell(self, name: str | None = None) -> AsyncShell:
        """Return the persistent shell of this name, or a new one. It starts with its first command."""
        return AsyncShell(self, name or random_name())

    @opening
    async def start(
        self, command: Command, *, idempotency_key: str | None = None, **options: Unpack[ProcessOptions]
    ) -> AsyncProcess:
        """Start a background process. `terminal=(rows, columns)` puts it on a terminal."""
        body = process_body(command, options)
        call = Call("POST /v1/sandboxes/{id}/processes", self.id, json=body, key=idempotency_key)
        return AsyncProcess(self._session, self.id, await self._session.record(call, ProcessInfo))

    async def processes(self) -> list[AsyncProcess]:
        """Return its background processes, running or ended, oldest first."""
        return [AsyncProcess(self._session, self.id, info) for info in await list_processes(self._session, self.id)]

    @opening
    async def connect(self, port: int) -> AsyncConnection:
        """Open a TCP connection to a port on its loopback."""
        return await _ports.connect(self._session, self.id, port)

    async def request(
        self,
        port: int,
        method: str = "GET",
        path: str = "/",
        *,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
        content: Content | None = None,
        timeout_seconds: float | None = None,
        max_bytes: int | None = MAX_READ_BYTES,
    ) -> HTTPReply:
        """Send one HTTP request to a server on its loopback, and return the reply whatever its status."""
        if json is not None and content is not None:
            raise TypeError("give json or content, not both")
        call = _ports.proxy_call(self.id, port, method, path, headers or {}, json, content)
        call.timeout = timeout_seconds
        return await _ports.request(self._session, self.id, call, max_bytes)


class AsyncShell(Scoped):
    """A shell whose directory, variables and functions carry over from one command to the next."""

    def __init__(self, sandbox: AsyncSandbox, name: str) -> None:
        self._session, self._sandbox, self.name = sandbox._session, sandbox, name

    def __repr__(self) -> str:
        return f"<AsyncShell {self.name} in {self._sandbox.id}>"

    async def exec(
        self, command: str, *, idempotency_key: str | None = None, **options: Unpack[ExecOptions]
    ) -> ExecResult:
        """Run shell text, as `Sandbox.exec` does."""
        options["shell"] = self.name
        return await self._sandbox.exec(command, idempotency_key=idempotency_key, **options)

    @opening
    async def stream(self, command: str, **options: Unpack[ExecOptions]) -> AsyncStream:
        """Start shell text, as `Sandbox.stream` does."""
        options["shell"] = self.name
        return await self._sandbox.stream(command, **options)

    async def close(self) -> None:
        """End the shell. What it started in the background goes on."""
        try:
            await self._session.do(Call("DELETE /v1/sandboxes/{id}/shells/{name}", self._sandbox.id, self.name))
        except SandlotError as error:
            if error.code not in ("sandbox_not_found", "sandbox_lost"):
                raise

    _end = close


async def create(session: Session, options: Mapping[str, Any], key: str | None) -> AsyncSandbox:
    call = Call("POST /v1/sandboxes", json=create_body(options), key=key)
    return AsyncSandbox(session, await session.record(call, SandboxInfo))


def handles(session: Session, wire: Any) -> list[AsyncSandbox]:
    return [AsyncSandbox(session, info) for info in _decode.records(SandboxInfo, "sandboxes")(wire)]


async def destroy(session: Session, sandbox_id: str) -> None:
    await session.do(Call("DELETE /v1/sandboxes/{id}", sandbox_id))


async def findings(
    session: Session, sandbox_id: str | None, job: str | None = None, project: str | None = None
) -> list[Finding]:
    query, parse = {"sandbox": sandbox_id, "job": job, "project": project}, _decode.records(Finding, "findings")
    return await session.pages(lambda at: Call("GET /v1/findings", query=query | {"cursor": at}), parse)


async def events(
    session: Session, sandbox_id: str, page_size: int | None, follow: bool
) -> AsyncGenerator[dict[str, Any], None]:
    query: dict[str, Any] = {"limit": page_size, "wait_seconds": _WAIT_SECONDS if follow else None}
    while True:
        call = Call("GET /v1/sandboxes/{id}/events", sandbox_id, query=query)
        page, cursor = await session.fetch(call, lambda wire: (list(wire["events"] or []), _decode.cursor(wire)))
        for event in page:
            yield event
            if event.get("type") == "destroyed":
                return
            query["cursor"] = event.get("seq")
        if not (follow or cursor):
            return
