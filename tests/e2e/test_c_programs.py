"""The tests that are written in C."""

import subprocess

import pytest

from harness import scripted_model


@pytest.mark.parametrize(
    "name",
    [
        "base",
        "rope",
        "sampler",
        "dry",
        "parser",
        "expert_cache",
        "thinking_loop",
        "repetition",
        "controller",
        "gpu_selection",
    ],
)
def test_unit(lagoon, name):
    assert "PASSED" in lagoon.ok(program=lagoon.build / f"tests/test_{name}").stderr


def test_machine(lagoon, tmp_path):
    assert "PASSED" in lagoon.ok(tmp_path, program=lagoon.build / "tests/test_machine").stderr


def test_device(lagoon, small_model):
    assert "PASSED" in lagoon.ok(small_model, program=lagoon.build / "tests/test_device").stderr


def test_plan(lagoon, hollow_xs):
    assert "PASSED" in lagoon.ok(hollow_xs, program=lagoon.build / "tests/test_plan").stderr


def test_library(lagoon, tmp_path):
    model = scripted_model(
        tmp_path / "m.gguf", ["<think>", "Hm.", "</think>", "Hello", " there", "</assistant>"]
    )
    assert "PASSED" in lagoon.ok(model, program=lagoon.build / "tests/test_library").stderr


def test_library_exports_only_its_header(lagoon):
    listing = subprocess.check_output(
        ["nm", "-D", "--defined-only", lagoon.build / "liblagoon.so"], text=True
    )
    names = {line.split()[2] for line in listing.splitlines() if line.split()[1] == "T"}
    assert names == {"lagoon_version", "lagoon_open", "lagoon_close", "lagoon_chat"}


def test_kernels_match_their_portable_twins(lagoon):
    report = lagoon.ok(program=lagoon.build / "tests/check_kernels").stdout
    assert report.count(", 0 failed") == len(lagoon.kernels())


def test_kernels_tuned_for_another_processor_match_too(lagoon):
    if "avx512-vnni" not in lagoon.kernels():
        pytest.skip("only the AVX-512 VNNI kernels have two tunings")
    program = lagoon.build / "tests/check_kernels_other_tuning"
    assert ", 0 failed" in lagoon.ok("avx512-vnni", program=program).stdout


def test_emulated_kernels_match_their_portable_twins(lagoon):
    if not (lagoon.build / "tests/lagoon_other_cpus").exists():
        pytest.skip("this build has no emulated kernels")
    for name in set(lagoon.kernels(lagoon.build / "tests/lagoon_other_cpus")) - set(lagoon.kernels()):
        assert ", 0 failed" in lagoon.ok(name, program=lagoon.build / "tests/check_kernels_emulated").stdout


@pytest.mark.parametrize(("cpu", "levels"), [("cortex-a72", 2), ("neoverse-n1", 3), ("max,sve=off", 4)])
def test_arm_kernels_match_their_portable_twins(lagoon, cpu, levels):
    """Each CPU must be given the levels that it has, and its best is checked."""
    program = lagoon.build / "tests/arm/check_kernels"
    if not program.exists():
        pytest.skip("this build has no cross-compiled kernels")
    names = ["portable", "neon", "neon-dotprod", "neon-i8mm"]
    assert ", 0 failed" in lagoon.ok("-cpu", cpu, program, names[levels - 1], program="qemu-aarch64").stdout
    for name in names[levels:]:
        assert "cannot run" in lagoon.run("-cpu", cpu, program, name, program="qemu-aarch64").stdout
