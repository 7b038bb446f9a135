"""What a request means, in Chat Completions and wherever the three protocols are alike."""

import itertools
import json
import re

import pytest

from harness import HELLO, tool, user, wait_until
from protocol_clients import PATHS, body_for
from watched_server import CHAT, END, MESSAGES, RESPONSES, assistant, calling, result, watched

THINKS, ANSWERS = "<assistant><think>", "<assistant></think>"
WEATHER_CALL = "<tool_call>get_weather<arg_key>city</arg_key><arg_value>Rome</arg_value></tool_call>"


@pytest.fixture(scope="module")
def server(lagoon, tmp_path_factory):
    with watched(lagoon, tmp_path_factory.mktemp("requests")) as running:
        yield running


def rounds(path, *pairs):
    """Each pair has the ids of a turn's calls, and then those that its results answer."""
    turns = [user("Go")]
    for called, answered in pairs:
        if path == CHAT:
            turns.append(assistant(None, tool_calls=[{"id": id, "function": {"name": "f"}} for id in called]))
            turns += [{"role": "tool", "tool_call_id": id, "content": f"for {id}"} for id in answered]
        elif path == MESSAGES:
            turns.append(
                assistant([{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in called])
            )
            turns.append(
                user([{"type": "tool_result", "tool_use_id": id, "content": f"for {id}"} for id in answered])
            )
        else:
            turns += [
                {"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"} for id in called
            ]
            turns += [
                {"type": "function_call_output", "call_id": id, "output": f"for {id}"} for id in answered
            ]
    return {"input" if path == RESPONSES else "messages": turns}


@pytest.mark.parametrize("path", PATHS)
def test_results_follow_the_order_of_their_calls(server, path):
    def shown(*pairs):
        prompt = server.prompt_of(path, rounds(path, *pairs))
        return re.findall(r"<tool_response>(?:for )?(.*?)</tool_response>", prompt)

    for order in itertools.permutations("abc"):
        assert shown(("abc", order)) == list("abc")
    assert shown(("ab", "ba"), ("ba", "ab")) == list("abba"), "an id belongs to its turn"
    assert shown(("abc", "ca")) == ["a", "[This call has no result yet.]", "c"]
    assert shown(("ab", "bab")) == list("abb")
    assert shown(("ab", "bxa")) == list("axb"), "a result for no call keeps its place"
    assert shown(("aab", "baa")) == list("baa"), "ids that do not tell the calls apart say nothing"


def test_text_between_results_keeps_its_place(server):
    body = rounds(MESSAGES, ("ab", "ba"))
    body["messages"][-1]["content"].insert(1, {"type": "text", "text": "Hurry."})
    assert result("for a") + "<user>Hurry.</user>\n" + result("for b") in server.prompt_of(MESSAGES, body)


@pytest.mark.parametrize(
    "said",
    [
        assistant([{"type": "thinking", "thinking": "Be brief."}, {"type": "text", "text": "Yes."}]),
        assistant([{"type": "thinking", "thinking": [{"type": "text", "text": "Be brief."}]}, "Yes."]),
        assistant([{"type": "reasoning", "text": "Be brief."}, "Yes."], reasoning_content="Be brief."),
        assistant("Yes.", reasoning="", reasoning_content="Be brief."),
        assistant("Yes.", reasoning="Be brief.", reasoning_content=""),
        assistant(None, reasoning="Be brief.", refusal="Yes."),
    ],
)
def test_reasoning_is_found_wherever_a_client_puts_it(server, said):
    prompt = server.prompt_of(CHAT, {"messages": [*HELLO, said, user("So?")]})
    assert "<assistant><think>Be brief.</think>Yes.</assistant>" in prompt


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
@pytest.mark.parametrize(
    ("begun", "ending"),
    [
        ("<think>Be brief.</think>", THINKS + "Be brief.</think>"),
        ("<think>Be brief.</think>It is", THINKS + "Be brief.</think>It is"),
        ("<think>Be", THINKS + "Be"),
        ("<think>", THINKS),
        ("<think></think>", ANSWERS),
    ],
)
def test_a_last_assistant_message_has_one_think_block(server, path, begun, ending):
    assert server.prompt_of(path, {"messages": [*HELLO, assistant(begun)]}).endswith("</user>\n" + ending)


def test_what_follows_a_given_think_block_is_content(server):
    said = server.chat([*HELLO, assistant("<think>Be brief.</think>")])["choices"][0]["message"]
    assert said == assistant("Fine.")


def test_an_effort_turns_thinking_on_unless_the_request_turns_it_off(lagoon, tmp_path):
    with watched(lagoon, tmp_path, options=("-rea", "off")) as server:
        for path, plain, effort in [
            (CHAT, {"messages": HELLO}, {"reasoning_effort": "high"}),
            (RESPONSES, {"input": "Hello"}, {"reasoning": {"effort": "high"}}),
            (MESSAGES, {"messages": HELLO}, {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
        ]:
            assert server.prompt_of(path, plain).endswith(ANSWERS)
            assert server.prompt_of(path, plain | effort).endswith(THINKS)
            for off in ({"enable_thinking": False}, {"chat_template_kwargs": {"enable_thinking": False}}):
                assert server.prompt_of(path, plain | effort | off).endswith(ANSWERS)


def test_both_names_of_the_thinking_budget(lagoon, tmp_path):
    with watched(lagoon, tmp_path, ["<think>", "la", "la ", "la"], ["</think>", "Done.", END]) as server:

        def thought(**budgets):
            reply = server.chat(**budgets)
            assert reply["guards"] == ["thinking-budget"]
            return reply["choices"][0]["message"]["reasoning_content"].count("la")

        assert thought(reasoning_budget_tokens=8) == thought(thinking_budget_tokens=8) == 8
        assert thought(reasoning_budget_tokens=4, thinking_budget_tokens=8) == 4
        assert thought(reasoning_budget_tokens=8, thinking_budget_tokens=4) == 8


def test_usage_counts_the_reasoning(server):
    def counts(usage):
        return usage["completion_tokens_details"]["reasoning_tokens"], usage["completion_tokens"]

    assert counts(server.chat()["usage"]) == (2, 4)  # the thought and its closing tag
    assert counts(server.chat(n=3)["usage"]) == (6, 12)
    assert counts(server.chat(enable_thinking=False)["usage"]) == (0, 2)
    streamed = server.events(CHAT, {"messages": HELLO, "stream_options": {"include_usage": True}})
    assert counts(streamed[-1]["usage"]) == (2, 4)


@pytest.mark.parametrize("path", PATHS)
def test_tool_choice_none_keeps_the_tools_and_bars_the_call(lagoon, tmp_path, path):
    body = body_for(path, "Go", thinking={"type": "enabled"}, enable_thinking=True)
    none = body | {"tool_choice": {"type": "none"} if path == MESSAGES else "none"}
    with watched(lagoon, tmp_path, calling(WEATHER_CALL), ["</think>", "In words.", END]) as server:
        assert "Rome" in json.dumps(server.ok(path, body))
        assert server.prompt_of(path, none) == server.prompt_of(path, body)
        for reply in (server.ok(path, none), server.events(path, none)):
            assert "Rome" not in json.dumps(reply)
            assert "In words." in json.dumps(reply)


def test_the_role_comes_with_the_first_token(lagoon, tmp_path):
    """llama-benchy asks for usage, and times the prefill to the first chunk that has a choice."""
    options = ("--rope-scale", 4096, "-c", 200000, "-np", 1, "--sse-ping-interval", 1, "--no-guard", "all")
    endless = ["</think>", "la", " la", "la"]
    with watched(lagoon, tmp_path, ["<think>", "Hm.", END], endless, options=options) as server:
        running = server.send(CHAT, {"messages": HELLO, "enable_thinking": False})
        wait_until(lambda: server.ok("/slots")[0]["is_processing"])
        body = {"messages": HELLO, "stream": True, "stream_options": {"include_usage": True}}
        waiting = server.send(CHAT, body).getresponse()
        assert json.loads(waiting.readline().removeprefix(b"data: "))["choices"] == []
        running.close()
        chunks = [json.loads(line[6:]) for line in waiting if line.startswith(b"data: {")]
    deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    assert deltas == [{"role": "assistant", "content": None}, {"reasoning_content": "Hm."}, {}]


def test_each_choice_gets_its_role_even_with_no_token(server):
    events = server.events(CHAT, {"messages": HELLO, "n": 2, "max_tokens": 0})
    roles = [(c["index"], c["delta"]["role"]) for e in events for c in e["choices"] if "role" in c["delta"]]
    assert sorted(roles) == [(0, "assistant"), (1, "assistant")]


def test_a_hosted_tool_is_left_out_unless_nothing_else_will_do(server):
    for path, hosted, forced in [
        (CHAT, {"type": "web_search"}, "required"),
        (RESPONSES, {"type": "web_search"}, {"type": "web_search"}),
        (
            MESSAGES,
            {"type": "web_search_20250305", "name": "web_search"},
            {"type": "tool", "name": "web_search"},
        ),
    ]:
        body = body_for(path, "Search")
        both, alone = body | {"tools": [hosted, *body["tools"]]}, body | {"tools": [hosted]}
        assert server.prompt_of(path, both) == server.prompt_of(path, body)
        assert f"only hosted tools, such as '{hosted['type']}'" in server.refusal(path, alone)
        assert "hosted" in server.refusal(path, (alone if path == CHAT else both) | {"tool_choice": forced})
        server.ok(path, alone | {"tool_choice": {"type": "none"} if path == MESSAGES else "none"})
    body = body_for(RESPONSES, "Search")
    body["tools"].append({"type": "web_search"})
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "web_search"}]}
    assert "hosted" in server.refusal(RESPONSES, body | {"tool_choice": choice})
    assert "hosted" in server.refusal(MESSAGES, {"messages": HELLO, "mcp_servers": [{"type": "url"}]})


@pytest.mark.parametrize(
    ("path", "tool", "most"),
    [
        (RESPONSES, {"type": "custom", "name": "f"}, 32768),
        (RESPONSES, {"type": "shell"}, 1024),
        (MESSAGES, {"name": "f"}, 32768),
        (MESSAGES, {"type": "memory_20250818", "name": "memory"}, 1024),
    ],
)
def test_a_short_body_cannot_stand_for_endless_definitions(server, path, tool, most):
    status, reply = server.request(path, {"messages": HELLO, "input": "a", "tools": [tool] * (most + 1)})
    assert (status, reply["error"]["message"].split(": ")[0]) == (400, f"tools[{most}]")


UNENFORCEABLE = {"type": "json_schema", "schema": {"contains": {}}}


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        (CHAT, {"messages": [user([{"type": "memo"}])]}, "messages[0]: content[0]: the type 'memo'"),
        (CHAT, {"messages": [assistant(None, function_call={})]}, "messages[0]: 'function_call'"),
        (CHAT, {"tools": [tool("f"), {"type": "custom"}]}, "tools[1]: the type 'custom'"),
        (CHAT, {"functions": [{"name": "f"}]}, "'functions'"),
        (CHAT, {"web_search_options": {}}, "'web_search_options'"),
        (CHAT, {"reasoning_effort": 3}, "'reasoning_effort'"),
        (CHAT, {"reasoning_budget_tokens": "8"}, "'reasoning_budget_tokens'"),
        (CHAT, {"response_format": UNENFORCEABLE}, "response_format: "),
        (RESPONSES, {"input": [*HELLO, user([{"type": "input_text"}])]}, "input[1]: content[0]: "),
        (RESPONSES, {"input": [{"role": "robot"}]}, "input[0]: 'role'"),
        (RESPONSES, {"input": [{"type": "function_call_output", "output": 3}]}, "input[0]: 'output'"),
        (RESPONSES, {"instructions": 3}, "'instructions'"),
        (RESPONSES, {"max_output_tokens": "x"}, "'max_output_tokens'"),
        (RESPONSES, {"reasoning": {"effort": 3}}, "reasoning: 'effort'"),
        (RESPONSES, {"text": {"format": {"type": "yaml"}}}, "'text.format'"),
        (RESPONSES, {"text": {"format": UNENFORCEABLE}}, "text.format: "),
        (
            RESPONSES,
            {"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function"}]}]},
            "tools[0]: tools[0]: ",
        ),
        (RESPONSES, {"tool_choice": {"type": "function", "name": "f"}}, "'tool_choice' names 'f'"),
        (RESPONSES, {"background": True}, "'background'"),
        (MESSAGES, {"system": [{"type": "memo"}]}, "system[0]: the type 'memo'"),
        (MESSAGES, {"stop_sequences": [3]}, "'stop_sequences'"),
        (MESSAGES, {"max_tokens": "x"}, "'max_tokens'"),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": "x"}}, "thinking: 'budget_tokens'"),
        (MESSAGES, {"thinking": {"type": "deep"}}, "'thinking'"),
        (MESSAGES, {"output_config": {"format": UNENFORCEABLE}}, "output_config.format: "),
        (MESSAGES, {"tool_choice": {"type": "some"}}, "'tool_choice'"),
        (
            MESSAGES,
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": 1}},
            "tool_choice: 'disable_",
        ),
    ],
)
def test_an_error_begins_with_the_field_that_the_client_sent(server, path, fields, named):
    assert server.refusal(path, {"messages": HELLO, "input": "Hello"} | fields).startswith(named)
