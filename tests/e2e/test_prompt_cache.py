"""The prompt cache: how much it saves, and that what it restores is exact."""

import json
import os
import random
import resource
import shutil
import stat
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from harness import digits, settle, user
from model_file import Tensor
from random_model import SHAPES, random_model

SHAPE = replace(SHAPES["small-s"], layers=3)


@pytest.fixture(scope="module")
def model(folder):
    return random_model(SHAPE, "q8_0").write(folder / "cached.gguf")


@pytest.fixture
def serve(lagoon, model, tmp_path):
    @contextmanager
    def start(*arguments, file=model, kill=False):
        with lagoon.serve(
            file,
            "--cache-dir",
            tmp_path / "cache",
            "--metrics",
            *arguments,
            expected_status=-9 if kill else 0,
        ) as server:
            yield server
            if kill:
                settle(server)
                server.process.kill()

    return start


def numbers(seed, length):
    return random.Random(seed).choices(range(70, SHAPE.vocabulary), k=length)


def probe(server, prompt, **fields):
    """What was reused, and the exact logprobs of three more tokens."""
    reply = server.ok(
        "/completion",
        {"prompt": prompt, "n_predict": 3, "n_probs": 8, "temperature": 0, "ignore_eos": True} | fields,
    )
    assert reply["timings"]["cache_n"] + reply["timings"]["prompt_n"] == len(prompt)
    return reply["timings"]["cache_n"], reply["completion_probabilities"]


def entries(tmp_path):
    return sorted(path for path in (tmp_path / "cache").glob("*/*") if len(path.name) == 32)


class Agent:
    """Checks each request against the longest start that it shares with any before it."""

    def __init__(self):
        self.seen = []

    def ask(self, server, messages):
        body = {
            "messages": messages,
            "max_tokens": 30,
            "temperature": 0,
            "logit_bias": {str(i): False for i in range(70)},
        }
        prompt = server.ok("/apply-template", body)["prompt"]
        reply = server.ok("/v1/chat/completions", body)
        tail = len(prompt) - max((len(os.path.commonprefix([prompt, old])) for old in self.seen), default=0)
        assert reply["timings"]["prompt_n"] <= tail + 64, "no character of the tail is more than a token"
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == reply["timings"]["cache_n"]
        answered = [*messages, reply["choices"][0]["message"]]
        self.seen += [
            prompt,
            server.ok("/apply-template", body | {"messages": answered, "add_generation_prompt": False})[
                "prompt"
            ][:-14],
        ]
        return answered


@pytest.mark.parametrize(
    "options", [["-np", 1], ["-np", 1, "--cache-ram", 0], [], ["-np", 1, "-dev", "CPU", "-ngl", 3]]
)
def test_only_the_changed_tail_is_computed(lagoon, serve, options):
    if "-dev" in options and not lagoon.ggml:
        pytest.skip("this build has no ggml")
    agent, system = Agent(), {"role": "system", "content": digits(0, 400)}
    with serve(*options) as server:
        history = [system]
        for turn in range(6):
            history = agent.ask(server, [*history, user(digits(turn + 1, 150 + 23 * turn))])
        agent.ask(server, history[:-1])
        agent.ask(server, [*history[:-2], user("a" + digits(20, 40))])
        agent.ask(server, [*history[:3], user("b" + digits(21, 40))])
        agent.ask(server, [system, user("c")])
        agent.ask(server, [{"role": "system", "content": "A side task."}, user(digits(22, 300))])
        history = agent.ask(server, [*history, user("d")])
        assert "new from token" in "".join(server.log)
    with serve(*options, kill=True) as server:
        history = agent.ask(server, [*history, user(digits(23, 200))])
        assert server.wait_for_log("from disk")
    with serve(*options) as server:
        agent.ask(server, history[:-1])
        agent.ask(server, [*history[:5], user("e")])


def test_a_reply_matches_although_its_text_would_tokenize_otherwise(serve):
    with serve() as server:
        first = server.chat(
            [user("1")], max_tokens=200, seed=1, logit_bias={str(i): False for i in range(70)}
        )
        said = first["choices"][0]["message"]
        assert len(server.ok("/tokenize", {"content": said["content"]})["tokens"]) != 200
        second = server.chat([user("1"), said, user("2")], max_tokens=1)
        assert second["timings"]["cache_n"] == first["usage"]["total_tokens"] - 1


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (1, ["-np", 1, "--cache-ram", 2, "--cache-disk", 8]),
        (2, ["-np", 3, "--cache-ram", 0, "-ctk", "q8_0", "-ctv", "q4_0"]),
        (3, ["-np", 2, "--cache-ram", 5, "--no-cache-disk", "-ub", 100]),
    ],
)
def test_any_restore_gives_the_bits_of_a_cold_run(serve, tmp_path, seed, options):
    chance, prompts, reused = random.Random(seed), [numbers(seed, 700)], 0
    with serve(*options, "--no-cache-disk", "--no-cache-prompt") as cold:
        for restart in range(3):
            with serve(*options, "-c", 1536, kill=restart == 1) as server:
                for _ in range(10):
                    old = chance.choice(prompts[-6:])
                    kept = chance.choice(
                        [len(old), len(old), chance.randrange(len(old)), len(old) // 64 * 64]
                    )
                    prompts.append(
                        (old[:kept] + numbers(chance.random(), chance.choice([0, 1, 30, 200])) + [99])[:1100]
                    )
                    cached, logprobs = probe(server, prompts[-1])
                    assert probe(cold, prompts[-1]) == (0, logprobs)
                    reused += cached
            for path in chance.sample(entries(tmp_path), min(2, len(entries(tmp_path)))):
                chance.choice(
                    [path.unlink, lambda path=path: path.write_bytes(path.read_bytes()[:-9] + b"corrupted")]
                )()
    assert reused > 0.4 * sum(map(len, prompts))


def test_a_cancelled_prompt_keeps_what_it_computed(serve):
    prompt = numbers(1, 30000)
    with serve("-np", 1, "--rope-scale", 512, "-ub", 128) as server:
        connection = server.send("/completion", {"prompt": prompt, "stream": True, "return_progress": True})
        stream = connection.getresponse()
        while json.loads(stream.readline()[6:] + stream.readline())["prompt_progress"]["processed"] < 300:
            pass
        stream.close()
        connection.close()
        done = int(server.wait_for_log(r"cancelled; prompt 0 cached \+ (\d+)")[1])
        probe(server, numbers(2, 300))
        assert probe(server, prompt[: done + 10])[0] == done


def test_snapshots_are_thinned_and_the_conversation_goes_on(serve, tmp_path):
    """The budget has room for the global pages, and for few of the window's."""
    with serve("-np", 1, "--cache-ram", 0, "--cache-disk", 5) as server:
        history, agent = [{"role": "system", "content": digits(0, 200)}], Agent()
        for turn in range(14):
            history = agent.ask(server, [*history, user(digits(turn + 1, 130))])
            probe(server, [2, 100 + turn])
            settle(server)
            assert sum(path.stat().st_size for path in entries(tmp_path)) <= 5 * 2**20
        agent.ask(server, [history[0], user("new")])
        edits = [
            server.chat([*history[:kept], user("x")], max_tokens=1, cache_prompt=True)["timings"]
            for kept in range(27, 2, -2)
        ]
        assert edits[0]["prompt_n"] < 100 < max(edit["prompt_n"] for edit in edits)
        assert all(edit["cache_n"] >= 192 for edit in edits)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:],
        lambda data: data[:8] + b"\x09" + data[9:],
    ],
)
def test_damaged_entries_cost_only_time_and_are_replaced(serve, tmp_path, damage):
    prompt = numbers(1, 300)
    with serve() as server:
        _, logprobs = probe(server, prompt)
    for path in entries(tmp_path):
        path.write_bytes(damage(path.read_bytes()))
    for expected in (0, 256):
        with serve() as server:
            assert probe(server, prompt) == (expected, logprobs)


def test_entries_belong_to_their_weights_and_settings(serve, tmp_path):
    prompt, weights = numbers(1, 300), random_model(SHAPE, "q8_0")
    file = weights.write(tmp_path / "same name.gguf")
    for options, expected in [
        ([], 0),
        (["-np", 2, "-c", 999, "-ub", 50], 256),
        (["-ctk", "q8_0"], 0),
        (["-ctv", "q8_0"], 0),
        (["--rope-scale", 8], 0),
        (["--no-cache-disk"], 0),
    ]:
        with serve(*options, file=file) as server:
            assert probe(server, prompt)[0] == expected
    times = file.stat()
    weights.tensors["blk.0.attn_k.weight"].data[5] ^= 1
    os.utime(weights.write(file), ns=(times.st_atime_ns, times.st_mtime_ns))
    with serve(file=file) as server:
        assert probe(server, prompt)[0] == 0


def test_the_folder_is_private_shared_listed_and_cleared(lagoon, serve, model, tmp_path):
    def listing(*action):
        return json.loads(lagoon.ok("cache", *action, "--cache-dir", tmp_path / "cache", "-o", "json").stdout)

    with serve() as first, serve("--cache-ram", 0, "-np", 1) as second:
        _, logprobs = probe(first, numbers(1, 300))
        probe(first, numbers(2, 300), cache_prompt=False)
        settle(first)
        assert probe(second, numbers(1, 300)) == (256, logprobs)
        assert probe(second, numbers(2, 300))[0] == 0
        settle(second)
        assert {
            stat.S_IMODE(path.stat().st_mode)
            for path in [tmp_path / "cache", *(tmp_path / "cache").rglob("*")]
        } == {0o700, 0o600}
        (listed,) = listing()["models"]
        assert (listed["model"].startswith(str(model)), listed["entries"]) == (True, len(entries(tmp_path)))
        assert str(model) in lagoon.ok("cache", "--cache-dir", tmp_path / "cache").stdout
        (tmp_path / "cache/notes.txt").write_text("mine")
        assert (listing("clear")["bytes"], [path.name for path in (tmp_path / "cache").iterdir()]) == (
            0,
            ["notes.txt"],
        )
        assert probe(second, numbers(1, 300)) == (0, logprobs)
        settle(second)
        assert entries(tmp_path)


def test_a_disk_that_takes_nothing_costs_only_time(lagoon, serve, model, tmp_path):
    (tmp_path / "file").touch()
    with lagoon.serve(model, "--cache-dir", tmp_path / "file/x") as server:
        _, logprobs = probe(server, numbers(1, 300))
        assert "will not use the disk" in "".join(server.log)
    with serve("-np", 1) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (5000, 5000))
        probe(server, numbers(1, 300))
        server.wait_for_log("cannot write to disk.*File too large")
        probe(server, numbers(2, 300))
        assert probe(server, numbers(1, 300)) == (256, logprobs)
    assert [path.name for path in (tmp_path / "cache").glob("*/*")] == ["about"]


def test_nothing_of_a_reply_that_gave_nan_is_kept(serve, tmp_path):
    weights = random_model(SHAPE, "q8_0")
    weights.tensors["blk.0.attn_k_norm.weight"] = Tensor.of(np.full(128, np.nan))
    with serve("-ub", 64, file=weights.write(tmp_path / "nan.gguf")) as server:
        assert server.request("/completion", {"prompt": numbers(1, 300)})[0] == 500
    assert entries(tmp_path) == []


def test_slots_are_saved_and_restored(serve, model, tmp_path):
    prompt, options = numbers(1, 333), ("--slot-save-path", tmp_path / "slots", "--no-cache-disk")
    with serve(*options) as server:
        probe(server, prompt, id_slot=2, n_predict=1)
        saved = server.ok("/slots/2?action=save", {"filename": "é 1.bin"})
        assert (saved["n_saved"], saved["n_written"]) == (333, (tmp_path / "slots/é 1.bin").stat().st_size)
        assert server.request("/slots/2?action=%65rase", method="POST") == (
            200,
            {"id_slot": 2, "n_erased": 333},
        )
        _, logprobs = probe(server, [*prompt, 99], cache_prompt=False)
        for path, name in [
            ("/slots/0?action=save", "../x"),
            ("/slots/9?action=save", "x"),
            ("/slots/0?action=eat", "x"),
            ("/slots/0?action=restore", "absent"),
        ]:
            assert server.request(path, {"filename": name})[0] == 400
    whole = (tmp_path / "slots/é 1.bin").read_bytes()
    (tmp_path / "slots/cut").write_bytes(whole[:-40])
    (tmp_path / "slots/bad").write_bytes(whole[:5000] + b"oops" + whole[5004:])
    with serve(*options, file=shutil.copy(model, tmp_path / "copy.gguf")) as server:
        assert server.ok("/slots/0?action=restore", {"filename": "é 1.bin"})["n_restored"] == 333
        for name, cause in [("cut", "cut short"), ("bad", "damaged")]:
            assert (
                cause in server.request("/slots/0?action=restore", {"filename": name})[1]["error"]["message"]
            )
        assert probe(server, [*prompt, 99]) == (333, logprobs)
    with serve(*options, "-ctk", "q8_0") as server:
        assert (
            "KV types"
            in server.request("/slots/0?action=restore", {"filename": "é 1.bin"})[1]["error"]["message"]
        )
