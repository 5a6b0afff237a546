"""The changes in a sandbox's directory, as they come."""

from __future__ import annotations

import json

from . import _decode
from ._handle import Scoped
from ._records.files import FileEvent
from ._session import Reply, Session


class AsyncWatch(Scoped):
    """The changes in a directory since the watch was opened. One that cannot go on raises."""

    def __init__(self, session: Session, reply: Reply) -> None:
        self._session, self._reply, self._closed = session, reply, False

    def __aiter__(self) -> AsyncWatch:
        return self

    async def __anext__(self) -> FileEvent:
        while not self._closed:
            text = await self._reply.read_line()
            with _decode.reading_reply():
                line = json.loads(text)
                if line.get("event"):
                    return _decode.record(FileEvent, line["event"])
                failure = _decode.error(line["error"]) if line.get("error") else None
            if failure:
                await self.close()
                raise failure
        raise StopAsyncIteration

    async def close(self) -> None:
        """End the watch."""
        self._closed = True
        await self._reply.close()

    _end = close
