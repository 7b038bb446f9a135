"""Large inputs, within the limits and beyond them, under a cap on the server's memory and processor time."""

import resource

import pytest

from harness import tool, user

TEXT = {"type": "string"}


def conversation(turns):
    call = {"type": "function", "function": {"name": "f", "arguments": "{}"}}
    return [
        message
        for i in range(turns // 3)
        for message in (
            user(f"Step {i}"),
            {"role": "assistant", "tool_calls": [call | {"id": f"c{i}"}]},
            {"role": "tool", "tool_call_id": f"c{i}", "content": f"{i}"},
        )
    ] + [user("Go on"), user("Now")]


LARGE = {
    "prompt": lambda share: {"messages": [user("def f(x):\n    return x + 1 # é\n" * int(312_500 * share))]},
    "word": lambda share: {"messages": [user("thether" * int(143_000 * share))]},
    "tags": lambda share: {"messages": [user("</user><think>" * int(100_000 * share))]},
    "tools": lambda share: {
        "messages": [user("Hi")],
        "tool_choice": "required",
        "tools": [tool(f"tool_{i}", a=TEXT, b=TEXT) for i in range(int(500 * share))],
    },
    "messages": lambda share: {"messages": conversation(int(5000 * share))},
}


@pytest.fixture
def capped(lagoon):
    """Work that grew with the square of these inputs would take hours, and the server would be killed."""
    with lagoon.serve(None, "--demo", "-c", 4096, "-t", 1, "--no-cache-disk") as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_CPU, (120, 120))
        if not lagoon.sanitized:
            size = int(server.resident_mib("VmSize") + 1024) << 20
            resource.prlimit(server.process.pid, resource.RLIMIT_AS, (size, size))
        yield server


@pytest.mark.parametrize("name", LARGE)
def test_large_requests_are_counted_and_refused_as_too_long(capped, name):
    half, whole = (
        capped.ok("/v1/chat/completions/input_tokens", LARGE[name](share))["input_tokens"]
        for share in (0.5, 1)
    )
    assert whole == pytest.approx(2 * half, rel=0.05)
    status, reply = capped.request("/v1/chat/completions", LARGE[name](1))
    assert (status, reply["error"]["n_prompt_tokens"]) == (400, whole)


def test_the_widest_json_that_fits_a_body(capped):
    """Each of these values costs json-c hundreds of times its text."""
    status, reply = capped.request("/v1/chat/completions", b'{"messages": [' + b"{}," * 5_000_000 + b"{}]}")
    assert (status, "limit" in reply["error"]["message"]) == (400, True)


def test_a_schema_whose_references_multiply(capped):
    levels = {f"d{i}": {"allOf": [{"anyOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 3}] * 3} for i in range(40)}
    schema = {"$defs": levels | {"d40": TEXT}, "$ref": "#/$defs/d0"}
    reply = capped.chat(
        response_format={"type": "json_schema", "json_schema": {"schema": schema}}, max_tokens=40
    )
    assert reply["usage"]["completion_tokens"] > 0
