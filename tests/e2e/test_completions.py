"""Plain completions, several choices, probabilities and biases, and llama-server's routes for watching it."""

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from demo_phrases import GREETING, THOUGHTS
from harness import HELLO, user


@pytest.fixture(scope="module")
def server(lagoon, small_model):
    with lagoon.serve(small_model, "-c", 2048, "--metrics", "-ub", 128) as running:
        yield running


def complete(server, prompt, **fields):
    return server.ok(
        "/completion",
        {"prompt": prompt, "n_predict": 6, "temperature": 0, "return_tokens": True, "ignore_eos": True}
        | fields,
    )


def test_probabilities_are_those_of_the_logits(lagoon, server, small_model):
    prompt = [2, 100, 101, 102]
    reply = complete(server, prompt, n_probs=5, temperature=3, seed=1, repeat_penalty=2)
    logits = lagoon.logits(small_model, prompt + reply["tokens"])[len(prompt) - 1 :].astype(np.float64)
    for entry, token, row in zip(reply["completion_probabilities"], reply["tokens"], logits, strict=False):
        expected = row - np.log(np.exp(row).sum())
        assert (entry["id"], entry["logprob"]) == (token, pytest.approx(expected[token], abs=1e-4))
        assert [top["id"] for top in entry["top_logprobs"]] == list(np.argsort(-row)[:5])
    assert len(reply["completion_probabilities"]) == 6
    after = complete(server, prompt, n_probs=9, temperature=2, top_k=3, post_sampling_probs=True)[
        "completion_probabilities"
    ][0]
    weights = np.exp(np.sort(logits[0])[::-1][:3] / 2)
    assert [top["prob"] for top in after["top_probs"]] == pytest.approx(weights / weights.sum(), abs=1e-4)


def test_the_forms_of_a_prompt(server):
    ids = server.ok("/tokenize", {"content": "1 2", "add_special": True})["tokens"]
    alike = [complete(server, prompt)["tokens"] for prompt in ("1 2", "〈|EOS|〉1 2", ids, [*ids[:2], " 2"])]
    assert alike == [alike[0]] * 4
    first, second = complete(server, ["1 2", ids[:2]])
    assert (first["tokens"], second["index"], second["tokens_evaluated"]) == (alike[0], 1, 2)
    for prompt in (None, [], [400], 1.5):
        assert server.request("/completion", {"prompt": prompt})[0] == 400


def test_how_a_completion_ends(demo):
    prompt = demo.ok("/apply-template", {"messages": HELLO})["prompt"]
    whole = complete(demo, prompt, n_predict=-1, ignore_eos=False)
    assert (whole["content"], whole["stop_type"]) == (f"{THOUGHTS['greeting']}</think>{GREETING}", "eos")
    assert demo.ok("/completions", {"prompt": prompt, "temperature": 0})["content"] == whole["content"]
    word = complete(demo, prompt, n_predict=99, stop=["</think>"])
    assert (word["content"], word["stop_type"], word["stopping_word"]) == (
        THOUGHTS["greeting"],
        "word",
        "</think>",
    )
    filled = complete(demo, prompt + "abc", n_predict=0)
    assert (filled["stop_type"], filled["tokens"], filled["tokens_cached"]) == (
        "limit",
        [],
        filled["tokens_evaluated"],
    )
    pieces = demo.events("/completion", {"prompt": prompt, "temperature": 0})
    assert "".join(piece["content"] for piece in pieces) == whole["content"]
    assert ([token for piece in pieces for token in piece["tokens"]], pieces[-1]["stop"]) == (
        whole["tokens"],
        True,
    )
    options = {"model": "m", "prompt": prompt, "temperature": 0, "logprobs": 2}
    (choice,) = demo.client().completions.create(**options).choices
    assert (choice.text, choice.finish_reason, "".join(choice.logprobs.tokens)) == (
        whole["content"],
        "stop",
        whole["content"],
    )
    assert (
        "".join(chunk.choices[0].text for chunk in demo.client().completions.create(stream=True, **options))
        == choice.text
    )


def test_several_choices_share_their_prompt(server):
    options = {
        "model": "m",
        "messages": [user("5 6 " * 150)],
        "n": 6,
        "seed": 3,
        "max_tokens": 8,
        "logprobs": True,
        "top_logprobs": 2,
        "extra_body": {"ignore_eos": True},
    }
    before = server.metric("prompt_tokens_total")
    whole = server.client().chat.completions.create(**options)
    assert server.metric("prompt_tokens_total") - before <= whole.usage.prompt_tokens + 5 * 64
    assert (len({choice.message.content for choice in whole.choices}), whole.usage.completion_tokens) == (
        6,
        48,
    )
    texts, logprobs = [""] * 6, [[] for _ in range(6)]
    for chunk in server.client().chat.completions.create(stream=True, **options):
        (choice,) = chunk.choices
        texts[choice.index] += choice.delta.content or ""
        logprobs[choice.index] += choice.logprobs.content if choice.logprobs else []
    assert (texts, logprobs) == (
        [c.message.content for c in whole.choices],
        [c.logprobs.content for c in whole.choices],
    )
    assert [len(each) for each in logprobs] == [8] * 6


def test_biases(server):
    usual = complete(server, "1")["tokens"][0]
    assert complete(server, "1", logit_bias={"99": 100})["tokens"] == [99] * 6
    assert complete(server, "1", logit_bias=[[99.0, 100]])["tokens"] == [99] * 6
    assert complete(server, "1", logit_bias=[["7", 100]])["content"] == "777777"
    assert usual not in complete(server, "1", logit_bias=[[usual, False]])["tokens"]


@pytest.mark.parametrize("place", ["none", "deepseek-legacy"])
def test_reasoning_inside_the_content(demo, place):
    fields = {"temperature": 0, "reasoning_format": place}
    first = demo.chat(**fields)
    said = first["choices"][0]["message"]
    assert (said["content"], "reasoning_content" in said) == (
        f"<think>{THOUGHTS['greeting']}</think>{GREETING}",
        place != "none",
    )
    deltas = [
        event["choices"][0]["delta"]
        for event in demo.events("/v1/chat/completions", {"messages": HELLO} | fields)
    ]
    assert "".join(delta.get("content") or "" for delta in deltas) == said["content"]
    assert (
        demo.ok("/apply-template", {"messages": [*HELLO, said, *HELLO]} | fields)["prompt"].count("<think>")
        == 2
    )


def test_progress_through_a_prompt(server):
    events = server.events(
        "/v1/chat/completions",
        {"messages": [user("8" * 400)], "max_tokens": 2, "return_progress": True, "timings_per_token": True},
    )
    steps = [event["prompt_progress"] for event in events if "prompt_progress" in event]
    done = [step["processed"] for step in steps]
    assert (done == sorted(set(done)), len(done) > 3, done[0], done[-1]) == (
        True,
        True,
        steps[0]["cache"],
        steps[0]["total"],
    )
    assert all("timings" in event for event in events)


def test_props_slots_and_metrics(lagoon, server, small_model):
    props = server.ok("/v1/props")
    assert (props["default_generation_settings"]["n_ctx"], props["total_slots"], props["model_path"]) == (
        2048,
        4,
        str(small_model),
    )
    assert [(slot["id"], slot["is_processing"]) for slot in server.ok("/slots?fail_on_no_slot=1")] == [
        (i, False) for i in range(4)
    ]
    before = server.metric("tokens_predicted_total")
    complete(server, "1")
    families = list(text_string_to_metric_families(server.send("/metrics").getresponse().read().decode()))
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert (values["llamacpp:tokens_predicted_total"], values["llamacpp:requests_processing"]) == (
        before + 6,
        0,
    )
    with lagoon.serve(small_model, "--no-slots") as plain:
        assert plain.request("/metrics")[0] == plain.request("/slots")[0] == 501
        assert plain.request("/slots/0?action=save", {"filename": "a"})[0] == 501
