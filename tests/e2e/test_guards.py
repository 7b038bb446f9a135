"""Each guard, on a model that has the fault, with the guard and without it."""

import json

import pytest

from demo_phrases import GREETING, THOUGHTS
from harness import HELLO, scripted_model, tool, user

ANSWER = ["</think>", "Done.", "</assistant>"]
CIRCLES = ["<think>", "Wait,", " let", " me", " check", " that", " again.", " Hm,", "Wait,"]
WEATHER = tool("get_weather", city={"type": "string"})
QUESTION = user("What is the weather in Lisbon?")


@pytest.fixture(scope="module")
def brooder(lagoon, folder):
    """It thinks for ever, but answers once the thinking is closed."""
    with lagoon.serve(
        scripted_model(folder / "brooder.gguf", CIRCLES, ANSWER), "--reasoning-budget-message", " Enough."
    ) as running:
        yield running


def outcome(server, **fields):
    reply = server.chat(**fields)
    (choice,) = reply["choices"]
    return choice["message"]["content"], choice["finish_reason"], reply.get("guards", [])


def test_a_short_reply_does_not_think_unless_asked(brooder):
    assert outcome(brooder, max_tokens=512) == ("Done.", "stop", ["short-reply"])
    assert outcome(brooder, max_tokens=1) == ("Done.", "length", ["short-reply"])
    assert outcome(brooder, max_tokens=512, guards=False) == ("", "length", [])
    for asking in (
        {"enable_thinking": True},
        {"reasoning_effort": "high"},
        {"chat_template_kwargs": {"enable_thinking": True}},
    ):
        assert outcome(brooder, max_tokens=100, **asking) == ("Done.", "stop", ["answer-room"])


def test_room_is_kept_for_the_answer(brooder):
    reply = brooder.chat(max_tokens=1200, guards={"thinking-loop": False})
    said = reply["choices"][0]["message"]
    assert (said["content"], said["reasoning_content"].endswith(" Enough."), reply["guards"]) == (
        "Done.",
        True,
        ["answer-room"],
    )
    assert reply["usage"]["completion_tokens"] == 900 + 2
    assert brooder.wait_for_log("902 generated.*guards: answer-room")
    assert outcome(brooder, max_tokens=1200, guards={"thinking-loop": False, "answer-room": False}) == (
        "",
        "length",
        [],
    )


def test_a_thinking_budget(lagoon, brooder, folder):
    assert (
        brooder.chat(thinking_budget_tokens=2)["choices"][0]["message"]["reasoning_content"]
        == "Wait, let Enough."
    )
    said = brooder.ok(
        "/v1/messages",
        {"messages": HELLO, "max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1}},
    )
    assert (said["content"][0]["thinking"], said["guards"]) == ("Wait, Enough.", ["thinking-budget"])
    with lagoon.serve(folder / "brooder.gguf", "--reasoning-budget", 0) as server:
        assert server.chat()["choices"][0]["message"] == {"role": "assistant", "content": "Done."}


def test_a_loop_in_the_thinking_is_closed(lagoon, brooder, folder):
    reply = brooder.chat()
    assert (reply["choices"][0]["message"]["content"], reply["guards"]) == ("Done.", ["thinking-loop"])
    assert reply["usage"]["completion_tokens"] < 400
    assert brooder.events("/v1/responses", {"input": "a"})[-1]["response"]["guards"] == ["thinking-loop"]
    with lagoon.serve(folder / "brooder.gguf", "--no-guard", "thinking-loop,answer-room") as server:
        assert outcome(server, max_tokens=600) == ("", "length", [])


@pytest.mark.parametrize(
    ("script", "thinking"),
    [(["<think>", "Hm.", "</assistant>"], True), (["</think>", "\n\n", "</assistant>"], False)],
)
def test_a_turn_cannot_end_without_an_answer(lagoon, tmp_path, script, thinking):
    with lagoon.serve(scripted_model(tmp_path / "m.gguf", script, ANSWER, ["\n\n", "Done."])) as server:
        content, finish, guards = outcome(server, enable_thinking=thinking)
        assert (content.strip(), finish, guards) == ("Done.", "stop", ["empty-answer"])
        assert not outcome(server, enable_thinking=thinking, guards=False)[0].strip()


def rounds(count, name="get_weather", result=lambda _: "error"):
    history = [QUESTION]
    for i in range(count):
        call = {"id": f"c{i}", "function": {"name": name, "arguments": '{"city": "Lisbon"}'}}
        history += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result(i)}]
    return history


def test_a_cycle_of_calls_is_pointed_out_and_then_broken(lagoon, tmp_path):
    script = [
        "</think>",
        "<tool_call>",
        "get_weather<arg_key>city</arg_key><arg_value>Lisbon</arg_value>",
        "</tool_call>",
        "</assistant>",
    ]
    with lagoon.serve(scripted_model(tmp_path / "m.gguf", script, ANSWER), "-rea", "off") as server:

        def prompt(history):
            return server.ok("/apply-template", {"messages": history, "add_generation_prompt": False})[
                "prompt"
            ]

        def notes(history):
            return prompt(history).count("[This same call")

        assert [notes(rounds(count)) for count in (3, 4, 6)] == [0, 1, 3]
        assert prompt(rounds(6)).startswith(prompt(rounds(5)))
        assert notes(rounds(20, result=str)) == notes([*rounds(3), *rounds(3)]) == 0
        assert notes(rounds(8, result=lambda i: str(i % 2))) == 1
        assert notes(rounds(11, "wait_for_build")) == notes(rounds(11, result=lambda _: "Still running")) == 0
        assert notes(rounds(12, "wait_for_build")) == 1
        assert outcome(server, messages=rounds(7), tools=[WEATHER]) == ("", "tool_calls", ["tool-loop"])
        assert outcome(server, messages=rounds(8), tools=[WEATHER]) == ("Done.", "stop", ["tool-loop"])
        assert outcome(server, messages=rounds(8), tools=[WEATHER], guards=False) == ("", "tool_calls", [])
        assert outcome(server, messages=rounds(8), tools=[WEATHER], tool_choice="required")[1] == "tool_calls"


def test_dropped_reasoning_is_put_back(lagoon, tmp_path):
    def prompt(server, history, **fields):
        return server.ok("/apply-template", {"messages": history, "tools": [WEATHER]} | fields)["prompt"]

    with lagoon.serve(None, "--demo", "--temp", 0, "--cache-dir", tmp_path) as server:
        first = server.chat([*HELLO, {"role": "assistant", "content": GREETING}, QUESTION], tools=[WEATHER])
        (call,) = first["choices"][0]["message"]["tool_calls"]
        call["function"]["arguments"] = json.dumps(json.loads(call["function"]["arguments"]), indent=2)
        turn = [
            QUESTION,
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "content": "17 C, sunny"},
        ]
        history = [*HELLO, {"role": "assistant", "content": GREETING}, *turn]
        second = server.chat(history, tools=[WEATHER])
        assert (second["guards"], second["timings"]["cache_n"]) == (
            ["restore-reasoning"],
            first["usage"]["total_tokens"] - 1,
        )
        assert THOUGHTS["call"] not in prompt(server, history, guards={"restore-reasoning": False})
        assert THOUGHTS["call"] not in prompt(server, history, enable_thinking=False)
    with lagoon.serve(None, "--demo", "--cache-dir", tmp_path) as server:
        assert THOUGHTS["call"] in prompt(server, turn), "after a restart and a compaction, by the call's id"
        call["id"] = "renamed"
        assert (THOUGHTS["call"] in prompt(server, history), THOUGHTS["call"] in prompt(server, turn)) == (
            True,
            False,
        )
        history[-2]["reasoning_content"] = "Something else."
        assert "<think>Something else.</think>" in prompt(server, history)


@pytest.mark.parametrize(
    ("result", "is_loop"),
    [
        ("Chunk ID: {i}f3a\nWall time: 0.{i} seconds\nProcess exited with code 1", True),
        ('{{"output": "no", "metadata": {{"exit_code": 1, "duration_seconds": 0.{i}}}}}', True),
        ("2026-01-02T03:04:0{i}.5Z ERROR refused (request_id=ab{i}, pid {i}0)", True),
        ("[10:00:0{i}] 1 failed in 0.{i}1s, after {i} ms; real 0m0.{i}s", True),
        ("<Job object at 0x7f00000{i}> in /tmp/tmpab{i}x", True),
        ("{i} of 20 files", False),
        ("{i}0% done, in 3s", False),
        ("ETA {i}s", False),
        ("{i} seconds remaining", False),
        ('{{"id": "job-{i}"}}', False),
        ("a.c:12:{i}: error", False),
        ("commit 3f{i}a9c1", False),
    ],
)
def test_stamps_hide_no_loop_and_progress_is_none(demo, result, is_loop):
    history = rounds(4, result=lambda i: result.format(i=i))
    assert ("[This same call" in demo.ok("/apply-template", {"messages": history})["prompt"]) == is_loop


def test_calls_that_differ_in_a_long_number_s_last_digit_are_no_loop(demo):
    history = rounds(8)
    for i, turn in enumerate(history[1::2]):
        turn["tool_calls"][0]["function"]["arguments"] = json.dumps({"id": 1700000001234567890 + i})
    assert "[This same call" not in demo.ok("/apply-template", {"messages": history})["prompt"]


def test_a_loop_ends_in_words_though_a_second_call_ends_the_turn(lagoon, tmp_path):
    """A client that takes one call at a time gets only the first, so the model can write both for ever."""
    script = [
        "</think>",
        "<tool_call>get_weather<arg_key>city</arg_key><arg_value>Lisbon</arg_value></tool_call>",
        "<tool_call>get_weather<arg_key>city</arg_key><arg_value>Porto</arg_value></tool_call>",
        "</assistant>",
    ]
    with lagoon.serve(scripted_model(tmp_path / "m.gguf", script, ANSWER), "-rea", "off") as server:
        asking = {"tools": [WEATHER], "parallel_tool_calls": False}
        assert outcome(server, messages=rounds(7), **asking) == ("", "tool_calls", ["tool-loop"])
        assert outcome(server, messages=rounds(8), **asking) == ("Done.", "stop", ["tool-loop"])
