"""Packs a build's context. The node applies .dockerignore too; here it keeps ignored files from being sent."""

from __future__ import annotations

import os
import posixpath
import re
from typing import NamedTuple

from ._call import Upload
from ._pack import pack
from .errors import ClientError

_PIECE = re.compile(r"\*\*/?|\\.|\[(?:\\.|[^\]\\])+\]|.")
_WILDCARD = re.compile(r"[*?[\\]")


class _Rule(NamedTuple):
    matches: re.Pattern[str]  # a path that the pattern, or any of its parents, matches
    shows: bool
    fixed: str  # the pattern up to its first wildcard


def context_upload(directory: str, dockerfile: str | None) -> Upload:
    """`dockerfile` is None if the context need not have one."""
    if not os.path.isdir(directory):
        raise ClientError("invalid_path", f"the context {directory} is not a directory")
    always, lists = [], [".dockerignore"]  # the node reads these itself, so they go even if they are ignored
    if dockerfile is not None:
        dockerfile = _clean("/" + dockerfile)
        always, lists = [dockerfile, "dockerfile"], [dockerfile + ".dockerignore", ".dockerignore"]
    rules: list[_Rule] = []
    for name in lists:
        if os.path.isfile(path := f"{directory}/{name}"):
            with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="\n") as file:
                rules = [_rule(line.strip()) for line in file if line.strip() and not line.startswith("#")]
            always.append(name)
            break

    def choose(local: str, packed_as: str) -> str | None:
        name = packed_as.removeprefix("./")
        if name in always:
            return os.path.realpath(local)  # it may be a link to a file that is not sent
        if name == "." or any(file.startswith(name + "/") for file in always):
            return local
        if next((rule.shows for rule in reversed(rules) if rule.matches.match(name)), True):
            return local
        within = name + "/"
        reopened = any(r.shows and (r.fixed.startswith(within) or within.startswith(r.fixed)) for r in rules)
        return local if reopened and os.path.isdir(local) and not os.path.islink(local) else None

    return Upload(lambda: pack(directory + "/.", ".", choose))


def _clean(path: str) -> str:
    return posixpath.normpath(path).lstrip("/")


def _rule(line: str) -> _Rule:
    pattern = _clean(line.removeprefix("!").strip())
    pieces = _PIECE.findall(pattern)
    expression = ""
    for i, piece in enumerate(pieces):
        if piece == "**" and (i == len(pieces) - 1 or (i == 0 and not _WILDCARD.search(pattern[2:]))):
            expression += ".*"
        elif piece.startswith("**"):
            expression += "(.*/)?"
        elif piece.startswith("["):
            expression += piece
        else:
            expression += {"*": "[^/]*", "?": "[^/]"}.get(piece) or re.escape(piece.removeprefix("\\"))
    try:
        matches = re.compile(expression + r"(/|\Z)", re.DOTALL)
    except re.error:
        raise ClientError("invalid_dockerfile", f".dockerignore: the pattern {pattern[:100]!r} is malformed") from None
    return _Rule(matches, line.startswith("!"), _WILDCARD.split(pattern)[0])
