"""Tasks in Harbor's format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

from . import _decode, _sandbox
from ._call import Call, Content, Upload, upload_of
from ._handle import Scoped, opening
from ._pack import pack
from ._records.tasks import TaskCheck, TaskInfo
from ._session import Session
from .errors import ClientError


class AsyncTask(Scoped):
    """A task that a node has set up. It stays until `delete`, the end of a `with` block, or its expiry."""

    def __init__(self, session: Session, info: TaskInfo) -> None:
        self._session, self.id, self.info = session, info.id, info

    def __repr__(self) -> str:
        return f"<AsyncTask {self.info.name}>"

    async def rollouts(
        self,
        count: int = 1,
        *,
        job: str | None = None,
        labels: Mapping[str, str] | None = None,
        runtime: str | None = None,
        ttl_seconds: float | None = None,
        variables: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> list[_sandbox.AsyncSandbox]:
        """Make sandboxes that are ready for an agent, all or none. `variables` are the host's that it may read."""
        job = os.environ.get("SANDLOT_JOB") if job is None else job
        body = {"count": count, "job": job or "", "labels": labels or {}, "runtime": runtime or ""}
        body |= {"ttl_seconds": ttl_seconds or 0, "variables": variables or {}}
        call = Call("POST /v1/tasks/{ref}/rollouts", self.id, json=body, key=idempotency_key)
        return await self._session.fetch(call, lambda wire: _sandbox.handles(self._session, wire))

    async def check(
        self, *, repeats: int | None = None, runtime: str | None = None, variables: Mapping[str, str] | None = None
    ) -> TaskCheck:
        """Try it with its solution and with no agent, and search its image. What is found raises nothing: see `ok`."""
        body = {"repeats": repeats or 0, "runtime": runtime or "", "variables": variables or {}}
        return await self._session.record(Call("POST /v1/tasks/{ref}/check", self.id, json=body), TaskCheck)

    async def delete(self) -> None:
        """Delete it, for all who uploaded the same files. Its rollouts can no longer be graded."""
        await _delete(self._session, self.id)

    _end = delete


class Tasks(Scoped):
    @opening
    async def upload_task(
        self, source: os.PathLike[str] | Content, *, name: str | None = None, public: Iterable[str] | None = None
    ) -> AsyncTask:
        """Take a task's directory or its tar, by its path or its content, and return once its images are ready.

        `name` is for a task that gives none. `public` is what the public network means for it: all, by default.
        """
        if public is not None:
            # To the node, no entry at all means the default.
            public = [public] if isinstance(public, str) else list(public) or ["none"]
        if not isinstance(source, str | os.PathLike):
            tar = upload_of(source)
        elif os.path.isdir(source):
            tar, name = _pack_task(os.fspath(source)), name or os.path.basename(os.path.abspath(source))
        else:
            with open(source, "rb") as file:
                return await self.upload_task(file, name=name, public=public)
        call = Call("POST /v1/tasks", query={"name": name, "public": public}, upload=tar)
        return AsyncTask(self._session, await self._session.record(call, TaskInfo))

    @opening
    async def get_task(self, task_id: str) -> AsyncTask:
        """Return a handle of a task that has been uploaded."""
        return AsyncTask(self._session, await self._session.record(Call("GET /v1/tasks/{ref}", task_id), TaskInfo))

    async def tasks(self) -> list[TaskInfo]:
        """Return every task, in order of name, without its instruction or metadata."""
        return await self._session.fetch(Call("GET /v1/tasks"), _decode.records(TaskInfo, "tasks"))

    async def delete_task(self, task_id: str) -> None:
        """Delete a task. An unknown ID is no error."""
        await _delete(self._session, task_id)


def _pack_task(directory: str) -> Upload:
    # Or a whole set of tasks would be sent before it is refused. The node names the older format itself.
    if not any(os.path.lexists(f"{directory}/{name}") for name in ("task.toml", "task.yaml")):
        raise ClientError("invalid_task", f"{directory} has no task.toml: upload each task's directory by itself")
    return Upload(lambda: pack(directory + "/.", ".", keep_owners=False))


async def _delete(session: Session, task_id: str) -> None:
    await session.do(Call("DELETE /v1/tasks/{ref}", task_id))
