"""Makes a tar of local files, piece by piece."""

from __future__ import annotations

import os
import posixpath
import stat
import tarfile
from collections.abc import Callable, Iterator

from ._call import CHUNK_BYTES
from .errors import ClientError

_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}

# Given a local path and its name in the tar, it returns the path to pack there, or None to leave it out.
Choice = Callable[[str, str], str | None]


def portable(status: os.stat_result) -> bool:
    return stat.S_IFMT(status.st_mode) in _TYPES


def means_contents(source: str) -> bool:
    """Whether a source path has no name of its own to give its copy."""
    return base_name(source) in ("", ".", "..")


def base_name(path: str) -> str:
    return posixpath.basename(path.rstrip("/"))


def pack(
    local: str, name: str, choose: Choice = lambda local, _: local, *, keep_owners: bool = True
) -> Iterator[bytes]:
    """Yield a tar of local, and everything under it, as name. Sockets and devices are left out."""
    pending = bytearray()
    for piece in _pieces(local, name, choose, keep_owners):
        pending += piece
        if len(pending) >= CHUNK_BYTES:
            yield bytes(pending)
            pending.clear()
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)


def _pieces(top: str, top_name: str, choose: Choice, keep_owners: bool) -> Iterator[bytes]:
    first_names: dict[tuple[int, int], str] = {}
    left = [(top, top_name)]
    while left:
        found, name = left.pop()
        if (local := choose(found, name)) is None:
            continue
        status = os.lstat(local)
        if not portable(status):
            continue
        entry = tarfile.TarInfo(name)
        entry.type, entry.mode = _TYPES[stat.S_IFMT(status.st_mode)], stat.S_IMODE(status.st_mode)
        entry.mtime = status.st_mtime
        if keep_owners and os.name == "posix" and os.geteuid() == 0:
            entry.uid, entry.gid = status.st_uid, status.st_gid
        if entry.isdir():
            left += [(f"{local}/{child}", f"{name}/{child}") for child in sorted(os.listdir(local), reverse=True)]
        elif entry.issym():
            entry.linkname = os.readlink(local)
        elif entry.isreg():
            first = first_names.setdefault((status.st_dev, status.st_ino), name) if status.st_nlink > 1 else name
            if first == name:
                entry.size = status.st_size
            else:
                entry.type, entry.linkname = tarfile.LNKTYPE, first
        yield entry.tobuf(tarfile.PAX_FORMAT)
        if entry.size:
            yield from _content(local, entry.size)


def _content(local: str, size: int) -> Iterator[bytes]:
    with open(local, "rb") as file:
        left = size
        while left:
            if not (chunk := file.read(min(left, CHUNK_BYTES))):
                raise ClientError("invalid_path", f"{local} shrank while it was read")
            left -= len(chunk)
            yield chunk
    yield bytes(-size % tarfile.BLOCKSIZE)
