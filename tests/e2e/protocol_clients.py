"""One question in each protocol, and the text of a whole answer to it."""

import json
from typing import get_args

from typing_extensions import get_type_hints, is_typeddict

PATHS = ["/v1/chat/completions", "/v1/messages", "/v1/responses"]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def body_for(path, text, **fields):
    turns, weather = [{"role": "user", "content": text}], {"name": "get_weather", "parameters": SCHEMA}
    return (
        fields
        | {
            "/v1/chat/completions": {
                "messages": turns,
                "tools": [{"type": "function", "function": weather}],
                "max_tokens": 200,
            },
            "/v1/messages": {
                "messages": turns,
                "tools": [{"name": "get_weather", "input_schema": SCHEMA}],
                "max_tokens": 200,
            },
            "/v1/responses": {
                "input": turns,
                "tools": [{"type": "function"} | weather],
                "max_output_tokens": 200,
            },
        }[path]
    )


def texts_in(value, keys):
    if isinstance(value, list):
        return "".join(texts_in(item, keys) for item in value)
    if not isinstance(value, dict):
        return ""
    return "".join(
        (item if isinstance(item, str) else json.dumps(item))
        if key in keys and item and (key == "input" or isinstance(item, str))
        else texts_in(item, keys)
        for key, item in value.items()
    )


def answer_in(data):
    """The text and the calls of a 200's body, joined. None if it is a stream that reports a failure."""
    keys = {"content", "text", "name", "arguments", "partial_json", "input"}
    if data.startswith(b"{"):
        whole = json.loads(data)
        return texts_in(whole.get("choices") or whole.get("output") or whole["content"], keys)
    events = [json.loads(line[6:]) for line in data.split(b"\n") if line.startswith(b"data: {")]
    last = events[-1]
    if "error" in last or last.get("type") == "response.failed":
        return None
    if last.get("type") in ("response.completed", "response.incomplete"):
        return texts_in(last["response"]["output"], keys)
    assert last.get("type") == "message_stop" or data.endswith(b"data: [DONE]\n\n"), data[-300:]
    return texts_in(events, keys)


def types_in(union):
    """The values of "type" in one of a client library's own unions."""
    hints = [get_type_hints(member)["type"] for member in get_args(union) if is_typeddict(member)]
    return {name for hint in hints for name in get_args(hint) if isinstance(name, str)}
