"""A conversation writes at most 1.5 times its global KV, plus a window snapshot for each turn."""

import re
import time
from dataclasses import replace
from pathlib import Path

import pytest

from harness import digits, settle, user
from random_model import SHAPES, random_model

# One global layer to three with a window, and a window of eight pages, as in S 2.1.
SHAPE = replace(SHAPES["small-s"], layers=4, window=512, heads=(2, 2), dense_width=256, experts_used=1)
TOKEN_BYTES = 2 * 2 * 128 * SHAPE.kv_heads  # in one layer
SNAPSHOT_BYTES = 3 * SHAPE.window * TOKEN_BYTES


@pytest.fixture(scope="module")
def model(folder):
    return random_model(SHAPE, "q8_0").write(folder / "wide-window.gguf")


@pytest.fixture
def serve(lagoon, model, tmp_path):
    options = ("--cache-dir", tmp_path, "--metrics", "--rope-scale", 128, "-c", 16384)
    return lambda *more: lagoon.serve(model, *options, *more)


def bytes_written(server):
    """By the cache's writer, which is the thread that writes most, whether or not the files are left."""
    threads = Path(f"/proc/{server.process.pid}/task")
    return max(int(re.search(r"wchar: (\d+)", io.read_text())[1]) for io in threads.glob("*/io"))


def converse(server, histories, turns, length):
    """Returns the tokens of all conversations."""
    for turn in range(turns):
        tokens = 0
        for number, history in enumerate(histories):
            history.append(user(digits(f"{number} {len(history)} {turn}", length)))
            reply = server.chat(history, max_tokens=4, logit_bias={str(i): False for i in range(70)})
            history.append(reply["choices"][0]["message"])
            tokens += reply["usage"]["total_tokens"]
            settle(server)
    return tokens


@pytest.mark.parametrize(
    ("conversations", "turns", "length", "options"),
    [
        (1, 24, 120, []),
        (1, 24, 120, ["--cache-disk", 5]),
        (1, 5, 900, ["--cache-disk", 5]),
        (1, 5, 900, ["--cache-disk", 5, "--cache-ram", 0]),
        (3, 5, 500, ["--cache-disk", 6, "-np", 1]),
        (1, 1, 5000, ["--cache-disk", 4]),
    ],
)
def test_what_a_conversation_writes(serve, conversations, turns, length, options):
    with serve(*options) as server:
        tokens = converse(server, [[] for _ in range(conversations)], turns, length)
        written, global_bytes = bytes_written(server), tokens * TOKEN_BYTES
    allowed = 1.5 * global_bytes + conversations * turns * SNAPSHOT_BYTES
    print(
        f"{written / 2**20:.1f} MiB written, {allowed / 2**20:.1f} allowed, {global_bytes / 2**20:.1f} global"
    )
    assert global_bytes / 4 < written <= allowed


@pytest.mark.parametrize("budget", [-1, 5])
def test_what_is_written_is_enough_to_go_on_after_a_restart(serve, budget):
    """The smaller cache is full before the conversation begins, and has just enough room for it."""
    history = []
    with serve("--cache-disk", budget) as server:
        converse(server, [[]], 2, 700)
        time.sleep(1.1)  # a snapshot ranks a second behind its global pages
        tokens = converse(server, [history], 10, 210)
    with serve("--cache-disk", budget) as server:
        assert server.chat([*history, user("1")], max_tokens=1)["timings"]["cache_n"] >= tokens - 64
