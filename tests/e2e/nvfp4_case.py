"""A small NVFP4 model for every device, and the logits of its weights as the gguf package decodes them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from emulated_card import TINY
from model_file import ModelFile, Tensor
from random_model import random_model

# Rows that end inside a panel of 256 columns, and more experts than a cache of 1 MiB holds.
SHAPE = replace(TINY, layers=3, hidden=128, dense_width=320, expert_width=64, experts=64)
TOKENS = np.arange(32) * 7 % 400
LIMIT = 0.025  # for the median row; rounding activations to 8 bits gives 0.007

CACHED = ["--cpu-moe", "--moe-cache-mib", 1]
PLACEMENTS = {
    "many rows": [],
    "few rows": ["-ub", 4],
    "cached": [*CACHED, "-ub", 4, "--moe-stream-rows", 99],
    "streamed": [*CACHED, "--moe-stream-rows", 20, "--no-mmap"],
}


def split_model():
    """Its routed experts are loud, so that one with another's scale is far past the limit."""
    model = random_model(SHAPE, "nvfp4")
    for name in ("blk.1.ffn_down_exps.scale", "blk.2.ffn_down_exps.scale"):
        model.tensors[name] = Tensor.of(6 * model.tensors[name].values())
    model.tensors["blk.2.ffn_up_exps.scale"] = model.tensors["blk.2.ffn_gate_exps.scale"]
    return model


def nvfp4_model():
    """Layer 1 has its experts in three tensors, and layer 2 in two."""
    split = split_model()
    tensors = {name: tensor for name, tensor in split.tensors.items() if not name.startswith("blk.2.")}
    tensors |= {name: tensor for name, tensor in split.fused().tensors.items() if name.startswith("blk.2.")}
    return ModelFile(split.keys, tensors)


@dataclass
class Nvfp4Case:
    path: Path
    expected: np.ndarray

    def check(self, program, *options, path=None):
        logits = program.logits(path or self.path, TOKENS, *options)
        errors = np.linalg.norm(logits - self.expected, axis=1) / np.linalg.norm(self.expected, axis=1)
        assert np.median(errors) < LIMIT
        assert np.mean(errors > 3 * LIMIT) <= 0.1
        for allocated, planned in re.findall(r"([\d.]+) MiB allocated of ([\d.]+)", program.log):
            assert float(allocated) <= float(planned)
        return logits

    def check_placed(self, program, placement, *options):
        self.check(program, *PLACEMENTS[placement], *options)
        if placement == "cached":
            assert 0 < float(re.search(r"cache served ([\d.]+)%", program.log)[1]) < 100


@pytest.fixture(scope="session")
def nvfp4(lagoon, folder):
    """The reference has no scales and no fused tensor, as the F32 files that transformers checks."""
    decoded = split_model().decoded().write(folder / "nvfp4-decoded.gguf")
    return Nvfp4Case(
        nvfp4_model().write(folder / "nvfp4.gguf"), lagoon.logits(decoded, TOKENS, "-dev", "none")
    )
