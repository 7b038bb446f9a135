"""The rules of docs/replies.md as clients meet them: each protocol, whole and streamed, with drafts on."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal

import pytest

from harness import scripted_model
from protocol_clients import PATHS
from typist import render_call

CHAT, MESSAGES, RESPONSES = PATHS
TEXT = {"type": "string"}
SIGNATURES = {
    "read_file": {"path": TEXT},
    "delete_file": {"path": TEXT},
    "cancel_job": {"id": {"type": "number"}},
    "locate": {"zip": TEXT | {"pattern": "^[0-9]{5}$"}},
}
START, END = "</think>", "</assistant>"
WORDS = [START, "I am stuck.", END]
DRAFTS = ("--spec-type", "ngram-simple", "--spec-draft-n-min", 4, "--spec-draft-n-max", 4)


def schema_of(name):
    return {"type": "object", "properties": SIGNATURES[name], "required": list(SIGNATURES[name])}


def turns_for(path, rounds):
    """Each round is a read_file call's path, and its result."""
    turns = [{"role": "user", "content": "Go"}]
    for index, (file, result) in enumerate(rounds):
        id, arguments = f"c{index}", {"path": file}
        call = {"name": "read_file", "arguments": json.dumps(arguments)}
        turns += {
            CHAT: [
                {"role": "assistant", "tool_calls": [{"id": id, "function": call}]},
                {"role": "tool", "tool_call_id": id, "content": result},
            ],
            MESSAGES: [
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": id, "name": "read_file", "input": arguments}],
                },
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]},
            ],
            RESPONSES: [
                {"type": "function_call", "call_id": id} | call,
                {"type": "function_call_output", "call_id": id, "output": result},
            ],
        }[path]
    return turns


def body_for(path, rounds=(), choice="auto", schema_of=schema_of, strict=("locate",), reply_schema=None):
    tools = [{"name": name, "parameters": schema_of(name), "strict": name in strict} for name in SIGNATURES]
    format = reply_schema and {"type": "json_schema", "schema": reply_schema}
    if path == CHAT:
        tools = [{"type": "function", "function": tool} for tool in tools]
        format = format and {"type": "json_schema", "json_schema": {"schema": reply_schema, "strict": True}}
        return {
            "messages": turns_for(path, rounds),
            "tools": tools,
            "tool_choice": choice,
            "response_format": format,
        }
    if path == MESSAGES:
        tools = [tool | {"input_schema": tool["parameters"]} for tool in tools]
        body = {"messages": turns_for(path, rounds), "tools": tools, "tool_choice": {"type": choice}}
        return body | {"max_tokens": 7000, "output_config": {"format": format}}
    tools = [{"type": "function"} | tool for tool in tools]
    return {
        "input": turns_for(path, rounds),
        "tools": tools,
        "tool_choice": choice,
        "text": {"format": format},
    }


@dataclass
class Said:
    text: str
    calls: list  # of names and arguments; None for those of a call that does not look complete
    is_cut: bool
    guards: list


def parsed(arguments):
    try:
        return json.loads(arguments, parse_float=Decimal)
    except ValueError:
        return None


def from_chat(events):
    text, calls = "", []
    for choice in (choice for event in events for choice in event["choices"]):
        said = choice.get("delta") or choice.get("message") or {}
        text += said.get("content") or ""
        for call in said.get("tool_calls", []):
            calls += [[call["function"]["name"], ""]] if "id" in call else []
            calls[-1][1] += call["function"]["arguments"]
    is_cut = events[-1]["choices"][0]["finish_reason"] == "length"
    return Said(
        text, [(name, parsed(arguments)) for name, arguments in calls], is_cut, events[-1].get("guards", [])
    )


def from_messages(events):
    if len(events) == 1:
        (whole,) = events
        blocks, last = whole["content"], whole
        calls = [(block["name"], block["input"] or None) for block in blocks if block["type"] == "tool_use"]
        return Said(
            "".join(b.get("text", "") for b in blocks),
            calls,
            last["stop_reason"] == "max_tokens",
            last.get("guards", []),
        )
    text, calls, last = "", [], events[-2]
    for event in events:
        calls += [[event["content_block"]["name"], ""]] if "name" in event.get("content_block", {}) else []
        text += event.get("delta", {}).get("text", "")
        if "partial_json" in event.get("delta", {}):
            calls[-1][1] += event["delta"]["partial_json"]
    calls = [(name, parsed(arguments)) for name, arguments in calls]
    return Said(text, calls, last["delta"]["stop_reason"] == "max_tokens", last.get("guards", []))


def from_responses(events):
    whole = events[-1].get("response", events[-1])
    done = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    assert len(events) == 1 or done == whole["output"]
    calls = [item for item in whole["output"] if item["type"] == "function_call"]
    assert all((call["status"] == "completed") == (parsed(call["arguments"]) is not None) for call in calls)
    text = "".join(item["content"][0]["text"] for item in whole["output"] if item["type"] == "message")
    calls = [(call["name"], parsed(call["arguments"])) for call in calls]
    return Said(text, calls, whole["status"] == "incomplete", whole.get("guards", []))


def ask(server, **options):
    """What all six ways of asking agree on."""
    answers = []
    for path, read in {CHAT: from_chat, MESSAGES: from_messages, RESPONSES: from_responses}.items():
        body = body_for(path, **options)
        whole = json.loads(server.send(path, body).getresponse().read(), parse_float=Decimal)
        answers += [read([whole]), read(server.events(path, body))]
    assert answers == [answers[0]] * 6
    return answers[0]


@pytest.fixture
def writing(lagoon, tmp_path):
    @contextmanager
    def serve(*scripts):
        model = scripted_model(tmp_path / "m.gguf", *scripts)
        options = (
            "-rea",
            "off",
            "--temp",
            0,
            "--rope-scale",
            128,
            "-c",
            16384,
            "-t",
            1,
            "--no-cache-disk",
            "--metrics",
            *DRAFTS,
        )
        with lagoon.serve(model, *options) as server:
            yield server

    return serve


def test_a_name_that_is_not_declared_passes_through(writing):
    script = [
        START,
        "<tool_call>",
        "pause_job",
        "<arg_key>id</arg_key><arg_value>7</arg_value>",
        "</tool_call>",
        END,
    ]
    with writing(script, ["<tool_call>", "cancel_job", script[3]]) as server:
        assert ask(server) == Said("", [("pause_job", {"id": 7})], False, [])


def test_no_call_is_returned_where_none_is_wanted(writing):
    call = render_call("read_file", {"path": "a.c"})
    with writing([START, "Checking.", call, END], ["Checking.", " It is fine.", END]) as server:
        assert ask(server, choice="none") == Said("Checking. It is fine.", [], False, ["unwanted-call"])
    with writing([START, call, END], WORDS) as server:
        assert ask(server, choice="none") == Said("I am stuck.", [], False, ["unwanted-call"])
    with writing([START, "\n" + call, END], WORDS) as server:  # not by the tag's own token
        assert ask(server, choice="none") == Said(
            "\nI am stuck.", [], False, ["empty-answer", "unwanted-call"]
        )


def codex_result(index, output="No such file"):
    stamps = f"Chunk ID: {index * 7919:06x}\nWall time: 0.{index}3 seconds"
    return f"{stamps}\nProcess exited with code 1\nOutput:\n{output}"


@pytest.mark.usefixtures("release_build")
def test_the_loop_guard_blocks_the_call_and_not_the_tool(writing):
    stuck = [("a.c", codex_result(i)) for i in range(8)]
    script = [
        START,
        "<tool_call>",
        "read_file",
        "<arg_key>path</arg_key><arg_value>b.c</arg_value>",
        "</tool_call>",
        END,
    ]
    with writing(script, ["<tool_call>", "delete_file", script[3]], WORDS) as server:
        read = [("read_file", {"path": "b.c"})]
        assert ask(server, rounds=stuck) == Said("", read, False, ["tool-loop"])
        assert ask(server, rounds=[("b.c", result) for _, result in stuck]) == Said(
            "I am stuck.", [], False, ["tool-loop"]
        )
        progress = [("b.c", codex_result(i, f"{i}% done")) for i in range(8)]
        assert ask(server, rounds=progress) == Said("", read, False, [])


def test_markup_is_repaired_and_values_are_kept(writing):
    number = "1700000001234567890.12345"
    script = [START, "<tool_call>read_file<arg_key>path", "<arg_value>a</arg_value>", "b</arg_value>"]
    script += [f"<tool_call>cancel_job<arg_key>id</arg_key>{number}</arg", "_value></tool_call>", END]
    with writing(script) as server:
        calls = [("read_file", {"path": "a</arg_value>b"}), ("cancel_job", {"id": Decimal(number)})]
        assert ask(server) == Said("", calls, False, [])


def test_a_call_in_a_fence_that_closes_is_text(writing):
    script = [
        START,
        "Syntax:\n```xml\n",
        render_call("delete_file", {"path": "a.c"}),
        "\n``",
        "`\nThat is all.",
        END,
    ]
    with writing(script) as server:
        assert ask(server) == Said("".join(script[1:-1]), [], False, [])


def test_an_endless_answer_is_ended(writing):
    with writing([START, " Wait,", " one", " more", " thing.", " Wait,"]) as server:
        said = from_chat(server.events(CHAT, body_for(CHAT)))
        assert (said.calls, said.is_cut, said.guards) == ([], True, ["repetition"])
        assert 2000 < len(said.text.split()) < 2100
        assert server.metric("spec_decode_num_accepted_tokens_total") > 0


@pytest.mark.usefixtures("release_build")
def test_an_endless_value_is_ended_and_left_cut(writing):
    with writing(
        [START, "<tool_call>read_file<arg_key>path</arg_key><arg_value>", "src/", "lib/", "src/"]
    ) as server:
        assert ask(server) == Said("", [("read_file", None)], True, ["repetition"])


def test_a_strict_schema_is_enforced_or_refused(writing):
    opening, closing = "<tool_call>locate<arg_key>zip</arg_key><arg_value>", "</arg_value></tool_call>"
    scripts = [START, opening, "north", closing, END], [opening, "12345", closing], [START, '"54321"', END]
    with writing(*scripts) as server:
        assert ask(server) == Said("", [("locate", {"zip": "12345"})], False, [])
        assert ask(server, strict=()) == Said("", [("locate", {"zip": "north"})], False, [])
        assert ask(server, choice="none", reply_schema=SIGNATURES["locate"]["zip"]) == Said(
            '"54321"', [], False, []
        )
        unenforceable = {"properties": {"zip": {"pattern": r"(\d)\1"}}}
        assert ask(server, strict=(), schema_of=lambda _: unenforceable).calls == [
            ("locate", {"zip": "north"})
        ]
        for path in PATHS:
            for options in ({"schema_of": lambda _: unenforceable}, {"reply_schema": unenforceable}):
                status, reply = server.request(path, body_for(path, **options))
                assert (status, "'pattern'" in reply["error"]["message"]) == (400, True)
