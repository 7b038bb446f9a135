"""Each item and tool of OpenAI's Responses is used, or refused by name."""

import json

import openai
import pytest
from openai.types.responses import ResponseInputItemParam, ToolParam

from harness import user
from protocol_clients import types_in
from typist import render_call
from watched_server import END, RESPONSES, calling, result, watched

GO = user("Go")
ITEM = {"type": "object", "properties": {"input": {"type": "string"}}}
PRICE = {"type": "function", "name": "price", "description": "Gives a price.", "parameters": ITEM}
SHOP = {"type": "namespace", "name": "shop", "description": "The shop.", "tools": [PRICE]}
QUERY = {"type": "object", "properties": {"query": {"type": "string"}, "limit": {"type": "number"}}}
SEARCH = {"type": "tool_search", "execution": "client", "description": "Finds tools.", "parameters": QUERY}
SEARCHED = {
    "type": "tool_search_call",
    "call_id": "s1",
    "execution": "client",
    "arguments": {"query": "price"},
}
TRIGGER = {"type": "compaction_trigger"}
EVENT = openai._models.TypeAdapter(openai.types.responses.ResponseStreamEvent)


@pytest.fixture(scope="module")
def server(lagoon, tmp_path_factory):
    with watched(lagoon, tmp_path_factory.mktemp("items")) as running:
        yield running


def shown(server, *items, **fields):
    return server.prompt_of(RESPONSES, {"input": list(items)} | fields)


def found(*tools):
    output = {"type": "tool_search_output", "call_id": "s1", "status": "completed", "execution": "client"}
    return output | {"tools": list(tools)}


def added(*tools):
    return {"type": "additional_tools", "role": "developer", "tools": list(tools)}


def outputs(server, *items, **fields):
    """A whole reply's items and a stream's, which fit the client's own types."""
    body = {"input": list(items)} | fields
    whole, events = server.ok(RESPONSES, body), server.events(RESPONSES, body)
    openai.types.responses.Response.model_validate(whole | {"tools": []})
    for event in events[:-1]:
        EVENT.validate_python(event)
    begun, done = (
        [event["item"] for event in events if event["type"] == f"response.output_item.{stage}"]
        for stage in ("added", "done")
    )
    assert [item["id"] for item in begun] == [item["id"] for item in done]
    assert (events[-1]["type"], events[-1]["response"]["output"]) == ("response.completed", done)
    return whole["output"], done


@pytest.mark.parametrize(
    ("tool", "call", "item"),
    [
        (PRICE, "price", {"type": "function_call", "name": "price", "arguments": '{"input": "7"}'}),
        (
            {"type": "custom", "name": "note"},
            "note",
            {"type": "custom_tool_call", "name": "note", "input": "7"},
        ),
        (SHOP, "shop__price", {"type": "function_call", "namespace": "shop", "name": "price"}),
    ],
)
def test_tools_that_come_as_items_are_callable(lagoon, tmp_path, tool, call, item):
    with watched(lagoon, tmp_path, calling(render_call(call, {"input": "7"}))) as server:
        for items in ([added(tool), GO], [GO, added(tool)], [GO, SEARCHED, found(tool)]):
            for output in outputs(server, *items):
                assert item.items() <= output[-1].items()


def test_additional_tools_stand_for_tools_at_the_start_and_stay_in_place_later(server):
    rules = {"role": "developer", "content": "Rules."}
    listed = shown(server, rules, GO, tools=[PRICE])
    assert shown(server, added(PRICE), rules, GO) == shown(server, rules, added(PRICE), GO) == listed
    assert shown(server, added(PRICE), rules, GO, tools=[PRICE]) == listed
    later = shown(server, rules, GO, added(SHOP), tools=[PRICE])
    assert later.startswith(listed.removesuffix("<assistant><think>") + "<system><available_tools>\n")
    assert '"name": "shop__price", "description": "Gives a price."' in later


def test_a_search_and_what_it_finds(server):
    tools = [SEARCH, PRICE | {"defer_loading": True}]
    before = shown(server, GO, tools=tools)
    assert (
        '"name": "tool_search", "description": "Finds tools.", "parameters": ' + json.dumps(QUERY) in before
    )
    assert "price" not in before
    definition = {"type": "function", "function": {key: PRICE[key] for key in PRICE if key != "type"}}
    searched = before + "</think>" + render_call("tool_search", {"query": "price"}) + END + "\n"
    loaded = result(f"<available_tools>\n{json.dumps(definition)}\n</available_tools>")
    for given in (tools, [SEARCH]):
        assert shown(server, GO, SEARCHED, found(PRICE), tools=given).startswith(searched + loaded)
    assert shown(server, GO, SEARCHED, found(), tools=tools).startswith(
        searched + result("No tools were found.")
    )
    assert shown(server, GO, *[SEARCHED, found(PRICE)] * 2, tools=tools).count("Gives a price.") == 1


def test_a_deferred_tool_is_listed_if_only_a_hosted_search_could_find_it(server):
    tools = [{"type": "tool_search"}, PRICE | {"defer_loading": True}]
    assert shown(server, GO, tools=tools) == shown(server, GO, tools=[PRICE])


@pytest.mark.parametrize(
    ("tool", "arguments", "item", "answer"),
    [
        (
            SEARCH,
            {"query": "price", "limit": 2},
            {"execution": "client", "arguments": {"query": "price", "limit": 2}},
            found(),
        ),
        (
            {"type": "shell", "environment": {"type": "local"}},
            {"commands": ["pwd"]},
            {"action": {"commands": ["pwd"]}},
            {"type": "shell_call_output", "output": []},
        ),
        (
            {"type": "local_shell"},
            {"command": ["pwd"]},
            {"action": {"type": "exec", "command": ["pwd"], "env": {}}},
            {"type": "local_shell_call_output", "output": "/src"},
        ),
        (
            {"type": "apply_patch"},
            {"type": "delete_file", "path": "a.c"},
            {"operation": {"type": "delete_file", "path": "a.c"}},
            {"type": "apply_patch_call_output", "status": "completed"},
        ),
    ],
    ids=["tool_search", "shell", "local_shell", "apply_patch"],
)
def test_a_built_in_tool_s_call_goes_out_as_its_own_item_and_comes_back(
    lagoon, tmp_path, tool, arguments, item, answer
):
    call = render_call(tool["type"], arguments)
    with watched(lagoon, tmp_path, calling(call)) as server:
        for thought, made in outputs(server, GO, tools=[tool]):
            assert (item | {"type": tool["type"] + "_call"}).items() <= made.items()
            back = shown(server, GO, thought, made, answer | {"call_id": made["call_id"]}, tools=[tool])
            assert f"<think>Hm.</think>{call}{END}\n<tool_response>" in back


def test_a_local_shell_s_skills_are_shown(server):
    skill = {"name": "ovens", "description": "How to bake.", "path": "/skills/ovens"}
    tool = {"type": "shell", "environment": {"type": "local", "skills": [skill]}}
    assert json.dumps(skill) in shown(server, GO, tools=[tool])


def test_shell_calls_and_their_outcomes(server):
    call = {"type": "shell_call", "call_id": "h1", "action": {"commands": ["pwd"], "timeout_ms": None}}
    each = [
        {"stdout": "/src", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}},
        {"stdout": "", "stderr": "No.", "outcome": {"type": "exit", "exit_code": 2}},
        {"stdout": "So far", "stderr": "", "outcome": {"type": "timeout"}},
    ]
    told = "/src\n[Exit code 0]\n[stderr]\nNo.\n[Exit code 2]\nSo far\n[The command timed out.]"
    prompt = shown(server, GO, call, {"type": "shell_call_output", "call_id": "h1", "output": each})
    assert render_call("shell", {"commands": ["pwd"]}) + END + "\n" + result(told) in prompt

    action = {"type": "exec", "command": ["pwd"]}
    call = {"type": "local_shell_call", "call_id": "h1", "status": "completed", "action": action}
    prompt = shown(server, GO, call, {"type": "function_call_output", "call_id": "h1", "output": "/src"})
    assert render_call("local_shell", {"command": ["pwd"]}) + END + "\n" + result("/src") in prompt


def test_one_agent_s_message_to_another(server):
    def message(secret):
        parts = [
            {"type": "input_text", "text": "Task:"},
            {"type": "encrypted_content", "encrypted_content": secret},
        ]
        return {"type": "agent_message", "author": "/root", "recipient": "/root/docs", "content": parts}

    prompt = shown(server, message("Fix the index."))
    assert "<user>Message from /root to /root/docs:\nTask:\nFix the index.</user>" in prompt
    assert "another server" in server.refusal(RESPONSES, {"input": [message("gAAAAABp")]})


def test_reasoning_that_cannot_be_read_makes_no_turn(server):
    sealed = {"type": "reasoning", "summary": [], "encrypted_content": "gAAAAABp"}
    assert shown(server, GO, sealed, GO) == shown(server, GO, GO)


def test_a_compaction_is_one_item_that_comes_back_as_the_summary(lagoon, tmp_path):
    scripts = calling(render_call("price", {})), ["</think>", "We priced tea.", END]
    with watched(lagoon, tmp_path, *scripts) as server:
        for (item,) in outputs(server, GO, TRIGGER, tools=[PRICE], tool_choice="required"):
            assert item["type"] == "compaction"
            assert "Go on from it.\n\nWe priced tea.</user>\n<user>Go</user>" in shown(server, item, GO)
    assert item["encrypted_content"] == "lagoon-summary-1:We priced tea.", "clients store these"


def test_a_summary_that_is_cut_or_empty_says_so(server):
    body = {"input": [GO, TRIGGER], "enable_thinking": False, "guards": False}
    (cut,) = server.ok(RESPONSES, body | {"max_output_tokens": 1})["output"]
    assert cut["encrypted_content"].endswith("Fine.\n[The summary was cut off here.]")
    body["max_output_tokens"] = 0
    last = server.events(RESPONSES, body)[-1]
    assert last["type"] == "response.failed"
    for empty in (server.ok(RESPONSES, body), last["response"]):
        assert (empty["status"], empty["output"]) == ("failed", [])
        assert "no summary" in empty["error"]["message"]


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([{"type": "memo", "text": "hello there"}], "input[0]: an item of the type 'memo'"),
        (
            [GO, {"type": "compaction", "encrypted_content": "gAAAAABp"}],
            "input[1]: this 'compaction' was written by",
        ),
        ([TRIGGER, GO], "input[0]: a 'compaction_trigger' must be the last"),
        ([GO, {"id": "msg_1"}], "input[1]: an 'item_reference'"),
        ([added({"type": "memo"}), GO], "input[0]: tools[0]: a tool of the type 'memo'"),
        ([GO, found(PRICE, {"type": "computer"})], "input[1]: tools[1]: a tool of the type 'computer'"),
        ([added(SHOP, PRICE | {"name": "shop__price"}), GO], "input[0]: tools[1]: two different tools"),
        ([{"type": "shell_call", "action": "pwd"}], "input[0]: 'action'"),
        ([{"type": "shell_call_output", "output": [{"stdout": "a"}]}], "input[0]: output[0]: 'outcome'"),
    ],
)
def test_refusals(server, items, cause):
    assert server.refusal(RESPONSES, {"input": items}).startswith(cause)


def test_nothing_that_the_client_can_send_is_dropped_but_what_is_hosted(server):
    def is_dropped(name, body):
        status, reply = server.request(RESPONSES + "/input_tokens", body)
        assert status == 200 or any(word in reply["error"]["message"] for word in (f"'{name}'", "'output'"))
        return reply == plain

    fields = {"name": "f", "role": "user", "content": "x", "action": {}, "operation": {}, "tools": [PRICE]}
    fields |= {"encrypted_content": "x"}
    base = {"input": [GO], "tools": [SHOP]}
    plain = server.ok(RESPONSES + "/input_tokens", base)
    items = types_in(ResponseInputItemParam) - {"configuration_update"}
    assert {name for name in items if is_dropped(name, base | {"input": [GO, fields | {"type": name}]})} == {
        *(f"{tool}_call" for tool in ("web_search", "file_search", "code_interpreter", "image_generation")),
        *("mcp_call", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"),
        *("clock_call", "clock_call_output"),
    }
    fields = {"name": "f", "tools": [PRICE], "execution": "client"}
    tools = types_in(ToolParam)
    assert {
        name for name in tools if is_dropped(name, base | {"tools": [SHOP, fields | {"type": name}]})
    } == {
        *(name for name in tools if name.startswith("web_search")),
        *("file_search", "code_interpreter", "image_generation", "mcp", "clock", "programmatic_tool_calling"),
    }


def test_a_configuration_update_changes_the_settings(server):
    update = {"type": "configuration_update", "reasoning": {"effort": "none"}}
    assert shown(server, GO, update, reasoning={"effort": "high"}).endswith("<assistant></think>")
    assert "'tools'" in server.refusal(RESPONSES, {"input": [GO, update | {"tools": [PRICE]}]})
