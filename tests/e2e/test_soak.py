"""Many clients at once, well and badly behaved. LAGOON_SOAK_SECONDS sets the length."""

import json
import os
import random
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from harness import wait_until
from protocol_clients import PATHS, answer_in, body_for

SECONDS = float(os.environ.get("LAGOON_SOAK_SECONDS", 12))
CLIENTS, ROUNDS, CONTEXT = 32, 4, 2048
CITIES = ["Paris", "Lisbon", "Oslo", "Lima", "Tokyo"]


def question(chance):
    path = chance.choice(PATHS)
    text = chance.choice(
        ["Hello", f"What is the weather in {chance.choice(CITIES)}?", str(chance.getrandbits(400))]
    )
    return path, body_for(path, text, stream=chance.random() < 0.6)


def ask(server, chance, pause=0.0):
    with closing(server.send(*question(chance))) as connection:
        reply, data = connection.getresponse(), b""
        while piece := reply.read(2048):
            data += piece
            time.sleep(pause)
    assert reply.status == 200, data
    assert answer_in(data), data


def read_slowly(server, chance):
    ask(server, chance, pause=0.02)


def hang_up(server, chance):
    with closing(server.send(*question(chance))):
        time.sleep(chance.random() / 5)


def overflow(server, chance):
    path = chance.choice(PATHS)
    status, reply = server.request(path, body_for(path, "7" * CONTEXT))
    assert (status, "too long" in reply["error"]["message"]) == (400, True)


def send_broken_json(server, chance):
    path, body = question(chance)
    text = json.dumps(body).encode()
    assert server.request(path, text[: chance.randrange(len(text))])[0] == 400


def send_broken_http(server, chance):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(
            chance.choice(
                [chance.randbytes(200), b"POST /v1/messages HTTP/1.1\r\nContent-Length: 99\r\n\r\n{"]
            )
        )


def look(server, chance):
    server.ok(chance.choice(["/health", "/status", "/slots", "/props"]))


BEHAVIOURS = [ask, ask, ask, read_slowly, hang_up, overflow, send_broken_json, send_broken_http, look]


def client(server, seed):
    chance, done, end = random.Random(seed), Counter(), time.monotonic() + SECONDS / ROUNDS
    while time.monotonic() < end:
        behave = chance.choice(BEHAVIOURS)
        behave(server, chance)
        done[behave.__name__] += 1
    return done


def test_a_crowd_leaves_memory_and_descriptors_flat(lagoon, tmp_path):
    options = (
        "--demo",
        "--demo-draft",
        "-c",
        CONTEXT,
        "--cache-ram",
        4,
        "--cache-disk",
        32,
        "--cache-dir",
        tmp_path,
    )
    with lagoon.serve(None, *options) as server, ThreadPoolExecutor(CLIENTS) as crowd:

        def descriptors():
            return len(os.listdir(f"/proc/{server.process.pid}/fd"))

        at_rest, memory, done = descriptors(), [], Counter()
        for number in range(ROUNDS):
            done = sum(
                crowd.map(client, [server] * CLIENTS, range(number * CLIENTS, (number + 1) * CLIENTS)), done
            )
            wait_until(lambda: descriptors() <= at_rest)
            memory.append(server.resident_mib())
        print(f"{dict(done)}; MiB after each round: {memory}; descriptors: {at_rest}")
        assert len(done) == len(set(BEHAVIOURS))
        assert lagoon.sanitized or memory[-1] < memory[1] + 16, "a sanitizer holds freed memory back"
