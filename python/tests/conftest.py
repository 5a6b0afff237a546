"""Real nodes for tests, and what to do when the machine lacks something."""

import json
import os
import re
import secrets
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import sandlot

PACKAGE_ROOT = Path(__file__).resolve().parent.parent
BIN = Path(os.environ.get("SANDLOT_TEST_BIN") or PACKAGE_ROOT.parent / "bin").resolve()


def pytest_collection_modifyitems(items):
    """Applies make's RUN, which is a regular expression as it is for Go."""
    items[:] = [item for item in items if re.search(os.environ.get("SANDLOT_TEST_RUN", ""), item.nodeid)]


def missing(reason):
    """Skip the test, or fail it where SANDLOT_TEST_STRICT=1 says that nothing may be missing."""
    if os.environ.get("SANDLOT_TEST_STRICT") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require_root():
    if os.geteuid() != 0:
        missing("needs root: run make test-python")


def program():
    """The path of the sandlot under test."""
    if not (BIN / "sandlot").exists():
        missing(f"needs {BIN / 'sandlot'}: run make build")
    return str(BIN / "sandlot")


def eventually(what, done):
    """Wait until done() is true, and return that. The bound only stops a hang."""
    deadline = time.monotonic() + 60
    while not (value := done()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return value


class Node:
    """`sandlot serve` on a temporary directory. Volumes may come from under `volume_root`."""

    def __init__(self, *flags):
        require_root()
        self._flags = flags
        self.program = program()
        self.directory = Path(tempfile.mkdtemp(prefix="sandlot-pytest-"))
        self.volume_root = self.directory / "volumes"
        self.volume_root.mkdir()
        self.key = secrets.token_hex(16)
        self.url = "http://127.0.0.1:0"
        self._settings = {name: value for name, value in os.environ.items() if not name.startswith("SANDLOT_")} | {
            "SANDLOT_API_KEY": self.key,
            "SANDLOT_CONFIG": os.devnull,
            "SANDLOT_DATA": str(self.directory / "data"),
            "SANDLOT_RUN_DIR": str(self.directory / "run"),
            "SANDLOT_CRIU": os.environ.get("SANDLOT_TEST_CRIU", ""),
            "SANDLOT_VOLUME_ROOTS": str(self.volume_root),
        }
        self.start()

    def start(self):
        """Start it, at the address that it had before if any."""
        flags = ["--json", "--no-pull", "--pool=2", "--log-level=warn", "--listen", self.url.removeprefix("http://")]
        self._process = subprocess.Popen(
            [self.program, "serve", *flags, *self._flags],
            env=self._settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
        with self._process.stdout as output:
            ready = output.readline()
        assert ready, "the node did not start"
        self.url = json.loads(ready)["url"]

    def kill(self):
        self._process.kill()
        self._process.wait()

    def close(self):
        # These commands reach the node if it runs, and else open its directory themselves.
        left = subprocess.check_output([self.program, "ls", "-q"], env=self._settings, text=True).split()
        if left:
            subprocess.run([self.program, "rm", *left], env=self._settings, check=True, stdout=subprocess.DEVNULL)
        self._process.terminate()
        self._process.wait()
        shutil.rmtree(self.directory)


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    """Keeps every test, and any private node that one starts, away from the machine's own node and registries."""
    directory = tmp_path_factory.mktemp("private")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("SANDLOT_") and not name.startswith("SANDLOT_TEST_"):
                patch.delenv(name)
        patch.setenv("SANDLOT_BIN", str(BIN / "sandlot"))
        patch.setenv("SANDLOT_DATA", str(directory / "data"))
        patch.setenv("SANDLOT_RUN_DIR", str(directory / "run"))
        patch.setenv("SANDLOT_NO_PULL", "1")
        patch.setenv("PYTHONPATH", str(PACKAGE_ROOT), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def node(_own_settings):
    started = Node()
    yield started
    started.close()


@pytest.fixture
def node_env(node, monkeypatch):
    """The node, named by SANDLOT_URL and SANDLOT_API_KEY."""
    monkeypatch.setenv("SANDLOT_URL", node.url)
    monkeypatch.setenv("SANDLOT_API_KEY", node.key)
    return node


@pytest.fixture
def client(node):
    with sandlot.Client(node.url, node.key) as made:
        yield made


@pytest.fixture
def box(client):
    with client.create() as made:
        yield made
