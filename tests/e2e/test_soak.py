"""Many clients on two keys, well and badly behaved, with a full cache. LAGOON_SOAK_SECONDS sets the length.

A reply must be the one that a second server gives, which has no cache, no drafts and one request at a time.
"""

import json
import os
import random
import re
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

from harness import HELLO, Server, wait_until
from heavy_requests import HEAVY
from protocol_clients import PATHS, answer_in, body_for

SECONDS = float(os.environ.get("LAGOON_SOAK_SECONDS", 12))
CLIENTS, HEAVY_CLIENTS, CONTEXT, DISK_MIB = 32, 2, 2048, 8
ROUNDS = 4 if SECONDS < 100 else 10
HEAVIEST = min(SECONDS / 600, 1)
KEYS = ["first", "second"]
CITIES = ["Paris", "Lisbon", "Oslo", "Lima", "Tokyo"]


class Client(NamedTuple):
    server: Server
    stranger: Server  # the same, with the other key
    reference: Server
    chance: random.Random


def question(chance):
    path = chance.choice(PATHS)
    text = chance.choice(
        ["Hello", f"What is the weather in {chance.choice(CITIES)}?", str(chance.getrandbits(400))]
    )
    name = f"model-{chance.getrandbits(60)}"  # a reply repeats it
    return path, body_for(path, text, stream=chance.random() < 0.6, temperature=0, model=name)


def read_reply(server, path, body, pause=0.0):
    with closing(server.send(path, body)) as connection:
        reply, data = connection.getresponse(), b""
        while piece := reply.read(2048):
            data += piece
            time.sleep(pause)
    assert reply.status == 200, data
    assert set(re.findall(r"model-\d+", data.decode())) == {body["model"]}
    return answer_in(data)


def ask(me, pause=0.0):
    path, body = question(me.chance)
    answer = read_reply(me.server, path, body, pause)
    assert answer
    assert answer == read_reply(me.reference, path, body)


def read_slowly(me):
    ask(me, pause=0.02)


def complete(server, prompt):
    reply = server.ok("/completion", {"prompt": prompt, "n_predict": 3, "n_probs": 4, "temperature": 0})
    return reply["timings"]["cache_n"], reply["completion_probabilities"]


def branch_from_a_shared_prompt(me):
    """Both keys have these starts, so pages are found, evicted and written again all the time."""
    start = random.Random(me.chance.randrange(12)).choices(range(70, 1000), k=600)
    prompt = start[: me.chance.randrange(600)] + me.chance.choices(range(70, 1000), k=40)
    assert complete(me.server, prompt)[1] == complete(me.reference, prompt)[1]


def look_for_another_s_prompt(me):
    prompt = me.chance.choices(range(70, 1000), k=140)
    (_, own), (cached, other) = complete(me.server, prompt), complete(me.stranger, prompt)
    assert cached < 4, "a few tokens can be alike by chance"
    assert own == other


def look_for_another_s_reasoning(me):
    history = [{"role": "system", "content": f"You are assistant {me.chance.getrandbits(60)}."}, *HELLO]
    said = me.server.chat(history, temperature=0, max_tokens=600)["choices"][0]["message"]
    thought, body = said.pop("reasoning_content"), {"messages": [*history, said, *HELLO]}
    own, other = (one.ok("/apply-template", body)["prompt"] for one in (me.server, me.stranger))
    assert (thought in own, other) == (True, me.reference.ok("/apply-template", body)["prompt"])


def hang_up(me):
    with closing(me.server.send(*question(me.chance))):
        time.sleep(me.chance.random() / 5)


def overflow(me):
    path = me.chance.choice(PATHS)
    status, reply = me.server.request(path, body_for(path, "7" * CONTEXT))
    assert (status, "too long" in reply["error"]["message"]) == (400, True)


def send_broken_json(me):
    path, body = question(me.chance)
    text = json.dumps(body).encode()
    assert me.server.request(path, text[: me.chance.randrange(len(text))])[0] == 400


def send_broken_http(me):
    head = b"POST /v1/messages HTTP/1.1\r\nContent-Length: %d\r\n\r\n{"
    with socket.create_connection(("127.0.0.1", me.server.port)) as connection:
        connection.sendall(me.chance.choice([me.chance.randbytes(200), head % 99, head % 10**8]))


def look(me):
    me.server.ok(me.chance.choice(["/health", "/status", "/slots", "/props"]))


def move_a_slot(me):
    action = me.chance.choice(["save", "restore", "erase"])
    status, reply = me.server.request(f"/slots/{me.chance.randrange(4)}?action={action}", {"filename": "x"})
    assert status == 200 or re.search(
        "of this key's|no room|No such file|has changed", reply["error"]["message"]
    )


def send_a_heavy_request(me):
    request = me.chance.choice(list(HEAVY.values()))(HEAVIEST * me.chance.uniform(0.1, 1))
    with closing(me.server.send(*request)) as connection:
        if me.chance.random() < 0.8:
            reply = connection.getresponse()
            assert (reply.status, reply.read()[-1:]) in [(200, b"}"), (400, b"}")]


BEHAVIOURS = [ask, ask, read_slowly, hang_up, overflow, send_broken_json, send_broken_http, look, move_a_slot]
BEHAVIOURS += [branch_from_a_shared_prompt, look_for_another_s_prompt, look_for_another_s_reasoning]


def run_client(server, reference, seed):
    me = Client(*(server.with_key(KEYS[(seed + i) % 2]) for i in (0, 1)), reference, random.Random(seed))
    done, end = Counter(), time.monotonic() + SECONDS / ROUNDS
    while time.monotonic() < end:
        behave = send_a_heavy_request if seed % CLIENTS < HEAVY_CLIENTS else me.chance.choice(BEHAVIOURS)
        behave(me)
        done[behave.__name__] += 1
    return done


def test_a_crowd_gets_its_own_replies_and_leaves_memory_and_descriptors_flat(lagoon, tmp_path):
    model = ("--demo", "-c", CONTEXT, "-t", 1)
    options = ("--demo-draft", "--api-key", ",".join(KEYS), "--slot-save-path", tmp_path / "slots")
    cache = ("--cache-ram", 4, "--cache-disk", DISK_MIB, "--cache-dir", tmp_path / "cache")
    plain = ("-np", 1, "--no-cache-prompt", "--no-cache-disk", "--spec-type", "none")
    with (
        lagoon.serve(None, *model, *options, *cache) as server,
        lagoon.serve(None, *model, *plain) as reference,
        ThreadPoolExecutor(CLIENTS) as crowd,
    ):

        def descriptors_and_threads():
            return [len(os.listdir(f"/proc/{server.process.pid}/{kind}")) for kind in ("fd", "task")]

        at_rest, memory, done = descriptors_and_threads(), [], Counter()
        for number in range(ROUNDS):
            seeds = range(number * CLIENTS, (number + 1) * CLIENTS)
            done = sum(crowd.map(lambda seed: run_client(server, reference, seed), seeds), done)
            wait_until(lambda: descriptors_and_threads() == at_rest)
            memory.append(round(server.resident_mib()))
        print(f"{dict(done)}; MiB after each round: {memory}; descriptors and threads: {at_rest}")
    assert len(done) == len(set(BEHAVIOURS)) + 1
    assert lagoon.sanitized or memory[-1] < memory[1] + 16, "a sanitizer holds freed memory back"
    stored = sum(path.stat().st_size for path in tmp_path.glob("cache/*/*")) / 2**20
    assert lagoon.sanitized or DISK_MIB * 0.8 < stored < DISK_MIB + 0.01
