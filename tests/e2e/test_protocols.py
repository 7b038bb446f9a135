"""Responses and Messages, through their makers' clients, and requests in the shapes that agents send."""

import json
import re

import anthropic
import openai
import pytest

from demo_phrases import GREETING, THOUGHTS
from harness import HELLO, scripted_model, tool, user

QUESTION = "What is the weather in Lisbon?"
WEATHER = tool("get_weather", city={"type": "string"})
SCHEMA = WEATHER["function"]["parameters"]
PATCH = '*** Begin Patch\n+ "a" \\ é\n*** End Patch\n'
AGENT = [
    "<think>",
    "Plan.",
    "</think>",
    "On it.",
    "<tool_call>",
    "apply_patch<arg_key>input</arg_key><arg_value>",
    PATCH,
]
AGENT += [
    "</arg_value>",
    "</tool_call><tool_call>mcp__docs__find<arg_key>n</arg_key><arg_value>3</arg_value>",
    "</tool_call>",
    "</assistant>",
]
CODEX_TOOLS = [
    {
        "type": "custom",
        "name": "apply_patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: patch"},
    },
    {
        "type": "namespace",
        "name": "mcp__docs",
        "description": "Docs",
        "tools": [
            {"type": "function", "name": "find", "parameters": {"properties": {"n": {"type": "integer"}}}}
        ],
    },
    {"type": "web_search"},
]


@pytest.fixture(scope="module")
def agent(lagoon, folder):
    with lagoon.serve(scripted_model(folder / "agent.gguf", AGENT), "-c", 4096) as running:
        yield running


def respond(server, stream, **options):
    if not stream:
        return server.client().responses.create(model="m", **options)
    with server.client().responses.stream(model="m", **options) as events:
        seen = list(events)
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    final = seen[-1].response
    done = [event.item for event in seen if event.type == "response.output_item.done"]
    assert [(item.id, item.type) for item in done] == [(item.id, item.type) for item in final.output]
    assert (
        "".join(event.delta for event in seen if event.type == "response.output_text.delta")
        == final.output_text
    )
    return final


def message(server, stream, **options):
    options = {"model": "m", "max_tokens": 2000, "extra_body": {"temperature": 0}} | options
    if not stream:
        return server.anthropic().messages.create(**options)
    with server.anthropic().messages.stream(**options) as events:
        return events.get_final_message()


@pytest.mark.parametrize("stream", [False, True])
def test_a_responses_round_trip(demo, stream):
    options = {"tools": [{"type": "function", "name": "get_weather", "parameters": SCHEMA}], "temperature": 0}
    first = respond(demo, stream, input=QUESTION, **options)
    thought, call = first.output
    assert (first.status, thought.content[0].text, call.name, call.arguments) == (
        "completed",
        THOUGHTS["call"],
        "get_weather",
        '{"city": "Lisbon"}',
    )
    assert 0 < first.usage.output_tokens_details.reasoning_tokens < first.usage.output_tokens
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "17 C, sunny"}
    second = respond(
        demo, stream, input=[user(QUESTION), *(item.to_dict() for item in first.output), result], **options
    )
    assert "17" in second.output_text
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.total_tokens - 1


def test_responses_fit_the_client_s_own_types(agent):
    body = {"input": "Go", "tools": CODEX_TOOLS}
    openai.types.responses.Response.model_validate(agent.ok("/v1/responses", body))
    adapter = openai._models.TypeAdapter(openai.types.responses.ResponseStreamEvent)
    assert all(adapter.validate_python(event) for event in agent.events("/v1/responses", body))


@pytest.mark.parametrize("stream", [False, True])
def test_custom_and_namespaced_tools(agent, stream):
    first = respond(agent, stream, input="Go", tools=CODEX_TOOLS)
    _, said, patch, find = first.output
    assert (said.content[0].text, patch.type, patch.name, patch.input) == (
        "On it.",
        "custom_tool_call",
        "apply_patch",
        PATCH,
    )
    assert (find.type, find.namespace, find.name, find.arguments) == (
        "function_call",
        "mcp__docs",
        "find",
        '{"n": 3}',
    )
    results = [
        {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "ok"},
        {
            "type": "function_call_output",
            "call_id": find.call_id,
            "output": [{"type": "input_text", "text": "3"}],
        },
    ]
    second = respond(
        agent,
        stream,
        input=[user("Go"), *(item.to_dict() for item in first.output), *results],
        tools=CODEX_TOOLS,
    )
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.total_tokens - 1


def chat_length(server, messages, **fields):
    return server.ok("/v1/chat/completions/input_tokens", {"messages": messages, **fields})["input_tokens"]


def assert_same_prompt(server, path, body, messages, **fields):
    """The cache matches only equal tokens."""
    length = chat_length(server, messages, **fields)
    server.chat(messages, **fields, n_predict=0, guards=False, id_slot=0)
    limit = {"max_tokens": 1, "max_output_tokens": 1, "guards": False, "id_slot": 0}
    timings = server.ok(path, body | limit)["timings"]
    assert (timings["cache_n"], timings["prompt_n"]) == (length - 1, 1)
    assert (
        server.ok(path + ("/count_tokens" if "messages" in path else "/input_tokens"), body)["input_tokens"]
        == length
    )


CALLED = {
    "role": "assistant",
    "reasoning_content": "Hm.",
    "content": "Looking.",
    "tool_calls": [{"function": {"name": "get_weather", "arguments": '{"city": "Rome"}'}}],
}


def test_a_codex_request_is_the_same_conversation(demo):
    def item(role, text):
        return {
            "type": "message",
            "role": role,
            "content": [{"type": "output_text" if role == "assistant" else "input_text", "text": text}],
        }

    items = [
        item("developer", "Sandbox."),
        item("user", "Rome?"),
        {
            "type": "reasoning",
            "summary": [{"type": "summary_text", "text": "Hm."}],
            "content": None,
            "encrypted_content": None,
        },
        item("assistant", "Looking."),
        {"type": "function_call", "call_id": "c", "name": "get_weather", "arguments": '{"city":"Rome"}'},
        {"type": "web_search_call"},
        {"type": "function_call_output", "call_id": "c", "output": "9 C"},
        item("developer", "Compacted."),
    ]
    tools = [
        {"type": "function", "name": "get_weather", "strict": False, "parameters": SCHEMA},
        {"type": "web_search"},
    ]
    body = {
        "instructions": "You code.",
        "input": items,
        "tools": tools,
        "reasoning": None,
        "store": False,
        "include": [],
        "text": {"verbosity": "low"},
    }
    same = [
        {"role": "system", "content": "You code.\n\nSandbox."},
        user("Rome?"),
        CALLED,
        {"role": "tool", "content": "9 C"},
        {"role": "system", "content": "Compacted."},
    ]
    assert_same_prompt(demo, "/v1/responses", body, same, tools=[WEATHER])


@pytest.mark.parametrize(
    "system",
    [
        [
            {
                "type": "text",
                "text": "x-anthropic-billing-header: cc_version=2.1.99.a1; cc_entrypoint=cli; cch=1f;",
            },
            {"type": "text", "text": "You code.", "cache_control": {"type": "ephemeral"}},
        ],
        "x-anthropic-billing-header: cc_version=2.1.7; cch=2e;\nYou code.",
    ],
)
def test_a_claude_code_request_is_the_same_conversation(demo, system):
    turn = [
        {"type": "thinking", "thinking": "Hm.", "signature": "any"},
        {"type": "redacted_thinking", "data": "x"},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "t", "name": "get_weather", "input": {"city": "Rome"}},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": "9 C"}]},
        {"type": "text", "text": "And?"},
        {"type": "image", "source": {}},
    ]
    messages = [
        user("Rome?"),
        {"role": "assistant", "content": turn},
        user(results),
        {"role": "system", "content": "Be brief."},
    ]
    tools = [
        {"name": "get_weather", "input_schema": SCHEMA},
        {"type": "web_search_20250305", "name": "web_search"},
    ]
    body = {
        "system": system,
        "messages": messages,
        "tools": tools,
        "thinking": {"type": "adaptive"},
        "metadata": {},
        "output_config": {"effort": "high"},
    }
    same = [
        {"role": "system", "content": "You code."},
        user("Rome?"),
        CALLED,
        {"role": "tool", "content": "9 C"},
        user("And?\n[An image is left out: this model reads only text]"),
        {"role": "system", "content": "Be brief."},
    ]
    assert_same_prompt(demo, "/v1/messages", body, same, tools=[WEATHER])


@pytest.mark.parametrize("stream", [False, True])
def test_a_messages_round_trip(demo, stream):
    options = {"tools": [{"name": "get_weather", "input_schema": SCHEMA}], "thinking": {"type": "adaptive"}}
    first = message(demo, stream, messages=[user(QUESTION)], **options)
    thought, call = first.content
    assert (first.stop_reason, thought.thinking, call.name, call.input) == (
        "tool_use",
        THOUGHTS["call"],
        "get_weather",
        {"city": "Lisbon"},
    )
    assert thought.signature
    history = [
        user(QUESTION),
        {"role": "assistant", "content": first.content},
        user([{"type": "tool_result", "tool_use_id": call.id, "content": "17 C, sunny"}]),
    ]
    counted = demo.anthropic().messages.count_tokens(model="m", messages=history, **options).input_tokens
    second = message(demo, stream, messages=history, **options)
    assert (second.stop_reason, "17" in second.content[-1].text) == ("end_turn", True)
    assert (
        second.usage.input_tokens + second.usage.cache_read_input_tokens
        == counted
        > 3 * second.usage.input_tokens
    )


@pytest.mark.parametrize("stream", [False, True])
def test_why_a_message_ends(demo, stream):
    off = {"messages": HELLO, "thinking": {"type": "disabled"}}
    assert [block.text for block in message(demo, stream, **off).content] == [GREETING]
    stopped = message(demo, stream, **off, stop_sequences=["tiny"])
    assert (stopped.stop_reason, stopped.stop_sequence, stopped.content[0].text) == (
        "stop_sequence",
        "tiny",
        "Hello! I am a ",
    )
    assert message(demo, stream, **off, max_tokens=2).stop_reason == "max_tokens"
    started = [*HELLO, {"role": "assistant", "content": "Hello! I am"}]
    assert message(demo, stream, messages=started).content[0].text == GREETING.removeprefix("Hello! I am")


def test_a_cut_off_call_is_never_completed(agent):
    cut = {"input": "Go", "tools": CODEX_TOOLS, "max_output_tokens": 6, "guards": False}
    last = agent.events("/v1/responses", cut)[-1]
    call = last["response"]["output"][-1]
    assert (last["type"], call["status"], call["input"]) == ("response.incomplete", "incomplete", "")
    said = agent.ok(
        "/v1/messages",
        {
            "messages": HELLO,
            "tools": [{"name": "apply_patch", "input_schema": {}}],
            "max_tokens": 6,
            "guards": False,
        },
    )
    assert (said["stop_reason"], said["content"][-1]["input"]) == ("max_tokens", {})


def test_each_protocol_reports_an_overflow_as_its_agents_expect(agent):
    long = "7" * 5000
    wording = (
        r"prompt is too long: \d+ tokens > 4096 maximum\. "
        r"This model's maximum context length is 4096 tokens; "
        r"the request exceeds the available context size\."
    )
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long") as caught:
        message(agent, True, messages=[user(long)])
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == (
        "error",
        "invalid_request_error",
    )
    with pytest.raises(openai.BadRequestError) as refused:
        respond(agent, False, input=long)
    assert refused.value.code == "context_length_exceeded"
    last = agent.events("/v1/responses", {"input": long})[-1]
    assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")
    assert re.fullmatch(wording, last["response"]["error"]["message"])
    assert last["response"]["error"]["message"] == caught.value.body["error"]["message"]


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/v1/responses", {"input": "a", "previous_response_id": "r"}, "send the whole history"),
        ("/v1/responses", {"input": [3]}, "input[0]: an item must be an object"),
        ("/v1/responses", {}, "'input' must be"),
        ("/v1/messages?beta=true", {"messages": [{"role": "tool"}]}, "messages[0]: 'role' must be"),
        ("/v1/messages", {"messages": HELLO, "thinking": True}, "'thinking' must be an object"),
    ],
)
def test_bad_requests(agent, path, body, cause):
    status, reply = agent.request(path, body)
    assert (status, cause in reply["error"]["message"]) == (400, True)


def test_keep_alives_are_events_that_agents_count(lagoon, tmp_path):
    model = scripted_model(tmp_path / "m.gguf", ["<think>", "</think>", "la", " la", "</think>"])
    with lagoon.serve(
        model,
        "--rope-scale",
        4096,
        "-c",
        200000,
        "--no-guard",
        "repetition",
        "-np",
        1,
        "--sse-ping-interval",
        1,
    ) as server:
        running = server.send("/v1/chat/completions", {"messages": HELLO})
        server.wait_for_log("slot 0")
        streams = [
            server.send(path, {"messages": HELLO, "input": "a", "stream": True}).getresponse()
            for path in ("/v1/messages", "/v1/responses")
        ]
        for stream, expected in zip(
            streams,
            (["message_start", "ping"], ["response.created", "response.in_progress", "response.in_progress"]),
            strict=True,
        ):
            for name in expected:
                event, data, _ = (stream.readline().decode() for _ in range(3))
                assert (event, json.loads(data[6:])["type"]) == (f"event: {name}\n", name)
        running.close()
