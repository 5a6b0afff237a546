"""Usage: run.py SANDBOX CODE. Runs an example among the names that the manual takes for granted."""

import ast
import asyncio
import sys

import sandlot


def main() -> None:
    sandbox, source = sys.argv[1:]
    code = compile(source, "example", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    with sandlot.Client() as client:
        names = {"sandlot": sandlot, "client": client, "box": client.get(sandbox)}
        if waiting := eval(code, names):
            asyncio.run(waiting)


main()
