"""No request holds up the others. These check where work is done; bench/stalls.py times it."""

import http.client
import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from harness import TIMEOUT, wait_until
from heavy_requests import HEAVY
from stalls import process_seconds


def processor_seconds(server):
    """Of the network's thread, which is the first, and of the whole process."""
    pid = server.process.pid
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9, process_seconds(pid)


@pytest.mark.parametrize("name", HEAVY)
def test_the_network_thread_only_moves_bytes(lagoon, name):
    with lagoon.serve(None, "--demo", "--no-cache-disk", "-c", 4096, "-t", 1) as server:
        before = processor_seconds(server)
        status, reply = server.request(*HEAVY[name](0.15))
        network, total = (now - then for now, then in zip(processor_seconds(server), before, strict=True))
    assert status in (200, 400), reply
    assert network < total / 5


@pytest.mark.parametrize(
    "framing",
    [
        "Content-Length: 17000000\r\nExpect: 100-continue\r\n\r\n",
        "Content-Length: 17000000\r\n\r\n{",
        f"Transfer-Encoding: chunked\r\n\r\n{17000000:x}\r\n{{",
    ],
    ids=["expect", "length", "chunked"],
)
def test_a_body_past_the_limit_is_refused_before_it_is_sent(demo, framing):
    with socket.create_connection(("127.0.0.1", demo.port), timeout=TIMEOUT / 30) as connection:
        connection.sendall(f"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\n{framing}".encode())
        with http.client.HTTPResponse(connection) as reply:
            reply.begin()
            assert (reply.status, "16 MiB" in json.load(reply)["error"]["message"]) == (413, True)
    assert demo.ok("/health")


def test_a_body_within_the_limit_is_asked_for(demo):
    head = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 16\r\nExpect: 100-continue\r\n\r\n"
    with socket.create_connection(("127.0.0.1", demo.port), timeout=TIMEOUT) as connection:
        connection.sendall(head)
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b'{"content": "a"}')
        assert connection.recv(100).startswith(b"HTTP/1.1 200 ")


def test_slots_are_saved_and_restored_beside_replies_that_need_their_room(lagoon, tmp_path):
    """The saved slot takes most of the context. Some clients hang up while it is lent."""
    options = (
        "--demo",
        "-c",
        1500,
        "-np",
        2,
        "--cache-ram",
        0,
        "--no-cache-disk",
        "--slot-save-path",
        tmp_path,
    )
    prompt = random.Random(1).choices(range(70, 1000), k=1200)
    with lagoon.serve(None, *options) as server, ThreadPoolExecutor(2) as aside:

        def complete(tokens, count, **fields):
            body = {"prompt": tokens, "n_predict": count, "n_probs": 3, "temperature": 0, "ignore_eos": True}
            reply = server.ok("/completion", body | fields)
            return reply["timings"]["cache_n"], reply["completion_probabilities"]

        def generate():
            return [complete(prompt[-50:], 300, cache_prompt=False) for _ in range(3)]

        alone, (_, expected) = generate()[0], complete([*prompt, 99], 2, cache_prompt=False)
        complete(prompt, 1, id_slot=0)
        server.ok("/slots/0?action=save", {"filename": "x"})
        replies, chance = [aside.submit(generate) for _ in range(2)], random.Random(2)
        while not all(one.done() for one in replies):
            action, name = chance.choice([("restore", "x"), ("save", "y")])
            with closing(
                server.send(f"/slots/{chance.randrange(2)}?action={action}", {"filename": name})
            ) as sent:
                if chance.random() < 0.7:
                    reply = sent.getresponse()
                    assert reply.status == 200 or b"no room" in reply.read()
        assert [one.result() for one in replies] == [[alone] * 3] * 2
        wait_until(lambda: server.request("/slots/0?action=restore", {"filename": "x"})[0] == 200)
        assert complete([*prompt, 99], 2)[1] == expected
