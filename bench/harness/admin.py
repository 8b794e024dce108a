"""A client of the admin API that is light enough to keep the server busy."""
import json
import selectors
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .figures import Failure


def request(method: str, path: str, body: object = None) -> bytes:
    content = b"" if body is None else json.dumps(body).encode()
    return f"{method} {path} HTTP/1.1\r\nHost: admin\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content


class Admin:
    """One connection."""

    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.input = self.socket.makefile("rb")

    def receive(self) -> bytes:
        status, length = self.input.readline(), 0
        while (line := self.input.readline()).strip():
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        body = self.input.read(length)
        if not status.startswith(b"HTTP/1.1 2"):
            raise Failure(f"the admin API answered {status!r} {body!r}")
        return body

    def call(self, method: str, path: str, body: object = None) -> Any:
        self.socket.sendall(request(method, path, body))
        return json.loads(self.receive())


def call_concurrently(callers: list[Admin], requests: Sequence[bytes]) -> tuple[float, list[bytes]]:
    """Each caller waits for its answer before it asks again. Returns the seconds taken, and the answers."""
    unsent = iter(requests)
    answers: list[bytes] = []
    start = time.monotonic()
    with selectors.DefaultSelector() as selector:
        for caller in callers:
            selector.register(caller.socket, selectors.EVENT_READ, caller)
            caller.socket.sendall(next(unsent, b""))
        while len(answers) < len(requests):
            for key, _ in selector.select():
                answers.append(key.data.receive())
                key.data.socket.sendall(next(unsent, b""))
    return time.monotonic() - start, answers
