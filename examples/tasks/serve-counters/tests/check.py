import os
import sys
from http.client import HTTPConnection


def ask(method: str, path: str) -> str:
    connection = HTTPConnection("127.0.0.1", 8000, timeout=10)
    connection.request(method, path)
    reply = connection.getresponse()
    return reply.read().decode().strip() if reply.status // 100 == 2 else f"status {reply.status}"


# New names, so that a second grading of one server agrees with the first.
a, b = (f"/{os.urandom(8).hex()}" for _ in range(2))
answers = [ask("GET", a), ask("POST", a), ask("POST", a), ask("POST", b), ask("GET", a), ask("GET", b)]
if answers != ["status 404", "1", "2", "1", "2", "1"]:
    sys.exit(f"wrong answers: {answers}")
