"""What `lagoon bench` runs, its lists, and how it names a best setting. No speed is asserted."""

import json
import os
import re
import statistics
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, trainers

from emulated_card import TINY
from laguna_vocabulary import ALPHABET, splitter, vocabulary_keys
from random_model import random_model

QUICK = ("--bandwidth", 1, "-r", 1)  # which is then not measured


def bench(program, model, *arguments, **options):
    done = program.ok("bench", "-m", model, *QUICK, *arguments, "-o", "json", **options)
    program.log = done.stderr
    return json.loads(done.stdout)


def column(rows, *keys):
    return [tuple(row[key] for key in keys) if keys[1:] else row[keys[0]] for row in rows]


@pytest.mark.parametrize("cache_mib", [100, 0])
def test_each_run_computes_its_own_tokens_and_only_those(lagoon, tiny_model, cache_mib):
    """The depth ends just short of a page, and the long prompt pushes it out of the window layers."""
    rows = bench(lagoon, tiny_model, "-p", "2,700", "-n", 70, "-d", "0,127", "-r", 2, "-cram", cache_mib)
    counts = [(2, 1), (700, 1), (1, 70)]
    expected = [(depth, *pair) for depth in (0, 127) for pair in counts]
    assert column(rows, "cache_n", "prompt_n", "predicted_n") == expected
    short, long, reply = column(rows[:3], "prompt_cache_bytes")
    assert short < long < reply if cache_mib else reply == 0
    for row in bench(lagoon, tiny_model, "-p", 9, "-n", 5):
        assert row["avg_ts"] * row["avg_ns"] / 1e9 == pytest.approx(row["n_prompt"] + row["n_gen"], 1e-3)


def test_it_plans_as_the_server_does_and_leaves_the_disk_alone(lagoon, tiny_model, tmp_path):
    home = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    bench(lagoon, tiny_model, "-p", 200, "-n", 0, "-c", 1000, env=home)
    with lagoon.serve(tiny_model, "-c", 1000) as server:
        assert server.log[1].startswith("context: 1000 ")
        assert server.log[1] in lagoon.log
    assert list(tmp_path.iterdir()) == []
    bench(lagoon, tiny_model, "-p", 200, "-n", 0, "-c", 100)
    assert "context: 201 " in lagoon.log


def test_a_learnt_vocabulary_gets_text_and_a_made_up_one_random_tokens(lagoon, tmp_path):
    trainee = Tokenizer(models.BPE())
    trainee.pre_tokenizer = splitter()
    sources = sorted(Path(json.__file__).parent.parent.glob("*.py"))[:30]
    trainer = trainers.BpeTrainer(initial_alphabet=list(ALPHABET.values()), show_progress=False)
    trainee.train([str(path) for path in sources], trainer)
    keys = vocabulary_keys(json.loads(trainee.to_str())["model"]["merges"])
    model = random_model(replace(TINY, vocabulary=len(keys["tokenizer.ggml.tokens"])), "f32", hollow=True)
    assert column(bench(lagoon, model.write(tmp_path / "a.gguf"), "-p", 0, "-n", 2), "tokens") == ["random"]
    model.keys |= keys
    rows = bench(lagoon, model.write(tmp_path / "b.gguf"), "-p", 80, "-n", 2)
    assert column(rows, "tokens", "prompt_n") == [("text", 80), ("text", 1)]


def seconds(rows):
    return sum((row["n_prompt"] + row["n_gen"]) / row["avg_ts"] for row in rows)


def verdict(lines, start):
    """The winner, and those within noise of it."""
    found = re.search(rf"^{start}: ([^(\n]*?)(?: \(within noise of (.*)\))?$", lines, re.MULTILINE)
    return found[1], set(found[2].split(", ") if found[2] else [])


def test_a_sweep_times_every_combination_and_names_the_best(lagoon, tiny_model, tmp_path):
    sweep = ("-p", 40, "-n", 3, "-d", "0,8", "-ub", "2,40", "-t", "1-2", "-r", 3)
    rows = bench(lagoon, tiny_model, *sweep, "--kv-types", "f16,q8_0", "--out", tmp_path / "r.json")
    record = json.loads((tmp_path / "r.json").read_text())
    assert (record["results"], record["method"], record["version"]) == (rows, "requests", 1)
    assert len(set(column(rows, "test"))) == 32
    assert rows[-1]["test"] == "tg3 at 8, q8_0 -ub 40 -t 2"
    assert "warning" not in lagoon.log
    for kind, own in (("f16", rows[:16]), ("q8_0", rows[16:])):
        lines = lagoon.log.split(f"with {kind}:\n")[1]
        settings = {name: [row for row in own if row["setting"] == name] for name in column(own, "setting")}
        assert list(settings) == [f"-ub {ub} -t {t}" for ub, t in product((2, 40), (1, 2))]
        assert all(row["setting"] == f"-ub {row['n_ubatch']} -t {row['n_threads']}" for row in own)
        best = min(settings, key=lambda name: seconds(settings[name]))
        assert verdict(lines, "best setting")[0] == best
        assert column(own, "best_setting") == [row["setting"] == best for row in own]
        for index, test in enumerate(("pp40 at 0", "tg3 at 0", "pp40 at 8", "tg3 at 8")):
            top, *others = sorted(own[index::4], key=lambda row: -row["avg_ts"])
            close = {row["setting"] for row in others if is_within_noise(top, row)}
            assert verdict(lines, f"fastest for {test}") == (top["setting"], close)


def is_within_noise(top, other):
    variance = sum(statistics.variance(row["samples_ts"]) / len(row["samples_ts"]) for row in (top, other))
    return top["avg_ts"] - other["avg_ts"] <= max(2 * variance**0.5, 0.02 * top["avg_ts"])


def test_one_value_is_no_sweep_and_keeps_the_tests_names(lagoon, tiny_model):
    variables = os.environ | {"LLAMA_ARG_THREADS": "3", "LLAMA_ARG_UBATCH": "not read"}
    (row,) = bench(lagoon, tiny_model, "-p", 8, "-n", 0, "-ub", 4, "-ncmoe", 2, env=variables)
    assert column([row], "test", "n_threads", "n_ubatch", "n_cpu_moe") == [("pp8 at 0", 3, 4, 2)]
    assert ("setting" in row, "setting" in lagoon.log, "warning" in lagoon.log) == (False, False, False)


def test_a_sweep_of_ncmoe_moves_the_experts(card, tiny_model):
    rows = bench(card, tiny_model, "-p", 0, "-n", 1, "-ncmoe", "3,0")
    assert column(rows, "setting", "n_cpu_moe") == [("-ncmoe 3", 3), ("-ncmoe 0", 0)]
    duties = re.findall(r"CUDA0: layers .*", card.log)
    assert ["2 layers' experts in RAM" in line for line in duties] == [True, False]
    assert "without a GPU" not in card.log


def test_a_setting_that_fails_cannot_win(lagoon, tiny_model):
    """Under the limit, 256 threads have no room for their stacks."""
    if lagoon.sanitized:
        pytest.skip("the sanitizers need more address space than that")
    command = ("--as=1000000000", "--stack=8000000", lagoon.program, "bench", "-m", tiny_model, *QUICK)
    done = lagoon.run(*command, "-p", 0, "-n", 1, "-t", "256,1", program="prlimit")
    assert (done.returncode, done.stdout.count("FAILED"), "1 of 2 rows" in done.stderr) == (1, 1, True)
    assert done.stdout.endswith("|\n\nbest setting: -t 1\n")
    done = lagoon.run("bench", "-m", tiny_model, *QUICK, "-p", 0, "-n", 1, "-t", "1,2", "-d", "0,999999")
    assert "best setting: none, since each failed a test" in done.stdout


def test_a_sweep_that_cannot_tell_settings_apart_says_so(lagoon, tiny_model):
    bench(lagoon, tiny_model, "-p", 4, "-n", 0, "-ub", "4,8", "-ncmoe", "0,9")
    for words in ("2 values of -ub take the longest prompt", "nothing without a GPU", "may be chance"):
        assert words in lagoon.log


def test_ranges(lagoon, tiny_model):
    rows = bench(lagoon, tiny_model, "-p", "1-3,5-12+3,2e1,4-63*4,7-7", "-n", 0)
    assert column(rows, "n_prompt") == [1, 2, 3, 5, 8, 11, 20, 4, 16, 7]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-ub 8-4", "-ub: in the range '8-4', '4' is not a whole number from 8 to 65536"),
        ("-ub 0-4", "'0' is not a whole number from 1"),
        ("-t 1-4+0", "'0' is not a whole number from 1"),
        ("-t 1-4*1", "'1' is not a whole number from 2"),
        ("-t 1-4*,2", "'' is not a whole number"),
        ("-t 1-,2", "'1-' is not a whole number"),
        ("-t -2", "'-2' is not a whole number"),
        ("-ncmoe 0-8*2", "never ends"),
        ("-p 1-65", "more than 64 values"),
        ("-t 1-4,2", "2 is in the list twice"),
        ("--url http://127.0.0.1:1 -t 1,2", "lists of -ub, -t and -ncmoe do not apply"),
    ],
)
def test_bad_lists(lagoon, arguments, cause):
    assert cause in lagoon.refusal("bench", "-m", "x", *arguments.split())
