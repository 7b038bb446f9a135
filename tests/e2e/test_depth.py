"""Long contexts, on shapes that are small enough to fill them."""

import json
import random
from dataclasses import replace

import pytest

from golden_cases import DEEP_CASES
from harness import assert_close
from random_model import SHAPES, random_model

FULL_CONTEXT = 262144


@pytest.mark.parametrize("name", DEEP_CASES)
@pytest.mark.usefixtures("release_build")
def test_logits_match_transformers_at_8192_positions(lagoon, model_of, name):
    case = DEEP_CASES[name]
    assert_close(lagoon.logits(model_of(name), case.tokens())[case.kept_rows], name)


@pytest.mark.slow
def test_a_full_context_stays_within_its_plan(lagoon, tmp_path):
    shape = replace(SHAPES["small-s"], layers=2, heads=(1, 2), kv_heads=1, yarn_context=8192)
    options = (
        random_model(shape, "q8_0").write(tmp_path / "thin.gguf"),
        "-c",
        FULL_CONTEXT,
        "--cache-ram",
        0,
        "--no-cache-disk",
    )
    plan = json.loads(lagoon.ok("plan", "-m", *options, "-o", "json").stdout)
    prompt = random.Random(1).choices(range(70, shape.vocabulary), k=FULL_CONTEXT - 8)
    with lagoon.serve(*options) as server:
        # This takes minutes. With progress reports, only a server that falls silent times out.
        request = {"prompt": prompt, "ignore_eos": True, "return_progress": True}
        reply = server.events("/completion", request)[-1]
        assert (reply["tokens_evaluated"], reply["tokens_predicted"]) == (FULL_CONTEXT - 8, 8)
        peak, planned = server.resident_mib("VmHWM"), plan["devices"][-1]["planned_bytes"] / 2**20
        print(f"{peak:.0f} MiB at the peak, and {planned:.0f} planned")
        assert peak <= planned
