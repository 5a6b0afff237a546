import contextlib
import os
import platform
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import sandlot
from conftest import BIN, PACKAGE_ROOT, eventually, missing, program, require_root
from sandlot import _local, _program

# Leaves a sandbox with a process that can be seen from the host, and waits for its input to end.
OWNER = """
import io, os, sys, tarfile, sandlot
client = sandlot.Client()
known = [image.name for image in client.images()]
tar = io.BytesIO()
with tarfile.open(fileobj=tar, mode="w") as root:
    root.addfile(tarfile.TarInfo("empty"))
client.import_image("kept", tar.getvalue())
box = sandlot.Sandbox.create()
box.start(["sh", "-c", "sleep 900; :", os.environ["MARK"]])
assert box.exec("grep -c 'SigIgn:.0*$' /proc/self/status").stdout == "1\\n"
assert len(client.sandboxes()) == 1
if os.fork() == 0:
    box.exec("true").check()
    print("kept" in known, flush=True)
    sys.stdin.read()
    os._exit(0)
sys.stdin.read()
"""


def processes_with(part, text):
    found = []
    for path in Path("/proc").glob(f"[0-9]*/{part}"):
        with contextlib.suppress(OSError):
            if text.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


class Owner:
    def __init__(self):
        self.mark = uuid.uuid4().hex
        self.process = subprocess.Popen(
            [sys.executable, "-c", OWNER],
            env=os.environ | {"MARK": self.mark},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.found_image = {b"True\n": True, b"False\n": False}[self.process.stdout.readline()]
        assert self.sandbox_lives()

    def sandbox_lives(self):
        return bool(processes_with("cmdline", self.mark))

    def helpers(self):
        """Its watchdog and its node."""
        return set(processes_with("environ", self.mark)) & set(processes_with("cmdline", str(BIN / "sandlot")))

    def end(self):
        self.process.communicate()


@pytest.fixture
def start_owner(tmp_path, monkeypatch):
    require_root()
    program()
    monkeypatch.setenv("SANDLOT_DATA", str(tmp_path))
    with contextlib.ExitStack() as ends:

        def start():
            owner = Owner()
            ends.callback(lambda: owner.process.stdin.closed or owner.end())
            return owner

        yield start


def test_programs_run_side_by_side_and_images_last(start_owner):
    first, second = start_owner(), start_owner()
    assert (first.found_image, second.found_image) == (False, False)
    assert first.helpers()
    first.end()
    assert first.process.returncode == 0
    assert (first.sandbox_lives(), first.helpers(), second.sandbox_lives()) == (False, set(), True)
    assert start_owner().found_image


def test_nothing_outlives_kill_9_though_a_forked_child_does(start_owner):
    owner = start_owner()
    owner.process.kill()
    eventually("all is gone", lambda: not owner.sandbox_lives() and not owner.helpers())


def test_the_next_run_clears_up_after_a_killed_watchdog(start_owner):
    owner = start_owner()
    for pid in owner.helpers():
        os.kill(pid, signal.SIGKILL)
    owner.end()
    assert owner.sandbox_lives()
    assert start_owner().found_image
    assert not owner.sandbox_lives()


@pytest.mark.parametrize(
    ("config", "variable", "want"),
    [
        ("node: {waive: [cpu-limit, memory-limit], allow-source: 192.0.2.1}", "", "cpu-limit memory-limit"),
        ("node: {waive: [cpu-limit]}", "memory-limit", "memory-limit"),
        ("node: {waive: [cpu-limit], pol: 1}", "", ""),
    ],
)
def test_it_takes_only_waivers_from_the_config_file(config, variable, want, tmp_path):
    require_root()
    program()
    (tmp_path / "config.yaml").write_text(config)
    settings = {"SANDLOT_DATA": str(tmp_path), "SANDLOT_CONFIG": "config.yaml", "SANDLOT_WAIVE": variable}
    source = "import sandlot; print(*sandlot.Client().info().waivers or ())"
    printed = subprocess.check_output([sys.executable, "-c", source], env=os.environ | settings, cwd=tmp_path)
    assert printed.decode().strip() == want


@pytest.fixture
def no_node_yet(monkeypatch):
    monkeypatch.setattr(_local, "_node", None)


@pytest.mark.usefixtures("no_node_yet")
class TestRemedies:
    def test_no_program(self, monkeypatch, tmp_path):
        monkeypatch.setenv("SANDLOT_BIN", str(tmp_path / "none"))
        with pytest.raises(sandlot.ClientError, match="SANDLOT_BIN is"):
            sandlot.Client()
        monkeypatch.delenv("SANDLOT_BIN")
        monkeypatch.setenv("PATH", str(tmp_path))
        with pytest.raises(sandlot.ClientError, match="go build"):
            sandlot.Client()
        (tmp_path / "sandlot").symlink_to(program())
        assert _program.find_program() == str(tmp_path / "sandlot")

    def test_not_root(self, monkeypatch, tmp_path):
        monkeypatch.setattr(os, "geteuid", lambda: 1000)
        monkeypatch.delenv("SANDLOT_DATA", raising=False)
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
        monkeypatch.setenv("SANDLOT_NO_PULL", "perhaps")
        with pytest.raises(sandlot.PlatformError):
            sandlot.Client()
        assert "SANDLOT_NO_PULL must be" in (tmp_path / "sandlot/python/0/node.log").read_text()

    def test_not_linux(self, monkeypatch):
        with monkeypatch.context() as patch, pytest.raises(sandlot.ClientError, match="export SANDLOT_URL="):
            patch.setattr(sys, "platform", "darwin")
            _local.node_address()

    def test_no_key(self, node_env, monkeypatch):
        monkeypatch.delenv("SANDLOT_API_KEY")
        with pytest.raises(sandlot.ClientError, match="SANDLOT_API_KEY is not"):
            sandlot.Client()

    def test_a_node_that_fails_says_why(self, monkeypatch, tmp_path):
        require_root()
        monkeypatch.setenv("SANDLOT_DATA", str(tmp_path))
        monkeypatch.setenv("SANDLOT_NO_PULL", "perhaps")
        with pytest.raises(sandlot.PlatformError, match=f"(?s)SANDLOT_NO_PULL must be.*{program()} doctor"):
            sandlot.Client()
        (tmp_path / "config.yaml").write_text("node: {waiv: [cpu-limit]}")
        monkeypatch.setenv("SANDLOT_CONFIG", str(tmp_path / "config.yaml"))
        with pytest.raises(sandlot.PlatformError, match=r"no waivers from the config file: .*did you mean waive"):
            sandlot.Client()


def test_the_wheel_installs_and_runs_a_sandbox(tmp_path, monkeypatch):
    require_root()
    program()
    if subprocess.run([sys.executable, "-c", "import hatchling, pip"], capture_output=True).returncode:
        missing("needs hatchling and pip: run make python-tools")

    def build(name):
        command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / name]
        subprocess.run(command, cwd=PACKAGE_ROOT, check=True)
        return next((tmp_path / name).iterdir())

    assert build("pure").name.endswith("-py3-none-any.whl")
    monkeypatch.setenv("SANDLOT_WHEEL_BIN", str(BIN))
    monkeypatch.setenv("SANDLOT_WHEEL_PLATFORM", "linux/" + {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()])
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-compile", "--target"]
    subprocess.run([*install, tmp_path / "site", build("bundled")], check=True)
    assert (tmp_path / "site/sandlot/py.typed").exists()

    monkeypatch.delenv("SANDLOT_BIN")
    monkeypatch.setenv("SANDLOT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    source = "import sandlot as s; print(s.Sandbox.create().exec('echo hi').stdout, s._program.find_program())"
    printed = subprocess.check_output([sys.executable, "-c", source], cwd=tmp_path, text=True)
    assert printed.split() == ["hi", str(tmp_path / "site/sandlot/bin/sandlot")]
    command = [tmp_path / "site/bin/sandlot", "run", "-c", "echo from the command; exit 3"]
    ran = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (3, "from the command\n", "")
