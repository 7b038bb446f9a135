"""llama-server's command line."""

import http.client
import json
import math
import os
import re
from contextlib import closing

import pytest

import demo_model
from harness import HELLO
from mock_hub import MODEL, NEW

ON = ("on", "enabled", "true", "1")
DRAFT = demo_model.PATH.with_name("demo-dflash.gguf")


def joined(groups):
    return [word for group in groups for word in group]


def test_a_refused_option_may_ask_for_what_is_done_anyway(lagoon):
    words = "--yarn-beta-fast -1 --rope-freq-base 0 --adaptive-target -0.5 --top-nsigma 0 --mirostat 0"
    assert lagoon.ok("serve", *words.split(), "--version").stderr.count("no effect") == 5


@pytest.mark.parametrize(
    ("words", "off"),
    [
        ("--samplers penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature", {}),
        ("--samplers top-k;nucleus;temp;xtc", {"repeat_penalty": 1, "dry_multiplier": 0, "min_p": 0}),
        ("--samplers top_k --sampler-seq edm", {"top_k": 0, "top_p": 1, "temperature": 1}),
    ],
)
def test_samplers_left_out_of_the_list_are_off(lagoon, words, off):
    on = {"repeat_penalty": 2, "dry_multiplier": 1}
    on |= {"top_k": 5, "top_p": 0.5, "min_p": 0.25, "temperature": 0.5}
    given = joined((f"--{name}", value) for name, value in on.items())
    with lagoon.serve(None, "--demo", *words.split(), *given) as server:
        settings = server.ok("/props")["default_generation_settings"]["params"]
    assert {name: settings[name] for name in on} == on | off


def test_several_addresses_share_the_port(lagoon):
    with lagoon.serve(None, "--demo", "--host", "127.0.0.1, 127.0.0.2") as server:
        for host in ("127.0.0.1", "127.0.0.2"):
            with closing(http.client.HTTPConnection(host, server.port)) as connection:
                connection.request("GET", "/health")
                assert connection.getresponse().status == 200
    assert f"also listening on http://127.0.0.2:{server.port}\n" in "".join(server.log)
    assert "anyone who" not in "".join(server.log)
    assert "Unix sockets are not supported" in lagoon.run("--demo", "--host", "a.sock").stderr


def test_localhost_stands_for_every_local_page(lagoon):
    local = (
        "http://localhost",
        "https://localhost:5173",
        "http://127.0.0.1:1",
        "http://[::1]",
        "http://[::1]:1",
    )
    other = ("http://localhost.example", "http://127.0.0.1.example:1", "http://[::2]", "http://", "null")
    with lagoon.serve(None, "--demo", "--cors-origins", "https://ui.example,localhost") as server:
        for origin in local + other:
            reply = server.send("/health", headers={"Origin": origin}).getresponse()
            expected = (200, origin) if origin in local else (403, None)
            assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == expected


def test_a_variable_that_asks_for_tls_stops_the_start(lagoon):
    assert "no TLS" in lagoon.refusal("--demo", env=os.environ | {"LLAMA_ARG_SSL_KEY_FILE": "key.pem"})


@pytest.mark.parametrize(("name", "value"), [("FIT", "ON"), ("FIT", "auto"), ("MMAP", "never")])
def test_a_variable_with_an_unknown_choice_stops_the_start(lagoon, name, value):
    refusal = lagoon.refusal("plan", "--demo", env=os.environ | {f"LLAMA_ARG_{name}": value})
    assert f"LLAMA_ARG_{name}: '{value}' is not one of on|off" in refusal


def test_a_variable_takes_every_choice_that_its_option_does(lagoon):
    lagoon.ok("plan", "--demo", env=os.environ | {"LLAMA_ARG_FLASH_ATTN": "-1", "LLAMA_ARG_FIT": "no"})


def test_underscores_in_long_options(lagoon, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_TOP_K", "not read")
    with lagoon.serve(None, "--demo", "--top_k", 40, "--ctx_size=4096", "--alias=a_b") as server:
        props = server.ok("/props")
    settings = props["default_generation_settings"]
    assert (settings["params"]["top_k"], settings["n_ctx"], props["model_alias"]) == (40, 4096, "a_b")


@pytest.mark.parametrize("word", [*ON, "off", "disabled", "false", "0"])
def test_words_for_on_and_off(lagoon, word):
    words = joined((name, word) for name in ("-fa", "--log-colors", "--fit", "--mmap", "-rea"))
    log = lagoon.ok("run", "--demo", *words, "-p", "Hi", "-n", 1).stderr
    assert ("thinking on" in log, "GiB mapped" in log) == (word in ON, word in ON)


@pytest.mark.parametrize(
    ("asked", "used"),
    [
        ("f32", "F16"),
        ("bf16", "F16"),
        ("q5_1", "Q8_0"),
        ("q5_0", "Q8_0"),
        ("q4_1", "Q4_0"),
        ("iq4_nl", "Q4_0"),
    ],
)
def test_other_kv_types_become_the_nearest(lagoon, asked, used):
    done = lagoon.ok("plan", "--demo", "--assume", "RAM=9000", "-ctk", "q8_0", "-ctv", asked)
    assert f"KV Q8_0/{used} " in done.stdout
    assert f"-ctv: there is no {asked} cache here, so it is {used}\n" in done.stderr


def test_a_frequency_scale_is_the_inverse_of_the_yarn_factor(lagoon):
    assert (
        "YaRN factor 8\n" in lagoon.ok("run", "--demo", "--rope-freq-scale", 0.125, "-p", "a", "-n", 1).stderr
    )


def generated(server, prompt=(2,), **fields):
    body = {"prompt": prompt, "n_predict": 3, "temperature": 0, "return_tokens": True} | fields
    return server.ok("/completion", body)["tokens"]


def test_biases_are_the_default_for_requests(lagoon, demo):
    usual = generated(demo)
    with lagoon.serve(None, "--demo", "-l", "80+200", "--logit-bias", "81+300", "-l", "81-inf") as server:
        assert generated(server) == [80] * 3
        assert generated(server, logit_bias={"82": 100}) == [82] * 3
        assert generated(server, logit_bias=[]) == usual
    assert "there is no 9999999" in lagoon.refusal("--demo", "-l", "9999999+1")


def test_ignore_eos_is_the_default_for_requests(lagoon):
    with lagoon.serve(None, "--demo", "--ignore-eos", "-n", 150, "--temp", 0, "-rea", "off") as server:
        assert server.chat(guards=False)["usage"]["completion_tokens"] == 150
        assert server.chat(ignore_eos=False)["usage"]["completion_tokens"] < 150


@pytest.mark.parametrize("from_file", [False, True])
def test_a_schema_is_the_default_for_every_protocol(lagoon, tmp_path, from_file):
    schema = json.dumps({"enum": [{"é": 1}]}, indent=1, ensure_ascii=False)
    (tmp_path / "s.json").write_text(schema, encoding="utf-8-sig", newline="\r\n")
    given = ("-jf", tmp_path / "s.json") if from_file else ("--json-schema", schema)
    own = {"type": "json_schema", "json_schema": {"schema": {"const": 7}}}
    with lagoon.serve(None, "--demo", "-rea", "off", "--temp", 0, *given) as server:
        answers = [
            server.chat()["choices"][0]["message"]["content"],
            server.ok("/completion", {"prompt": "a"})["content"],
            server.ok("/v1/messages", {"messages": HELLO, "max_tokens": 999})["content"][0]["text"],
            server.ok("/v1/responses", {"input": "Hello"})["output"][-1]["content"][0]["text"],
            server.chat(response_format=own)["choices"][0]["message"]["content"],
        ]
    assert list(map(json.loads, answers)) == [{"é": 1}] * 4 + [7]


def penalty(server, text, **fields):
    """What DRY takes from the logit of "d" after the text, seen in its logprob beside an innocent token's."""
    prompt = joined(server.ok("/tokenize", {"content": letter})["tokens"] for letter in text + "dz")
    *prompt, guilty, innocent = prompt
    fields |= {"prompt": prompt, "n_predict": 1, "top_k": 2, "n_probs": 2, "post_sampling_probs": True}
    fields |= {"logit_bias": [[guilty, 100], [innocent, 100]], "temperature": 10}

    def lead(**more):
        [drawn] = server.ok("/completion", fields | more)["completion_probabilities"]
        shares = {each["id"]: each["prob"] for each in drawn["top_probs"]}
        return 10 * math.log(shares[guilty] / shares[innocent])

    return pytest.approx(lead(dry_multiplier=0) - lead(), abs=1e-3)


def test_dry_in_requests(demo):
    assert penalty(demo, "abcd-abc") == 0
    assert penalty(demo, "abcd-abc", dry_multiplier=2) == 2 * 1.75
    assert penalty(demo, "abcd-abc", dry_multiplier=2, dry_base=3, dry_allowed_length=1) == 2 * 3**2
    assert penalty(demo, "abcd-abc", dry_multiplier=2, dry_penalty_last_n=7) == 2
    assert penalty(demo, "a:cd-a:c", dry_multiplier=2) == 0
    assert penalty(demo, "a:cd-a:c", dry_multiplier=2, dry_sequence_breakers=["a"]) == 2
    assert demo.chat(dry_multiplier=0, dry_base=0, dry_sequence_breakers='["\\n"]', max_tokens=1)
    for wrong in ({"dry_base": 0.5}, *({"dry_sequence_breakers": b} for b in ([1], ["a" * 41], ["a"] * 65))):
        status, reply = demo.request("/completion", {"prompt": "a", "dry_multiplier": 1} | wrong)
        assert (status, next(iter(wrong)) in reply["error"]["message"]) == (400, True)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], 0.5 * 2**4),
        (["--dry-sequence-breaker", r"\t"], 0.5 * 2),
        (["--dry-sequence-breaker", r"\x61\t"], 0.5 * 2),
        (["--dry-sequence-breaker", r"\t", "--no-escape"], 0.5 * 2**4),
        (["--dry-sequence-breaker", "b", "--dry-sequence-breaker", "none"], 0.5 * 2**4),
    ],
)
def test_dry_on_the_command_line(lagoon, words, expected):
    dry = ("--dry-multiplier", 0.5, "--dry-base", 2, "--dry-allowed-length", 1, "--dry-penalty-last-n", -1)
    with lagoon.serve(None, "--demo", *dry, *words) as server:
        assert penalty(server, "xa\tbcd" + "0123456789" * 7 + "xa\tbc") == expected
        assert server.ok("/slots")[0]["params"]["dry_multiplier"] == 0.5


def test_a_draft_model_from_the_hub_with_a_token(lagoon, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "overridden")
    words = ("run", "-hf", "xs", "--hf-repo-draft", "xs", "--hf-token", "secret", "-p", "Hello")
    del hub.commits[NEW]["x-DFlash-Q4_K_M.gguf"]
    assert "it has no DFlash draft model" in lagoon.run(*words).stderr
    hub.commits[NEW]["x-DFlash-BF16.gguf"] = DRAFT.read_bytes()
    for more in ([], ["--offline"]):
        log = lagoon.ok(*words, *more).stderr
        assert ("draft: " in log, "secret" in log) == (True, False)
    assert set(hub.asked) == {"Bearer secret"}
    assert [name for name, _, _ in hub.served] == [MODEL, "x-DFlash-BF16.gguf"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("-dev CUDA0,CUDA1", {"CUDA0": False, "CUDA1": True}),
        ("-dev CUDA0,CUDA1 -devd CUDA0", {"CUDA0": True, "CUDA1": False}),
        ("-dev CUDA0,CUDA1 --device-draft none", {"CUDA0": False, "CUDA1": False}),
        ("-dev CUDA0 -devd CUDA1", {"CUDA0": False}),
    ],
)
def test_the_draft_model_is_planned_onto_its_device(lagoon, words, expected):
    machine = ("--assume", "CUDA0=8000,CUDA1=9000,RAM=16000")
    plan = json.loads(
        lagoon.ok("plan", "--demo", "--demo-draft", *machine, *words.split(), "-o", "json").stdout
    )
    assert {each["name"]: each["draft_bytes"] > 0 for each in plan["devices"][:-1]} == expected


def test_a_draft_model_runs_on_a_card_of_its_own(card, demo):
    drafting = (
        "--demo-draft",
        "--spec-type",
        "draft-dflash",
        "--spec-draft-n-min",
        2,
        "--spec-draft-n-max",
        2,
    )
    with card.serve(None, "--demo", *drafting, "-c", 512, "-dev", "none", "-devd", "CUDA1") as server:
        reply = server.chat(temperature=0, max_tokens=6)
    assert reply["choices"] == demo.chat(temperature=0, max_tokens=6)["choices"]
    assert reply["timings"]["draft_n_accepted"] > 0
    assert re.search(r"draft: .* on CUDA1", "".join(server.log))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-l 5", "such as 1234+1.5"),
        ("-l 5+nan", "such as 1234+1.5"),
        ("-l -5+1", "such as 1234+1.5"),
        ("--samplers top_k;min_p;top_p", "in that order"),
        ("--samplers top_k;infill", "'infill' is not supported"),
        ("--sampler-seq ktt", "in that order"),
        ("-j [", "-j: "),
        ("-j null", "not a JSON object"),
        ('-j {"contains":{}}', "contains"),
        ("-jf absent.json", "absent.json"),
        ("--api-prefix laguna", "such as /laguna"),
        ("--api-prefix /a?b", "such as /laguna"),
        ("--dry-sequence-breaker " + "a" * 41, "at most 40 bytes"),
        ("--control-vector-layer-range 1", "needs a value: FIRST LAST"),
        ("--demo-draft -devd GPU9", "--device-draft: there is no device 'GPU9'"),
    ],
)
def test_bad_values(lagoon, words, cause):
    assert cause in lagoon.refusal("--demo", *words.split())
