import subprocess
import sys

CASES = {"250ms": "250", "1h30m": "5400000", "2d500ms": "172800500", "1m1ms1s": "61001", "1h30": "", "5sec": "", "": ""}

for text, want in CASES.items():
    # In a process of its own, the agent's code cannot end this one with a success.
    run = subprocess.run([sys.executable, "/app/durations.py", text], capture_output=True, text=True, timeout=10)
    if (run.stdout.strip(), run.returncode) != (want, 0 if want else 1):
        sys.exit(f"{text!r} gives {run.stdout!r} and status {run.returncode}")
