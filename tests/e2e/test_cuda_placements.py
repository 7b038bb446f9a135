"""Models on emulated cards, whole or shared with the CPU: answers, drafts, caches and memory."""

import json
import re
import socket
from dataclasses import replace

import numpy as np
import pytest

from draft_file import DRAFT_SHAPES, draft_file, random_draft
from emulated_card import TINY, waits
from golden_cases import CASES
from harness import assert_close, logprobs, tool, user
from random_model import SHAPES, random_model

# A cache of 1 MiB holds 7 of the tiny model's 8 experts.
PLACEMENTS = {
    "whole": [],
    "no cache": ["--cpu-moe", "--moe-cache-mib", 0],
    "small cache": ["--cpu-moe", "--moe-cache-mib", 1, "--no-mmap"],
    "streamed": ["--cpu-moe", "--moe-cache-mib", 1, "--moe-stream-rows", 20],
    "two cards": ["-dev", "CUDA0,CUDA1", "-ts", "2,3"],
    "divided layer": ["-dev", "CUDA0,CUDA1", "-ts", "58,42"],
    "some layers": ["-ngl", 3],
}
# Each of these is a simpler case of another.
SLOW = ("no cache", "two cards", "some layers")


@pytest.fixture(
    params=[pytest.param(name, marks=pytest.mark.slow if name in SLOW else ()) for name in PLACEMENTS]
)
def placement(request, lagoon):
    if lagoon.sanitized and request.param not in ("streamed", "divided layer"):
        pytest.skip("two placements reach all of the host code")
    return request.param


def runs(card, model, *options):
    return [
        each["runs"]
        for each in json.loads(card.ok("plan", "-m", model, *options, "-o", "json").stdout)["devices"]
    ]


def assert_like(logits, expected):
    errors = np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert (np.median(errors) < 2e-3, np.mean(errors > 6e-3) <= 0.02, errors.max() < 0.8) == (
        True,
        True,
        True,
    )


@pytest.mark.usefixtures("release_build")
def test_the_demo_answers_a_tool_call(card):
    with card.serve(None, "--demo", "-dev", "CUDA0", "-ngl", "all") as server:
        reply = server.chat(
            [user("What is the weather in Lisbon?")],
            tools=[tool("get_weather", city={"type": "string"})],
            temperature=0,
            chat_template_kwargs={"enable_thinking": False},
        )
        assert re.search(r"CUDA0: layers 0-\d+, head\n", "".join(server.log))
    call = reply["choices"][0]["message"]["tool_calls"][0]["function"]
    assert (call["name"], json.loads(call["arguments"])) == ("get_weather", {"city": "Lisbon"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("placement", "rows", "length", "duty"),
    [
        ("no cache", 1, 48, "4 layers' experts in RAM"),
        ("small cache", 4, 64, "2 of 8 cached"),
        ("streamed", 64, 200, "streamed from 20 rows"),
        ("two cards", 128, 200, "layers 2-4, head"),
        ("divided layer", 37, 80, "experts of layer 2"),
    ],
)
def test_logits_match_transformers(card, model_of, placement, rows, length, duty):
    name, options = "s-q4_k_m-loud", [*PLACEMENTS[placement], "-ub", rows]
    options += ["-ts", "54,46"] if placement == "divided layer" else []  # its layers are of other sizes
    assert_close(card.logits(model_of(name), CASES[name].tokens()[:length], *options), name)
    assert duty in " ".join(runs(card, model_of(name), "-c", 200, *options))


def test_drafts_are_those_of_the_cpu(lagoon, card, tiny_model, tmp_path, placement):
    shape = replace(DRAFT_SHAPES["small"], hidden=TINY.hidden)
    draft = draft_file(shape, random_draft(shape, "f32")).write(tmp_path / "d.gguf")
    # Steps of 70 and then 9 rows, which pass their taps in different ways.
    arguments = (tiny_model, np.arange(80) * 7 % 400, "-md", draft, "-ub", 70)
    expected = lagoon.logits(*arguments, "-dev", "none", rows=15)
    duties = runs(card, tiny_model, "-c", 80, *arguments[2:], *PLACEMENTS[placement])
    assert ("experts of layer 2" in duties[1]) == (placement == "divided layer")
    assert_like(card.logits(*arguments, *PLACEMENTS[placement], rows=15), expected)
    assert card.log.count("MiB allocated") == (3 if "-ts" in PLACEMENTS[placement] else 2), (
        "the draft model is on a card"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", [["CUDA0"], ["CUDA0", 0, 0], ["CUDA0", 1, 20], ["CUDA0", -1, 0], ["CUDA0,CUDA1"]], ids=str
)
def test_sequences_share_steps(card, tmp_path, monkeypatch, arguments):
    model = random_model(replace(TINY, layers=3, kv_heads=1, experts=16), "f32").write(tmp_path / "m.gguf")
    if -1 in arguments:  # with nothing to spare, the only cache is what the context lends
        options = ("-c", 2100, "-np", 3, "-ub", 300, "-cmoe")
        made = json.loads(card.ok("plan", "-m", model, *options, "--moe-cache-mib", 0, "-o", "json").stdout)
        monkeypatch.setenv(
            "LAGOON_EMULATED_GPUS", str(1024 + 1 + made["devices"][0]["planned_bytes"] // 2**20)
        )
        assert re.search(r"16 of 16 cached \(1?\d at full context\)", runs(card, model, *options)[0])
    assert "PASSED" in card.ok(model, *arguments, program=card.build / "tests/test_device_emulated").stderr


def test_prompts_move_between_the_cpu_and_the_cards(lagoon, card, tiny_model, tmp_path, placement):
    types = ["-ctk", "q8_0"] if "cache" in placement else []
    options = ("-c", 1024, "--cache-dir", tmp_path, "--slot-save-path", tmp_path, "-np", 1, *types)
    first = [70 + 7 * i % 300 for i in range(150)]
    second = first + first[:100]
    with lagoon.serve(tiny_model, *options, "-dev", "none") as cpu:
        logprobs(cpu, first)
        expected = [
            logprobs(cpu, prompt, cache_prompt=False)[1] for prompt in (second, [*second, 80], [*second, 81])
        ]
    with card.serve(tiny_model, *options, *PLACEMENTS[placement]) as server:
        assert logprobs(server, second) == (128, pytest.approx(expected[0], abs=0.02))
        server.ok("/slots/0?action=save", {"filename": "slot"})
    with lagoon.serve(tiny_model, *options, "-dev", "none") as cpu:
        assert logprobs(cpu, [*second, 80]) == (192, pytest.approx(expected[1], abs=0.02))
    with lagoon.serve(tiny_model, *options, "-dev", "none", "--no-cache-disk") as cpu:
        cpu.ok("/slots/0?action=restore", {"filename": "slot"})
        assert logprobs(cpu, [*second, 81]) == (250, pytest.approx(expected[2], abs=0.02))


def test_drafting_by_lookup_for_two_clients_gives_the_cpu_s_text(lagoon, card, tiny_model, placement):
    body = {"prompt": [[2, 99] * 20, [2, 98, 97] * 9], "n_predict": 24, "temperature": 0, "ignore_eos": True}
    options = ("-c", 512, "--no-cache-disk", "--spec-type", "ngram-simple", "--spec-draft-n-min", 3)
    body["logit_bias"] = {str(token): 9 for token in (2, 97, 98, 99)}  # so that it repeats itself
    with lagoon.serve(tiny_model, *options, "-dev", "none") as cpu:
        expected = [each["content"] for each in cpu.ok("/completion", body)]
    with card.serve(tiny_model, *options, *PLACEMENTS[placement]) as server:
        replies = server.ok("/completion", body)
    assert [each["content"] for each in replies] == expected
    assert sum(each["timings"].get("draft_n", 0) for each in replies) > 0


@pytest.mark.parametrize(
    ("placement", "fault"), [("whole", ""), ("no cache", ""), ("no cache", "no-stream-waits")]
)
def test_a_token_is_one_graph_and_one_wait(lagoon, card, tiny_model, monkeypatch, placement, fault):
    monkeypatch.setenv("LAGOON_EMULATED_TRACE", "1")
    monkeypatch.setenv("LAGOON_EMULATED_FAULT", fault)
    logits = card.logits(tiny_model, range(12), "-ub", 1, *PLACEMENTS[placement])
    assert_like(logits, lagoon.logits(tiny_model, range(12), "-dev", "none"))
    last = waits(card.log)[-12:]
    assert ("cannot wait for the CPU" in card.log) == bool(fault)
    assert [graphs for _, graphs, _ in last] == ([0] * 12 if fault else [0] + [1] * 11)


@pytest.mark.parametrize("fault", ["", "no-pinning"])
def test_streamed_experts_are_pinned_or_else_copied(lagoon, card, tiny_model, monkeypatch, fault):
    monkeypatch.setenv("LAGOON_EMULATED_FAULT", fault)
    tokens = np.arange(100) * 7 % 400
    logits = card.logits(
        tiny_model, tokens, "-ub", 50, "-cmoe", "--moe-cache-mib", 0, "--moe-stream-rows", 20
    )
    assert_like(logits, lagoon.logits(tiny_model, tokens, "-dev", "none"))
    assert ("cannot pin the experts from layer 1 on" in card.log) == bool(fault)


def test_a_long_step_follows_itself_through_two_cards(lagoon, card, tiny_model, monkeypatch):
    monkeypatch.setenv("LAGOON_EMULATED_TRACE", "1")
    tokens = np.arange(128) * 7 % 400
    logits = card.logits(tiny_model, tokens, "-ub", 128, *PLACEMENTS["divided layer"])
    assert_like(logits, lagoon.logits(tiny_model, tokens, "-dev", "none"))
    ends = re.findall(
        r"CUDA(\d) ended \d\d+ launches in 0 graphs, which read [1-9]", card.log.split("planned")[-1]
    )
    assert ends == ["0", "1"] * 4


def test_the_expert_cache_adapts_and_starts_warm(card, tmp_path):
    model = random_model(replace(TINY, experts=64), "f32")
    for name, tensor in model.tensors.items():
        if "exp_probs_b" in name:  # the last six experts are always chosen, and a cold cache holds the first
            tensor.data.view(np.float32)[-6:] = 5
    options = (
        "-c",
        512,
        "--metrics",
        "--cache-dir",
        tmp_path,
        *PLACEMENTS["small cache"],
        "--spec-type",
        "none",
    )
    rates = []
    for run in range(3):
        for kept in tmp_path.glob("experts-*") if run == 2 else []:
            kept.write_bytes(kept.read_bytes()[:-4] + b"\xff" * 4)
        with card.serve(model.write(tmp_path / "m.gguf"), *options) as server:
            server.ok("/completion", {"prompt": [2], "n_predict": 40, "ignore_eos": True, "seed": 1})
            hits, misses = (server.metric(f"expert_cache_{name}_total") for name in ("hits", "misses"))
            assert hits + misses >= 39 * 4 * TINY.experts_used
            rates.append(hits / (hits + misses))
        assert re.search(r"expert cache served [\d.]+%", "".join(server.log))
    assert 0.2 < rates[0] < 0.95 < rates[1]
    assert rates[2] < 0.95, "a damaged file is ignored"


@pytest.mark.parametrize(
    ("shape", "mix", "cards", "options"),
    [
        ("s", "f16-q4", "31800", []),
        ("s", "q8-q4", "22000", ["-ctk", "q8_0", "-ctv", "q8_0", "--moe-cache-mib", 0]),
        ("xs", "q4_k_m", "15500", ["-c", 262144, "-np", 1]),
        ("xs", "q5_k_m", "16000,16000", ["-dev", "CUDA0,CUDA1", "-c", 131072]),
        ("xs", "iq3_xxs", "81000", ["-ub", 64, "-ngl", 30]),
    ],
)
def test_planned_bytes_are_what_the_driver_gives_out(card, tmp_path, monkeypatch, shape, mix, cards, options):
    for name, value in {"GPUS": cards, "HOLLOW": "1", "TRACE": "1"}.items():
        monkeypatch.setenv(f"LAGOON_EMULATED_{name}", value)
    model = random_model(SHAPES[shape], mix, hollow=True).write(tmp_path / "m.gguf")
    # A taken port stops it after it has allocated, and before it reads weights.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        log = card.run("serve", "-m", model, *options, "--port", taken.getsockname()[1]).stderr
    planned = [float(mib) * 2**20 for mib in re.findall(r"allocated of ([\d.]+) planned", log)]
    held = [int(count) for count in re.findall(r"held at most (\d+) bytes", log)]
    assert ("cannot listen" in log, len(planned)) == (True, cards.count(",") + 1)
    for plan, peak in zip(planned, held, strict=True):
        assert peak <= plan <= 1.05 * peak


def test_unified_memory_is_counted_once(card, tiny_model, monkeypatch):
    monkeypatch.setenv("LAGOON_EMULATED_SM", "121")
    monkeypatch.setenv("LAGOON_EMULATED_GPUS", "999999")
    gpu, host = json.loads(card.ok("plan", "-m", tiny_model, "-o", "json").stdout)["devices"]
    assert gpu["capacity_bytes"] == pytest.approx(host["capacity_bytes"], rel=0.2)
    assert (gpu["runs"], host["runs"]) == ("layers 0-4, head", "embedding")
