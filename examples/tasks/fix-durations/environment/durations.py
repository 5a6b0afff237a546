"""Prints a duration such as 1h30m in milliseconds."""

import re
import sys

MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
PART = r"([0-9]+)(d|h|m|s|ms)"


def parse(text: str) -> int:
    if not re.match(f"({PART})+", text):
        raise ValueError(f"not a duration: {text!r}")
    return sum(int(count) * MILLISECONDS[unit] for count, unit in re.findall(PART, text))


if __name__ == "__main__":
    try:
        print(parse(sys.argv[1]))
    except ValueError as error:
        sys.exit(str(error))
