"""`lagoon plan` for machines that are not here, on files of the published sizes."""

import json
import re
import shlex

import pytest

from random_model import SHAPES, random_model

MIB = 2**20
FILES = {
    "s-96": ("s", "q8-q4-bf16"),
    "s-75": ("s", "f16-q4"),
    "s-68": ("s", "q8-q4"),
    "xs-q5": ("xs", "q5_k_m"),
    "xs-q4": ("xs", "q4_k_m"),
}
TWO_CARDS, RTX_5090 = "CUDA0=16384,CUDA1=16384,RAM=31744", "CUDA0=32768,RAM=63488"
# Command lines that people run with llama-server, and the context that each asks for.
RECIPES = {
    "DGX Spark": (
        "s-96",
        "CUDA0=shared,RAM=122000",
        "-c 8192 -ngl -1 --parallel 1 --alias local-laguna --jinja -fa on",
    ),
    "Strix Halo": (
        "s-75",
        "ROCm0=shared,RAM=122880",
        "-ngl 999 -fa on -c 32768 -dev ROCm0 --load-mode none --parallel 1 --jinja "
        "--reasoning-format deepseek -n 4096 --slots",
    ),
    "two cards": (
        "xs-q5",
        TWO_CARDS,
        "-c 229376 --tensor-split 48,52 -rea on --temp 1.0 --top-k 20 --top-p 1.0 --min-p 0",
    ),
    "2080 Ti": (
        "s-75",
        "CUDA0=22528,RAM=131072",
        "--spec-type draft-dflash --spec-draft-n-max 4 -ngld 99 -c 262144 -ctk q4_0 -ctv q4_0 "
        "-ctkd f16 -ctvd f16 "
        "-t 24 -tb 24 -td 12 -tbd 12 -fa on -fit on -fitt 7680 -fitc 262144 --parallel 1 "
        "--jinja --reasoning on --reasoning-format deepseek",
    ),
    "5090": (
        "s-75",
        RTX_5090,
        "-c 262144 -ngl auto --fit on --fit-target 2048 -fa on --jinja --no-mmap -t 16 -b 4096 -ub 4096 "
        "-ctk q8_0 -ctv q8_0 "
        "--temp 0.7 --top-p 0.95 --top-k 20",
    ),
}


@pytest.fixture
def plan(lagoon, folder, monkeypatch):
    monkeypatch.delenv("LLAMA_ARG_DEVICE")

    def make(file, machine, options=""):
        path = folder / f"hollow-{file}.gguf"
        if not path.exists():
            random_model(SHAPES[FILES[file][0]], FILES[file][1], hollow=True).write(path)
        done = lagoon.run(
            "plan", "-m", path, "--assume", machine, "-t", 16, *shlex.split(options), "-o", "json"
        )
        made = json.loads(done.stdout)
        assert done.returncode == (0 if made["fits"] else 1)
        assert made["fits"] or made["error"] in done.stderr
        assert not made["fits"] or all(d["planned_bytes"] <= d["capacity_bytes"] for d in made["devices"])
        held = sum(d["weight_bytes"] for d in made["devices"]) + made["paged_bytes"]
        assert 0.999 < held / path.stat().st_size < 1.001, "every weight is in one place"
        return made

    return make


@pytest.mark.parametrize("name", RECIPES)
def test_recipes_fit_unchanged_and_without_options(plan, name):
    file, machine, options = RECIPES[name]
    made = plan(file, machine, options)
    assert (made["fits"], made["n_ctx"], made["paged_bytes"]) == (
        True,
        int(re.search(r"-c (\d+)", options)[1]),
        0,
    )
    made = plan(file, machine)
    assert (made["fits"], made["n_ctx"] >= 65536) == (True, True)


@pytest.mark.parametrize(
    ("file", "machine", "context"),
    [
        ("s-75", "CUDA0=31800,RAM=56000", 131072),
        ("s-75", "CUDA0=22000,RAM=126000", 262144),
        ("xs-q4", "CUDA0=23500,RAM=30000", 262144),
        ("xs-q4", "CUDA0=15500,RAM=30000", 262144),
    ],
)
def test_models_larger_than_the_card_get_a_long_context_and_page_nothing(plan, file, machine, context):
    made = plan(file, machine)
    assert (made["fits"], made["n_ctx"] >= context, made["paged_bytes"]) == (True, True, 0)


def test_more_memory_never_gives_a_worse_plan(lagoon, plan, folder):
    for file in ("s-75", "xs-q4"):
        plan(file, RTX_5090)
    files = (folder / "hollow-s-75.gguf", folder / "hollow-xs-q4.gguf")
    assert "PASSED" in lagoon.ok(*files, program=lagoon.build / "tests/test_plan_sweep").stderr


def test_context_that_is_not_used_costs_no_speed(plan):
    short, long = (plan("s-68", "CUDA0=24576,RAM=131072", f"-c {context}") for context in (8192, 262144))
    assert long["estimated_tokens_per_second"] == pytest.approx(
        short["estimated_tokens_per_second"], rel=0.02
    )
    assert re.search(r"7\d of 256 cached \(2\d at full context\)", long["devices"][0]["runs"])


def test_the_context_leaves_room_for_long_steps(plan):
    made = plan("xs-q4", "ROCm0=25600,RAM=32768")
    assert (made["n_ubatch"], 65536 < made["n_ctx"] < 262144) == (2048, True)


def test_the_estimate_is_bytes_over_bandwidth(plan):
    made = plan("s-68", "CUDA0=81000@3350,RAM=131072@90")
    assert made["estimated_tokens_per_second"] == pytest.approx(3350 / 6.54, rel=0.005)


def test_narrower_kv_is_suggested_only_where_it_gains_much(plan):
    assert "-ctv q8_0 would give a context of 262144" in plan("s-75", "CUDA0=31800,RAM=56000")["advice"]
    assert "advice" not in plan("xs-q4", "CUDA0=81000,RAM=56000")
    assert "advice" not in plan("s-75", "CUDA0=31800,RAM=56000", "-ctk q4_0")


def test_two_cards_hold_the_whole_context(plan):
    made = plan("xs-q5", TWO_CARDS, "-c 262144 -ctk q8_0 -ctv q8_0 -ngl all")
    first, second, host = made["devices"]
    assert (made["fits"], made["kv_bytes_per_token"], host["runs"]) == (True, 21760, "embedding")
    # A global layer's KV cannot be divided, and here the middle falls inside one.
    assert abs(first["planned_bytes"] - second["planned_bytes"]) < 2 * 262144 * 2176


@pytest.mark.parametrize("share", [40, 42, 43, 46, 47])
def test_a_split_is_finer_than_a_layer(plan, share):
    first, second, _ = plan(
        "xs-q5", "CUDA0=32768,CUDA1=32768,RAM=31744", f"-c 4096 -ts {share},{100 - share}"
    )["devices"]
    assert first["weight_bytes"] / (first["weight_bytes"] + second["weight_bytes"]) == pytest.approx(
        share / 100, abs=0.003
    )


def test_options_are_constraints_and_refusals_name_what_fits(plan):
    assert "-ngl auto --fit on fits" in plan("s-75", RTX_5090, "-ngl 999")["error"]
    assert "-ngl auto --fit on fits" in plan("s-75", RTX_5090, "--fit off")["error"]
    assert "--load-mode mmap" in plan("s-96", "CUDA0=24576,RAM=63488", "--no-mmap")["error"]
    assert "--moe-cache-mib" in plan("s-75", RTX_5090, "-ngl 999 -cmoe --moe-cache-mib 40000")["error"]
    for split in ("9,1", "1,9"):
        assert "without --tensor-split" in plan("xs-q5", TWO_CARDS, f"-ngl 999 -c 4096 -ts {split}")["error"]
    refusal = plan("xs-q4", "CUDA0=24576,RAM=32768", "-ngl 999 -c 262144")["error"]
    named = int(re.search(r"on CUDA0, which has 24.0 GiB free; -c (\d+) fits", refusal)[1])
    assert plan("xs-q4", "CUDA0=24576,RAM=32768", f"-ngl 999 -c {named}")["fits"]
    assert not plan("xs-q4", "CUDA0=24576,RAM=32768", f"-ngl 999 -c {named + 256}")["fits"]


def test_margins_are_left_free(plan):
    first, second, _ = plan("s-68", TWO_CARDS, "-fitt 3000,6000")["devices"]
    assert 3000 <= (first["capacity_bytes"] - first["planned_bytes"]) / MIB < 3300
    assert 6000 <= (second["capacity_bytes"] - second["planned_bytes"]) / MIB < 6300


def test_spare_memory_becomes_a_cache_or_whole_layers(plan):
    cached, whole = (
        plan("s-68", "ROCm0=24576,RAM=131072", more)["devices"] for more in ("", "--moe-cache-mib 0")
    )
    assert re.fullmatch(
        r"layers 0-47, head, 47 layers' experts in RAM, \d+ of 256 cached, streamed from \d+ rows",
        cached[0]["runs"],
    )
    assert whole[0]["expert_cache_bytes"] == 0
    assert whole[0]["weight_bytes"] > cached[0]["weight_bytes"] + 0.8 * cached[0]["expert_cache_bytes"]
    assert cached[1]["bytes_read_per_token"] < 0.9 * whole[1]["bytes_read_per_token"]
    assert sum(d["bytes_read_per_token"] for d in cached) == pytest.approx(6.54e9, rel=0.002)


def test_a_small_card_takes_what_layers_it_can(plan):
    card, host = plan("s-75", "CUDA0=6144,RAM=131072")["devices"]
    first = int(re.match(r"layers (\d+)-47, head", card["runs"])[1])
    assert 0 < first < 40
    assert host["runs"].startswith(f"embedding, layers 0-{first - 1}")


def test_shared_memory_is_counted_once(plan):
    for file in ("s-68", "s-96"):
        made = plan(file, "CUDA0=shared,RAM=81920")
        assert made["fits"]
        assert sum(d["planned_bytes"] for d in made["devices"]) <= 81920 * MIB
        assert (made["paged_bytes"] > 0) == (file == "s-96")


def test_the_table_and_bad_machines(lagoon, hollow_xs):
    table = lagoon.ok(
        "plan", "-m", hollow_xs, "--assume", "CUDA0=24576,RAM=32768", "-dev", "CUDA0", "-c", 65536
    ).stdout
    assert re.search(r"\nCUDA0 +19\d\d\d +0 .* 24576 +1\d\d\d  layers 0-39, head\nRAM ", table)
    assert re.search(r"Estimate: at most \d+ tokens/s .* typical bandwidths", table)
    huge = lagoon.ok(
        "plan", "-m", hollow_xs, "--assume", "CUDA0=99999,RAM=99999", "-dev", "CUDA0", "-ub", 32768
    ).stdout
    assert "steps of 16384," in huge
    for machine in ("CUDA0", "CUDA0=lots", "=5", "RAM=shared", "CUDA0=-1", "ram=5", "FOO=1", "CUDA0=5@x"):
        assert "--assume takes NAME=MIB" in lagoon.refusal("plan", "-m", hollow_xs, "--assume", machine)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-dev CUDA0,CUDA0", "--device names CUDA0 twice"),
        ("-dev CUDA0,CUDA1 -sm none -mg 2", "--main-gpu is 2, but the last GPU is 1"),
    ],
)
def test_an_assumed_machine_refuses_the_devices_that_a_real_one_would(lagoon, words, message):
    machine = ("--assume", "CUDA0=8000,CUDA1=9000,RAM=16000")
    assert message in lagoon.refusal("plan", "--demo", *machine, *words.split())
