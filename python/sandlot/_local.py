"""The node to use: the one that the environment names, or else a private one that ends with this process."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import os
import select
import shlex
import subprocess
import sys
import threading
import time
from typing import IO

from ._program import find_program
from .errors import ClientError, PlatformError

_START_SECONDS = 120
_STOP_SECONDS = 120
# How long the node of a program that has just died gets to leave its directory.
_HANDOVER_SECONDS = 5

# Runs the node until its own input ends, which the kernel sees to however Python dies. It is a shell so that it
# survives a kill of every Python. Sandboxes outlive a node, and the last sweep takes those made during the first.
_WATCHDOG = """
sweep() { "$0" ls -q | xargs -r "$0" rm >/dev/null; }
trap : HUP INT TERM
if [ -e "$SANDLOT_DATA/unswept" ]; then sweep; fi
: >"$SANDLOT_DATA/unswept"
"$0" serve --json --listen 127.0.0.1:0 --log-format text --log-level warn </dev/null &
exec >/dev/null
read -r _
trap '' HUP INT TERM
sweep
kill 0
wait
sweep && rm "$SANDLOT_DATA/unswept"
"""


def signs_by_default() -> bool:
    return os.environ.get("SANDLOT_SIGN") == "1"


def node_address() -> tuple[str, str]:
    """Return a URL and its key: from the environment, else of the private node, which starts on first use."""
    global _node
    if url := os.environ.get("SANDLOT_URL"):
        if not (key := os.environ.get("SANDLOT_API_KEY")):
            raise ClientError(
                "invalid_request",
                "SANDLOT_URL is set and SANDLOT_API_KEY is not. On the node's machine, this prints the key:\n"
                "    sudo cat /var/lib/sandlot/api-key\n",
            )
        return url, key
    with _starting:
        if _node is None:
            _node = _PrivateNode(_usable_program())
        return _node.url, _node.key


def _usable_program() -> str:
    if sys.platform != "linux":
        raise ClientError(
            "host_unsupported",
            "SANDLOT_URL is not set, and a private node needs Linux. Start one in Docker:\n"
            '    eval "$(sandlot up)"\n'
            "or on a Linux machine, HOST:\n"
            "    sudo sandlot serve\n"
            "and reach it from here:\n"
            "    ssh -fN -L 7070:127.0.0.1:7070 HOST\n"
            "    export SANDLOT_URL=http://127.0.0.1:7070\n"
            "    export SANDLOT_API_KEY=$(ssh HOST sudo cat /var/lib/sandlot/api-key)\n",
        )
    return find_program()


def _data_directory() -> str:
    """Return the directory that the program would choose."""
    if chosen := os.environ.get("SANDLOT_DATA"):
        return chosen
    if os.geteuid() == 0:
        return "/var/lib/sandlot"
    state = os.environ.get("XDG_STATE_HOME", "")
    return os.path.join(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "sandlot")


def _configured_waivers(program: str) -> tuple[str, str]:
    """Return the waivers in the config file, or else what is wrong with that file.

    They say what this user accepts of this host. Its other settings, such as TLS and peers, are a server's.
    """
    try:
        ran = subprocess.run(
            [program, "config", "--json"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_START_SECONDS
        )
        if ran.returncode:
            return "", _detail(ran.stderr.decode(errors="replace"))
        settings = json.loads(ran.stdout)["settings"]
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return "", str(error)
    return ",".join(name for s in settings if (s["section"], s["key"]) == ("node", "waive") for name in s["values"]), ""


def _detail(said: str) -> str:
    """Return the detail of the error with which the program ended, or else all that it said."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return str(json.loads(said.strip().rpartition("\n")[2])["detail"])
    return said.strip()


class _PrivateNode:
    def __init__(self, program: str) -> None:
        self.key = "e2b_" + os.urandom(16).hex()
        self._owner = os.getpid()
        settings = {name: value for name, value in os.environ.items() if name not in ("SANDLOT_URL", "SANDLOT_JOB")}
        self._config_fault = ""
        if not settings.get("SANDLOT_WAIVE"):
            settings["SANDLOT_WAIVE"], self._config_fault = _configured_waivers(program)
        try:
            directory, self._claim, log = _claim_directory()
        except OSError as error:
            detail = f"a private node has no directory to keep images in; set SANDLOT_DATA to one: {error}"
            raise ClientError("host_unsupported", detail) from error
        with log:
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, program],
                env=settings | {"SANDLOT_DATA": directory, "SANDLOT_API_KEY": self.key, "SANDLOT_CONFIG": os.devnull},
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                start_new_session=True,  # out of reach of Ctrl-C, and a process group for it to stop
            )
        try:
            self.url = self._await_url(program, log.name)
        except BaseException:
            self.stop()
            raise

    def _await_url(self, program: str, log_path: str) -> str:
        assert self._watchdog.stdout
        with self._watchdog.stdout as output:
            ready = select.poll()
            ready.register(output, select.POLLIN)
            if ready.poll(_START_SECONDS * 1000):
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    return str(json.loads(output.readline())["url"])
        with open(log_path, errors="replace") as log:
            said = _detail(log.read(4096))
        if self._config_fault:
            said += f"\nIt took no waivers from the config file: {self._config_fault}"
        raise PlatformError(
            "host_unsupported",
            f"the private node did not start: {said}\n"
            f"This says what the host lacks:\n    {shlex.quote(program)} doctor\n",
        )

    def let_go(self) -> None:
        assert self._watchdog.stdin
        self._watchdog.stdin.close()
        self._claim.close()

    def stop(self) -> None:
        self.let_go()
        if os.getpid() == self._owner:
            with contextlib.suppress(subprocess.TimeoutExpired):  # it goes on without us
                self._watchdog.wait(_STOP_SECONDS)


def _claim_directory() -> tuple[str, IO[bytes], IO[bytes]]:
    """Take the first data directory that no living program has, so that its images serve run after run.

    This process holds the lock on the claim. The watchdog holds the one on the log, until it has cleaned up.
    """
    parent = os.path.abspath(os.path.join(_data_directory(), "python"))
    os.makedirs(os.path.dirname(parent), mode=0o700, exist_ok=True)
    for number in itertools.count():
        directory = os.path.join(parent, str(number))
        os.makedirs(directory, mode=0o700, exist_ok=True)
        with contextlib.ExitStack() as undo:
            claim = undo.enter_context(open(os.path.join(directory, "claim"), "ab", buffering=0))
            log = undo.enter_context(open(os.path.join(directory, "node.log"), "ab", buffering=0))
            if _lock(claim, 0) and _lock(log, _HANDOVER_SECONDS):
                log.truncate(0)
                undo.pop_all()
                break
    return directory, claim, log


def _lock(file: IO[bytes], patience: float) -> bool:
    import fcntl  # not on every system that must get as far as the remedy

    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
        else:
            return True


def _stop_at_exit() -> None:
    if _node:
        _node.stop()


def _after_fork_in_child() -> None:
    """The child goes on using the node, and does not keep it alive."""
    _starting.release()
    if _node:
        _node.let_go()


_node: _PrivateNode | None = None
_starting = threading.Lock()

# On import, so that exit handlers which are registered later still have the node.
atexit.register(_stop_at_exit)
if sys.platform == "linux":
    # A fork waits for a start that is under way, or the child would hold the watchdog's pipe unknowingly.
    os.register_at_fork(
        before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_after_fork_in_child
    )
