"""A model of random weights, made to keep to schemas. The jsonschema package is the judge."""

import json
import random

import jsonschema
import pytest

from harness import HELLO, scripted_model, tool

TEXT = {"type": "string"}
SCHEMAS = [
    {
        "type": "object",
        "properties": {
            "a": {"type": "integer", "minimum": -3, "exclusiveMaximum": 120},
            "ab": TEXT,
            'é"': {"type": "boolean"},
        },
        "required": ["ab"],
        "additionalProperties": False,
    },
    {"type": "array", "items": {"type": ["number", "null"]}, "minItems": 2, "maxItems": 4},
    {
        "type": "array",
        "prefixItems": [{"const": 1}, {"enum": ["a", "ab", 12, None, {"k": [1]}]}],
        "items": False,
    },
    {"type": "string", "minLength": 2, "maxLength": 3},
    {"type": "integer", "minimum": 17, "maximum": 1203},
    {"type": "integer", "maximum": -10, "minimum": -99},
    {
        "anyOf": [
            {
                "type": "object",
                "properties": {"kind": {"const": k}, k: v},
                "required": ["kind", k],
                "additionalProperties": False,
            }
            for k, v in [("x", {"type": "integer"}), ("y", {"type": "array", "maxItems": 0})]
        ]
    },
    {
        "$ref": "#/$defs/tree",
        "$defs": {
            "tree": {
                "type": "object",
                "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2}},
                "additionalProperties": False,
            }
        },
    },
    {
        "allOf": [
            {
                "type": "object",
                "properties": {"n": {"type": "integer", "minimum": 5}},
                "additionalProperties": False,
            },
            {"properties": {"n": {"maximum": 7}}, "required": ["n"]},
        ]
    },
    {"type": "object", "additionalProperties": {"enum": [1, 10]}},
]
# Left to itself, it would hardly ever close a string.
HURRY = [['"', 3], ["}", 2], ["]", 2], [",", 1]]


@pytest.fixture(scope="module")
def server(lagoon, small_model):
    with lagoon.serve(small_model, "-c", 8192, "-np", 8) as running:
        yield running


def replies(server, **fields):
    choices = server.chat(**{"n": 8, "seed": 1, "max_tokens": 400, "top_k": 0, "logit_bias": HURRY} | fields)[
        "choices"
    ]
    ended = [choice["message"] for choice in choices if choice["finish_reason"] != "length"]
    assert len(ended) >= 5
    return ended


def strictly(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize("schema", SCHEMAS)
def test_replies_fit_their_schema(server, schema):
    for said in replies(
        server, response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    ):
        jsonschema.validate(strictly(said["content"]), schema)


def test_a_json_object_comes_after_the_thinking(server):
    said = replies(server, response_format={"type": "json_object"}, thinking_budget_tokens=5, top_k=20)
    assert all(isinstance(strictly(one["content"]), dict) for one in said)
    assert any(one.get("reasoning_content") for one in said)


def random_value(chance, depth=0):
    keys = ["a", "ab", 'é"', "kind", "x", "y", "kids", "n"]
    kind = chance.randrange(4 if depth < 3 else 2)
    if kind < 2:
        return chance.choice(
            [
                None,
                True,
                0,
                1,
                6,
                10,
                12,
                16,
                17,
                119,
                120,
                -3,
                -4,
                -10,
                -100,
                1203,
                1204,
                2.5,
                -1e-07,
                "",
                "a",
                "ab",
                "x",
                "y",
                "é\n😀",
                "abcd",
            ]
        )
    if kind == 2:
        return [random_value(chance, depth + 1) for _ in range(chance.randrange(4))]
    return {key: random_value(chance, depth + 1) for key in keys if chance.random() < 0.2}


@pytest.mark.parametrize("schema", SCHEMAS)
def test_exactly_the_valid_values_are_allowed(server, schema):
    """A message to continue must be the start of a valid value, and the space ends a number."""
    chance, judge = random.Random(1), jsonschema.Draft202012Validator(schema)
    values = [random_value(chance) for _ in range(6000)] + [
        {"kind": "x", "x": 1},
        {"kind": "y", "y": []},
        {"kind": "x", "y": []},
        [1, {"k": [1]}],
    ]
    texts = {
        verdict: list(
            dict.fromkeys(json.dumps(v, ensure_ascii=False) for v in values if judge.is_valid(v) == verdict)
        )
        for verdict in (True, False)
    }
    assert texts[True]
    for verdict, some in texts.items():
        for text in some[:40] + some[-2:]:
            started = [*HELLO, {"role": "assistant", "content": text + " "}]
            status, _ = server.request(
                "/v1/chat/completions", {"messages": started, "json_schema": schema, "max_tokens": 0}
            )
            assert status == (200 if verdict else 400), text


TOOLS = [
    tool("read", lines={"type": "integer", "minimum": 1, "maximum": 50}, mode={"enum": ["r", "rb"]}),
    tool("read_all", paths=SCHEMAS[2], deep={"type": "boolean"}),
    tool("stop"),
]


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "read"}}])
def test_a_forced_call_fits_its_tool(server, choice):
    called = set()
    for said in replies(server, tools=TOOLS, tool_choice=choice, parallel_tool_calls=False, n=16):
        (call,) = said["tool_calls"]
        (declared,) = (t["function"] for t in TOOLS if t["function"]["name"] == call["function"]["name"])
        jsonschema.validate(
            strictly(call["function"]["arguments"]), declared["parameters"] | {"additionalProperties": False}
        )
        assert not said["content"].strip()
        called.add(declared["name"])
    assert called == ({"read", "read_all", "stop"} if choice == "required" else {"read"})


def test_the_other_protocols_force_calls_too(demo):
    schema = tool("calculator", expression=TEXT)["function"]["parameters"]
    said = demo.ok(
        "/v1/messages",
        {
            "messages": HELLO,
            "tools": [{"name": "calculator", "input_schema": schema}],
            "tool_choice": {"type": "any"},
            "temperature": 0,
            "max_tokens": 99,
        },
    )
    assert said["content"][-1]["name"] == "calculator"
    said = demo.ok(
        "/v1/responses",
        {
            "input": "Hello",
            "tools": [{"type": "function", "name": "calculator", "parameters": schema}],
            "tool_choice": {"type": "function", "name": "calculator"},
            "temperature": 0,
            "max_output_tokens": 99,
        },
    )
    assert said["output"][-1]["name"] == "calculator"
    text = {"format": {"type": "json_schema", "name": "x", "schema": {"enum": ["yes", "no"]}}}
    assert json.loads(demo.client().responses.create(model="m", input="Hello", text=text).output_text) in (
        "yes",
        "no",
    )


def test_only_a_forced_call_must_be_to_a_declared_tool(lagoon, tmp_path):
    model = scripted_model(
        tmp_path / "m.gguf",
        ["</think>", "<tool_call>", "invented", "</tool_call>", "</assistant>"],
        ["<tool_call>", "stop", "</tool_call>"],
    )
    with lagoon.serve(model, "-rea", "off") as server:
        for choice, expected in [("required", "stop"), ("auto", "invented")]:
            (call,) = server.chat(tools=TOOLS, tool_choice=choice)["choices"][0]["message"]["tool_calls"]
            assert call["function"]["name"] == expected


def test_tags_and_json_in_an_answer_stay_text(lagoon, tmp_path):
    script = [
        "</think>",
        '{"name": "stop", "arguments": {}} or `',
        "<tool_call>",
        "` and `",
        "</tool_call>",
        "`.",
        "</assistant>",
    ]
    with lagoon.serve(scripted_model(tmp_path / "m.gguf", script), "-rea", "off") as server:
        assert server.chat(tools=TOOLS)["choices"][0]["message"] == {
            "role": "assistant",
            "content": "".join(script[1:-1]),
        }
    script = ["</think>", '{"a": "', "<tool_call>", "x</assistant></think>", '"}', "</assistant>"]
    with lagoon.serve(scripted_model(tmp_path / "j.gguf", script), "-rea", "off") as server:
        said = server.chat(tools=TOOLS, response_format={"type": "json_object"})["choices"][0]["message"]
        assert said["content"] == "".join(script[1:-1])


@pytest.mark.parametrize(
    "parameters",
    [
        None,
        7,
        "text",
        {"$ref": "#"},
        {"anyOf": [{"$ref": "#"}, {"$ref": "#"}]},
        {"properties": 3, "required": 4},
        {
            "properties": {
                "a": {"type": "string", "pattern": "(?<=x", "maxLength": 1e30},
                "b": {"$ref": "https://example.com/x"},
            }
        },
        {
            "properties": {"a": {"anyOf": [{"$ref": "#/properties/a"}]}, "b": False, "c": {"enum": []}},
            "required": ["a", "b"],
        },
        {"properties": {f"k{i}": {"minimum": "low"} for i in range(100)}},
    ],
)
def test_a_tool_that_is_not_strict_never_fails_a_request(server, parameters):
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    said = server.chat(tools=tools, tool_choice="required", max_tokens=60, seed=1)["choices"][0]["message"]
    assert said["tool_calls"][0]["function"]["name"] == "f"
