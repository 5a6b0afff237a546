import json
import sys
from pathlib import Path

totals = json.loads(Path("/app/totals.json").read_text())
if totals != {"ada@example.com": 2056, "grace@example.com": 200010, "linus@example.com": 1685}:
    sys.exit(f"wrong totals: {totals}")
