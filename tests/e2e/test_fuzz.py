"""Replays each fuzz target's corpus, and every input that once made it fail."""

import subprocess
from pathlib import Path

import pytest

STORED = Path(__file__).parent.parent / "fuzz"


@pytest.mark.parametrize("target", ["gguf", "request", "output", "schema", "cache"])
def test_the_corpus_and_past_findings(lagoon, tmp_path, target):
    subprocess.check_call(["tar", "-xJf", STORED / f"corpus/{target}.tar.xz", "-C", tmp_path])
    inputs = [*STORED.glob(f"findings/{target}-*"), *tmp_path.iterdir()]
    assert len(inputs) > 10
    done = lagoon.ok(*inputs, program=lagoon.build / f"tests/fuzz/fuzz_{target}")
    assert done.stdout == f"{len(inputs)} inputs\n"
