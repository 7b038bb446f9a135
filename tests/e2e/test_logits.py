"""Logits against transformers', and against each other."""

import platform

import numpy as np
import pytest

from golden_cases import CASES, is_close, row_errors
from harness import assert_close

X86 = platform.machine() == "x86_64"


@pytest.mark.parametrize("name", CASES)
def test_every_instruction_set_matches_transformers(lagoon, model_of, name):
    slow = lagoon.sanitized and name not in ("s-motley", "narrow-q8_0")
    for kernels in lagoon.kernels()[-1:] if slow else lagoon.kernels():
        assert_close(lagoon.logits(model_of(name), CASES[name].tokens(), "--kernels", kernels), name)


@pytest.mark.parametrize("name", ["s-f32", "s-q4_k_m"])
def test_the_comparison_catches_planted_faults(lagoon, model_of, tmp_path, name):
    case = CASES[name]
    right = lagoon.logits(model_of(name), case.tokens())
    assert is_close(right, name, case.limit)
    for rows, value in [(slice(None, None, 6), 1e6), (117, 0), (117, right[3]), (199, np.nan)]:
        wrong = right.copy()
        wrong[rows] = value
        assert not is_close(wrong, name, case.limit)
    faults = {"laguna.attention.sliding_window": case.shape.window + 1, "laguna.expert_weights_scale": 1.0}
    for key, value in faults.items():
        model = case.model()
        model.keys[key] = value
        assert not is_close(lagoon.logits(model.write(tmp_path / key), case.tokens()), name, case.limit), key


@pytest.mark.parametrize("name", ["s-motley", "s-bf16"])
def test_emulated_instruction_sets_match_transformers(lagoon, model_of, name):
    program = lagoon.build / "tests/lagoon_other_cpus"
    if not program.exists():
        pytest.skip("this build has no emulated kernels")
    tokens = CASES[name].tokens()[: 48 if lagoon.sanitized else None]
    for kernels in set(lagoon.kernels(program)) - set(lagoon.kernels()):
        assert_close(lagoon.logits(model_of(name), tokens, "--kernels", kernels, program=program), name)


@pytest.mark.parametrize("name", ["s-motley", "xs-q4_k_m", "m-f32", "s-f32-long"])
def test_steps_and_threads_do_not_change_a_bit(lagoon, model_of, name, request):
    if name == "s-f32-long":
        request.getfixturevalue("release_build")
    tokens = CASES[name].tokens()
    expected = lagoon.logits(model_of(name), tokens, "-ub", 512, "-t", 1)
    for rows, threads in [(1, 2), (16, 24), (37, 3), (2048, 64)]:
        assert np.array_equal(lagoon.logits(model_of(name), tokens, "-ub", rows, "-t", threads), expected)


@pytest.mark.parametrize(
    ("keys", "values", "limit"),
    [("q8_0", "q8_0", 2e-2), ("q4_0", "q4_0", 0.25), ("f16", "q4_0", 0.2), ("q4_0", "q8_0", 0.2)],
)
def test_quantized_kv_stays_close(lagoon, model_of, keys, values, limit):
    arguments = (model_of("s-f32"), CASES["s-f32"].tokens(), "-ctk", keys, "-ctv", values)
    logits = lagoon.logits(*arguments)
    assert_close(logits, "s-f32", limit)
    assert np.median(row_errors(logits, "s-f32")) > limit / 10, "the option had no effect"
    assert np.array_equal(lagoon.logits(*arguments, "-ub", 1), logits)


def test_yarn_can_be_overridden_in_both_directions(lagoon, model_of):
    tokens = CASES["s-f32"].tokens()
    longer = lagoon.logits(model_of("s-f32"), tokens, "--rope-scale", 128, "--yarn-orig-ctx", 8192)
    shorter = lagoon.logits(model_of("s-f32-yarn128"), tokens, "--rope-scale", 32, "--yarn-orig-ctx", 128)
    assert_close(longer, "s-f32-yarn128")
    assert_close(shorter, "s-f32")
    assert np.median(row_errors(longer, "s-f32")) > 0.05


def test_load_modes_agree(lagoon, small_model):
    expected = lagoon.logits(small_model, range(20))
    for mode in (["--no-mmap"], ["--load-mode", "none"], ["-lm", "mmap+mlock"], ["--mlock"], ["-mmp", "0"]):
        assert np.array_equal(lagoon.logits(small_model, range(20), *mode), expected)


@pytest.mark.skipif(not X86, reason="these are x86 processors")
@pytest.mark.parametrize(("cpu", "available"), [("Nehalem", ["portable"]), ("Haswell", ["portable", "avx2"])])
def test_the_binary_runs_on_older_processors(lagoon, model_of, tmp_path, cpu, available):
    if lagoon.sanitized:
        pytest.skip("AddressSanitizer does not run under qemu-user")
    wrapper = tmp_path / "lagoon"
    wrapper.write_text(f'#!/bin/sh\nexec qemu-x86_64 -cpu {cpu} "{lagoon.program}" "$@"\n')
    wrapper.chmod(0o755)
    assert lagoon.kernels(wrapper) == available
    assert_close(
        lagoon.logits(model_of("s-motley"), CASES["s-motley"].tokens()[:12], program=wrapper), "s-motley"
    )
    refused = lagoon.run("bench", "-m", model_of("s-motley"), "--kernels", "avx512", program=wrapper)
    assert "this CPU cannot run the avx512 kernels" in refused.stderr
