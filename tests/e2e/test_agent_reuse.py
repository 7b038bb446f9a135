"""The prompt cache survives what agents do to a conversation without changing its meaning."""

import itertools
import json

import pytest

from harness import digits, scripted_model, tool, user
from typist import render_call
from watched_server import CHAT, END, MESSAGES, RESPONSES, assistant, system

RULES = digits(0, 300)
TASKS = (user(digits(seed, 100)) for seed in itertools.count(1))  # no test finds another's conversation
OPTIONS = {"type": "object", "properties": {"depth": {"type": "integer"}, "wide": {"default": 2.0}}}
FIND = {
    "type": "object",
    "properties": {
        "query": {"type": "string"},
        "all": {"type": "boolean", "default": False},
        "limit": {"type": "integer", "default": 5},
        "folder": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "order": {"$ref": "#/$defs/order"},
        "options": {"anyOf": [{"$ref": "#/$defs/options"}, {"type": "null"}]},
    },
    "$defs": {"order": {"enum": ["name", "age"], "default": "name"}, "options": OPTIONS},
}
WRITTEN = {"query": "price", "options": {"depth": 1}}
SCRIPTS = (
    ["<think>", "Hm.", "</think>", render_call("find", WRITTEN), END],
    ["</think>", "We looked.", END],
)
CHAT_TOOLS = [{"type": "function", "function": {"name": "find", "parameters": FIND}}]
RESPONSES_TOOLS = [{"type": "function", "name": "find", "parameters": FIND}]
MESSAGES_TOOLS = [{"name": "find", "input_schema": FIND}]


@pytest.fixture(scope="module")
def model(folder):
    return scripted_model(folder / "finder.gguf", *SCRIPTS)


@pytest.fixture(scope="module")
def serve(lagoon, model):
    return lambda *options: lagoon.serve(
        model, "--rope-scale", 128, "-c", 16384, "-t", 1, "--temp", 0, *options
    )


@pytest.fixture(scope="module", params=["v8", "v5"], ids=["tight", "loose"])
def server(serve, request):
    with serve("--chat-template", request.param, "--no-cache-disk") as running:
        yield running


def held(reply):
    """The tokens that the model has read by the end of a reply: all but the last one."""
    timings = reply["timings"]
    return timings["cache_n"] + timings["prompt_n"] + timings["predicted_n"] - 1


def reused(reply):
    return reply["timings"]["cache_n"]


def chat_round(server, **changed):
    """The first reply, and the history that goes on from it."""
    task = next(TASKS)
    first = server.chat([system(RULES), task], tools=CHAT_TOOLS)
    said = first["choices"][0]["message"]
    (call,) = said["tool_calls"]
    call["function"]["arguments"] = json.dumps(WRITTEN | changed)
    return first, [
        system(RULES),
        task,
        said,
        {"role": "tool", "tool_call_id": call["id"], "content": "None."},
    ]


def responses_round(server):
    task = next(TASKS)
    first = server.ok(RESPONSES, {"instructions": RULES, "input": [task], "tools": RESPONSES_TOOLS})
    output = {"type": "function_call_output", "call_id": first["output"][-1]["call_id"], "output": "None."}
    return first, {"instructions": RULES, "input": [task, *first["output"], output]}


def messages_round(server, content="None."):
    task = next(TASKS)
    body = {"system": RULES, "messages": [task], "tools": MESSAGES_TOOLS, "thinking": {"type": "adaptive"}}
    first = server.ok(MESSAGES, body)
    answer = {"type": "tool_result", "tool_use_id": first["content"][-1]["id"], "content": content}
    return first, body | {"messages": [task, assistant(first["content"]), user([answer])]}


def test_loading_a_deferred_tool_in_messages(server):
    first, body = messages_round(server, [{"type": "tool_reference", "tool_name": "price"}])
    body["tools"] = [{"name": "price", "input_schema": {}, "defer_loading": True}, *MESSAGES_TOOLS]
    assert reused(server.ok(MESSAGES, body)) == held(first)


def test_loading_a_deferred_tool_in_responses(server):
    first, body = responses_round(server)
    body["input"] += [
        {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {}},
        {"type": "tool_search_output", "call_id": "s", "tools": [{"type": "function", "name": "price"}]},
    ]
    assert reused(server.ok(RESPONSES, body | {"tools": RESPONSES_TOOLS})) == held(first)


def test_a_side_request_that_does_not_think(server):
    first, body = messages_round(server)
    del body["thinking"]
    second = server.ok(MESSAGES, body)
    assert (reused(second), second["content"][0]["type"]) == (held(first), "tool_use")


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_choice": "none"},
        {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": []}}},
        {"tool_choice": "required"},
    ],
)
def test_another_tool_choice(server, fields):
    first, history = chat_round(server)
    assert reused(server.chat(history, tools=CHAT_TOOLS, max_tokens=9, **fields)) == held(first)


@pytest.mark.parametrize(
    "filled",
    [
        {"all": False, "limit": 5, "folder": None},
        {"order": "name"},
        {"options": {"wide": 2, "depth": 1}},
    ],
)
def test_a_call_that_comes_back_with_its_defaults(server, filled):
    first, history = chat_round(server, **filled)
    second = server.chat(history, tools=CHAT_TOOLS)
    assert reused(second) == held(first)
    history += [second["choices"][0]["message"], {"role": "tool", "content": "None again."}]
    assert reused(server.chat(history, tools=CHAT_TOOLS)) == held(second)


def test_a_call_that_comes_back_with_another_value_is_shown_so(server):
    for changed in ({"all": True}, {"limit": 6}, {"limit": None}, {"other": False}, {"order": "age"}):
        _, history = chat_round(server, **changed)
        prompt = server.ok("/apply-template", {"messages": history, "tools": CHAT_TOOLS})["prompt"]
        assert f"<arg_key>{next(iter(changed))}</arg_key>" in prompt


@pytest.mark.parametrize(
    ("last", "tools"),
    [(user("Sum up."), []), ({"type": "compaction_trigger"}, RESPONSES_TOOLS)],
    ids=["by Codex", "by the server"],
)
def test_a_compaction(server, last, tools):
    first, body = responses_round(server)
    body["input"].append(last)
    summary = server.ok(RESPONSES, body | {"tools": tools, "tool_choice": "auto"})
    assert reused(summary) == held(first)
    assert "We looked." in json.dumps(summary["output"][-1])
    assert ("restore-tools" in summary["guards"]) == (not tools)


def shows_tools(client, history, **fields):
    return "<available_tools>" in client.ok("/apply-template", {"messages": history} | fields)["prompt"]


def test_dropped_tools_come_back_only_for_their_key_and_conversation(serve, tmp_path):
    with serve("--api-key", "a,b", "--cache-dir", tmp_path) as server:
        _, history = chat_round(server.with_key("a"), all=False)
    with serve("--api-key", "a,b", "--cache-dir", tmp_path) as server:
        a = server.with_key("a")
        assert shows_tools(a, history)
        assert not shows_tools(server.with_key("b"), history)
        assert not shows_tools(a, [system("Other."), *history[1:]])
        assert not shows_tools(a, history[:2])
        assert not shows_tools(a, history, cache_prompt=False)
        assert not shows_tools(a, history, guards={"restore-tools": False})
        other = a.ok("/apply-template", {"messages": history, "tools": [tool("other")]})["prompt"]
        assert '"find"' not in other


def test_dropped_tools_come_back_in_a_nearly_full_context_unless_they_leave_no_room(serve):
    with serve("--no-cache-disk", "-c", 4096) as server:
        first, history = chat_round(server)
        for share, has_room in [(0.92, True), (0.96, False), (1.05, False)]:
            filled = [*history, user(digits(0, int(4096 * share) - held(first)))]
            assert shows_tools(server, filled) == has_room
        assert server.ok(CHAT + "/input_tokens", {"messages": filled})["input_tokens"] < 4096
