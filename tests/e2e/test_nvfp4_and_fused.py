"""NVFP4 with its scales, and experts fused into ffn_gate_up_exps. The gguf package is the other decoder."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as TensorType

from golden_cases import CASES
from harness import assert_close
from model_file import ModelFile, Tensor
from nvfp4_case import PLACEMENTS, SHAPE, nvfp4_model
from random_model import random_bytes, random_model


def test_nvfp4_gives_the_logits_of_its_decoded_weights(lagoon, nvfp4):
    assert np.array_equal(nvfp4.check(lagoon), nvfp4.check(lagoon, "-ub", 1, "-t", 3, "--no-mmap"))
    for name in lagoon.kernels():
        nvfp4.check(lagoon, "--kernels", name)


def test_every_byte_of_a_block_decodes_as_in_the_gguf_package(lagoon, tmp_path):
    model, name = nvfp4_model(), "blk.2.ffn_gate_up_exps.weight"
    model.tensors[name] = replace(model.tensors[name], data=random_bytes(name, model.tensors[name].size))
    assert len(set(model.tensors[name].data[::36])) == 256
    lagoon.ok("quantize", model.write(tmp_path / "in.gguf"), tmp_path / "out.gguf", "--tensor-type", "up=f32")
    made, decoded = ModelFile.read(tmp_path / "out.gguf"), model.decoded()
    assert made.tensors[name].type == TensorType.F32
    assert set(model.tensors) - set(made.tensors) == {
        n for n in model.tensors if re.search(r"up.*\.scale", n)
    }
    for each, tensor in made.decoded().tensors.items():
        assert np.array_equal(tensor.values(), decoded.tensors[each].values()), each


@pytest.mark.parametrize("name", ["s-f32", "s-q4_k_m"])
def test_fused_experts_give_the_bits_of_split_ones(lagoon, model_of, tmp_path, name):
    fused, tokens = CASES[name].model().fused().write(tmp_path / "fused.gguf"), CASES[name].tokens()
    logits = lagoon.logits(fused, tokens)
    assert_close(logits, name)
    assert np.array_equal(logits, lagoon.logits(model_of(name), tokens))
    assert np.array_equal(logits[:9], lagoon.logits(fused, tokens[:9], "-ub", 1, "--no-mmap"))


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_on_the_emulated_card(card, nvfp4, placement):
    if card.sanitized and placement != "streamed":
        pytest.skip("one placement reaches the host code")
    nvfp4.check_placed(card, placement)
    assert "passed their self-check" in card.log


@pytest.mark.slow
def test_two_emulated_cards_divide_fused_experts(card, nvfp4):
    options = ("-dev", "CUDA0,CUDA1", "-ts", "3,1")
    assert "experts of layer 2" in card.ok("plan", "-m", nvfp4.path, "-c", 32, *options).stdout
    nvfp4.check(card, *options)


def test_both_layouts_are_described_and_planned_alike(lagoon, tmp_path):
    model = random_model(SHAPE, "nvfp4")
    paths = model.write(tmp_path / "split.gguf"), model.fused().write(tmp_path / "fused.gguf")
    split, fused = (json.loads(lagoon.ok("inspect", path, "-o", "json").stdout) for path in paths)
    assert split["bytes_read_per_token"] == fused["bytes_read_per_token"]
    assert ("routed experts", "NVFP4") in {(row["role"], row["type"]) for row in fused["tensors"]}
    assert not re.search("quantized|ggml", lagoon.ok("inspect", paths[1]).stdout)
    options = ("-dev", "CUDA0", "--assume", "CUDA0=4096,RAM=8192", "-ot", r"blk\.1\.ffn_gate_up_exps=CPU")
    assert "1 layers' experts in RAM" in lagoon.ok("plan", "-m", paths[1], *options).stdout


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("blk.1.ffn_down_exps.scale", Tensor.of(np.ones(1)), "must be F32, with a length of 64"),
        ("blk.0.attn_q.scale", Tensor((1,), TensorType.F16, np.zeros(2, np.uint8)), "must be F32"),
        ("blk.2.ffn_gate_up_exps.weight", Tensor.of(np.ones((64, 64, 128))), "calls for 128 x 128 x 64"),
        ("blk.2.ffn_up_exps.weight", Tensor.of(np.ones((64, 64, 128))), "unknown tensor"),
        ("token_embd.scale", Tensor.of(np.ones(1)), "unknown tensor"),
    ],
)
def test_a_tensor_that_would_be_misread_is_refused(lagoon, tmp_path, name, tensor, cause):
    model = nvfp4_model()
    model.tensors[name] = tensor
    message = lagoon.refusal("plan", "-m", model.write(tmp_path / "m.gguf"))
    assert (name in message, cause in message) == (True, True), message


def test_a_scale_left_on_another_type_is_refused_and_can_be_multiplied_in(lagoon, nvfp4, tmp_path):
    """As llama-quantize leaves it."""
    model, name = nvfp4_model(), "blk.1.attn_v.weight"
    model.tensors[name] = Tensor.of(model.tensors[name].values())
    path, out = model.write(tmp_path / "m.gguf"), tmp_path / "out.gguf"
    assert "`lagoon quantize` to another type multiplies it in" in lagoon.refusal("plan", "-m", path)
    assert "can only be read" in lagoon.refusal("quantize", path, out, "--tensor-type", "attn_v=nvfp4")
    lagoon.ok("quantize", path, out, "--preset", "attn-q8")
    nvfp4.check(lagoon, path=out)
