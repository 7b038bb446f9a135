"""Requests that are much work to read or to answer. Each takes a share of its full size, up to 1."""

from collections.abc import Callable
from typing import Any

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
CODE = "def f(x):\n    return x + 1 # é\n"

Request = tuple[str, dict[str, Any]]


def logprobs(share: float) -> Request:
    """Sixteen short replies, so that the model's own work grows no faster than their length."""
    length = {"n": 16, "max_tokens": max(int(500 * share), 1), "ignore_eos": True, "guards": False}
    return CHAT, {"messages": HELLO, "logprobs": True, "top_logprobs": 20, "temperature": 0} | length


def long_prompt(share: float) -> Request:
    return CHAT, {"messages": [{"role": "user", "content": CODE * int(312_500 * share)}]}


def long_word(share: float) -> Request:
    return CHAT, {"messages": [{"role": "user", "content": "thether" * int(1_430_000 * share)}]}


def pieces(share: float) -> Request:
    return "/tokenize", {"content": CODE * int(125_000 * share), "with_pieces": True}


def enums(share: float) -> Request:
    schema = {"allOf": [{"enum": [f"value-{i}" for i in range(int(4000 * share))]}] * 100}
    form = {"type": "json_schema", "json_schema": {"schema": schema}}
    return CHAT, {"messages": HELLO, "max_tokens": 1, "response_format": form}


def allowed_tools(share: float) -> Request:
    tools = [{"type": "function", "function": {"name": f"tool_{i}"}} for i in range(int(20_000 * share))]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": tools}}
    return CHAT, {"messages": HELLO, "max_tokens": 1, "tools": tools, "tool_choice": choice}


HEAVY: dict[str, Callable[[float], Request]] = {
    make.__name__: make for make in (logprobs, long_prompt, long_word, pieces, enums, allowed_tools)
}
