"""Drives tests/typist, which answers requests with a model that is scripted or writes at random."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

DEMO = Path(__file__).parent.parent / "models/demo.gguf"
Json = dict[str, Any]


def case(text: str | None = None, seed: int | None = None, stubborn: bool = False, **fields: Any) -> Json:
    request = {
        "messages": [{"role": "user", "content": "Go"}],
        "enable_thinking": False,
        "cache_prompt": False,
    }
    return {
        "request": request | {"seed": seed or 0} | fields,
        "text": text,
        "seed": seed,
        "stubborn": stubborn,
    }


def run(build: Path, cases: Sequence[Json], model: Path = DEMO) -> list[Json]:
    lines = "".join(json.dumps(one) + "\n" for one in cases).encode()
    done = subprocess.run([build / "tests/typist", model], input=lines, capture_output=True, check=False)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    if done.returncode or len(results) != len(cases):
        raise RuntimeError(done.stderr.decode(errors="replace")[-3000:])
    return results


def document(schema: Any) -> Json:
    """The request's fields for a reply that must fit the schema."""
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema, "strict": True}}}


def function(name: str, schema: Any, strict: bool = False) -> Json:
    return {"type": "function", "function": {"name": name, "parameters": schema, "strict": strict}}


def render_call(name: str, arguments: Json, gap: str = "") -> str:
    """As the chat templates do; the loose ones have a line break for `gap`."""
    text = f"<tool_call>{name}{gap}"
    for key, value in arguments.items():
        spelled = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        text += f"<arg_key>{key}</arg_key>{gap}<arg_value>{spelled}</arg_value>{gap}"
    return text + "</tool_call>"
