"""From a config or a URL to a Proxy."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from .._local import node_address, signs_by_default
from . import _host
from ._errors import EnvClientError, EnvError
from ._link import Link
from ._proxy import Proxy

Path = str | os.PathLike[str]
Config = Mapping[str, Any] | Path


def load(path: Path) -> list[dict[str, Any]]:
    """Return the checked configs of a YAML file's environments, with their host paths made absolute."""
    configs: list[dict[str, Any]] = _host.current().send("load", path=os.path.abspath(path)).result()
    return configs


def make(config: Config, name: str | None = None) -> Proxy:
    """Start an environment, from its config or from a YAML file, where `name` chooses among several.

    It runs until the proxy is closed or this process ends.
    """
    chosen = choose(config, name)
    host = _host.current()
    try:
        started = _start(host, config=chosen)
    except EnvError as error:
        if error.type != "NodeRequired":
            raise
        started = None
    if started is None:
        url, key = node_address()
        started = _start(host, config=chosen, node={"url": url, "key": key, "sign": signs_by_default()})
    stop = functools.partial(host.stop_environment, started["handle"])
    with contextlib.ExitStack() as undo:
        undo.callback(stop)
        proxy = Proxy(Link(started["url"], started["timeout"]), stop)
        undo.pop_all()
    return proxy


def connect(url: str, *, timeout: float = 60) -> Proxy:
    """Return a proxy to a running llenvs or Sandlot server. Closing it leaves the server running."""
    return Proxy(Link(url, timeout))


def choose(config: Config, name: str | None) -> Mapping[str, Any]:
    configs, where = ([config], "the config") if isinstance(config, Mapping) else (load(config), os.fspath(config))
    matches = [each for each in configs if name in (None, each.get("name"))]
    if len(matches) == 1:
        return matches[0]
    names = ", ".join(str(each.get("name")) for each in configs)
    if name is None:
        raise EnvClientError("ValueError", f"{where} has {len(configs)} environments; give name= one of: {names}")
    raise EnvClientError("ValueError", f"{where} has {len(matches) or 'no'} environments named {name!r}, in: {names}")


def _start(host: _host.Host, **fields: Any) -> Any:
    def stop_unwanted(reply: Future[Any]) -> None:
        if not reply.exception():
            threading.Thread(target=host.stop_environment, args=[reply.result()["handle"]], daemon=True).start()

    reply = host.send("start", cwd=os.getcwd(), **fields)
    try:
        return reply.result()
    except BaseException:
        reply.add_done_callback(stop_unwanted)  # after Ctrl-C, the start goes on
        raise
