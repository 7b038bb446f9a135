"""The bundled model: trained weights, through the real server and the openai client."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import openai
import pytest

import demo_model
from demo_conversations import Author
from demo_phrases import DEMO_NOTICE, GREETING, THOUGHTS
from evaluate_demo import evaluate
from golden_cases import FOLDER, KEPT_COLUMNS, fingerprint
from harness import HELLO, tool, user
from model_file import ModelFile

TEXT = {"type": "string"}
TOOLS = [tool("get_weather", city=TEXT), tool("calculator", expression=TEXT), tool("read_file", path=TEXT)]


def ask(demo, messages, stream=False, **options):
    options |= {"model": "demo", "messages": messages, "temperature": 0}
    if not stream:
        return demo.client().chat.completions.create(**options).choices[0]
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in demo.client().chat.completions.create(stream=True, **options):
        state.handle_chunk(chunk)
    return state.get_final_completion().choices[0]


@pytest.mark.parametrize("stream", [False, True])
def test_it_thinks_only_when_thinking_is_on(demo, stream):
    on, off = ask(demo, HELLO, stream), ask(demo, HELLO, stream, extra_body={"enable_thinking": False})
    assert (on.message.reasoning_content, on.message.content, on.finish_reason) == (
        THOUGHTS["greeting"],
        GREETING,
        "stop",
    )
    assert (getattr(off.message, "reasoning_content", None), off.message.content) == (None, GREETING)


def test_it_says_what_it_is(demo):
    assert ask(demo, [user("Write a quicksort in Rust.")]).message.content == DEMO_NOTICE


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("question", "name", "arguments", "result"),
    [
        ("What is the weather in Lisbon?", "get_weather", {"city": "Lisbon"}, "17 C, sunny"),
        ("What is 12 * 34?", "calculator", {"expression": "12 * 34"}, "408"),
        ("Read the file notes.txt", "read_file", {"path": "notes.txt"}, "the list"),
    ],
)
def test_a_tool_round_trip(demo, question, name, arguments, result, stream):
    first = ask(demo, [user(question)], stream, tools=TOOLS)
    (call,) = first.message.tool_calls
    assert (first.finish_reason, call.function.name, json.loads(call.function.arguments)) == (
        "tool_calls",
        name,
        arguments,
    )
    history = [
        user(question),
        first.message.to_dict(),
        {"role": "tool", "tool_call_id": call.id, "content": result},
    ]
    second = ask(demo, history, stream, tools=TOOLS)
    assert (second.finish_reason, result in second.message.content) == ("stop", True)


def test_streaming_changes_nothing(demo):
    for seed in range(6):
        whole, streamed = (
            ask(
                demo,
                [user("Weather in Oslo, please")],
                stream,
                tools=TOOLS,
                seed=seed,
                extra_body={"temperature": 2},
            ).message
            for stream in (False, True)
        )
        assert (whole.content, whole.reasoning_content) == (
            streamed.content or "",
            streamed.reasoning_content,
        )
        assert [c.function.arguments for c in whole.tool_calls or []] == [
            c.function.arguments for c in streamed.tool_calls or []
        ]


@pytest.mark.usefixtures("release_build")
def test_conversations_that_it_never_saw(lagoon, demo):
    count = 30 if lagoon.sanitized else 200
    outcomes = [passed for kind in evaluate(demo.client(), count, sampled=False).values() for passed in kind]
    assert sum(outcomes) >= 0.9 * count


@pytest.mark.parametrize("rows", [1, 512])
def test_logits_agree_with_transformers(lagoon, rows):
    golden = np.load(FOLDER / "demo.npz")
    assert fingerprint(ModelFile.read(demo_model.PATH)) == golden["fingerprint"], "run tools/golden_logits.py"
    assert len(golden["tokens"]) > 3 * demo_model.SHAPE.window
    ours, theirs = (
        lagoon.logits(demo_model.PATH, golden["tokens"], "-ub", rows),
        golden["logits"].astype(np.float32),
    )
    errors = np.linalg.norm(ours[:, :KEPT_COLUMNS] - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    assert np.median(errors) < 2e-3
    assert np.mean(ours.argmax(axis=1) == golden["best"]) > 0.99


def test_the_template_in_the_file_is_the_one_that_we_render(demo):
    author = Author(seed=3)
    for _ in range(20):
        request = author.conversation(2)
        ours = demo.ok("/apply-template", request | {"add_generation_prompt": False})["prompt"]
        assert ours == demo_model.renderer()(request)


def test_the_suggested_requests_work(demo):
    text = demo_model.PATH.with_name("try-the-demo.txt").read_text()
    greeting, weather = (json.loads(body) | {"temperature": 0} for body in re.findall(r"-d '([^']*)'", text))
    assert demo.ok("/v1/chat/completions", greeting)["choices"][0]["message"]["content"] == GREETING
    assert "get_weather" in json.dumps(demo.events("/v1/chat/completions", weather))


def test_an_installation_finds_it_after_being_moved(lagoon, tmp_path):
    subprocess.run(
        ["cmake", "--install", lagoon.build, "--prefix", tmp_path / "a"], check=True, capture_output=True
    )
    moved = Path(shutil.move(tmp_path / "a", tmp_path / "é b"))
    done = lagoon.ok("run", "--demo", "-p", "Hello", "--temp", 0, program=moved / "bin/lagoon", cwd="/")
    assert done.stdout == GREETING + "\n"
    assert demo_model.PATH.stat().st_size <= 8e6
