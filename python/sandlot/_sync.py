"""The blocking API: each class has the methods of its Async twin."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, TypeVar

from . import _sandbox
from ._client import AsyncClient
from ._commands import AsyncProcess, AsyncStream
from ._drivers import Blocking, finish
from ._job import AsyncJob
from ._mirror import Attribute, Mirror, blocking, handle, handles, iterating
from ._options import CreateOptions
from ._ports import AsyncConnection
from ._records.commands import ExecResult, Output, ProcessInfo
from ._records.files import FileEvent
from ._records.sandboxes import SandboxInfo, SnapshotInfo
from ._records.tasks import TaskInfo
from ._sandbox import AsyncSandbox, AsyncShell
from ._session import RETRY_SECONDS, Session, default_endpoint
from ._snapshot import AsyncSnapshot
from ._task import AsyncTask
from ._watch import AsyncWatch
from .errors import SandlotError

if TYPE_CHECKING:
    from typing_extensions import Unpack


T = TypeVar("T", covariant=True)


class _Items(Protocol[T]):
    async def __anext__(self) -> T: ...


def _next(items: _Items[T]) -> T:
    try:
        return finish(items.__anext__())
    except StopAsyncIteration:
        raise StopIteration from None


class Stream(Mirror[AsyncStream]):
    """A command's output as it comes. `result` is set at the end, and holds no output."""

    sandbox_id = Attribute[str]()
    exec_id = Attribute[str]()
    result = Attribute[ExecResult | None]()

    write = blocking(AsyncStream.write)
    signal = blocking(AsyncStream.signal)
    cancel = blocking(AsyncStream.cancel)
    wait = blocking(AsyncStream.wait)
    close = blocking(AsyncStream.close)

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Output:
        return _next(self._inner)


class Process(Mirror[AsyncProcess]):
    """A background process. It outlives this handle and the node, unless a `with` block ends it."""

    sandbox_id = Attribute[str]()
    exec_id = Attribute[str]()
    info = Attribute[ProcessInfo]()

    refresh = blocking(AsyncProcess.refresh)
    attach = handle(Stream, AsyncProcess.attach)
    wait = blocking(AsyncProcess.wait)
    write = blocking(AsyncProcess.write)
    signal = blocking(AsyncProcess.signal)
    resize = blocking(AsyncProcess.resize)
    cancel = blocking(AsyncProcess.cancel)


class Shell(Mirror[AsyncShell]):
    """A shell whose directory, variables and functions carry over from one command to the next."""

    name = Attribute[str]()

    exec = blocking(AsyncShell.exec)
    stream = handle(Stream, AsyncShell.stream)
    close = blocking(AsyncShell.close)


class Connection(Mirror[AsyncConnection]):
    """A TCP connection to a port on a sandbox's loopback."""

    send = blocking(AsyncConnection.send)
    receive = blocking(AsyncConnection.receive)
    close_write = blocking(AsyncConnection.close_write)
    close = blocking(AsyncConnection.close)


class Watch(Mirror[AsyncWatch]):
    """The changes in a directory since the watch was opened. One that cannot go on raises."""

    close = blocking(AsyncWatch.close)

    def __iter__(self) -> Watch:
        return self

    def __next__(self) -> FileEvent:
        return _next(self._inner)


def _sandbox_class() -> type[Sandbox]:
    return Sandbox


class Snapshot(Mirror[AsyncSnapshot]):
    """A sandbox at one instant. It stays until `delete`, the end of a `with` block, or its expiry."""

    id = Attribute[str]()
    info = Attribute[SnapshotInfo]()

    refresh = blocking(AsyncSnapshot.refresh)
    update = blocking(AsyncSnapshot.update)
    fork = handles(_sandbox_class, AsyncSnapshot.fork)
    diff = blocking(AsyncSnapshot.diff)
    tag = blocking(AsyncSnapshot.tag)
    push = blocking(AsyncSnapshot.push)
    delete = blocking(AsyncSnapshot.delete)


class Sandbox(Mirror[AsyncSandbox]):
    """A sandbox. It lives until `destroy`, the end of a `with` block, its TTL or its job's end."""

    id = Attribute[str]()
    info = Attribute[SandboxInfo]()

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make a sandbox with Sandbox.create(...)")

    @staticmethod
    def create(*, idempotency_key: str | None = None, **options: Unpack[CreateOptions]) -> Sandbox:
        """Create one on the node at SANDLOT_URL, or else on a private node."""
        return Sandbox._of(finish(_sandbox.create(Session(default_endpoint(), Blocking()), options, idempotency_key)))

    refresh = blocking(AsyncSandbox.refresh)
    set_ttl = blocking(AsyncSandbox.set_ttl)
    usage = blocking(AsyncSandbox.usage)
    events = iterating(AsyncSandbox.events)
    findings = blocking(AsyncSandbox.findings)
    set_network = blocking(AsyncSandbox.set_network)
    destroy = blocking(AsyncSandbox.destroy)

    snapshot = handle(Snapshot, AsyncSandbox.snapshot)
    schedule_snapshots = blocking(AsyncSandbox.schedule_snapshots)
    fork = handles(_sandbox_class, AsyncSandbox.fork)
    reset = blocking(AsyncSandbox.reset)
    diff = blocking(AsyncSandbox.diff)
    pause = blocking(AsyncSandbox.pause)
    resume = blocking(AsyncSandbox.resume)

    solve = blocking(AsyncSandbox.solve)
    grade = blocking(AsyncSandbox.grade)

    exec = blocking(AsyncSandbox.exec)
    stream = handle(Stream, AsyncSandbox.stream)
    cancel = blocking(AsyncSandbox.cancel)
    start = handle(Process, AsyncSandbox.start)
    processes = handles(Process, AsyncSandbox.processes)

    def shell(self, name: str | None = None) -> Shell:
        """Return the persistent shell of this name, or a new one. It starts with its first command."""
        return Shell._of(self._inner.shell(name))

    write = blocking(AsyncSandbox.write)
    read_bytes = blocking(AsyncSandbox.read_bytes)
    read_text = blocking(AsyncSandbox.read_text)
    read_chunks = iterating(AsyncSandbox.read_chunks)
    write_archive = blocking(AsyncSandbox.write_archive)
    read_archive = iterating(AsyncSandbox.read_archive)
    upload = blocking(AsyncSandbox.upload)
    download = blocking(AsyncSandbox.download)
    stat = blocking(AsyncSandbox.stat)
    list_dir = blocking(AsyncSandbox.list_dir)
    make_dir = blocking(AsyncSandbox.make_dir)
    move = blocking(AsyncSandbox.move)
    remove = blocking(AsyncSandbox.remove)
    watch_dir = handle(Watch, AsyncSandbox.watch_dir)

    connect = handle(Connection, AsyncSandbox.connect)
    request = blocking(AsyncSandbox.request)


class Task(Mirror[AsyncTask]):
    """A task that a node has set up. It stays until `delete`, the end of a `with` block, or its expiry."""

    id = Attribute[str]()
    info = Attribute[TaskInfo]()

    rollouts = handles(Sandbox, AsyncTask.rollouts)
    check = blocking(AsyncTask.check)
    delete = blocking(AsyncTask.delete)


class Job(Mirror[AsyncJob]):
    """A group of sandboxes under a lease. Only the process that opened it renews it; a copy does not."""

    name = Attribute[str]()
    error = Attribute[SandlotError | None]()

    create = handle(Sandbox, AsyncJob.create)
    create_batch = handles(Sandbox, AsyncJob.create_batch)
    sandboxes = handles(Sandbox, AsyncJob.sandboxes)
    findings = blocking(AsyncJob.findings)
    wait_for_prefetch = blocking(AsyncJob.wait_for_prefetch)
    pause = blocking(AsyncJob.pause)
    resume = blocking(AsyncJob.resume)
    pending = blocking(AsyncJob.pending)
    collect = blocking(AsyncJob.collect)
    close = blocking(AsyncJob.close)

    def abandon(self) -> None:
        """Stop renewing. The job lasts until its lease lapses, unless another process keeps it."""
        self._inner.abandon()


class Client(Mirror[AsyncClient]):
    """Calls one node. With no URL, that is the one at SANDLOT_URL, or else a private one.

    A call that fails in a retryable way is repeated for `retry_for` seconds after its first failure.
    """

    url = Attribute[str]()

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retry_for: float = RETRY_SECONDS,
        sign: bool | None = None,
    ) -> None:
        self._inner = AsyncClient(url, key, retry_for=retry_for, sign=sign)
        self._inner._session.driver = Blocking()

    close = blocking(AsyncClient.close)
    ping = blocking(AsyncClient.ping)
    info = blocking(AsyncClient.info)
    nodes = blocking(AsyncClient.nodes)
    alerts = blocking(AsyncClient.alerts)
    logs = blocking(AsyncClient.logs)
    drain_node = blocking(AsyncClient.drain_node)
    restore = blocking(AsyncClient.restore)
    health = blocking(AsyncClient.health)
    metrics = blocking(AsyncClient.metrics)
    openapi = blocking(AsyncClient.openapi)

    create = handle(Sandbox, AsyncClient.create)
    create_batch = handles(Sandbox, AsyncClient.create_batch)
    get = handle(Sandbox, AsyncClient.get)
    sandboxes = handles(Sandbox, AsyncClient.sandboxes)
    events = iterating(AsyncClient.events)
    findings = blocking(AsyncClient.findings)
    destroy = blocking(AsyncClient.destroy)
    destroy_matching = blocking(AsyncClient.destroy_matching)

    run = blocking(AsyncClient.run)
    run_batch = blocking(AsyncClient.run_batch)

    get_snapshot = handle(Snapshot, AsyncClient.get_snapshot)
    snapshots = handles(Snapshot, AsyncClient.snapshots)
    delete_snapshot = blocking(AsyncClient.delete_snapshot)

    upload_task = handle(Task, AsyncClient.upload_task)
    get_task = handle(Task, AsyncClient.get_task)
    tasks = blocking(AsyncClient.tasks)
    delete_task = blocking(AsyncClient.delete_task)

    job = handle(Job, AsyncClient.job)
    jobs = blocking(AsyncClient.jobs)
    get_job = blocking(AsyncClient.get_job)
    renew_job = blocking(AsyncClient.renew_job)
    delete_job = blocking(AsyncClient.delete_job)
    pause_job = blocking(AsyncClient.pause_job)
    resume_job = blocking(AsyncClient.resume_job)

    images = blocking(AsyncClient.images)
    pull_image = blocking(AsyncClient.pull_image)
    convert_image = blocking(AsyncClient.convert_image)
    import_image = blocking(AsyncClient.import_image)
    build_image = blocking(AsyncClient.build_image)
    prune_build_cache = blocking(AsyncClient.prune_build_cache)
    image_scan = blocking(AsyncClient.image_scan)
    scan_image = blocking(AsyncClient.scan_image)
    push_image = blocking(AsyncClient.push_image)
    remove_image = blocking(AsyncClient.remove_image)

    import_layer = blocking(AsyncClient.import_layer)
    pin_image = blocking(AsyncClient.pin_image)
    unpin_image = blocking(AsyncClient.unpin_image)
    wait_for_prefetch = blocking(AsyncClient.wait_for_prefetch)

    set_project = blocking(AsyncClient.set_project)
    projects = blocking(AsyncClient.projects)
    delete_project = blocking(AsyncClient.delete_project)
    create_key = blocking(AsyncClient.create_key)
    keys = blocking(AsyncClient.keys)
    revoke_key = blocking(AsyncClient.revoke_key)
    audit_log = blocking(AsyncClient.audit_log)
