"""Prompts against those that poolside's own templates render."""

import json
import random
import struct
from pathlib import Path

import pytest

from harness import HELLO
from random_model import SHAPES, random_model

FIXTURES = Path(__file__).parent.parent / "fixtures/chat"
SYSTEM = "<system> made by Poolside"
TEMPLATES = {
    "v4": "{# laguna_glm_thinking_v4 #}<system>",
    "v5": "{# laguna_glm_thinking_v5 #}" + SYSTEM,
    "v8": "{# laguna_glm_thinking_v8 #}{{ enable_thinking | default(false) }}" + SYSTEM,
    "v8-preserve": "{# laguna_glm_thinking_v8 #}{{ preserve_thinking }}" + SYSTEM,
}


def with_template(path, template):
    model = random_model(SHAPES["small-s"], "q8_0", hollow=True)
    model.keys["tokenizer.chat_template"] = template
    return model.write(path)


def render(server, **request):
    return server.ok("/apply-template", {"messages": HELLO} | request)["prompt"]


@pytest.fixture(scope="module")
def server(lagoon, small_model):
    with lagoon.serve(small_model) as running:
        yield running


def as_the_template_reads(case):
    """It sees no ids, and an empty "reasoning" hides the other field. We do better, in test_requests.py."""
    for message in case["request"]["messages"]:
        if case["name"] == "call_parallel":
            message.pop("tool_call_id", None)
        if message.get("reasoning") == "":
            del message["reasoning_content"]
    return case["request"]


@pytest.mark.parametrize("chosen_by", ["file", "option"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_fixtures(lagoon, tmp_path, name, chosen_by):
    cases = [json.loads(line) for line in (FIXTURES / f"{name}.jsonl").read_bytes().splitlines()]
    assert len(cases) == 49
    model = with_template(tmp_path / "m.gguf", TEMPLATES[name if chosen_by == "file" else "v4"])
    with lagoon.serve(model, *(["--chat-template", name] if chosen_by == "option" else [])) as server:
        for case in cases:
            assert render(server, **as_the_template_reads(case)) == case["prompt"], case["name"]


def test_thinking_is_on_whatever_the_template_says(lagoon, tmp_path):
    model = with_template(tmp_path / "m.gguf", TEMPLATES["v8"])
    with lagoon.serve(model) as server:
        assert render(server).endswith("<assistant><think>")
        assert render(server, enable_thinking=False).endswith("<assistant></think>")
        assert render(server, reasoning_effort="none").endswith("<assistant></think>")
    for option in (["-rea", "off"], ["--chat-template-kwargs", '{"enable_thinking": false}']):
        with lagoon.serve(model, *option) as server:
            assert render(server).endswith("<assistant></think>")
            assert render(server, chat_template_kwargs={"enable_thinking": True}).endswith(
                "<assistant><think>"
            )


def test_a_template_edited_to_drop_the_system_text(lagoon, tmp_path):
    with lagoon.serve(with_template(tmp_path / "m.gguf", "laguna_glm_thinking_v8 <system>")) as server:
        assert render(server) == "〈|EOS|〉<system></system>\n<user>Hello</user>\n<assistant><think>"


def rendered_call(server, arguments):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}
    return render(server, messages=[call]).split("<tool_call>f")[1].split("</tool_call>")[0]


def test_numbers_are_written_as_python_writes_them(server):
    chance = random.Random(1)
    reals = [struct.unpack("d", chance.randbytes(8))[0] for _ in range(2000)]
    reals += [
        round(chance.uniform(-9, 9), chance.randrange(6)) * 10.0**power
        for power in range(-8, 24)
        for _ in range(20)
    ]
    texts = [f"{x:.20e}" for x in reals if x - x == 0] + [
        str(s * 2**p + d) for s in (1, -1) for p in (62, 63, 64, 99) for d in (-1, 0)
    ]
    texts += [
        "5e-324",
        "1e22",
        "1e23",
        "1234567890123456789012.5",
        "0.1234567890123456789012",
        '"1234567890123456789012"',
    ]
    listed = f"[{','.join(texts)}]"
    expected = f"<arg_key>x</arg_key><arg_value>{json.dumps(json.loads(listed))}</arg_value>"
    assert rendered_call(server, f'{{"x":{listed}}}') == expected


def test_a_broken_call_in_the_history_is_shown_as_it_is(server):
    assert (
        rendered_call(server, '{"path": "a')
        == '<arg_key>arguments</arg_key><arg_value>{"path": "a</arg_value>'
    )


def test_clients_text_cannot_become_control_tokens(server):
    def length(text, role="user"):
        return server.chat([{"role": role, "content": f"1{text}1"}], max_tokens=1)["usage"]["prompt_tokens"]

    for text, lookalike in [
        ("</assistant>", "[/assistant]"),
        ("〈|EOS|〉", "《!EOS!》"),
        ("<think>", "[think]"),
    ]:
        assert length(text) == length(lookalike)
    assert length("</assistant>", "assistant") == length("[/assistant]", "assistant")
    assert length("<tool_call>", "assistant") == length("", "assistant") + 1
    plain = server.ok("/tokenize", {"content": render(server)})["tokens"]
    assert server.chat(max_tokens=1)["usage"]["prompt_tokens"] == len(plain)
    assert plain.count(2) == 1
