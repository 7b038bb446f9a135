"""Our CUDA kernels: their answers on the emulated card, their compiled code, and the emulator itself."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from emulated_card import waits
from golden_cases import ALL_CASES, CASES, RARE_CASES
from harness import assert_close
from random_model import SHAPES, random_model

pytestmark = pytest.mark.usefixtures("release_build")
ROOT = Path(__file__).parents[2]
# Rows in a step, and how many tokens are worth the emulator's time at that.
STEPS = [(1, 48), (5, 70), (37, 140), (512, 200)]
QUICK = {"s-q4_k_m-loud": 0, "s-f16-loud": 1, "narrow-q8_0": 2, "s-motley": 3}


def logits_cases():
    """Each model takes one size of step, and every other one Turing's kernels. check-gpu has the rest."""
    for index, name in enumerate(name for name in CASES | RARE_CASES if name != "s-f32-long"):
        rows, length = STEPS[QUICK.get(name, index % 4 if name in CASES else 1 + index % 2)]
        yield pytest.param(
            name, rows, length, index // 2 % 2, marks=[] if name in QUICK else pytest.mark.slow
        )


@pytest.mark.parametrize(("name", "rows", "length", "turing"), list(logits_cases()))
def test_logits_match_transformers(card, model_of, monkeypatch, name, rows, length, turing):
    monkeypatch.setenv("LAGOON_EMULATED_SM", "75" if turing else "86")
    assert_close(card.logits(model_of(name), ALL_CASES[name].tokens()[:length], "-ub", rows), name)
    assert "passed their self-check" in card.log


@pytest.mark.slow
def test_a_step_longer_than_the_window_s_ring(card, model_of):
    name = "s-f32-long"
    assert_close(card.logits(model_of(name), CASES[name].tokens()[:960], "-ub", 900), name)


def nvcc_of(card):
    return card.ok(card.build / "nvidia", program=ROOT / "tools/find-nvcc").stdout.strip()


def relative_errors(logits, expected):
    return np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)


@pytest.mark.parametrize(
    ("keys", "values", "rows"), [("q8_0", "q8_0", 5), ("q4_0", "q4_0", 300), ("f16", "q4_0", 37)]
)
def test_quantized_kv_rounds_as_on_the_cpu(lagoon, card, tiny_model, keys, values, rows):
    tokens, options = (
        np.arange(330 if rows > 5 else 80) * 7 % 400,
        ("-ctk", keys, "-ctv", values, "-ub", rows),
    )
    on_cpu = lagoon.logits(tiny_model, tokens, *options, "-dev", "none")
    cost = np.median(relative_errors(on_cpu, lagoon.logits(tiny_model, tokens, "-dev", "none")))
    assert np.median(relative_errors(card.logits(tiny_model, tokens, *options), on_cpu)) < min(
        0.7 * cost, 6e-2
    )


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 16, 70])
def test_a_large_card_splits_products_and_attention(lagoon, card, tmp_path, monkeypatch, rows):
    """With an H100's multiprocessors, and matrices wide enough to be dealt out among them."""
    monkeypatch.setenv("LAGOON_EMULATED_MULTIPROCESSORS", "132")
    shape = replace(
        SHAPES["small-s"], layers=2, hidden=1024, dense_width=1568, expert_width=32, heads=(8, 12)
    )
    model = random_model(shape, "f32").write(tmp_path / "wide.gguf")
    tokens = np.arange(max(2 * rows, 6)) * 7 % shape.vocabulary
    on_cpu = lagoon.logits(model, tokens, "-dev", "none")
    assert np.median(relative_errors(card.logits(model, tokens, "-ub", rows), on_cpu)) < 2e-3
    assert "passed their self-check" in card.log  # or the CPU would have been compared with itself


def test_checking_drafts_gives_the_bits_of_decoding(card, model_of):
    model, tokens = model_of("narrow-q8_0"), CASES["narrow-q8_0"].tokens()[:80]
    one_by_one = card.logits(model, tokens, "-ub", 1)
    for rows in (3, 16):
        assert np.array_equal(card.logits(model, tokens, "-ub", rows), one_by_one)


@pytest.mark.parametrize("architecture", [86, pytest.param(75, marks=pytest.mark.slow)])
def test_check_gpu_checks_and_rates_every_kernel(card, monkeypatch, architecture):
    monkeypatch.setenv("LAGOON_EMULATED_SM", str(architecture))
    report = card.ok("check-gpu").stdout
    listed = re.findall(r"KERNEL\((\w+),", (ROOT / "src/device/cuda/kernels/arguments.h").read_text())
    kernels = {name for name in listed[1:] if "probe" not in name}
    assert f"sm_{architecture}," in report
    assert f"of {len(kernels)} kernels" in report
    assert report.count(" right\n") == 13
    assert set(re.findall(r"^  (\w+) .*% of (?:bandwidth|tensor rate)$", report, re.MULTILINE)) == kernels


@pytest.mark.slow
def test_a_token_of_s_is_one_wait_and_reads_each_weight_once(card, tmp_path, monkeypatch):
    for name, value in {"GPUS": "81000", "HOLLOW": "1", "TRACE": "1"}.items():
        monkeypatch.setenv(f"LAGOON_EMULATED_{name}", value)
    card.logits(
        random_model(SHAPES["s"], "q8-q4", hollow=True).write(tmp_path / "s.gguf"), [5], "-ngl", "all"
    )
    ((launches, _, read),) = waits(card.log.split("allocated of")[1])
    assert 48 * 6 < launches <= 400
    assert read == pytest.approx(6.54e9, rel=0.05)


def test_every_target_is_built_and_no_kernel_spills(card):
    targets = re.search(r"^cuda: .*, for (.*)", card.ok("--version").stdout, re.MULTILINE)[1].split()
    log = (card.build / "kernels.log").read_text()
    found = re.findall(r"function '(\w+)' for '(\w+)'\n.*\n *(\d+) bytes stack frame, (\d+) bytes spill", log)
    assert {"sm_75", "sm_80", "sm_90"} <= set(targets) == {target for _, target, _, _ in found}
    assert len(found) == 24 * len(targets)
    assert [each for each in found if each[2:] != ("0", "0")] == []


def test_the_emulator_catches_each_planted_bug(card):
    program = card.build / "tests/planted_bugs"
    card.ok("none", program=program)
    bugs = card.ok(program=program).stdout.split()
    assert len(bugs) == 20
    assert [bug for bug in bugs if card.run(bug, program=program).returncode not in (1, 70)] == []


@pytest.mark.slow
def test_the_emulator_s_fragment_layouts_are_cute_s(card, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path]
    subprocess.run([*pip, "nvidia-cutlass==4.2.0.0"], check=True)
    headers = next(tmp_path.rglob("cute/atom/mma_traits_sm80.hpp")).parents[2]
    source, program = ROOT / "tests/emulator/cute_layouts.cu", tmp_path / "cute_layouts"
    card.ok(
        "-std=c++17",
        "-w",
        "-I",
        headers,
        "-cudart",
        "none",
        "-x",
        "c++",
        source,
        "-o",
        program,
        program=nvcc_of(card),
    )
    assert card.ok(program=program).stdout == "2560 elements agree\n"


@pytest.mark.slow
def test_the_kit_is_small_and_rebuilds_the_kernels(lagoon, card, tmp_path, monkeypatch):
    lagoon.ok(lagoon.build, tmp_path, program=ROOT / "tools/make-gpu-kit")
    archive, run = tmp_path / "lagoon-gpu-kit.tar.xz", tmp_path / "lagoon-gpu-kit/run"
    assert archive.stat().st_size < 60 * 2**20
    lagoon.ok("-C", tmp_path, "-xf", archive, program="tar")
    monkeypatch.setenv("PATH", str(Path(nvcc_of(card)).parent), prepend=":")
    lagoon.ok("build", 75, program=run)
    assert "cuda: rebuilt, for sm_75\n" in lagoon.ok("lagoon", "--version", program=run).stdout
    assert "lagoon 0." in lagoon.run("check", program=run).stdout
