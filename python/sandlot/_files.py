"""A sandbox's files and directories."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import AsyncGenerator, Mapping

from . import _decode
from ._call import Call, Content, Upload, upload_of
from ._handle import Scoped, opening
from ._pack import base_name, means_contents, pack, portable
from ._records.files import FileInfo
from ._unpack import unpack
from ._watch import AsyncWatch
from .errors import ClientError

Path = str | os.PathLike[str]

# A sparse file costs a workload nothing, and downloads at its apparent size.
MAX_READ_BYTES = 1 << 30
MAX_DOWNLOAD_BYTES = 16 << 30


class Files(Scoped):
    id: str

    async def write(
        self,
        path: Path,
        content: Content,
        *,
        mode: int | None = None,
        user: str | None = None,
        attributes: Mapping[str, str] | None = None,
    ) -> None:
        """Store text, bytes, a binary file or an iterable of bytes at path, making missing parents."""
        if any("=" in name for name in attributes or {}):
            raise ClientError("invalid_request", "an attribute's name holds no =")
        pairs = [f"{name}={value}" for name, value in (attributes or {}).items()]
        octal = None if mode is None else f"{mode:o}"
        query = {"path": os.fspath(path), "mode": octal, "user": user, "attribute": pairs}
        await self._session.do(Call("PUT /v1/sandboxes/{id}/files", self.id, query=query, upload=upload_of(content)))

    async def read_bytes(self, path: Path, *, max_bytes: int | None = MAX_READ_BYTES) -> bytes:
        """Return a file's contents."""
        return await self._session.content(self._file(path), max_bytes)

    async def read_text(self, path: Path, *, max_bytes: int | None = MAX_READ_BYTES) -> str:
        """Return a file's contents, with U+FFFD for what is not UTF-8."""
        return (await self.read_bytes(path, max_bytes=max_bytes)).decode(errors="replace")

    def read_chunks(self, path: Path) -> AsyncGenerator[bytes, None]:
        """Yield a file's contents as they come. A transfer that breaks raises."""
        return self._chunks(self._file(path))

    async def write_archive(self, path: Path, tar: Content) -> None:
        """Unpack a tar, plain or gzipped, into the directory at path."""
        await self._write_archive(os.fspath(path), upload_of(tar))

    def read_archive(self, path: Path) -> AsyncGenerator[bytes, None]:
        """Yield a tar of path. The sandbox decides what it holds, so prefer `download` to unpacking it yourself."""
        return self._chunks(self._archive(path))

    async def upload(self, local: Path, remote: Path) -> None:
        """Copy a file, link or directory in, as cp -a does. A local path that ends in "/." means the contents."""
        local, remote = os.fspath(local), os.fspath(remote)
        status = os.lstat(local)
        if not remote:
            raise ClientError("invalid_request", "the path in the sandbox is empty")
        if not portable(status):
            raise ClientError("invalid_path", f"{local} is a socket or a device")
        directory, name = remote, "."
        if await self._is_directory(remote):
            name = "." if means_contents(local) else base_name(local)
        elif not stat.S_ISDIR(status.st_mode):
            directory, name = posixpath.split(remote)
        await self._write_archive(directory or ".", Upload(lambda: pack(local, name or base_name(local))))

    async def download(self, remote: Path, local: Path, *, max_bytes: int | None = MAX_DOWNLOAD_BYTES) -> None:
        """Copy a file, link or directory out, as cp -a does.

        Nothing is written outside the copy or through a link. Setuid and setgid bits, devices and FIFOs are dropped.
        The links that it makes may point anywhere.
        """
        source, target = os.fspath(remote), os.fspath(local)
        if not target:
            raise ClientError("invalid_request", "the local path is empty")
        reply = await self._session.open(self._archive(source))
        try:
            await self._session.driver.consume(reply.read, lambda read: unpack(read, source, target, max_bytes))
        finally:
            await reply.close()

    async def stat(self, path: Path, *, user: str | None = None) -> FileInfo:
        """Describe a file, directory or link. Here and below, a path may start with ~, which is `user`'s home."""
        call = Call("GET /v1/sandboxes/{id}/files/stat", self.id, query={"path": os.fspath(path), "user": user})
        return await self._session.record(call, FileInfo)

    async def list_dir(self, path: Path = ".", *, depth: int = 1, user: str | None = None) -> list[FileInfo]:
        """Return what a directory holds, depth first and by name. No link in it is followed."""
        query = {"path": os.fspath(path), "depth": depth, "user": user}
        call = Call("GET /v1/sandboxes/{id}/files/list", self.id, query=query)
        return await self._session.fetch(call, _decode.records(FileInfo, "entries"))

    async def make_dir(self, path: Path, *, user: str | None = None) -> FileInfo:
        """Make a directory and its parents, for `user`. One that exists raises `path_exists`."""
        call = Call("POST /v1/sandboxes/{id}/files/mkdir", self.id, json={"path": path, "user": user or ""})
        return await self._session.record(call, FileInfo)

    async def move(self, source: Path, destination: Path, *, user: str | None = None) -> FileInfo:
        """Rename a file or directory, making the missing parents of its new path."""
        body = {"from": source, "to": destination, "user": user or ""}
        return await self._session.record(Call("POST /v1/sandboxes/{id}/files/move", self.id, json=body), FileInfo)

    async def remove(self, path: Path, *, user: str | None = None) -> None:
        """Remove a file, a link, or a directory with all that is in it. A missing path is no error."""
        body = {"path": path, "user": user or ""}
        await self._session.do(Call("POST /v1/sandboxes/{id}/files/remove", self.id, json=body))

    @opening
    async def watch_dir(
        self, path: Path, *, recursive: bool = False, describe: bool = False, user: str | None = None
    ) -> AsyncWatch:
        """Watch a directory. No change after this has returned is missed. `describe` gives each event its `info`."""
        query = {"path": os.fspath(path), "recursive": recursive, "describe": describe, "user": user}
        reply = await self._session.open(Call("GET /v1/sandboxes/{id}/files/watch", self.id, query=query))
        watch = AsyncWatch(self._session, reply)
        await watch.__anext__()  # that it has started
        return watch

    def _file(self, path: Path) -> Call:
        return Call("GET /v1/sandboxes/{id}/files", self.id, query={"path": os.fspath(path)})

    def _archive(self, path: Path) -> Call:
        return Call("GET /v1/sandboxes/{id}/archive", self.id, query={"path": os.fspath(path)})

    async def _write_archive(self, path: str, tar: Upload) -> None:
        await self._session.do(Call("PUT /v1/sandboxes/{id}/archive", self.id, query={"path": path}, upload=tar))

    async def _chunks(self, call: Call) -> AsyncGenerator[bytes, None]:
        reply = await self._session.open(call)
        try:
            while chunk := await reply.read():
                yield chunk
        finally:
            await reply.close()

    async def _is_directory(self, path: str) -> bool:
        try:
            # Only a directory, or a link to one, has "." inside.
            reply = await self._session.open(self._archive(path + "/."))
        except ClientError as error:
            if error.code in ("path_not_found", "invalid_path"):
                return False
            raise
        await reply.close()
        return True
