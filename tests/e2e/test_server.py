"""The HTTP routes, driven by the openai client and by hand."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import openai
import pytest

from harness import HELLO, scripted_model, wait_until
from model_file import Tensor
from random_model import SHAPES, random_model

CHAT = "/v1/chat/completions"
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}, "lines": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": PARAMETERS}}]
SCRIPT = [
    "<think>",
    "Let me",
    b" look \xe2\x82",
    b"\xac.",
    "</think>",
    "One",
    " moment.",
    "<tool_call>",
    "read<arg_",
]
SCRIPT += [
    "key>path</arg_key><arg_value>4",
    '2 "x"\n</arg_va',
    "lue><arg_key>lines</arg_key><arg_value>42</arg_value>",
]
SCRIPT += ["</tool_call>", "<tool_call>read</tool_call>", "</assistant>"]
CALLS = [("read", {"path": '42 "x"\n', "lines": 42}), ("read", {})]
ENDLESS = ["<think>", "</think>", "la", " la", "</think>"]


@pytest.fixture(scope="module")
def server(lagoon, small_model):
    with lagoon.serve(small_model, "-c", 1024, "--alias", "tiny,other") as running:
        yield running


@pytest.fixture(scope="module")
def scripted(lagoon, folder):
    with lagoon.serve(scripted_model(folder / "calls.gguf", SCRIPT)) as running:
        yield running


@pytest.fixture
def endless(lagoon, tmp_path):
    model = scripted_model(tmp_path / "endless.gguf", ENDLESS)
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
    ) as running:
        yield running


def text_of(server, messages=HELLO, **fields):
    reply = server.chat(messages, **{"max_tokens": 24, "ignore_eos": True} | fields)["choices"][0]["message"]
    return reply.get("reasoning_content", "") + reply["content"]


def test_health_and_models(server):
    assert server.ok("/health") == server.ok("/v1/health?x=1") == {"status": "ok"}
    (model,) = server.client().models.list()
    assert (model.id, model.max_model_len, model.meta["n_ctx_train"], model.meta["n_vocab"]) == (
        "tiny",
        1024,
        4096,
        400,
    )


def test_a_whole_reply(scripted):
    reply = scripted.client().chat.completions.create(model="any", messages=HELLO, tools=TOOLS)
    (choice,) = reply.choices
    assert (reply.model, reply.object, choice.finish_reason) == ("any", "chat.completion", "tool_calls")
    assert (choice.message.reasoning_content, choice.message.content) == ("Let me look €.", "One moment.")
    assert [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls] == CALLS
    assert len({call.id for call in choice.message.tool_calls}) == 2
    assert reply.usage.completion_tokens == reply.timings["predicted_n"] == len(SCRIPT) - 1
    assert reply.usage.prompt_tokens == reply.timings["cache_n"] + reply.timings["prompt_n"]
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens
    assert reply.timings["predicted_per_second"] > 0


def test_a_streamed_reply(scripted):
    options = {"model": "any", "messages": HELLO, "tools": TOOLS, "stream_options": {"include_usage": True}}
    chunks = list(scripted.client().chat.completions.create(stream=True, **options))
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(chunk)
    (choice,) = state.get_final_completion().choices
    assert (choice.message.role, choice.finish_reason) == ("assistant", "tool_calls")
    assert (choice.message.reasoning_content, choice.message.content) == ("Let me look €.", "One moment.")
    assert [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls] == CALLS
    assert len({chunk.id for chunk in chunks}) == 1
    assert chunks[-1].choices == []
    assert chunks[-1].usage.completion_tokens == chunks[-1].timings["predicted_n"] == len(SCRIPT) - 1


def test_the_stream_is_server_sent_events(scripted):
    reply = scripted.send(
        "/chat/completions", {"messages": HELLO, "stream": True, "max_tokens": 2}
    ).getresponse()
    *events, done, rest = reply.read().decode().split("\n\n")
    assert (reply.headers["Content-Type"], done, rest) == ("text/event-stream", "data: [DONE]", "")
    last = json.loads(events[-1].removeprefix("data: "))
    assert (last["choices"][0]["finish_reason"], last["timings"]["predicted_n"]) == ("length", 2)


def test_limits_and_stops(scripted):
    def outcome(**fields):
        (choice,) = scripted.chat(**{"enable_thinking": False, "tools": TOOLS} | fields)["choices"]
        return (
            choice["message"]["content"],
            choice["finish_reason"],
            len(choice["message"].get("tool_calls", [])),
        )

    assert outcome(max_tokens=1) == ("One", "length", 0)
    assert outcome(max_completion_tokens=5) == ("One moment.", "length", 1)
    assert outcome(stop="e mom") == outcome(stop=["", "zzz", "e mom"]) == ("On", "stop", 0)
    assert outcome(tool_choice="none")[1:] == ("stop", 0)


def test_greedy_text_follows_the_logits(lagoon, server, small_model):
    prompt = server.ok("/apply-template", {"messages": HELLO, "max_tokens": 5})["prompt"]
    tokens = server.ok("/tokenize", {"content": prompt})["tokens"]
    for _ in range(5):
        tokens.append(int(lagoon.logits(small_model, tokens)[-1].argmax()))
    assert (
        text_of(server, temperature=0, max_tokens=5)
        == server.ok("/detokenize", {"tokens": tokens[-5:]})["content"]
    )


def test_sampling_fields(server):
    greedy = text_of(server, temperature=0)
    assert text_of(server, seed=2**32 - 1) != text_of(server, seed=2**32 - 1)
    assert text_of(server, seed=1) == text_of(server, seed=1, temperature=1, top_k=20, top_p=1, min_p=0)
    assert (
        len({greedy, text_of(server, seed=1), text_of(server, seed=2), text_of(server), text_of(server)}) == 5
    )
    assert text_of(server, top_k=1) == text_of(server, top_p=0) == text_of(server, min_p=1) == greedy
    for penalty in ("repeat_penalty", "presence_penalty", "frequency_penalty"):
        assert text_of(server, temperature=0, **{penalty: 50}) != greedy


def test_a_reused_prompt_gives_the_same_reply(server):
    first = [{"role": "user", "content": "1 2 3 " * 60}]
    longer = [*first, {"role": "assistant", "content": "ok"}, *HELLO]
    cold = server.chat(longer, seed=1, max_tokens=9, cache_prompt=False)
    length = server.chat(first, max_tokens=1, guards=False)["usage"]["prompt_tokens"]
    warm = server.chat(longer, seed=1, max_tokens=9)
    assert warm["choices"] == cold["choices"]
    assert (cold["timings"]["cache_n"], warm["usage"]["prompt_tokens_details"]["cached_tokens"]) == (
        0,
        length,
    )


def test_the_context_limits_prompt_and_reply(server):
    assert server.chat(max_tokens=10**6, ignore_eos=True)["usage"]["total_tokens"] == 1024
    status, reply = server.request(
        CHAT, {"messages": [{"role": "user", "content": "1" * 1024}], "stream": True}
    )
    error = reply["error"]
    assert (status, error["type"], error["n_ctx"]) == (400, "exceed_context_size_error", 1024)
    assert error["message"].startswith(
        f"prompt is too long: {error['n_prompt_tokens']} tokens > 1024 maximum"
    )


MALFORMED = [
    (b"", "no body"),
    (b'{"messages": [', "invalid JSON"),
    (b'{"messages": []} x', "invalid JSON"),
    (b'{"messages": []}\0x', "invalid JSON"),
    (b'{"messages": "\xff"}', "not UTF-8"),
    (b"[" * 100000, "nested deeper"),
    (b"null", "must be a JSON object"),
    ({"messages": None}, "'messages' must be an array"),
    ({"messages": ["hi"]}, "messages[0]: a message must be an object"),
    ({"messages": [*HELLO, {"role": "robot"}]}, "messages[1]: 'role' must be"),
    ({"messages": [{"role": "user", "content": 5}]}, "'content' must be"),
    ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "has no 'text'"),
    ({"messages": [{"role": "assistant", "tool_calls": [3]}]}, "tool_calls[0]"),
    ({"tools": {}}, "'tools' must be an array"),
    ({"tools": [None]}, "tools[0]"),
    ({"temperature": "hot"}, "'temperature' must be a number"),
    ({"top_p": 1.5}, "'top_p' must be a number from 0 to 1"),
    ({"max_tokens": -5}, "'max_tokens'"),
    ({"max_tokens": 2.5}, "'max_tokens'"),
    ({"stream": "yes"}, "'stream' must be a boolean"),
    ({"stop": [1]}, "'stop'"),
    ({"stop": ["x"] * 33}, "'stop'"),
    ({"chat_template_kwargs": {"enable_thinking": "no"}}, "'enable_thinking'"),
    ({"response_format": {"type": "yaml"}}, "'response_format' must have the type"),
    ({"json_schema": False}, "no value fits"),
    ({"json_schema": {"properties": {"a": {"$ref": "#/$defs/absent"}}}}, "'$ref' that names no part"),
    ({"json_schema": {"items": {"enum": []}}}, "'enum' that lists no values"),
    ({"json_schema": {"type": ["null", "strnig"]}}, "'type' that JSON does not have"),
    ({"grammar": 'root ::= "a"'}, "'grammar' (GBNF) is not supported"),
    ({"tool_choice": "required"}, "'tools' offers none"),
    ({"tools": TOOLS, "tool_choice": {"function": {"name": "write"}}}, "names 'write'"),
    ({"n": 17}, "at most 16 replies"),
    ({"top_logprobs": 65, "logprobs": True}, "at most 64"),
    ({"logit_bias": {"400": 1}}, "outside the vocabulary"),
    ({"logit_bias": {"4": "up"}}, "a number, or false"),
    ({"logit_bias": [[4.5, 1]]}, "a token's id, or with text"),
    ({"seed": 1.5}, "whole number"),
    ({"id_slot": 4}, "'id_slot' must be below 4"),
    ({"guards": {"dog": False}}, "no guard 'dog'"),
]


@pytest.mark.parametrize(("body", "cause"), MALFORMED, ids=[cause for _, cause in MALFORMED])
def test_a_malformed_request_gets_its_cause(server, body, cause):
    status, reply = server.request(CHAT, body if isinstance(body, bytes) else {"messages": HELLO} | body)
    assert (status, reply["error"]["code"], reply["error"]["type"]) == (400, 400, "invalid_request_error")
    assert cause in reply["error"]["message"]
    assert server.chat(max_tokens=1)["usage"]["completion_tokens"] == 1


def test_harmless_oddities_are_accepted(server):
    body = {
        "messages": [
            {
                "role": "user",
                "content": [{"type": "text", "text": "a\0b \ud83d \udc00\ufeff"}, {"type": "image_url"}],
            }
        ],
        "max_tokens": 1.0,
        "stop": None,
        "store": True,
        "n": 1,
    }
    assert server.ok(CHAT, b"\xef\xbb\xbf" + json.dumps(body, indent=1).encode() + b"\r\n")["model"] == "tiny"


def test_wrong_routes_methods_and_sizes(server):
    assert server.request("/v1/embeddings", {})[0] == 404
    assert server.request(CHAT)[0] == server.request("/health", method="DELETE")[0] == 405
    assert (
        server.request("/tokenize", {"content": 1})[0]
        == server.request("/detokenize", {"tokens": [400]})[0]
        == 400
    )
    assert server.request(CHAT, b" " * (17 << 20))[0] == 413


def test_head_requests_leave_the_connection_usable(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"HEAD /absent HTTP/1.1\r\n\r\nHEAD /health HTTP/1.1\r\nConnection: close\r\n\r\n")
        first, second, rest = connection.makefile("rb").read().split(b"\r\n\r\n")
    assert (first[:12], second[:12], rest) == (b"HTTP/1.1 404", b"HTTP/1.1 200", b"")


def test_simultaneous_requests_all_get_their_own_reply(server):
    def ask(seed):
        return text_of(server, [{"role": "user", "content": str(seed)}], seed=seed)

    with ThreadPoolExecutor(6) as threads:
        together = list(threads.map(ask, range(6)))
    assert together == [ask(seed) for seed in range(6)]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_the_engine(endless, stream):
    running = endless.send(CHAT, {"messages": HELLO, "stream": True})
    reply = running.getresponse()
    while b"la" not in reply.readline().replace(b"lagoon", b""):
        pass
    waiting, leaving = (endless.send(CHAT, {"messages": HELLO, "stream": stream}) for _ in range(2))
    assert endless.ok("/health") == {"status": "ok"}
    leaving.close()
    reply.close()
    running.close()
    endless.wait_for_log("cancelled")
    waiting.close()
    assert text_of(endless, max_tokens=3) == "la la"


def test_a_full_queue_refuses_and_sigterm_ends_a_busy_server(endless):
    connections, statuses = [], []
    for _ in range(66):
        connections.append(endless.send(CHAT, {"messages": HELLO, "stream": True}))
        connections.append(connections[-1].getresponse())
        statuses.append(connections[-1].status)
    assert statuses == [200] * 65 + [503]
    assert endless.stop() == 0


def test_a_silent_stream_is_kept_alive(endless):
    running = endless.send(CHAT, {"messages": HELLO})
    wait_until(lambda: endless.ok("/slots")[0]["is_processing"])
    reply = endless.send(CHAT, {"messages": HELLO, "stream": True}).getresponse()
    events = [json.loads(reply.readline().removeprefix(b"data: ") + reply.readline()) for _ in range(2)]
    assert [event["choices"][0]["delta"] for event in events] == [{}, {}]  # the role waits for a token
    running.close()


def test_broken_weights_give_an_error_and_not_an_empty_reply(lagoon, tmp_path):
    model = random_model(replace(SHAPES["small-s"], layers=2), "q4_k_m")
    model.tensors["blk.0.attn_k_norm.weight"] = Tensor.of(np.full(128, np.nan))
    with lagoon.serve(model.write(tmp_path / "m.gguf")) as server:
        status, reply = server.request(CHAT, {"messages": HELLO})
        assert (status, "not finite" in reply["error"]["message"]) == (500, True)
        with pytest.raises(openai.APIError, match="not finite"):
            list(server.client().chat.completions.create(model="x", messages=HELLO, stream=True))


def test_a_busy_port_is_named(lagoon, server, small_model):
    done = lagoon.run("serve", "-m", small_model, "--port", server.port)
    assert done.returncode == 1
    assert f"cannot listen on 127.0.0.1 port {server.port}: Address already in use" in done.stderr
