"""Starting a llama-server, or anything with its options, and timing requests to it."""

import http.client
import json
import random
import shlex
import socket
import string
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class Server:
    def __init__(self, port: int) -> None:
        self.port = port
        self.pid = 0

    def send(self, path: str, body: Any = None) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=3600)
        connection.request(
            "GET" if body is None else "POST",
            path,
            body if body is None or isinstance(body, bytes) else json.dumps(body),
            {"Content-Type": "application/json"},
        )
        return connection.getresponse()

    def post(self, path: str, body: Any) -> Any:
        reply = self.send(path, body)
        return json.load(reply) if reply.status == 200 else sys.exit(reply.read().decode())

    def chat(self, body: dict[str, Any]) -> tuple[float, str]:
        """Seconds to the first text, and all of it."""
        started, first, text = time.monotonic(), 0.0, ""
        for line in self.send("/v1/chat/completions", body | {"stream": True}):
            for choice in json.loads(line[6:]).get("choices", []) if line.startswith(b"data: {") else []:
                text += choice["delta"].get("content") or ""
                first = first or (time.monotonic() if text else 0)
        return (first or time.monotonic()) - started, text

    def is_ready(self) -> bool:
        with suppress(OSError):
            return self.send("/health").status == 200
        return False

    def text_of(self, tokens: int, seed: int) -> str:
        """Random words, about so many tokens long."""
        chance = random.Random(seed)
        words = [
            "".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 8))) for _ in range(tokens)
        ]
        counted = len(self.post("/tokenize", {"content": " ".join(words)})["tokens"])
        return " ".join(words[: tokens * tokens // counted])


@contextmanager
def serving(command: str, *options: str) -> Iterator[Server]:
    """Ends it as a model switcher does."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Server(free.getsockname()[1])
    words = [*shlex.split(command), *options, "--port", str(server.port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        server.pid = process.pid
        try:
            while not server.is_ready():
                if process.poll() is not None:
                    sys.exit(f"{shlex.join(words)} ended before it was ready")
                time.sleep(0.01)
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
