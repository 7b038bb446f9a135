"""What the client gets for what the model writes: repairs, quoted tags, and calls that are not wanted."""

import json
import random
from dataclasses import replace

import pytest

from laguna_vocabulary import filler_merges, vocabulary_keys
from random_model import SHAPES, random_model
from typist import case, function, render_call, run

TEXT = {"type": "string"}
SIGNATURES = {
    "rename": {"old": TEXT, "new": TEXT},
    "grep": {"regex": TEXT},
    "uptime": {},
    "cancel_job": {"id": {"type": "integer"}},
    "paint": {"colours": {"type": "array"}, "style": {"properties": {}}, "size": {"type": "number"}},
}


def tools(strict=False):
    return [function(name, {"type": "object", "properties": p}, strict) for name, p in SIGNATURES.items()]


def K(key):
    return f"<arg_key>{key}</arg_key>"


def V(value):
    return f"<arg_value>{value}</arg_value>"


def C(name, inside=""):
    return f"<tool_call>{name}{inside}</tool_call>"


OLD, NEW = K("old") + V("x.c"), K("new") + V("y.c")
RENAME, RENAMED = C("rename", OLD + NEW), ("rename", {"old": "x.c", "new": "y.c"})
GREP, GREPPED = C("grep", K("regex") + V("x")), ("grep", {"regex": "x"})
UPTIME = ("uptime", {})


@pytest.fixture(scope="module")
def write(lagoon):
    """The one outcome of a text, however it is split into tokens."""

    def outcome(text, **fields):
        results = run(
            lagoon.build, [case(text, seed, **{"tools": tools()} | fields) for seed in (None, 1, 2, 3)]
        )
        for result in results:
            assert not result["refused"]
            del result["seconds"], result["preparing"], result["tokens"], result["written"]
            assert result == results[0]
        return results[0]

    return outcome


def said(result):
    return result["content"], [(name, json.loads(arguments)) for name, arguments in result["calls"]]


@pytest.mark.parametrize(
    "text",
    [
        C("rename", K("old") + "x.c</arg_value>" + NEW),
        C("rename", K("old") + "<arg_value>x.c" + NEW),
        C("rename", OLD + K("new") + "<arg_value>y.c"),
        C("rename", K("old") + "<arg_value>x.c" + K("new") + "<arg_value>y.c"),
        C("rename", "<arg_key>old" + V("x.c") + NEW),
        C("rename", OLD + "<arg_key>new" + V("y.c")),
        C("rename", OLD + "new</arg_key>" + V("y.c")),
        C("rename", "old</arg_key>" + V("x.c") + NEW),
        C("rename", OLD + "new" + V("y.c")),
        C("rename", "<arg_key>" + OLD + NEW),
        C("rename", OLD + "<arg_key>" + NEW),
        C("rename", K("old") + "</arg_key>" + V("x.c") + NEW),
        C("rename", K("old") + "<arg_value>" + V("x.c") + NEW),
        C("rename", OLD + "</arg_value>" + NEW + "</arg_value>"),
        C("rename", K("") + V("") + OLD + K("") + NEW + K(" ") + V("")),
        C("rename", f"\n{K('old')}\n{V('x.c')}\n{K(' new ')} {V('y.c')}\n"),
        "<tool_call>" + RENAME,
        RENAME + "</tool_call>",
        RENAME.removeprefix("<tool_call>"),
        RENAME.removesuffix("</tool_call>"),
        RENAME + "\n</assistant>",
    ],
)
def test_markup_with_one_reading_is_repaired(write, text):
    result = write(text)
    assert (said(result), result["finish"]) == (("", [RENAMED]), "tool_calls")
    if not text.endswith("</assistant>"):
        assert said(write("Now." + text + GREP)) == ("Now.", [RENAMED, GREPPED])


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (C("uptime", K("")) + GREP, [UPTIME, GREPPED]),
        (C("uptime", K("")), [UPTIME]),
        (C("uptime", K("") + V("")), [UPTIME]),
        (C("uptime", "<arg_key>"), [UPTIME]),
        ("<tool_call>uptime" + GREP, [UPTIME, GREPPED]),
        ("<tool_call>uptime", [UPTIME]),
        (C("pause_job", K("id") + V("7")), [("pause_job", {"id": 7})]),
        (C("rename_all", OLD), [("rename_all", {"old": "x.c"})]),
        (C("paint", K("colours") + V("['red', 'blue']")), [("paint", {"colours": ["red", "blue"]})]),
        (
            C("paint", K("colours") + V("(1, \"it's\", '\\x41\\'',)")),
            [("paint", {"colours": [1, "it's", "A'"]})],
        ),
        (
            C("paint", K("style") + V("{'deep': True, 'a': None}")),
            [("paint", {"style": {"deep": True, "a": None}})],
        ),
        (C("paint", K("style") + V("{deep}")), [("paint", {"style": "{deep}"})]),
        (C("grep", K("regex") + V("['red', True]")), [("grep", {"regex": "['red', True]"})]),
    ],
)
def test_names_and_values_are_the_model_s(write, text, calls):
    assert said(write(text)) == ("", calls)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "number",
    ["1700000001234567890", "-123456789012345678901234567890", "1e-120", "0.12345678901234567890123"],
)
def test_a_number_keeps_its_spelling(write, number, strict):
    text = C("paint", K("size") + V(number) + K("colours") + V(f"[{number}]"))
    assert write(text, tools=tools(strict))["calls"] == [
        ["paint", f'{{"size": {number}, "colours": [{number}]}}']
    ]


QUOTING_VALUES = [
    "a</arg_value>b",
    'x = "</arg_value>"; y',
    "</arg_value>",
    "<arg_value>",
    "<arg_value>(.*?)</arg_value>",
    V("x") + " and more",
    'tags = ["<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"]',
    'end = "</arg_value></tool_call>"\n',
    'middle = "</arg_value><arg_key>"',
    "a</tool_call>b<tool_call>c</assistant>d</think>",
    RENAME,
    f'assert parse("{RENAME}{GREP}</assistant>") == calls\n',
    f"Example:\n```xml\n{RENAME}\n```\n",
    f'only = "{NEW}"',
    C("uptime") + C("uptime"),
]


@pytest.mark.parametrize("value", QUOTING_VALUES)
@pytest.mark.parametrize("fields", [{}, {"tools": tools(strict=True)}, {"tool_choice": "required"}])
def test_a_tag_inside_a_value_is_text(write, value, fields):
    for arguments in (
        {"old": value, "new": "y.c"},
        {"old": "x.c", "new": value},
        {"old": value, "new": value},
    ):
        text = render_call("rename", arguments) + GREP
        assert said(write(text, **fields)) == ("", [("rename", arguments), GREPPED])


@pytest.mark.parametrize(
    "text",
    [
        "Calls begin with <tool_call> and then a name.",
        "Calls begin with <tool_call>",
        "<tool_call> and </tool_call> wrap a call.",
        "They look like <tool_call>name</tool_call>",
        f"Write {RENAME} to rename it.",
        f"Like this. {RENAME} renames it.",
        f"For example: {RENAME}\nThat is all.",
        f"Write `{RENAME}`.",
        f'Write "x{RENAME}"',
        f"Syntax:\n```xml\n{RENAME}\n```\nThat is all.",
        f"Syntax:\n```\n{RENAME}\n{GREP}</assistant>\n```",
        f"```\n{RENAME}```",
        f"1. Step\n   ~~~~\n   ~~~\n{RENAME}\n   ~~~~\n",
        f"Syntax:\n\n    {RENAME}\n\nThat is all.",
        f"> {RENAME}\nThat is all.",
        f"```\n<tool_call>rename{K('old')}<arg_value>...\n```\nAnd so on.",
        "End with </assistant> and go on.",
        "A turn is <assistant>Hi</assistant>, in short.",
        "It stops at </think> or `</think>`, after <think>.",
        f"rename takes {K('old')} first.",
    ],
)
@pytest.mark.parametrize("fields", [{}, {"tools": tools(strict=True)}, {"tools": None}])
def test_a_tag_that_is_spoken_of_is_text(write, text, fields):
    result = write(text, **fields)
    assert (said(result), result["finish"], result["guards"]) == ((text, []), "stop", [])
    if fields.get("tools", True):
        assert said(write(text + "\n" + GREP, **fields)) == (text + "\n", [GREPPED])


@pytest.mark.parametrize(
    "before",
    [
        "Checking.",
        "Checking. ",
        "Let me look",
        "Let me look: ",
        "See `a.c`",
        'A 5" disk',
        "```\n",
        "```c\nx\n```",
        "好。",
    ],
)
def test_a_call_after_text_is_a_call(write, before):
    readme = {"old": "# Title\n```\ncode\n```\n", "new": "y.c"}
    for strict in (False, True):
        text = before + render_call("rename", readme) + "\n" + GREP
        assert said(write(text, tools=tools(strict))) == (before, [("rename", readme), GREPPED])


@pytest.mark.parametrize(
    "reasoning",
    [
        "It ends at `</think>` always.",
        'split("</think>") will do.',
        "The tag </think> ends it.",
        "```\n</think>\n```\nSo.",
        f"Maybe.{RENAME} No.",
        "Use `x`",
        'A 5" disk. ',
        "```\nan open fence\n",
    ],
)
def test_the_reasoning_ends_only_at_its_own_tag(write, reasoning):
    result = write(f"{reasoning}</think>Done.{GREP}", enable_thinking=True)
    assert (result["reasoning"], said(result)) == (reasoning, ("Done.", [GREPPED]))


def test_only_the_last_calls_of_unclosed_reasoning_count(write):
    result = write(f"Maybe.{RENAME} No.\n{GREP}", enable_thinking=True)
    assert (result["reasoning"], said(result)) == (f"Maybe.{RENAME} No.\n", ("", [GREPPED]))


def test_a_fence_in_the_message_to_continue_counts(write):
    messages = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": "Syntax:\n```\n"}]
    assert said(write(RENAME + "\n```", messages=messages)) == (RENAME + "\n```", [])


def only(name):
    subset = {"mode": "auto", "tools": [{"type": "function", "function": {"name": name}}]}
    return {"type": "allowed_tools", "allowed_tools": subset}


@pytest.mark.parametrize(
    ("before", "is_barred"),
    [("", True), ("Checking.", True), ("Done.\n\n", True), ("It is `", False), ("```xml\n", False)],
)
def test_with_tool_choice_none_a_call_cannot_begin_but_can_be_quoted(lagoon, before, is_barred):
    (result,) = run(
        lagoon.build, [case(before + GREP + "`\n```\nSo.", None, tools=tools(), tool_choice="none")]
    )
    assert (result["refused"], result["calls"]) == (is_barred, [])
    assert ("<tool_call>" in result["content"]) != is_barred


@pytest.mark.parametrize("fields", [{"tools": None}, {"tool_choice": only("uptime")}])
@pytest.mark.parametrize(
    "call", [GREP, GREP + "\n" + RENAME, "<tool_call>grep" + K("regex") + "<arg_value>x"]
)
def test_a_call_that_was_not_asked_for_is_not_returned(write, fields, call):
    result = write("Checking." + call, **fields)
    assert (result["content"].strip(), result["calls"], result["finish"]) == ("Checking.", [], "stop")
    assert result["guards"] == ["unwanted-call"]


def test_a_client_that_takes_one_call_gets_the_first(write):
    result = write(RENAME + GREP, parallel_tool_calls=False)
    assert (said(result), result["finish"]) == (("", [RENAMED]), "tool_calls")


@pytest.mark.parametrize("strict", [False, True])
def test_a_cut_call_never_looks_complete(lagoon, strict):
    """Wherever the limit falls, a call is all there, or its arguments are not JSON."""
    arguments = {"old": f'rm "{RENAME}" -r /tmp/x', "new": 'a"</arg_value></tool_call>"b'}
    cases = [
        case(render_call("rename", arguments), 1, tools=tools(strict), max_tokens=n) for n in range(1, 260)
    ]
    results = run(lagoon.build, cases)
    assert results[-1]["finish"] == "tool_calls"
    for result in results:
        assert "<tool_call>".startswith(result["content"])
        for _, written in result["calls"]:
            try:
                parsed = json.loads(written)
            except ValueError:
                assert (result["finish"], written[0]) == ("length", "{")
            else:
                # Cut just after the tags that it quotes, it is a whole call to any reader.
                assert parsed in (arguments, arguments | {"new": 'a"'})
                assert parsed == arguments or result["finish"] == "length"


def test_a_turn_that_ends_after_a_quoted_call_leaves_the_value_cut(write):
    result = write(f'<tool_call>grep{K("regex")}<arg_value>x = "{RENAME}" + ')
    ((_, arguments),) = result["calls"]
    assert (result["finish"], arguments.endswith("}")) == ("length", False)


WORDS = [
    "a",
    "x.c",
    " ",
    "\n",
    "\t",
    '"',
    "'",
    "\\",
    "é",
    "€",
    "😀",
    "<",
    ">",
    "</",
    "```",
    "null",
    "1",
    "{",
    "]",
    "\0",
    "<b>",
]
TAGS = [
    "<tool_call>",
    "</tool_call>",
    "<arg_key>",
    "</arg_key>",
    "<arg_value>",
    "</arg_value>",
    "</think>",
    "</assistant>",
]


def random_text(chance):
    """Tags come as code has them: in quotes, or as a whole call."""
    pieces = chance.choices(WORDS, k=chance.randrange(6))
    for _ in range(chance.choice([0, 0, 1, 3])):
        mark = chance.choice("\"'`")
        quoted = chance.choice([*(mark + tag + mark for tag in TAGS), RENAME + ";"])
        pieces.insert(chance.randrange(len(pieces) + 1), quoted)
    return "".join(pieces)


def random_value(chance, kind, depth=0):
    def inner():
        return random_value(chance, chance.choice(KINDS[: 7 if depth < 2 else 5]), depth + 1)

    return {
        "string": lambda: random_text(chance),
        "integer": lambda: chance.randrange(-(10**25), 10**25) // 10 ** chance.randrange(26),
        "number": lambda: chance.uniform(-1, 1) * 10 ** chance.randrange(-200, 200),
        "boolean": lambda: chance.random() < 0.5,
        "null": lambda: None,
        "array": lambda: [inner() for _ in range(chance.randrange(3))],
        "object": lambda: {chance.choice(WORDS[:-2]): inner() for _ in range(chance.randrange(3))},
    }[kind]()


KINDS = ["string", "integer", "number", "boolean", "null", "array", "object"]
KEYS = ["path", "old", "new", "a", "ab", "my key", "é", "-x", "a.b"]


@pytest.mark.parametrize("loose", [False, True])
def test_any_call_comes_back_equal_under_any_split(lagoon, tmp_path, loose):
    shape = replace(SHAPES["small-s"], layers=2, vocabulary=1100)
    model = random_model(shape, "q8_0", hollow=True)
    template = "laguna_glm_thinking_v5" if loose else "laguna_glm_thinking_v8"
    model.keys |= vocabulary_keys(filler_merges(shape.vocabulary)) | {"tokenizer.chat_template": template}
    chance, gap, cases, meant = random.Random(17), "\n" * loose, [], []
    for seed in range(800):
        declared, calls = [], []
        for name in chance.sample(["f", "fg", "read_file", "mcp__a.b", "my tool"], chance.randint(1, 3)):
            kinds = {
                key: chance.choice(KINDS + ["string"] * 5) for key in chance.sample(KEYS, chance.randrange(4))
            }
            schema = {
                "properties": {key: {"type": kinds[key]} for key in sorted(kinds)},
                "required": list(kinds),
            }
            declared.append(function(name, schema, strict=chance.random() < 0.4))
            calls.append((name, {key: random_value(chance, kind) for key, kind in kinds.items()}))
        content = chance.choice(["", "Sure.", "Now:", "See `a`", "One\ntwo"])
        thinks = chance.random() < 0.5
        text = (
            "Hm.</think>" * thinks
            + gap
            + content
            + gap
            + gap.join(render_call(*call, gap) for call in calls)
            + gap
        )
        forced = {"tool_choice": "required"} if not content and chance.random() < 0.5 else {}
        cases.append(case(text, seed, tools=declared, enable_thinking=thinks, **forced))
        meant.append((content, calls))
    results = run(lagoon.build, cases, model.write(tmp_path / "m.gguf"))
    for one, result, expected in zip(cases, results, meant, strict=True):
        assert (result["refused"], result["finish"]) == (False, "tool_calls"), one["text"]
        assert said(result) == expected, one["text"]
