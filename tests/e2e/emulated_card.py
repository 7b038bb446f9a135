"""The program on emulated NVIDIA cards: fixtures, and reading the emulator's trace."""

import copy
import re
from dataclasses import replace

import pytest

from random_model import SHAPES, random_model

# The emulator takes about a second for 500 million products, so most tests use this.
TINY = replace(SHAPES["small-s"], hidden=96, dense_width=160, expert_width=32, heads=(2, 4))


@pytest.fixture
def card(lagoon, monkeypatch):
    """Like `lagoon`, with two cards that have room for any small model."""
    emulated = copy.copy(lagoon)
    emulated.program = lagoon.build / "tests/lagoon-emulated"
    if not emulated.program.exists():
        pytest.skip("this build has no CUDA back end")
    monkeypatch.setenv("LAGOON_EMULATED_GPUS", "4096,4096")
    monkeypatch.setenv("LLAMA_ARG_DEVICE", "CUDA0")
    if lagoon.sanitized:  # a stage that is lost is left as it is
        monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    return emulated


@pytest.fixture(scope="session")
def tiny_model(folder):
    return random_model(TINY, "f32").write(folder / "tiny.gguf")


def waits(log):
    """For each wait of the host: the launches and graphs that it ended, and the bytes that those read."""
    found = re.findall(r"ended (\d+) launches in (\d+) graphs, which read (\d+) bytes", log)
    return [tuple(map(int, numbers)) for numbers in found if numbers[0] != "0"]
