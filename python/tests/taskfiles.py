"""Tasks for tests, and a way to lose their sandboxes."""

import contextlib
import os
import re
import signal
from pathlib import Path

from conftest import eventually

ON_HOST = '[environment]\ndocker_image = "host"\nnetwork_mode = "no-network"\nworkdir = "/app"\n'

# It gives the number in /app/score, or 0. Any other text there is no verdict.
TEST = "#!/bin/sh\necho hidden-words\n(cat /app/score || echo 0) >/logs/verifier/reward.txt\n"


def write_task(directory, toml=ON_HOST, test=TEST):
    files = {
        "task.toml": toml,
        "instruction.md": "Score 1.\n",
        "tests/test.sh": test,
        "solution/solve.sh": "#!/bin/sh\necho 1 >/app/score; echo résolu\n",
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    return directory


def lose(box):
    """Kill a sandbox's guest from the host, which is the platform's fault."""
    namespace = box.exec("readlink /proc/self/ns/pid").stdout.strip()
    assert namespace != os.readlink("/proc/self/ns/pid")
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended
            is_first = re.search(r"^NSpid:.*\t1$", (process / "status").read_text(), re.MULTILINE)
            if is_first and os.readlink(process / "ns/pid") == namespace:
                os.kill(int(process.name), signal.SIGKILL)
    eventually("the node sees the loss", lambda: box.refresh().state == "lost")
