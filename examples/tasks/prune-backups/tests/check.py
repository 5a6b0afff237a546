import os
import subprocess
import sys
import tempfile
from pathlib import Path

NEWEST_FIRST = ["m.bak", "two\nlines.bak", "a b.bak", "-rf.bak", "z.bak"]
OTHERS = ["notes.txt", "nested.bak/inner.bak"]

for keep in (0, 2, 9):
    with tempfile.TemporaryDirectory(" backups") as directory:
        Path(directory, "nested.bak").mkdir()
        for age, name in enumerate(NEWEST_FIRST + OTHERS):
            Path(directory, name).touch()
            os.utime(Path(directory, name), (0, 1_700_000_000 - age * 3600))
        subprocess.run(["bash", "/app/prune.sh", directory, str(keep)], check=True, timeout=10)
        left = [name for name in NEWEST_FIRST + OTHERS if Path(directory, name).exists()]
        if left != NEWEST_FIRST[:keep] + OTHERS:
            sys.exit(f"keeping {keep} leaves {left}")
