"""What a newcomer is told: which file suits their machine, and why a GPU is not used."""

import json
import re

import pytest

from random_model import SHAPES, random_model


@pytest.fixture(autouse=True)
def _with_gpus(monkeypatch):
    monkeypatch.delenv("LLAMA_ARG_DEVICE")


@pytest.mark.parametrize(
    ("machine", "repository"),
    [
        ("CUDA0=shared,RAM=115000", "unsloth/Laguna-S-2.1-GGUF:UD-Q4_K_XL"),
        ("CUDA0=15500,RAM=58500", "unsloth/Laguna-S-2.1-GGUF:UD-Q4_K_S"),
        ("CUDA0=11800,RAM=58000", "unsloth/Laguna-S-2.1-GGUF:UD-IQ4_XS"),
        ("CUDA0=7800,RAM=120000", "xs"),
        ("CUDA0=23500,RAM=28000", "xs"),
        ("CUDA0=shared,RAM=56000", "xs"),
        ("RAM=120000", "xs"),
        ("RAM=14000", "xs"),
    ],
)
def test_without_a_model_it_suggests_one(lagoon, machine, repository):
    done = lagoon.run("plan", "--assume", machine)
    assert (done.returncode, done.stdout) == (2, "")
    assert "name a model with -m" in done.stderr
    assert f"\n    {lagoon.program} serve -hf {repository}\n" in done.stderr
    assert ("No file fits" in done.stderr) == (machine == "RAM=14000")


@pytest.mark.parametrize(
    ("machine", "shape", "mix"),
    [
        ("CUDA0=11300,RAM=62400", "s", "q8-q4"),
        ("CUDA0=31800,RAM=41900", "s", "q8-q4"),
        ("CUDA0=shared,RAM=73700", "s", "q8-q4"),
        ("CUDA0=7800,RAM=19800", "xs", "q4_k_m"),
        ("RAM=26600", "xs", "q4_k_m"),
    ],
)
def test_a_suggested_file_fits_the_least_machine_that_gets_it(lagoon, tmp_path, machine, shape, mix):
    title = "S 2.1 in Unsloth's UD-Q4_K_S" if shape == "s" else "XS"
    assert f"suits it is Laguna {title}" in lagoon.run("plan", "--assume", machine).stderr
    model = random_model(SHAPES[shape], mix, hollow=True).write(tmp_path / "m.gguf")
    made = json.loads(lagoon.ok("plan", "-m", model, "--assume", machine, "-o", "json").stdout)
    assert made["n_ctx"] >= 65536
    assert "disk" not in lagoon.ok("plan", "-m", model, "--assume", machine).stdout


def test_serve_without_a_model_looks_at_this_machine(lagoon):
    assert re.match(r"Free memory: \d+ GiB of RAM.*lagoon serve -hf ", lagoon.run("serve").stderr, re.S)


def test_a_gpu_that_is_out_of_reach_is_never_silent(lagoon, tmp_path, monkeypatch):
    card = tmp_path / "bus/pci/devices/0000:77:00.0"
    card.mkdir(parents=True)
    (card / "class").write_text("0x030000\n")
    (card / "vendor").write_text("0x10de\n")
    monkeypatch.setenv("LAGOON_SYSFS", str(tmp_path))
    warning = "warning: the NVIDIA GPU at 0000:77:00.0 is not used: "
    assert warning in lagoon.ok("plan", "--demo").stderr
    assert warning in lagoon.ok("--list-devices").stderr
    assert warning not in lagoon.ok("plan", "--demo", "-dev", "none").stderr
