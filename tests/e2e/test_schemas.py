"""Schemas against the jsonschema package: the mask admits every valid value, and nothing else."""

import datetime
import decimal
import enum
import ipaddress
import itertools
import json
import pathlib
import random
import re
import uuid
from fractions import Fraction
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

from typist import case, document, function, render_call, run

TEXT = {"type": "string"}


def exactly(text):
    """Without rounding, as the mask compares numbers."""
    return json.loads(text, parse_float=Fraction, parse_constant=pytest.fail)


def is_whole(checker, value):
    return not isinstance(value, bool) and isinstance(value, int | Fraction) and value == int(value)


def is_multiple(validator, step, value, schema):
    if validator.is_type(value, "number") and value % step:
        yield jsonschema.ValidationError(f"{value} is no multiple")


def matches(validator, pattern, value, schema):
    """Python's $ also matches before a last line break."""
    return jsonschema.Draft202012Validator.VALIDATORS["pattern"](
        validator, pattern.replace("$", r"\Z"), value, schema
    )


Judge = jsonschema.validators.extend(
    jsonschema.Draft202012Validator,
    {"multipleOf": is_multiple, "pattern": matches},
    type_checker=jsonschema.Draft202012Validator.TYPE_CHECKER.redefine("integer", is_whole),
)

KEYS = ["a", "ab", "b", "é", ""]
SCALARS = [None, True, False, 0, 1, 2, 3, 6, 10, 12, -1, -7, 0.5, 1.5, 2.0, -0.25, 1e-07, 1e22, 10**20 + 1]
SCALARS += ["", "a", "ab", "b", "ba", "abab", "é", "😀", "12", 'a"\n']
PATTERNS = ["^a", "b$", "^(ab)*$", "^[0-9]{2}$", "a|é", "^(?!a)", "^.$", "^[^b]*$"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(chance, depth=0):
    kind = chance.randrange(4 if depth < 2 else 2)
    if kind < 2:
        return chance.choice(SCALARS)
    if kind == 2:
        return [random_value(chance, depth + 1) for _ in range(chance.randrange(4))]
    return {key: random_value(chance, depth + 1) for key in chance.sample(KEYS, chance.randrange(4))}


def random_schema(chance, depth=0, in_container=False):
    def same():
        return random_schema(chance, depth + 1)

    def inner():
        return random_schema(chance, depth + 1, True)

    def some(make):
        return [make() for _ in range(chance.randint(1, 3))]

    def keys():
        return chance.sample(KEYS, chance.randint(1, 2))

    if depth and chance.random() < 0.15:
        return chance.choice([True, False, {"$ref": "#"} if in_container else {}])
    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    counts = [end + what for end in ("min", "max") for what in ("Length", "Items", "Properties")]
    makers = [
        *[lambda: {"type": chance.choice(TYPES)}] * 3,
        lambda: {"type": chance.sample(TYPES, 2)},
        lambda: {"enum": some(lambda: random_value(chance, 1))},
        lambda: {"const": random_value(chance, 1)},
        *[lambda: {chance.choice(bounds): chance.choice([0, 1, 1.5, 10, -1, 10**20])}] * 2,
        lambda: {"multipleOf": chance.choice([2, 3, 0.5, 0.25])},
        *[lambda: {chance.choice(counts): chance.randrange(4)}] * 2,
        lambda: {"pattern": chance.choice(PATTERNS)},
        lambda: {"required": keys()},
        lambda: {"uniqueItems": True},
        lambda: {"dependentRequired": {chance.choice(KEYS): keys()}},
        lambda: {"propertyNames": chance.choice([{"maxLength": 1}, {"enum": keys()}, {"pattern": "^a"}])},
    ]
    if depth < 3:
        makers += [
            *[lambda: {"properties": {key: inner() for key in keys()}}] * 3,
            lambda: {"additionalProperties": inner()},
            lambda: {
                "patternProperties": {
                    pattern: inner() for pattern in chance.sample(["^a", "b"], chance.randint(1, 2))
                }
            },
            lambda: {"items": inner()},
            lambda: {"prefixItems": some(inner)},
            *[lambda: {chance.choice(["anyOf", "oneOf", "allOf"]): some(same)}] * 3,
            lambda: {"not": same()},
            lambda: {"if": same(), chance.choice(["then", "else"]): same()},
        ]
    return {
        key: value for make in chance.sample(makers, chance.randint(1, 3)) for key, value in make().items()
    }


def test_the_mask_admits_exactly_the_valid_values(lagoon):
    chance, cases, expected = random.Random(17), [], []
    for _ in range(300):
        schema = random_schema(chance)
        judge = Judge(exactly(json.dumps(schema)))
        for seed in range(16):
            style = chance.choice([{}, {"ensure_ascii": False}, {"indent": 2}, {"separators": (",", ":")}])
            text = json.dumps(random_value(chance), **style)
            cases.append(case(text, seed, **document(schema)))
            expected.append(judge.is_valid(exactly(text)))
    verdicts = []
    for one, result, is_valid in zip(cases, run(lagoon.build, cases), expected, strict=True):
        if "error" in result:
            assert not is_valid or "no value fits" not in result["error"], one
            continue
        verdicts.append(is_valid)
        assert (not result["refused"]) == is_valid, one
        assert not is_valid or (result["content"], result["finish"]) == (one["text"], "stop")
    assert min(verdicts.count(True), verdicts.count(False)) > 1000


@pytest.mark.parametrize("in_call", [False, True])
def test_whatever_a_random_model_gets_to_write_is_valid(lagoon, in_call):
    chance, cases, judges = random.Random(18), [], []
    for _ in range(250):
        schema = random_schema(chance)
        if in_call:
            schema = {"properties": {"a": schema, "b": random_schema(chance)}, "required": ["a"]}
        asking = (
            {"tools": [function("f", schema, True)], "tool_choice": "required"}
            if in_call
            else document(schema)
        )
        cases += [case(None, seed, max_tokens=120, parallel_tool_calls=False, **asking) for seed in range(3)]
        judges += [Judge(exactly(json.dumps(schema)))] * 3
    results = run(lagoon.build, cases)
    for one, result, judge in zip(cases, results, judges, strict=True):
        if result.get("finish", "length") != "length":
            assert judge.is_valid(exactly(result["calls"][0][1] if in_call else result["content"])), (
                one,
                result,
            )
    assert sum(result.get("finish", "length") != "length" for result in results) > 300
    # After a call's end that may be quoted, the mask has let go. Any other cut is a dead end.
    cut = [result["written"] for result in results if "schema" in result.get("guards", [])]
    assert sum("</tool_call>" not in written for written in cut) <= 1


def admits(lagoon, schema, values, in_call=False):
    """For each value: whether it is written, and unchanged."""
    tool = function("f", {"properties": {"v": schema}, "$defs": schema.get("$defs", {})}, True)
    cases = [
        case(render_call("f", {"v": value}), seed, tools=[tool])
        if in_call
        else case(json.dumps(value), seed, **document(schema))
        for seed, value in enumerate(values)
    ]
    verdicts = []
    for value, result in zip(values, run(lagoon.build, cases), strict=True):
        assert "error" not in result, result["error"]
        verdicts.append(not result["refused"] and result["finish"] != "length")
        if verdicts[-1]:
            assert (
                json.loads(result["calls"][0][1])["v"] if in_call else json.loads(result["content"])
            ) == value
    return verdicts


def formatted(name, **more):
    return TEXT | {"format": name} | more


EXAMPLES = [
    ({"type": "integer"}, [1700000001234567890, -(10**40)], [1.5]),
    ({"type": "number"}, [1e-120, 1.7976931348623157e308, -0.0], [True]),
    ({"type": "integer", "maximum": 2**63 - 1}, [2**63 - 1], [2**63]),
    (
        {"type": "number", "exclusiveMinimum": 0, "maximum": 1, "multipleOf": 0.01},
        [0.07, 1],
        [0, 0.075, 1.01],
    ),
    ({"type": "number", "minimum": 1, "exclusiveMinimum": True}, [1.001], [1]),
    ({"anyOf": [{"const": f"k{i}"} for i in range(400)]}, ["k39", "k399", "k3"], ["k400"]),
    ({"oneOf": [{"const": i, "title": "x"} for i in range(300)]}, [299], [300]),
    ({"enum": [f"v{i}" for i in range(5000)]}, ["v4999"], ["v5000"]),
    (TEXT | {"minLength": 2, "maxLength": 3}, ["é😀", "abc"], ["a", "toolong"]),
    (TEXT | {"pattern": "^[0-9]{5}$"}, ["12345"], ["north", "1234", "12345\n"]),
    (TEXT | {"pattern": r"^\p{Lu}\w+\b"}, ["Ab c"], ["ab"]),
    (TEXT | {"pattern": r"^(?=.*\d)(?!.*\.\.).{3,}$"}, ["a.1"], ["abc", "a..1"]),
    (formatted("date-time"), ["2024-02-29T23:59:01.5+01:00"], ["2023-02-29T00:00:00Z", "2024-01-01"]),
    (formatted("date"), ["2000-02-29"], ["1900-02-29", "2024-04-31"]),
    (formatted("time"), ["08:30:00Z"], ["24:00:00Z"]),
    (formatted("duration"), ["P1DT2H", "P3W"], ["P", "PT"]),
    (formatted("email"), ["a.b+c@example.org"], ["a..b@example.org", "a"]),
    (formatted("hostname"), ["a-1.example.org"], ["-a.org", "a" * 64]),
    (formatted("ipv4"), ["10.0.0.255"], ["10.0.0.256"]),
    (formatted("ipv6"), ["::1", "fe80::1:2", "::ffff:1.2.3.4"], ["1:2:3"]),
    (
        formatted("uri", minLength=1, maxLength=2083),
        ["https://a.org:8/x?y=%20#z", "urn:a"],
        ["a.org", "http://a b"],
    ),
    (formatted("uuid"), [str(uuid.UUID(int=7))], ["1234"]),
    (formatted("starts_with", pattern="^a.*"), ["ab"], ["b"]),
    (
        formatted("hostname", pattern=r"^(?=.{1,253}\.?$)\w([\w-]{0,61}\w)?(\.\w([\w-]{0,61}\w)?)*\.?$"),
        ["a.org"],
        ["a..b"],
    ),
    ({"type": "array", "items": [TEXT], "additionalItems": False}, [["a"]], [["a", "b"]]),
    (
        {"type": "array", "uniqueItems": True},
        [[1, "1", [1], {"a": 1}]],
        [[1, 1.0], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]],
    ),
    ({"type": "object", "propertyNames": formatted("date")}, [{"2024-01-01": 1}], [{"a": 1}]),
    ({"type": "string", "nullable": True, "maxLength": 0}, [None, ""], ["a"]),
    (
        {"type": "object", "properties": {f"p{i}": {"type": "integer"} for i in range(5000)}},
        [{"p4999": 1, "p0": 2}],
        [{"p4999": "bad"}],
    ),
]


@pytest.mark.parametrize(("schema", "valid", "invalid"), EXAMPLES, ids=lambda value: json.dumps(value)[:40])
def test_a_keyword_is_enforced(lagoon, schema, valid, invalid):
    for in_call in (False, True):
        assert admits(lagoon, schema, valid + invalid, in_call) == [True] * len(valid) + [False] * len(
            invalid
        )


@pytest.mark.parametrize(
    "pattern", [r"^(\w*(,|$))*$", r"^(?:\b\w*,?)*$", "^(a|(?=b)|(?!a)|)*b$", "^(?!((?=a)a?|,)*$)"]
)
def test_a_loop_can_hold_an_assertion_and_match_nothing(lagoon, pattern):
    texts = ["".join(letters) for size in range(1, 4) for letters in itertools.product("ab,-", repeat=size)]
    assert admits(lagoon, TEXT | {"pattern": pattern}, texts) == [bool(re.search(pattern, t)) for t in texts]


def test_the_arguments_are_one_object_to_the_schema(lagoon):
    branches = [
        {"properties": {"kind": {"const": "n"}, "v": {"type": "integer"}}},
        {"properties": {"kind": {"const": "s"}, "v": TEXT}},
    ]
    wide = {f"p{i}": {"type": "integer"} for i in range(70)}
    tool = function("f", {"anyOf": branches, "properties": wide, "required": ["kind", "p69"]}, True)
    given = [
        {"kind": "n", "v": 7, "p69": 1},
        {"p69": 1, "kind": "s", "v": "7"},
        {"kind": "n", "v": "x", "p69": 1},
        {"kind": "n"},
    ]
    results = run(lagoon.build, [case(render_call("f", arguments), 1, tools=[tool]) for arguments in given])
    assert [result["refused"] for result in results] == [False, False, True, True]
    assert [json.loads(result["calls"][0][1]) for result in results[:2]] == given[:2]


def test_a_strict_call_that_the_mask_could_not_follow_is_still_checked(lagoon):
    tool = function("f", {"properties": {"code": TEXT, "n": {"type": "integer"}}}, True)
    text = render_call("f", {"code": render_call("g", {"a": "1"}), "n": "many"})
    (result,) = run(lagoon.build, [case(text, 1, tools=[tool])])
    assert (result["finish"], result["guards"]) == ("length", ["schema"])
    assert result["calls"][0][1].endswith('"n": ')


def test_a_strict_call_takes_python_literals_too(lagoon):
    tool = function("f", {"properties": {"v": {"type": "array", "items": {"enum": ["red", True]}}}}, True)
    cases = [case(render_call("f", {"v": text}), 1, tools=[tool]) for text in ("['red', True]", "['blue']")]
    valid, invalid = run(lagoon.build, cases)
    assert (valid["calls"], invalid["refused"]) == ([["f", '{"v": ["red", true]}']], True)


def test_a_model_that_does_not_know_the_schema_is_led_through_it(lagoon):
    digit = {"type": "integer", "minimum": 1, "maximum": 9}
    schema = {"properties": {"why": digit, "answer": digit}, "required": ["why", "answer"]}
    for result in run(lagoon.build, [case("Sure!", seed, True, **document(schema)) for seed in range(8)]):
        written = json.loads(result["content"])
        assert [(key, type(value)) for key, value in written.items()] == [("why", int), ("answer", int)]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Leaf(pydantic.BaseModel):
    kind: Literal["leaf"]
    weight: Annotated[float, pydantic.Field(gt=0, le=1)]


class Branch(pydantic.BaseModel):
    kind: Literal["branch"]
    children: list[Annotated["Leaf | Branch", pydantic.Field(discriminator="kind")]]


class Order(pydantic.BaseModel):
    id: uuid.UUID
    placed: datetime.datetime
    lasts: datetime.timedelta
    price: decimal.Decimal
    link: pydantic.HttpUrl
    host: ipaddress.IPv4Address
    path: pathlib.Path
    colours: set[Colour]
    place: tuple[int, str]
    stock: dict[Colour, int]
    codes: dict[Annotated[str, pydantic.StringConstraints(pattern="^[A-Z]+$", max_length=3)], bool]
    tree: Branch
    note: Annotated[str, pydantic.StringConstraints(max_length=5)] | None = None


def test_what_pydantic_emits_is_enforced(lagoon):
    tree = {
        "kind": "branch",
        "children": [{"weight": 0.5, "kind": "leaf"}, {"kind": "branch", "children": []}],
    }
    order = {
        "id": str(uuid.UUID(int=1)),
        "placed": "2026-01-02T03:04:05Z",
        "lasts": "PT1.5S",
        "price": "1.10",
    }
    order |= {
        "link": "https://a.org/",
        "host": "1.2.3.4",
        "path": "/a",
        "colours": ["red", "blue"],
        "place": [1, "a"],
    }
    order |= {"stock": {"red": 1}, "codes": {"AB": True}, "tree": tree, "note": None}
    Order.model_validate(order)
    faults = [
        {"id": "1"},
        {"colours": ["red", "red"]},
        {"place": [1]},
        {"stock": {"green": 1}},
        {"note": "toolong"},
    ]
    faults += [{"codes": {"AB": 1}}, {"tree": tree | {"children": [{"kind": "leaf", "weight": 0}]}}]
    values = [order, *(order | fault for fault in faults)]
    assert admits(lagoon, Order.model_json_schema(), values) == [True] + [False] * len(faults)


def nested(wrap, depth):
    """Through references, since JSON itself cannot nest so deep."""
    links = {f"d{i}": wrap({"$ref": f"#/$defs/d{i + 1}"}) for i in range(depth)}
    return {"$ref": "#/$defs/d0", "$defs": links | {f"d{depth}": {}}}


REFUSALS = [
    (TEXT | {"pattern": r"(a)\1"}, "'pattern' that has a back reference"),
    (TEXT | {"pattern": "(?<=a)b"}, "'pattern' that has a lookbehind"),
    (TEXT | {"pattern": "("}, "'pattern' that has a ( that is not closed"),
    (TEXT | {"pattern": "a.{30}$"}, "'pattern' that is too complex"),
    (TEXT | {"pattern": "((a{1000}){1000}){1000}"}, "'pattern' that is too complex"),
    (formatted("colour"), "'format' that cannot be enforced, 'colour'"),
    ({"contains": TEXT}, "'contains'"),
    ({"unevaluatedProperties": False}, "'unevaluatedProperties'"),
    ({"$dynamicRef": "#a"}, "'$dynamicRef'"),
    ({"$ref": "https://example.com/a"}, "'$ref' that names no part"),
    ({"not": {"items": TEXT}}, "'items' under a 'not'"),
    ({"minimum": "low"}, "'minimum' that is not a number"),
    ({"maxLength": -1}, "'maxLength' that is not a whole number"),
    ({"patternProperties": {str(i): {} for i in range(9)}}, "'patternProperties' than the limit of 8"),
    (
        {"allOf": [{"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]} for i in range(40)]},
        "too much to enforce",
    ),
    ({"enum": list(range(8193))}, "more choices than the limit of 8192"),
    (nested(lambda inner: {"allOf": [inner]}, 300), "nested deeper than the limit of 256"),
]


@pytest.mark.parametrize(("schema", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_what_cannot_be_enforced_is_refused_only_under_strict(lagoon, schema, cause):
    parameters = {"properties": {"v": schema}, "$defs": schema.get("$defs", {})}
    cases = [
        case("{}", **document(parameters)),
        case("Hi", tools=[function("f", parameters, True)]),
        case(render_call("f", {}), tools=[function("f", parameters)], tool_choice="required"),
    ]
    in_reply, in_tool, not_strict = run(lagoon.build, cases)
    assert cause in in_reply["error"]
    assert cause in in_tool["error"]
    assert "strict tool 'f'" in in_tool["error"]
    assert not_strict["calls"] == [["f", "{}"]]


def test_a_reply_s_schema_can_be_a_best_effort(lagoon):
    format = {"type": "json_schema", "json_schema": {"schema": TEXT | {"pattern": r"(a)\1"}, "strict": False}}
    results = run(lagoon.build, [case(text, response_format=format) for text in ('"b"', "1")])
    assert [result["refused"] for result in results] == [False, True]


def test_a_class_that_spends_the_budget_is_not_called_unclosed(lagoon):
    (result,) = run(lagoon.build, [case("", **document({"pattern": "[" + "a" * 400_000 + "]"}))])
    assert "'pattern' that has too many parts" in result["error"]


def test_an_error_says_where(lagoon):
    (result,) = run(
        lagoon.build, [case("", **document({"properties": {"a": {"anyOf": [{"pattern": "["}]}}}))]
    )
    assert result["error"].endswith("at /properties/a/anyOf/0")
