import csv
import json
from collections import Counter
from decimal import Decimal
from pathlib import Path

rows = csv.DictReader(Path("/app/orders.csv").read_text().splitlines())
latest = {row["order"]: row for row in sorted(rows, key=lambda row: row["changed"])}
totals: "Counter[str]" = Counter()
for row in latest.values():
    if row["status"].lower() == "paid":
        totals[row["customer"].strip().lower()] += int(Decimal(row["amount"].lstrip("$").replace(",", "")) * 100)
Path("/app/totals.json").write_text(json.dumps(totals))
