"""Commands under way: their output as it comes, their input, and their end."""

from __future__ import annotations

import codecs
import contextlib
import hashlib
import json
import signal as signals
import time
from collections.abc import Callable
from typing import Any

from . import _decode
from ._call import Call, Content, random_name, upload_of
from ._handle import Scoped, opening
from ._records.commands import ExecResult, Output, ProcessInfo
from ._retry import MAX_DELAY
from ._session import Reply, Session
from .errors import ClientError, SandlotError

_CANCEL_SECONDS = 30


def new_exec_id(key: str | None) -> str:
    # It follows from the caller's key, as a repeat must have the same body.
    return random_name() if key is None else hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]


class RunningCommand(Scoped):
    def __init__(self, session: Session, sandbox_id: str, exec_id: str) -> None:
        self._session, self.sandbox_id, self.exec_id = session, sandbox_id, exec_id

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.exec_id} in {self.sandbox_id}>"

    async def write(self, data: Content = b"", *, close: bool = False) -> None:
        """Send input to a command that has `keep_stdin_open` or a terminal. This is never retried."""
        await self._session.do(
            Call(
                "PUT /v1/sandboxes/{id}/execs/{exec_id}/stdin",
                *self._names,
                query={"keep_open": None if close else "true"},
                upload=upload_of(data),
                once=True,
            )
        )

    async def signal(self, signal: str | int, *, leader_only: bool = False) -> None:
        """Signal its process group, or with `leader_only` itself alone, by a name such as "TERM" or by number."""
        # The numbers of this machine need not be Linux's.
        name = signal.name if isinstance(signal, signals.Signals) else str(signal)
        body = {"signal": name, "leader_only": leader_only}
        await self._session.do(Call("POST /v1/sandboxes/{id}/execs/{exec_id}/signal", *self._names, json=body))

    async def cancel(self) -> None:
        """Kill it and all that it started, and return once they are dead."""
        call = Call("POST /v1/sandboxes/{id}/execs/{exec_id}/cancel", *self._names, timeout=_CANCEL_SECONDS)
        await self._session.do(call)

    @property
    def _names(self) -> tuple[str, str]:
        return self.sandbox_id, self.exec_id

    async def _cancel_for(self, interruption: BaseException) -> None:
        """Cancel it if this is Ctrl-C, a task's cancellation or another interruption, which is then raised on."""
        if not isinstance(interruption, SandlotError | GeneratorExit):
            await self._session.driver.shield(self._cancel_quietly())

    async def _cancel_quietly(self) -> None:
        with contextlib.suppress(SandlotError):
            await self.cancel()


class AsyncStream(RunningCommand):
    """A command's output as it comes. `result` is set at the end, and holds no output."""

    def __init__(
        self, session: Session, sandbox_id: str, exec_id: str, call: Callable[[int], Call], offset: int | None
    ):
        """With an offset it is attached to a process: it resumes after a break, and closing only detaches."""
        super().__init__(session, sandbox_id, exec_id)
        self.result: ExecResult | None = None
        self._call, self._attached, self._offset = call, offset is not None, offset or 0
        self._reply: Reply | None = None
        self._started = self._delivered = self._closed = False
        self._text = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}
        self._ready: list[Output] = []

    def __aiter__(self) -> AsyncStream:
        return self

    async def __anext__(self) -> Output:
        while not self._ready:
            if self.result:
                raise StopAsyncIteration
            await self._advance()
        return self._ready.pop(0)

    async def wait(self) -> ExecResult:
        """Skip the rest of the output, and return the result."""
        while not self.result:
            await self._advance()
            self._ready.clear()
        return self.result

    async def close(self) -> None:
        """Stop reading. A streamed command that still runs is cancelled; a background process goes on."""
        was_closed, self._closed = self._closed, True
        await self._hang_up()
        if not (was_closed or self._attached or self.result):
            await self._cancel_quietly()  # hanging up has doomed it, and this waits for its end

    _end = close

    async def _advance(self) -> None:
        """Take in one event."""
        if self._closed:
            raise ClientError("cancelled", "the stream was closed before the command's end")
        try:
            await self._read_event()
        except GeneratorExit:
            raise
        except BaseException as failure:
            await self._hang_up()
            if not self._attached:
                self._closed = True
                await self._cancel_for(failure)
            raise

    async def _read_event(self) -> None:
        backoff = self._session.backoff()
        while True:
            began = time.monotonic()
            try:
                self._reply = self._reply or await self._session.send(self._call(self._offset))
                while not self._take(await self._reply.read_line()):
                    pass
                if self.result:
                    await self._reply.drain()
                return
            except SandlotError as failure:
                took = time.monotonic() - began
                if self._attached and self._reply and took > MAX_DELAY:
                    backoff = self._session.backoff()  # that connection worked, so this is a new outage
                await self._hang_up()
                if (self._delivered and not self._attached) or (pause := backoff.pause_after(failure, took)) is None:
                    raise
            await self._session.driver.sleep(pause)

    def _take(self, line: bytes) -> bool:
        """Report whether the line was news. A repeated start is not, nor is an event of a later release."""
        with _decode.reading_reply():
            event = json.loads(line)
            match event["type"]:
                case "started" if not self._started:
                    self._started = True
                case "stdout" | "stderr" as stream:
                    data = _decode.exact_bytes(event.get("data", ""))
                    self._delivered, self._offset = True, event.get("offset", self._offset)
                    self._deliver(stream, data)
                case "result":
                    self.result = _decode.record(ExecResult, event["result"])
                    for stream in self._text:
                        self._deliver(stream, b"", last=True)
                case "error":
                    raise _decode.error(event["error"])
                case _:
                    return False
        return True

    def _deliver(self, stream: Any, data: bytes, last: bool = False) -> None:
        text = self._text[stream].decode(data, last)
        if data or text:
            self._ready.append(Output(stream, data, text, self._offset))

    async def _hang_up(self) -> None:
        reply, self._reply = self._reply, None
        if reply:
            await reply.close()


class AsyncProcess(RunningCommand):
    """A background process. It outlives this handle and the node, unless a `with` block ends it."""

    def __init__(self, session: Session, sandbox_id: str, info: ProcessInfo) -> None:
        super().__init__(session, sandbox_id, info.exec_id)
        self.info = info

    async def refresh(self) -> ProcessInfo:
        """Fetch `info` anew. Its `result` is None while the process runs."""
        for info in await list_processes(self._session, self.sandbox_id):
            if info.exec_id == self.exec_id:
                self.info = info
                return info
        raise ClientError("exec_not_found", f"sandbox {self.sandbox_id} no longer lists process {self.exec_id}")

    @opening
    async def attach(self, offset: int = 0) -> AsyncStream:
        """Stream its output from an earlier piece's `offset`, or from the oldest that is kept."""

        def call(offset: int) -> Call:
            query = {"offset": offset, "encoding": "base64"}
            return Call("GET /v1/sandboxes/{id}/execs/{exec_id}/attach", *self._names, query=query)

        stream = AsyncStream(self._session, *self._names, call, offset)
        await stream._advance()
        return stream

    async def wait(self) -> ExecResult:
        """Return its result, which holds no output, once it has ended."""
        async with self.attach() as stream:
            return await stream.wait()

    async def resize(self, rows: int, columns: int) -> None:
        """Set the size of its terminal."""
        size = {"rows": rows, "columns": columns}
        await self._session.do(Call("POST /v1/sandboxes/{id}/execs/{exec_id}/resize", *self._names, json=size))

    async def _end(self) -> None:
        try:
            # A cancel that finds nothing would hit the next process of this name.
            if not (await self.refresh()).result:
                await self.cancel()
        except SandlotError as error:
            if error.code not in ("exec_not_found", "sandbox_not_found", "sandbox_lost"):
                raise


async def list_processes(session: Session, sandbox_id: str) -> list[ProcessInfo]:
    call = Call("GET /v1/sandboxes/{id}/processes", sandbox_id)
    return await session.fetch(call, _decode.records(ProcessInfo, "processes"))
