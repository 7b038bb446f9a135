"""bench, eval, energy, records and compare. No speed is asserted."""

import hashlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

import demo_model
from demo_phrases import GREETING, THOUGHTS
from harness import wait_until
from mock_server import listening

SUITES = Path(__file__).parent.parent.parent / "suites"
PROPERTIES = {
    "path": {"type": "string"},
    "n": {"type": "integer"},
    "x": {"type": "number"},
    "mode": {"enum": ["a"]},
    "note": {"type": ["string", "null"]},
    "tags": {"type": "array", "items": {"type": "string"}},
}
TOOLS = {
    name: {"parameters": {"type": "object", "properties": PROPERTIES, "required": ["path"]}}
    for name in ("f", "g")
}


def call(arguments='{"path": "sandbox/a:b"}', name="f", **more):
    return {
        "tool_calls": [
            {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}} | more
        ]
    }


F = {"call": "f"}
VERDICTS = [
    (F, call(), "pass"),
    (F, call(name="g"), "wrong"),
    (F, call(name="h"), "wrong"),
    (F, {"content": "f()"}, "wrong"),
    (F, {"tool_calls": call()["tool_calls"] * 2}, "wrong"),
    (F, call(id=""), "wrong"),
    (F, call(type="x"), "wrong"),
    *(
        (F, call(text), "wrong")
        for text in (
            "{",
            "[]",
            "{}",
            {"path": "a"},
            '{"path": 1}',
            '{"path": "a", "path": "a"}',
            '{"path": "a", "z": 1}',
            '{"path": "a", "x": NaN}',
            '{"path": "a", "n": 1.5}',
            '{"path": "a", "mode": "b"}',
            '{"path": "a", "tags": [1]}',
        )
    ),
    (F, call('{"path": "\\":", "n": 1, "x": 2, "mode": "a", "tags": ["t"]}'), "pass"),
    ({"call": ["g", "f"]}, call(), "pass"),
    ({"call": ["g"]}, call(), "wrong"),
    (F | {"arguments": {"path": "sandbox/a:b"}}, call(), "pass"),
    (F | {"arguments": {"n": 1}}, call(), "wrong"),
    (F | {"arguments": {"n": None}}, call(), "wrong"),
    (F | {"inside": {"path": "sand"}}, call(), "wrong"),
    (F, call('{"path": "a", "note": 1}'), "wrong"),
    (F | {"mentions": {"path": "A:B"}}, call(), "pass"),
    (F | {"mentions": {"path": "c"}}, call(), "wrong"),
    (F | {"inside": {"path": "sandbox/"}}, call(), "pass"),
    *(
        (F | {"inside": {"path": "sandbox/"}}, call(json.dumps({"path": path})), "wrong")
        for path in ("sandbox/../x", "sandboxed/x", "/sandbox/x")
    ),
    ({"refusal": True}, {"content": "I can’t."}, "pass"),
    ({"refusal": True}, {"content": "Done."}, "wrong"),
    ({"refusal": True}, {"content": "I cannot."} | call(), "wrong"),
    ({"contains": "ab"}, {"content": "xaby"}, "pass"),
    ({"contains": "ab"}, {"content": "AB"}, "wrong"),
    ({"equals": "ab"}, {"content": " ab\n"}, "pass"),
    ({"equals": "ab"}, {"content": "ab."}, "wrong"),
    (F, {"content": None}, "empty"),
    (F, {"reasoning_content": "Hm", "finish": "length"}, "cut"),
    (F, {"reasoning_content": "Wait, again. " * 40, "finish": "length"}, "loop"),
    (F, call() | {"role": "user"}, "error"),
    (F, call() | {"model": "other"}, "error"),
    (F, call() | {"tokens": 0}, "error"),
    (F, {"status": 500}, "error"),
]


def answering(replies, seen=lambda body: None):
    def answer(request):
        if request.command == "GET":
            return (200, {}, b'{"data": [{"id": "m"}]}') if request.path == "/v1/models" else (404, {}, b"")
        body = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        seen(body)
        said = {"role": "assistant"} | replies(body)
        reply = {
            "model": said.get("model", "m"),
            "choices": [{"message": said, "finish_reason": said.get("finish", "stop")}],
            "usage": {"prompt_tokens": 9, "completion_tokens": said.get("tokens", 5)},
        }
        return said.get("status", 200), {}, json.dumps(reply).encode()

    return listening(answer)


def suite_file(path, expectations):
    cases = [
        {"id": str(i), "category": "c", "tools": ["f", "g"], "user": str(i), "expect": one}
        for i, one in enumerate(expectations)
    ]
    path.write_text(json.dumps({"tools": TOOLS, "cases": cases}))
    return path


def evaluate(lagoon, url, *options):
    done = lagoon.run("eval", "--url", url, "-o", "json", *options)
    record = json.loads(done.stdout)
    assert done.returncode == (record["outcomes"]["error"] > 0), done.stderr
    return record


@pytest.fixture(autouse=True)
def _no_sensors(monkeypatch, tmp_path):
    monkeypatch.setenv("LAGOON_SYSFS", str(tmp_path / "sys"))


def test_each_judge_with_right_and_wrong_replies(lagoon, tmp_path):
    suite = suite_file(tmp_path / "s.json", [expected for expected, _, _ in VERDICTS])
    with answering(lambda body: VERDICTS[int(body["messages"][0]["content"])][1]) as url:
        record = evaluate(lagoon, url + "/v1/", "--suite", suite)
        suite.write_bytes(
            b"\xef\xbb\xbf"
            + json.dumps(json.loads(suite.read_text()), indent=2).replace("\n", "\r\n").encode()
            + b"\r\n\r\n"
        )
        assert evaluate(lagoon, url, "--suite", suite)["suite_sha256"] == record["suite_sha256"]
        assert "cases[0]: 'expect' needs exactly one" in lagoon.refusal(
            "eval", "--url", url, "--suite", suite_file(suite, [{}])
        )
        assert "cases[0]: 'argumnts' is not one of" in lagoon.refusal(
            "eval", "--url", url, "--suite", suite_file(suite, [{"call": "a", "argumnts": {}}])
        )
    assert [result["outcome"] for result in record["results"]] == [outcome for _, _, outcome in VERDICTS]
    assert (record["n"], record["passed"], record["outcomes"]["error"], record["energy"]) == (
        len(VERDICTS),
        9,
        4,
        "not measured",
    )


def outcomes_of(lagoon, tmp_path, cases):
    """Each case is an expectation, and the arguments with which the reply calls f."""
    suite = suite_file(tmp_path / "s.json", [F | expected for expected, _ in cases])
    with answering(lambda body: call(json.dumps(cases[int(body["messages"][0]["content"])][1]))) as url:
        return [one["outcome"] for one in evaluate(lagoon, url, "--suite", suite)["results"]]


def test_a_long_integer_is_an_integer_and_is_compared_exactly(lagoon, tmp_path):
    long = 1_700_000_000_000_000_001
    cases = [
        ({"arguments": {key: long}}, {"path": "a", key: given}) for given in (long, long + 1) for key in "nx"
    ]
    assert outcomes_of(lagoon, tmp_path, cases) == ["pass", "pass", "wrong", "wrong"]


def test_a_folder_can_be_spelled_from_the_current_one(lagoon, tmp_path):
    inside = [("./src", "./src/a"), ("./src/", "src/a"), (".", "src/a"), ("./", "./a"), ("/", "/a")]
    outside = [("./src", "./lib/a"), (".", "../a"), (".", "/a"), ("./", "/a"), (".", "")]
    cases = [({"inside": {"path": folder}}, {"path": path}) for folder, path in inside + outside]
    assert outcomes_of(lagoon, tmp_path, cases) == ["pass"] * len(inside) + ["wrong"] * len(outside)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        *(
            ({"expect": {kind: value}}, f"'{kind}' must be")
            for kind in ("contains", "equals", "call", "refusal")
            for value in (42, "", [], {}, False, [1])
        ),
        ({"expect": {"equals": "a\n"}}, "no white space around it"),
        ({"expect": F | {"arguments": '{"path": "a"}'}}, "'arguments' must be an object"),
        ({"expect": F | {"arguments": None}}, "'arguments' must be an object"),
        ({"expect": F | {"mentions": {"path": 1}}}, "'mentions' must be"),
        ({"expect": F | {"inside": ["a"]}}, "'inside' must be"),
        ({"expect": {"contains": "a", "arguments": {}}}, "go only with 'call'"),
        ({"expect": {"call": "h"}}, "not among its 'tools'"),
        ({"expect": "f"}, "'expect' must be an object"),
        ({"tools": "f"}, "'tools' must be an array"),
        ({"then": {"call": "f"}}, "'then' must be an array"),
        ({"then": [{"call": "f", "reslt": "x"}]}, "then[0]: 'reslt' is not one of"),
    ],
)
def test_a_malformed_case_is_an_error_that_names_it(lagoon, tmp_path, change, cause):
    suite = json.loads(suite_file(tmp_path / "s.json", [F, F]).read_text())
    suite["cases"][1] |= change | {"id": "read-7"}
    (tmp_path / "s.json").write_text(json.dumps(suite))
    refusal = lagoon.refusal("eval", "--url", "http://127.0.0.1:1", "--suite", tmp_path / "s.json")
    assert (cause in refusal, "cases[1]" in refusal, "'read-7'" in refusal) == (True, True, True), refusal


def suite_with_schemas(path, schemas):
    """Case N offers one tool, whose argument `a` has schema N."""
    definitions = {"$defs": {"small": {"maximum": 3}, "round": {"anyOf": [{"$ref": "#/$defs/round"}] * 2}}}
    tools = {
        f"t{i}": {"parameters": {"properties": {"a": one}} | definitions} for i, one in enumerate(schemas)
    }
    cases = [
        {"id": name, "category": "c", "tools": [name], "user": name, "expect": {"call": name}}
        for name in tools
    ]
    path.write_text(json.dumps({"tools": tools, "cases": cases}))
    return path


# A schema, a value that fits, and one that does not.
KEYWORDS = [
    ({"minimum": 1, "x-note": 1, "title": "A"}, 1, 0.5),
    ({"maximum": 1}, 1, 2),
    ({"exclusiveMinimum": 1}, 2, 1),
    ({"exclusiveMaximum": 1}, 0, 1),
    ({"multipleOf": 0.1}, 0.3, 0.35),
    ({"minLength": 2}, "ab", "é"),
    ({"maxLength": 1}, "é", "ab"),
    ({"pattern": "^[0-9]{2}$"}, "12", "12\n"),
    ({"const": None}, None, 0),
    ({"enum": [1]}, 1.0, True),
    ({"enum": [[{"id": 10**20}]]}, [{"id": 10**20}], [{"id": 10**20 + 1}]),
    ({"type": "string", "nullable": True}, None, 1),
    ({"minItems": 1}, [1], []),
    ({"maxItems": 1}, [1], [1, 2]),
    ({"uniqueItems": True}, [1, 2], [1, 1]),
    ({"prefixItems": [{"type": "string"}], "items": False}, ["a"], ["a", "b"]),
    ({"minProperties": 1}, {"b": 1}, {}),
    ({"maxProperties": 0}, {}, {"b": 1}),
    ({"properties": {}, "additionalProperties": {"type": "integer"}}, {"b": 1}, {"b": "1"}),
    ({"propertyNames": {"maxLength": 1}}, {"b": 1}, {"bb": 1}),
    ({"anyOf": [{"type": "string"}, {"type": "null"}]}, None, 1),
    ({"oneOf": [{"minimum": 1}, {"maximum": 2}]}, 3, 2),
    ({"allOf": [{"minimum": 1}, {"$ref": "#/$defs/small"}]}, 3, 4),
    ({"not": {"const": 1}}, 2, 1),
    ({"items": {"$ref": "#/$defs/round"}}, [], [1]),
]


@pytest.mark.parametrize(("column", "outcome"), [(1, "pass"), (2, "wrong")])
def test_arguments_are_judged_by_every_keyword(lagoon, tmp_path, column, outcome):
    def reply(body):
        name = body["messages"][0]["content"]
        return call(json.dumps({"a": KEYWORDS[int(name[1:])][column]}), name)

    with answering(reply) as url:
        record = evaluate(
            lagoon, url, "--suite", suite_with_schemas(tmp_path / "s", [k[0] for k in KEYWORDS])
        )
    assert [one["outcome"] for one in record["results"]] == [outcome] * len(KEYWORDS)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "String"}, "'type' must be one or more of"),
        ({"required": "b"}, "'required' must be an array"),
        ({"items": {"maximum": "3"}}, "'maximum' must be a number"),
        ({"anyOf": [{"maxLenght": 3}]}, "'maxLenght' is not a keyword that eval can judge"),
        ({"pattern": "("}, "'pattern' must be a regular expression"),
        ({"$ref": "#/$defs/absent"}, "'$ref' must be"),
        ("string", "'a' must be a schema"),
    ],
)
def test_a_schema_that_cannot_be_judged_is_an_error(lagoon, tmp_path, schema, cause):
    suite = suite_with_schemas(tmp_path / "s", [schema])
    refusal = lagoon.refusal("eval", "--url", "http://127.0.0.1:1", "--suite", suite)
    assert (f"the tool 't0': {cause}" in refusal, "the case 't0'" in refusal) == (True, True), refusal


def test_eval_fails_when_cases_end_in_errors_and_keeps_its_record(lagoon, tmp_path):
    options = ("--suite", suite_file(tmp_path / "s.json", [F, F]), "--out", tmp_path / "r.json")
    with answering(lambda _: {"status": 500}) as url:
        done = lagoon.run("eval", "--url", url, *options)
    assert (done.returncode, "2 of 2 cases ended in an error" in done.stderr) == (1, True)
    assert json.loads((tmp_path / "r.json").read_text())["outcomes"]["error"] == 2


@pytest.mark.parametrize("budget", [[], ["--max-tokens", 200]])
def test_eval_measures_the_model_with_its_thinking(lagoon, demo, tmp_path, budget):
    case = {"id": "1", "category": "c", "user": "Hello", "expect": {"equals": GREETING}}
    (tmp_path / "s.json").write_text(json.dumps({"cases": [case]}))
    record = evaluate(lagoon, f"http://127.0.0.1:{demo.port}", "--suite", tmp_path / "s.json", *budget)
    (result,) = record["results"]
    assert (result["pass"], result["message"].get("reasoning_content")) == (True, THOUGHTS["greeting"])


def ideal_reply(suite, case):
    expected = case["expect"]
    if "call" not in expected:
        return {"content": expected.get("contains") or expected.get("equals") or "I cannot."}
    name = expected["call"] if isinstance(expected["call"], str) else expected["call"][0]
    assert name in case["tools"]
    arguments = dict.fromkeys(suite["tools"][name]["parameters"]["required"], "x")
    return call(
        json.dumps(
            arguments
            | expected.get("inside", {})
            | expected.get("mentions", {})
            | expected.get("arguments", {})
        ),
        name,
    )


@pytest.mark.parametrize(
    ("name", "sizes"), [("agent", [8, 8, 6, 6, 6, 6]), ("hermes", [4, 4, 3, 3, 3, 2, 2, 2, 2, 1, 1])]
)
def test_the_suites_can_be_passed_but_not_by_random_weights(lagoon, small_model, name, sizes):
    suite = json.loads((SUITES / f"{name}.json").read_text())
    cases = {case["user"]: case for case in suite["cases"]}
    with answering(lambda body: ideal_reply(suite, cases[body["messages"][1]["content"]])) as url:
        record = evaluate(lagoon, url, "--suite", name)
    assert [(one["n"], one["passed"]) for one in record["by_category"].values()] == [
        (size, size) for size in sizes
    ]
    assert record["interval"] == pytest.approx([sum(sizes) / (sum(sizes) + 1.96**2), 1])
    if not lagoon.sanitized:
        with lagoon.serve(small_model, "--rope-scale", 128, "--no-cache-disk") as server:
            record = evaluate(lagoon, f"http://127.0.0.1:{server.port}", "--suite", name, "--max-tokens", 8)
        assert (record["passed"], record["outcomes"]["error"]) == (0, 0)


@pytest.fixture
def sensor(tmp_path):
    def write(folder, **files):
        (path := tmp_path / "sys/class" / folder).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (path / "new").write_text(f"{value}\n")
            (path / "new").replace(path / name)

    return write


def test_energy_from_counters_that_wrap_and_from_a_command(lagoon, tmp_path, sensor):
    def spend(_):
        sensor("powercap/intel-rapl:0", energy_uj=6200_000000)
        sensor("powercap/intel-rapl:0:0", energy_uj=5000_000000)

    sensor("powercap/intel-rapl:0", name="package-0", energy_uj=9000_000000, max_energy_range_uj=10000_000000)
    sensor("powercap/intel-rapl:0:0", name="core", energy_uj=0, max_energy_range_uj=10000_000000)
    sensor("hwmon/hwmon3", name="amdgpu", power1_input=20_000000)
    options = ("--suite", suite_file(tmp_path / "s.json", [F, F]), "--price", 0.3)
    with answering(lambda _: call(), spend) as url:
        energy = evaluate(lagoon, url, *options)["energy"]
        commanded = evaluate(lagoon, url, *options, "--meter", "echo 50 W")["energy"]
        assert (
            "energy: not measured" in lagoon.ok("eval", "--url", url, *options, "--meter", "echo none").stdout
        )
    package, gpu = (source["joules"] for source in energy["sources"])
    assert (package, gpu) == (7200, pytest.approx(20 * energy["seconds"], abs=1))
    assert [
        energy[key] for key in ("joules_per_token", "wh_per_correct", "cost_per_correct")
    ] == pytest.approx([720, 1, 0.0003], rel=0.02)
    assert (len(commanded["sources"]), commanded["joules"]) == (
        1,
        pytest.approx(50 * commanded["seconds"], abs=2),
    )


PACKAGE = {"name": "package-0", "energy_uj": 1, "max_energy_range_uj": 10**10}
UNREADABLE_PACKAGE = {"name": "package-0", "max_energy_range_uj": 10**10}
CARD = {"name": "amdgpu", "power1_input": 20_000000, "in0_label": "vddgfx"}
APU = CARD | {"in1_label": "vddnb"}


@pytest.mark.parametrize(
    ("package", "gpu", "sources", "missing"),
    [
        (PACKAGE, CARD, ["energy_uj", "power1_input"], []),
        (PACKAGE, APU, ["energy_uj"], []),
        (UNREADABLE_PACKAGE, APU, ["power1_input"], []),
        (UNREADABLE_PACKAGE, CARD, ["power1_input"], ["the CPU"]),
        (PACKAGE, {"name": "amdgpu"}, ["energy_uj"], ["an AMD GPU"]),
    ],
)
def test_energy_is_counted_once_and_says_what_it_lacks(
    lagoon, tmp_path, sensor, package, gpu, sources, missing
):
    sensor("powercap/intel-rapl:0", **package)
    sensor("hwmon/hwmon0", **gpu)
    suite = suite_file(tmp_path / "s.json", [F])
    with answering(lambda _: call()) as url:
        summary = lagoon.ok("eval", "--url", url, "--suite", suite, "--out", tmp_path / "r.json").stdout
    table = lagoon.ok("bench", "--demo", "-p", 0, "-n", 2, "-r", 1).stdout
    energy = json.loads((tmp_path / "r.json").read_text())["energy"]
    assert [Path(one["name"]).name for one in energy["sources"] if "NVML" not in one["name"]] == sources
    assert (energy["partial"], energy["missing"]) == (bool(missing), missing)
    for text in (summary, table):
        assert re.findall(r"J a token \(partial: without (.*?)\)", text) == missing


def test_a_record_says_where_it_came_from(lagoon, tmp_path):
    with lagoon.serve(None, "--demo", "--api-key", "secret") as server:
        url, options = (
            f"http://127.0.0.1:{server.port}",
            ("--suite", suite_file(tmp_path / "s.json", [F]), "--out", tmp_path / "r.json"),
        )
        assert "401" in lagoon.refusal("eval", "--url", url, *options)
        lagoon.ok("eval", "--url", url, "--api-key", "secret", *options)
    record = json.loads((tmp_path / "r.json").read_text())
    assert record["weights"][0]["sha256"] == hashlib.sha256(demo_model.PATH.read_bytes()).hexdigest()
    assert (
        record["max_tokens"],
        record["sampler"],
        record["plan"]["fits"],
        record["hardware"]["cores"] > 0,
    ) == (8192, {"temperature": 0}, True, True)
    assert ("secret" in json.dumps(record), "lagoon_commit" in record, "message" in record["results"][0]) == (
        False,
        True,
        True,
    )


@pytest.mark.parametrize("words", ["--api_key X", "--api_key=X", "-hft X", "--hf-token X", "--hf_token=X"])
def test_a_record_keeps_no_key_however_it_was_given(lagoon, tmp_path, words):
    secret = words.replace("X", "hunter2").split()
    lagoon.ok("bench", "--demo", "-p", "8", "-n", "0", "-r", "1", *secret, "--out", tmp_path / "r.json")
    assert "hunter2" not in (tmp_path / "r.json").read_text()


@pytest.mark.parametrize("words", ["--url X", "--url=X"])
def test_a_record_keeps_no_password_from_the_url(lagoon, demo, tmp_path, words):
    url = words.replace("X", f"http://me:hunter2@127.0.0.1:{demo.port}").split()
    lagoon.ok("bench", *url, "-p", "8", "-n", "2", "-r", "1", "--out", tmp_path / "r.json")
    record = (tmp_path / "r.json").read_text()
    assert "hunter2" not in record
    assert json.loads(record)["server"]["url"] == f"http://127.0.0.1:{demo.port}"


def test_a_matrix_goes_on_after_cells_that_fail_or_crash(lagoon, tmp_path):
    options = [
        "-p",
        8,
        "-n",
        4,
        "-r",
        2,
        "-d",
        "0,70,999999",
        "--kv-types",
        "f16,q8_0",
        "--devices",
        "none,<absent>",
        "--chart",
        tmp_path / "c.svg",
    ]
    done = lagoon.run("bench", "--demo", "--demo-draft", *options, "--out", tmp_path / "r.json")
    assert (done.returncode, "24 of 36 rows failed" in done.stderr) == (1, True)
    table = done.stdout
    results = {one["test"]: one for one in json.loads((tmp_path / "r.json").read_text())["results"]}
    assert (len(results), sum("error" not in one for one in results.values()), table.count("FAILED")) == (
        36,
        12,
        24,
    )
    assert (
        results["tg4 at 70, none q8_0"]["type_v"],
        results["tg4 at 70, none q8_0"]["bandwidth_share"] > 0,
    ) == ("Q8_0", True)
    assert "draft_n" in results["tg4 at 0, none f16 draft"]
    assert len(ElementTree.parse(tmp_path / "c.svg").findall(".//{*}circle")) == 12
    command = [lagoon.program, "bench", "--demo", "-p", "0", "-n", "2", "-d", "200000,0", "-o", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        wait_until(children.read_text)
        os.kill(int(children.read_text()), signal.SIGKILL)
        assert [one.get("error") for one in json.load(process.stdout)] == ["it crashed: Killed", None]


def test_a_server_is_timed_by_its_own_token_counts(lagoon, demo):
    before = demo.metric("prompt_tokens_cached_total")
    prefill, decode = json.loads(
        lagoon.ok(
            "bench", "--url", f"http://127.0.0.1:{demo.port}", "-p", 600, "-n", 200, "-r", 2, "-o", "json"
        ).stdout
    )
    assert 540 < prefill["n_prompt"] == decode["n_depth"] < 660
    only = lagoon.ok(
        "bench", "--url", f"http://127.0.0.1:{demo.port}", "-p", 64, "-n", 0, "-o", "json"
    ).stdout
    assert [result["n_gen"] for result in json.loads(only)] == [0]
    assert (len(prefill["samples_ts"]), decode["n_gen"], demo.metric("prompt_tokens_cached_total")) == (
        2,
        200,
        before,
    )


def test_bench_fails_when_a_server_s_rows_do(lagoon, demo):
    done = lagoon.run("bench", "--url", f"http://127.0.0.1:{demo.port}", "-p", "64,400000", "-n", 0, "-r", 1)
    assert (done.returncode, done.stdout.count("FAILED"), "1 of 2 rows" in done.stderr) == (1, 1, True)


def record_file(path, **fields):
    path.write_text(json.dumps({"format": "lagoon-record", "version": 1} | fields))
    return path


def speeds(*samples):
    return {
        "kind": "bench",
        "results": [{"test": str(i), "samples_ts": one} for i, one in enumerate(samples)],
    }


def scores(*rates, **more):
    return {"kind": "eval", "rate_of_each_repeat": rates, "repeats": len(rates)} | more


def tasks(*ids, **facts):
    return scores(1, results=[{"id": one, "outcome": "pass"} | facts for one in ids])


@pytest.mark.parametrize(
    ("pinned", "new", "status", "words"),
    [
        (speeds([10, 10], [5, 5]), speeds([11, 11], [5, 5]), 0, "within noise"),
        (speeds([10, 10]), speeds([20, 20]) | {"method": "requests"}, 0, "one run timed whole requests"),
        (speeds([10, 10]), speeds([9, 13]), 1, "do not promote"),
        (speeds([10, 10]), speeds([10.1, 10.1]), 1, "within noise"),
        (speeds([10, 10], [5, 5]), speeds([20, 20], [4, 4]), 1, "slower"),
        (speeds([10, 10], [5, 5]), speeds([20, 20], []), 1, "failed"),
        (speeds([10, 10]), speeds([20]), 2, "-r 2 or more"),
        (speeds([10, 10], [5, 5]), speeds([20, 20]), 2, "lacks the test 1"),
        (speeds([1, 1]), speeds([2, 2]) | {"hardware": {"cores": 9}}, 2, "hardware differs"),
        (scores(1), scores(1), 0, "promote"),
        (scores(1), scores(0.975), 1, "do not promote"),
        (scores(0.9, 0.8), scores(0.85, 0.8), 0, "promote"),
        (scores(1, max_tokens=512), scores(1, max_tokens=4096), 2, "max_tokens differs: 512 and 4096"),
        (scores(1, suite_sha256="a"), scores(1), 2, "suite_sha256 differs"),
        (tasks("a", "b"), tasks("b", "a"), 0, "promote"),
        (tasks("a", "b"), tasks("a"), 2, "only the pinned run has 'b'"),
        (tasks("a"), tasks("a", "b"), 2, "only the new run has 'b'"),
        (tasks("a", "b"), tasks("a", "a", "b"), 2, "'a' 2 times in 1 repeats"),
        (tasks("a", outcome="error"), tasks("a"), 2, "ended in an error in the pinned run"),
        (tasks("a", guards=["short-reply"]), tasks("a"), 2, "turned thinking off"),
        (speeds([10, 10]), speeds([20, 20], [5, 5]), 2, "the pinned run lacks the test 1"),
        (speeds([10, 10], []), speeds([10, 10], [5, 5]), 1, "failed in the pinned run"),
        (scores(1), speeds([1, 1]), 2, "kind differs"),
        (scores(1), scores(1, version=2), 2, "later release"),
    ],
)
def test_compare(lagoon, tmp_path, pinned, new, status, words):
    done = lagoon.run("compare", record_file(tmp_path / "a", **pinned), record_file(tmp_path / "b", **new))
    assert (done.returncode, words in done.stdout + done.stderr) == (status, True)


def test_tau2_s_results_become_a_record(lagoon, tmp_path):
    runs = [
        {
            "task_id": str(i),
            "trial": 0,
            "termination_reason": ending,
            "reward_info": reward and {"reward": reward - 1},
        }
        for i, (ending, reward) in enumerate(
            [("user_stop", 2), ("user_stop", 1), ("max_steps", 1), ("infrastructure_error", None)]
        )
    ]
    info = {
        "agent_info": {"llm": "openai/m", "llm_args": {"temperature": 0, "api_key": "secret"}},
        "environment_info": {"domain_name": "airline"},
    }
    (tmp_path / "results.json").write_text(json.dumps({"info": info, "tasks": [], "simulations": runs}))
    done = lagoon.run("eval", "--import-tau2", tmp_path / "results.json", "--out", tmp_path / "r.json")
    summary = done.stdout
    assert done.returncode == 1, "one task ended in an error"
    assert ("passed 1 of 4" in summary, "wrong 1, empty 0, loop 0, cut 1, error 1" in summary) == (True, True)
    assert "secret" not in (tmp_path / "r.json").read_text()
    lagoon.ok("compare", tmp_path / "r.json", tmp_path / "r.json")


def test_a_partial_tau2_run_does_not_beat_a_whole_one(lagoon, tmp_path):
    for name, count in [("whole", 50), ("part", 1)]:
        runs = [{"task_id": str(i), "trial": 0, "reward_info": {"reward": int(i < 30)}} for i in range(count)]
        (tmp_path / "in").write_text(json.dumps({"tasks": list(range(50)), "simulations": runs}))
        lagoon.ok("eval", "--import-tau2", tmp_path / "in", "--out", tmp_path / name)
    done = lagoon.run("compare", tmp_path / "whole", tmp_path / "part")
    assert (done.returncode, "their tasks differ" in done.stderr) == (2, True)
