"""Each block and tool of Anthropic's Messages is used, or refused by name."""

import json
import re

import pytest
from anthropic.types.beta import BetaContentBlockParam, BetaToolUnionParam

from harness import HELLO, user
from protocol_clients import types_in
from typist import render_call
from watched_server import END, MESSAGES, assistant, calling, result, system, watched

SEARCH = {"name": "search", "input_schema": {}}
ITEM = {"type": "object", "properties": {"item": {"type": "string"}}}
PRICE = {"name": "price", "description": "Gives a price.", "input_schema": ITEM, "defer_loading": True}
REFERENCE = {"type": "tool_reference", "tool_name": "price"}
CALLED = [user("Go"), assistant([{"type": "tool_use", "id": "u1", "name": "search", "input": {}}])]
BAKE = [{"type": "text", "text": "Bake."}]


@pytest.fixture(scope="module")
def server(lagoon, tmp_path_factory):
    with watched(lagoon, tmp_path_factory.mktemp("blocks")) as running:
        yield running


def shown(server, messages, **fields):
    return server.prompt_of(MESSAGES, {"messages": messages} | fields)


def answered(content, **fields):
    return [*CALLED, user([{"type": "tool_result", "tool_use_id": "u1", "content": content} | fields])]


def definitions(prompt):
    found = re.findall(r'^\{"type": "function", "function": (.*)\}$', prompt, re.MULTILINE)
    return {each["name"]: each for each in map(json.loads, found)}


def test_without_thinking_it_does_not_think(server):
    def kinds(**fields):
        return [block["type"] for block in server.ok(MESSAGES, {"messages": HELLO} | fields)["content"]]

    assert kinds() == kinds(thinking={"type": "disabled"}) == ["text"]
    assert kinds(thinking={"type": "adaptive"}) == kinds(thinking={"type": "enabled"}) == ["thinking", "text"]


def test_a_deferred_tool_is_shown_where_it_is_loaded(server):
    before = shown(server, CALLED[:1], tools=[SEARCH])
    assert shown(server, CALLED[:1], tools=[PRICE, SEARCH]) == before
    after = shown(server, answered([REFERENCE]), tools=[PRICE, SEARCH])
    assert after.startswith(
        before + f"<tool_call>search</tool_call>{END}\n<tool_response><available_tools>\n"
    )
    assert definitions(after)["price"] == {
        "name": "price",
        "description": "Gives a price.",
        "parameters": ITEM,
    }
    assert shown(server, answered([REFERENCE] * 2), tools=[PRICE, SEARCH]).count("Gives a price.") == 1
    gone = shown(server, answered([REFERENCE]), tools=[SEARCH])
    assert result("[The tool price is no longer available.]") in gone


def test_a_deferred_tool_that_nothing_could_load_is_listed(server):
    hosted = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    for fields in (
        {"tools": [PRICE]},
        {"tools": [PRICE, SEARCH, hosted]},
        {"tools": [PRICE, SEARCH], "tool_choice": {"type": "tool", "name": "price"}},
    ):
        assert "price" in definitions(shown(server, HELLO, **fields))


def test_a_loaded_tool_is_callable_until_it_is_removed(lagoon, tmp_path):
    defined = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": PRICE}}
    removed = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "price"}}
    scripts = calling(render_call("price", {"item": "7"})), ["</think>", "I cannot.", END]
    with watched(lagoon, tmp_path, *scripts) as server:

        def inputs(messages, *tools):
            content = server.ok(MESSAGES, {"messages": messages, "tools": [SEARCH, *tools]})["content"]
            return [block["input"] for block in content if block["type"] == "tool_use"]

        assert inputs(answered([REFERENCE]), PRICE) == [{"item": "7"}]  # typed by its schema
        assert inputs([*HELLO, system([defined])]) == [{"item": "7"}]
        assert inputs([*HELLO, system([defined, removed])]) == []


def test_a_result_says_that_it_failed(server):
    assert result("[The call failed.]\n3 rows") in shown(server, answered("3 rows", is_error=True))
    assert result("[The call failed.]") in shown(server, answered(None, is_error=True))
    assert result("3 rows") in shown(server, answered("3 rows", is_error=False))


def document(**source):
    return {"type": "document", "source": source}


@pytest.mark.parametrize(
    ("block", "text"),
    [
        (
            document(type="text", media_type="text/plain", data="Bake.")
            | {"title": "Oven", "context": "Old"},
            "Title: Oven\nContext: Old\nBake.",
        ),
        (document(type="content", content=BAKE * 2), "Bake.\nBake."),
        (document(type="content", content="Bake."), "Bake."),
        (
            document(type="base64", media_type="application/pdf", data="JVBE") | {"title": "Oven"},
            "Title: Oven\n[An attachment is left out: this model reads only text]",
        ),
        (
            {"type": "search_result", "source": "wiki/oven", "title": "Oven", "content": BAKE},
            "Source: wiki/oven\nTitle: Oven\nBake.",
        ),
    ],
)
def test_documents_and_search_results_in_either_place(server, block, text):
    assert f"<user>{text}</user>" in shown(server, [user([block])])
    assert result(text) in shown(server, answered([block]))


EDITING = ["command", "path", "view_range", "file_text", "old_str", "new_str", "insert_line"]


@pytest.mark.parametrize(
    ("type", "name", "keys", "arguments"),
    [
        ("bash_20250124", "bash", ["command", "restart"], {"command": "true", "restart": True}),
        ("text_editor_20250124", "str_replace_editor", EDITING, {"path": "1", "view_range": [1, -1]}),
        (
            "text_editor_20250728",
            "str_replace_based_edit_tool",
            [*EDITING, "insert_text"],
            {"insert_line": 3},
        ),
    ],
)
def test_anthropic_s_own_tools_that_the_client_runs(lagoon, tmp_path, type, name, keys, arguments):
    tools = [{"type": type, "name": name}]
    with watched(lagoon, tmp_path, calling(render_call(name, arguments))) as server:
        properties = definitions(shown(server, HELLO, tools=tools))[name]["parameters"]["properties"]
        (call,) = server.ok(MESSAGES, {"messages": HELLO, "tools": tools})["content"]
    assert sorted(properties) == sorted(keys)
    assert name == "bash" or properties["command"]["enum"] == ["view", "create", "str_replace", "insert"]
    assert (call["name"], call["input"]) == (name, arguments)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": [user([{"type": "memo"}])]}, "messages[0]: content[0]: the type 'memo'"),
        ({"messages": [assistant([*BAKE, {"type": "memo"}])]}, "messages[0]: content[1]: the type 'memo'"),
        ({"messages": answered([{"type": "memo"}])}, "messages[2]: content[0]: content[0]: the type 'memo'"),
        ({"messages": answered("a", is_error="yes")}, "messages[2]: content[0]: 'is_error'"),
        ({"messages": [user([document(type="text")])]}, "messages[0]: content[0]: source: "),
        (
            {"tools": [{"type": "computer_20250124", "name": "computer"}]},
            "tools[0]: a tool of the type 'computer_",
        ),
        ({"tools": [{"input_schema": {}}]}, "tools[0]: the tool has no 'name'"),
    ],
)
def test_refusals(server, fields, cause):
    assert server.refusal(MESSAGES, {"messages": HELLO} | fields).startswith(cause)


def test_nothing_that_the_client_can_send_is_dropped_but_what_is_hosted(server):
    def count(name, messages, tool=SEARCH):
        body = {"messages": messages, "tools": [SEARCH] + [tool] * (tool is not SEARCH)}
        status, reply = server.request(MESSAGES + "/count_tokens", body)
        assert status == 200 or f"'{name}'" in reply["error"]["message"]
        return reply

    plain, blocks, tools = count("", HELLO), types_in(BetaContentBlockParam), types_in(BetaToolUnionParam)
    fields = {"content": "x", "source": {}}
    assert {
        name for name in blocks - {"text"} if count(name, [user(["Hello", fields | {"type": name}])]) == plain
    } == {
        *(name for name in blocks if name.endswith("_tool_result")),
        *("server_tool_use", "mcp_tool_use", "mcp_tool_listing", "fallback"),
    }
    hosted = ("web_search", "web_fetch", "code_execution", "advisor", "tool_search_tool", "mcp_toolset")
    assert {name for name in tools if count(name, HELLO, {"type": name, "name": "f"}) == plain} == {
        name for name in tools if name.startswith(hosted)
    }
