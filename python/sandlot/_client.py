"""A node."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _decode, _sandbox, _snapshot
from ._admin import Administration
from ._builds import Builds
from ._call import Call
from ._drivers import Asyncio
from ._endpoint import Endpoint
from ._handle import opening
from ._images import Images
from ._job import AsyncJob
from ._layers import Layers
from ._lease import renewal
from ._local import signs_by_default
from ._observe import Observation
from ._options import Action, Command, CreateOptions, Run, RunOptions, create_body, run_body
from ._records.commands import RunResult
from ._records.jobs import JobChange, JobInfo
from ._records.nodes import Drain, Health, Node, NodeInfo
from ._records.sandboxes import Finding, SandboxInfo, SnapshotInfo
from ._sandbox import AsyncSandbox
from ._session import RETRY_SECONDS, Session, default_endpoint
from ._snapshot import AsyncSnapshot
from ._task import Tasks
from .errors import ClientError, SandlotError

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncClient(Administration, Builds, Images, Layers, Observation, Tasks):
    """Calls one node. With no URL, that is the one at SANDLOT_URL, or else a private one.

    A call that fails in a retryable way is repeated for `retry_for` seconds after its first failure.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retry_for: float = RETRY_SECONDS,
        sign: bool | None = None,
    ) -> None:
        sign = signs_by_default() if sign is None else sign
        if url is None and key is None:
            endpoint = default_endpoint(sign)
        else:
            url = os.environ.get("SANDLOT_URL", "") if url is None else url
            endpoint = Endpoint(url, os.environ.get("SANDLOT_API_KEY", "") if key is None else key, sign)
        self._session = Session(endpoint, Asyncio(), retry_for)
        self.url = endpoint.url

    def __repr__(self) -> str:
        return f"<AsyncClient of {self.url}>"

    async def close(self) -> None:
        """Drop idle connections. Calls in flight, sandboxes and leases are left alone."""
        await self._session.driver.close_idle(self._session.endpoint)

    _end = close

    async def ping(self) -> None:
        """Return if the server answers."""
        await self._session.do(Call("GET /healthz"))

    async def info(self) -> NodeInfo:
        """Describe the node."""
        return await self._session.record(Call("GET /v1/info"), NodeInfo)

    async def nodes(self) -> list[Node]:
        """Return a gateway's nodes, those that are down included. A node lists itself."""
        return await self._session.fetch(Call("GET /v1/nodes"), _decode.records(Node, "nodes"))

    async def drain_node(self, node_id: str, *, cancel: bool = False) -> Drain:
        """Have the cluster empty a node, or stop that. It returns at once: repeat it to follow the drain."""
        call = Call("POST /v1/nodes/{id}/drain", node_id, json={"cancel": cancel})
        return await self._session.fetch(call, _decode.drain)

    async def restore(
        self, sandbox_id: str, *, files_only: bool = False, secrets: Mapping[str, str] | None = None
    ) -> AsyncSandbox:
        """Start a lost node's sandbox on another, from its latest periodic snapshot. Its old handles work again."""
        body = {"files_only": files_only, "secrets": dict(secrets or {})}
        info = await self._session.record(Call("POST /v1/sandboxes/{id}/restore", sandbox_id, json=body), SandboxInfo)
        return AsyncSandbox(self._session, info)

    async def health(self) -> Health:
        """Have the node create a sandbox, run a command and destroy it. A failure is not retried."""
        return await self._session.record(Call("GET /v1/health", once=True), Health)

    async def metrics(self, *, no_sandboxes: bool = False) -> str:
        """Return the node's metrics as Prometheus text, with or without each sandbox's own series."""
        call = Call("GET /metrics", query={"no_sandboxes": "true" if no_sandboxes else None})
        return (await self._session.content(call)).decode(errors="replace")

    async def openapi(self) -> dict[str, Any]:
        """Return the API's OpenAPI document."""
        return await self._session.fetch(Call("GET /openapi.json"), dict)

    @opening
    async def create(self, *, idempotency_key: str | None = None, **options: Unpack[CreateOptions]) -> AsyncSandbox:
        """Create a sandbox, pulling its image if the node lacks it."""
        return await _sandbox.create(self._session, options, idempotency_key)

    async def create_batch(
        self, count: int, *, idempotency_key: str | None = None, **options: Unpack[CreateOptions]
    ) -> list[AsyncSandbox]:
        """Create several like sandboxes, all or none."""
        body = {"count": count, "sandbox": create_body(options)}
        call = Call("POST /v1/sandboxes/batch", json=body, key=idempotency_key)
        return await self._session.fetch(call, self._handles)

    @opening
    async def get(self, sandbox_id: str) -> AsyncSandbox:
        """Return a handle of a sandbox that exists."""
        info = await self._session.record(Call("GET /v1/sandboxes/{id}", sandbox_id), SandboxInfo)
        return AsyncSandbox(self._session, info)

    async def sandboxes(
        self, *, job: str | None = None, labels: Mapping[str, str] | None = None, page_size: int | None = None
    ) -> list[AsyncSandbox]:
        """Return the sandboxes that match all that is given, oldest first, from every page."""
        query = _selector(job, labels) | {"limit": page_size}
        return await self._session.pages(
            lambda at: Call("GET /v1/sandboxes", query=query | {"cursor": at}), self._handles
        )

    def events(
        self, sandbox_id: str, *, page_size: int | None = None, follow: bool = False
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Yield a sandbox's trajectory in the API's form, also after it is gone. `follow` goes on until it is."""
        return _sandbox.events(self._session, sandbox_id, page_size, follow)

    async def findings(
        self, *, sandbox: str | None = None, job: str | None = None, project: str | None = None
    ) -> list[Finding]:
        """Return the signs of cheating, oldest first, also of sandboxes that are gone."""
        return await _sandbox.findings(self._session, sandbox, _selector(job, None)["job"], project)

    async def destroy(self, sandbox_id: str) -> None:
        """Return once all of a sandbox is gone. An unknown ID is no error."""
        await _sandbox.destroy(self._session, sandbox_id)

    async def destroy_matching(self, *, job: str | None = None, labels: Mapping[str, str] | None = None) -> int:
        """Destroy the sandboxes that match all that is given, and return how many."""
        return await self._session.fetch(Call("DELETE /v1/sandboxes", query=_selector(job, labels)), _decode.count)

    async def run(
        self, command: Command, *, idempotency_key: str | None = None, **options: Unpack[RunOptions]
    ) -> RunResult:
        """Create a sandbox, write `files`, run a command, `collect` files and destroy the sandbox, in one request."""
        call = Call("POST /v1/runs", json=run_body({"command": command, **options}), key=idempotency_key)
        return await self._session.fetch(call, _decode.run_result)

    async def run_batch(
        self, runs: Iterable[Run], *, parallelism: int | None = None, idempotency_key: str | None = None
    ) -> list[RunResult | SandlotError]:
        """Do many runs side by side, and return each one's result or error, in order."""
        bodies = [run_body(run) for run in runs]

        def parse(wire: Any) -> list[RunResult | SandlotError]:
            return [
                _decode.error(entry["error"]) if entry.get("error") else _decode.run_result(entry["run"])
                for entry, _ in zip(wire["runs"], bodies, strict=True)
            ]

        call = Call("POST /v1/runs/batch", json={"runs": bodies, "parallelism": parallelism or 0}, key=idempotency_key)
        return await self._session.fetch(call, parse) if bodies else []

    @opening
    async def get_snapshot(self, ref: str) -> AsyncSnapshot:
        """Return a handle of the snapshot with this ID or name."""
        return await _snapshot.get(self._session, ref)

    async def snapshots(
        self,
        *,
        sandbox: str | None = None,
        job: str | None = None,
        labels: Mapping[str, str] | None = None,
        page_size: int | None = None,
    ) -> list[AsyncSnapshot]:
        """Return the snapshots that match all that is given, oldest first, from every page."""
        query = _selector(job, labels) | {"sandbox": sandbox, "limit": page_size}
        parse = _decode.records(SnapshotInfo, "snapshots")
        found = await self._session.pages(lambda at: Call("GET /v1/snapshots", query=query | {"cursor": at}), parse)
        return [AsyncSnapshot(self._session, info) for info in found]

    async def delete_snapshot(self, ref: str) -> None:
        """Delete the snapshot with this ID or name. An unknown one is no error."""
        await _snapshot.delete(self._session, ref)

    @opening
    async def job(
        self,
        name: str | None = None,
        *,
        lease_seconds: float = 0,
        priority: int = 0,
        on_lapse: Action | None = None,
        park_seconds: float = 0,
        on_finding: Literal["report", "pause", "kill"] | None = None,
        images: Sequence[str] | None = None,
        datasets: Sequence[str] | None = None,
    ) -> AsyncJob:
        """Open a job, and renew its lease until it is closed. If this process dies, its sandboxes go, or are parked.

        A job that parks is taken over from whoever has it, and this client's calls then act as its owner.
        The node fetches `images` and `datasets` in the background, and keeps them while the job lives.
        """
        body = {"name": name or "", "lease_seconds": lease_seconds, "priority": priority, "park_seconds": park_seconds}
        self._session.owners.pop(name or "", None)
        ahead = {"images": images, "datasets": datasets}
        call = Call("POST /v1/jobs", json=body | {"on_lapse": on_lapse, "on_finding": on_finding} | ahead)
        info = await self._session.record(call, JobInfo)
        if info.owner:
            self._session.owners[info.name] = info.owner
        return AsyncJob(self, info)

    async def jobs(self) -> list[JobInfo]:
        """Return every job, in order of name."""
        return await self._session.fetch(Call("GET /v1/jobs"), _decode.records(JobInfo, "jobs"))

    async def get_job(self, name: str) -> JobInfo:
        """Return a job's record."""
        return await self._session.record(Call("GET /v1/jobs/{name}", name), JobInfo)

    async def renew_job(self, name: str) -> JobInfo:
        """Start a job's lease afresh, once."""
        return await self._session.record(renewal(name), JobInfo)

    async def delete_job(self, name: str) -> int:
        """End a job, destroy its sandboxes and return how many. An unknown name is no error."""
        return await self._session.fetch(Call("DELETE /v1/jobs/{name}", name), _decode.count)

    async def pause_job(self, name: str, *, hibernate: bool = False, stop_ttl: bool = False) -> JobChange:
        """Pause each of a job's sandboxes."""
        call = Call("POST /v1/jobs/{name}/pause", name, json={"hibernate": hibernate, "stop_ttl": stop_ttl})
        return await self._session.fetch(call, _decode.job_change)

    async def resume_job(self, name: str) -> JobChange:
        """Resume each of a job's sandboxes."""
        return await self._session.fetch(Call("POST /v1/jobs/{name}/resume", name), _decode.job_change)

    def _handles(self, wire: Any) -> list[AsyncSandbox]:
        return _sandbox.handles(self._session, wire)


def _selector(job: str | None, labels: Mapping[str, str] | None) -> dict[str, Any]:
    if job == "":
        # An unset variable must not select the sandboxes of every job.
        raise ClientError("invalid_request", "the job's name is empty")
    for key in labels or {}:
        if "=" in key:
            raise ClientError("invalid_request", f"label key {key[:40]!r} holds an equals sign")
    return {"job": job, "label": [f"{key}={value}" for key, value in labels.items()] if labels else None}
