"""Draft models and drafting by lookup. A wrong drafter still gives right text, so logits are checked too."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from demo_conversations import Author
from draft_file import DRAFT_SHAPES, LAYOUTS, draft_file, random_draft
from golden_cases import CASES, FOLDER, KEPT_COLUMNS
from harness import HELLO, user

SMALL = DRAFT_SHAPES["small"]
FIXED = ("--spec-type", "draft-dflash", "--spec-draft-n-min", 4, "--spec-draft-n-max", 4)


@pytest.fixture(scope="module")
def plain(lagoon):
    with lagoon.serve(None, "--demo", "--spec-type", "none", "--no-cache-disk") as running:
        yield running


@pytest.fixture(scope="module")
def drafting(lagoon):
    with lagoon.serve(
        None, "--demo", "--demo-draft", *FIXED, "--no-cache-disk", "--metrics", "-td", 1
    ) as running:
        yield running


def draft_errors(lagoon, model_of, draft, *options):
    golden = np.load(FOLDER / "draft.npz")
    for anchor, expected in zip(golden["anchors"], golden["logits"].astype(np.float32), strict=True):
        logits = lagoon.logits(
            model_of("s-f32"), CASES["s-f32"].tokens()[: anchor + 1], "-md", draft, *options, rows=15
        )
        yield np.median(
            np.linalg.norm(logits[:, :KEPT_COLUMNS] - expected, axis=1) / np.linalg.norm(expected, axis=1)
        )


@pytest.mark.parametrize(
    ("layout", "mix", "limit"),
    [*((layout, "f32", 2e-3) for layout in LAYOUTS), ("poolside", "bf16", 2e-2), ("ik", "q8_0", 6e-2)],
)
def test_draft_logits_match_pytorch(lagoon, model_of, tmp_path, layout, mix, limit):
    draft = draft_file(SMALL, random_draft(SMALL, mix), layout).write(tmp_path / "d.gguf")
    assert max(draft_errors(lagoon, model_of, draft, "-ub", 37, "--no-mmap")) < limit


@pytest.mark.parametrize(
    "options", [[], ["-ngld", 0], ["-ngld", 2, "-ngl", 3, "--no-mmap"], ["-cmoe", "--moe-stream-rows", 64]]
)
def test_draft_logits_match_on_a_ggml_device(lagoon, model_of, tmp_path, options):
    if not lagoon.ggml:
        pytest.skip("this build has no ggml")
    draft = draft_file(SMALL, random_draft(SMALL, "f32")).write(tmp_path / "d.gguf")
    assert max(draft_errors(lagoon, model_of, draft, "-dev", "CPU", *options)) < 4e-3


@pytest.mark.parametrize(
    ("shape", "keys", "cause"),
    [
        (replace(SMALL, hidden=512), {}, "hidden sizes are 512 and 256"),
        (replace(SMALL, taps=(0, 2, 5)), {}, "reads layer 5, and that has only 5"),
        (SMALL, {"dflash.target_layers": [1, 2]}, "enc.aux_norm.weight is 256 x 3"),
        (SMALL, {"dflash.decoder_arch": "qwen3"}, "of another design"),
        (SMALL, {"tokenizer.ggml.tokens": ["a"]}, "vocabularies have 1 and 400"),
    ],
)
def test_a_draft_model_that_does_not_pair_is_refused(lagoon, small_model, tmp_path, shape, keys, cause):
    made = draft_file(shape, random_draft(shape, "q8_0", hollow=True))
    made.keys |= keys
    assert cause in lagoon.refusal("plan", "-m", small_model, "-md", made.write(tmp_path / "d.gguf"))
    assert "give it with -md" in lagoon.refusal("plan", "-m", tmp_path / "d.gguf")
    assert "not a DFlash draft model" in lagoon.refusal("plan", "-m", small_model, "-md", small_model)


def test_the_plan_counts_the_draft_model(lagoon, hollow_xs, tmp_path):
    shape = DRAFT_SHAPES["xs"]
    draft = draft_file(shape, random_draft(shape, "bf16", hollow=True)).write(tmp_path / "d.gguf")
    done = lagoon.ok(
        "plan",
        "-m",
        hollow_xs,
        "-md",
        draft,
        "--assume",
        "CUDA0=16384,RAM=65536",
        "-dev",
        "CUDA0",
        "-ctkd",
        "q4_0",
        "-o",
        "json",
    )
    card, _ = json.loads(done.stdout)["devices"]
    assert (
        draft.stat().st_size
        < card["draft_bytes"]
        < card["planned_bytes"]
        <= card["capacity_bytes"] - 2**30
        == 15 * 2**30
    )
    assert "-ctkd: the draft's KV stays in f16" in done.stderr


def chats(count):
    author = Author(seed=11, held_out=True)
    for _ in range(count):
        request = author.conversation(2)
        yield request | {"messages": request["messages"][:-1], "temperature": 0}


def said(reply):
    message = reply["choices"][0]["message"]
    return message | {"tool_calls": [call["function"] for call in message.get("tool_calls", [])]}, reply[
        "usage"
    ]["completion_tokens"]


def test_greedy_text_is_the_same_and_most_drafts_are_accepted(plain, drafting):
    requests = list(chats(24))
    with ThreadPoolExecutor(3) as threads:
        replies = list(threads.map(lambda request: drafting.chat(**request), requests))
    assert list(map(said, replies)) == [said(plain.chat(**request)) for request in requests]
    drafted, accepted = (
        sum(reply["timings"][key] for reply in replies) for key in ("draft_n", "draft_n_accepted")
    )
    assert accepted >= drafted / 2 > 50
    assert drafting.metric("spec_decode_num_accepted_tokens_total") >= accepted
    assert plain.chat()["timings"]["draft_n"] == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 2.5, "top_k": 0},
        {"stop": "demo"},
        {"max_tokens": 7},
        {"frequency_penalty": 5},
        {"thinking_budget_tokens": 2},
        {
            "json_schema": {
                "type": "array",
                "items": {"enum": ["Hello", "tiny demo"]},
                "minItems": 3,
                "maxItems": 5,
            }
        },
        {"logprobs": True},
    ],
)
def test_everything_advances_token_by_token(plain, drafting, fields):
    for seed in range(3):
        ours, expected = (
            server.chat(**{"seed": seed, "max_tokens": 600} | fields)["choices"]
            for server in (drafting, plain)
        )
        assert ours == expected


@pytest.mark.usefixtures("release_build")
def test_sampled_text_keeps_its_distribution(plain, drafting):
    """The second token is the first that a draft can give. The two servers draw with different seeds."""
    prompt = (
        plain.ok("/apply-template", {"messages": HELLO, "enable_thinking": False})["prompt"] + "Hello! I am a"
    )
    counts = []
    for server, first_seed in ((plain, 0), (drafting, 1000)):
        body = {
            "prompt": prompt,
            "n": 16,
            "n_predict": 3,
            "temperature": 9,
            "top_k": 3,
            "ignore_eos": True,
            "return_tokens": True,
        }
        replies = [
            one for seed in range(120) for one in server.ok("/completion", body | {"seed": first_seed + seed})
        ]
        counts.append(Counter(tuple(one["tokens"]) for one in replies))
    assert 300 < sum(one["timings"]["draft_n_accepted"] for one in replies) < 0.9 * len(replies)
    cells = set(counts[0]) | set(counts[1])
    chi_square = sum(
        (counts[0][cell] - counts[1][cell]) ** 2 / (counts[0][cell] + counts[1][cell]) for cell in cells
    )
    assert (len(cells) <= 27, chi_square < 54.1) == (True, True), "the 0.1% point for 26 degrees of freedom"


def test_drafts_are_as_good_after_a_restart(lagoon, tmp_path):
    request = {"messages": [user("Some words first. " * 12 + "Write a quicksort in Rust.")], "temperature": 0}
    outcomes = []
    for _ in range(2):
        with lagoon.serve(None, "--demo", "--demo-draft", *FIXED, "--cache-dir", tmp_path) as server:
            outcomes.append(server.chat(**request)["timings"])
    assert outcomes[1]["cache_n"] >= 64
    assert [(one["draft_n"], one["draft_n_accepted"]) for one in outcomes] == [
        (outcomes[0]["draft_n"], outcomes[0]["draft_n_accepted"])
    ] * 2


def test_lookup_drafts_what_was_said_before(lagoon, plain):
    history = [*HELLO, plain.chat(temperature=0)["choices"][0]["message"], *HELLO]
    with lagoon.serve(None, "--demo", "--draft-min", 6, "--draft-max", 6, "--no-cache-disk") as server:
        reply = server.chat(history, temperature=0)
    assert said(reply) == said(plain.chat(history, temperature=0))
    assert reply["timings"]["draft_n_accepted"] > reply["usage"]["completion_tokens"] / 2


def test_asking_for_a_draft_model_without_one_gets_a_warning(lagoon):
    assert "-md names none" in lagoon.ok("plan", "--demo", "--spec-type", "draft-dflash").stderr
    assert "-md names none" not in lagoon.ok("plan", "--demo").stderr


@pytest.mark.usefixtures("release_build")
def test_rejected_drafts_leave_no_trace_in_long_replies(lagoon, small_model, tmp_path):
    draft = draft_file(SMALL, random_draft(SMALL, "q8_0")).write(tmp_path / "d.gguf")
    texts = []
    for options in (["--spec-type", "none"], ["-md", draft], ["-md", draft, "--draft-min", 15]):
        with lagoon.serve(small_model, "-c", 400, "--no-cache-disk", *options) as server:
            texts.append(
                server.ok(
                    "/completion",
                    {"prompt": [[2, 99], [2, 98] * 40], "n_predict": 300, "seed": 1, "ignore_eos": True},
                )
            )
    assert len({tuple(one["content"] for one in both) for both in texts}) == 1
    assert texts[2][0]["timings"]["draft_n"] > 1000
