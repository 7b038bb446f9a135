#!/usr/bin/env python3
"""Write a Laguna GGUF with seeded random weights. Its text is noise; its arithmetic is the real model's.

random_model.py xs xs.gguf --layers 12              # a real shape, for timing
random_model.py s s.gguf --layers 8 --mix q8-q4     # the types of poolside's 68 GB file
random_model.py small-s small.gguf --mix f32        # for tests
"""

import argparse
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType
from numpy.typing import NDArray

from laguna_vocabulary import filler_merges, vocabulary_keys
from model_file import ModelFile, Tensor

HEAD = 128
MOST_RANDOM_VALUES = 256 * 16411  # a larger tensor repeats them; the prime keeps its rows distinct


@dataclass(frozen=True)
class Shape:
    hidden: int
    layers: int
    heads: tuple[int, int]  # in global layers, and in window layers
    dense_width: int
    expert_width: int
    experts_used: int
    experts: int = 256
    kv_heads: int = 8
    vocabulary: int = 100352
    window: int = 512
    dense_layers: int = 1
    gate_per_element: bool = False
    yarn_factor: float = 32
    yarn_context: int = 8192
    beta_fast: float = 32

    def is_sliding(self, layer: int) -> bool:
        return self.window > 0 and layer % 4 != 0

    def head_counts(self) -> list[int]:
        return [self.heads[self.is_sliding(layer)] for layer in range(self.layers)]


SMALL = Shape(
    256, 5, (12, 18), 512, 256, 3, experts=8, kv_heads=2, vocabulary=400, window=40, yarn_context=128
)
M_1: dict[str, Any] = {"window": 0, "gate_per_element": True, "yarn_factor": 64, "beta_fast": 64}
SHAPES = {
    "s": Shape(3072, 48, (48, 72), 12288, 1024, 10),
    "xs": Shape(2048, 40, (48, 64), 8192, 512, 8, beta_fast=64),
    "xs2": Shape(2048, 40, (48, 64), 8192, 512, 8, beta_fast=64, yarn_context=4096),
    "m": Shape(4096, 70, (64, 64), 16384, 1024, 16, dense_layers=3, yarn_context=4096, **M_1),
    "small-s": SMALL,
    "small-xs": replace(SMALL, heads=(12, 16), experts_used=2, window=64, yarn_context=4096, beta_fast=64),
    "small-m": replace(SMALL, layers=4, heads=(16, 16), dense_layers=2, **M_1),
}

F32, F16, BF16, Q8_0 = TensorType.F32, TensorType.F16, TensorType.BF16, TensorType.Q8_0
Q4_K, Q5_K, Q6_K, NVFP4 = TensorType.Q4_K, TensorType.Q5_K, TensorType.Q6_K, TensorType.NVFP4
ALL_TYPES = [F32, F16, BF16, Q8_0, Q4_K, Q5_K, Q6_K]
# Where a block's f16 scale lies and its minimum's, if they are plain f16s. As a mix,
# the embedding and the routed experts have the type.
RARE_TYPES = {
    "q4_0": (0, None),
    "q4_1": (0, 1),
    "q5_0": (0, None),
    "q5_1": (0, 1),
    "q2_k": (-2, -1),
    "q3_k": (-1, None),
    "iq1_s": (0, None),
    "iq1_m": (None, None),
    "iq2_xxs": (0, None),
    "iq2_xs": (0, None),
    "iq2_s": (0, None),
    "iq3_xxs": (0, None),
    "iq3_s": (0, None),
    "iq4_nl": (0, None),
    "iq4_xs": (0, None),
    "mxfp4": (None, None),
    "tq1_0": (-1, None),
    "tq2_0": (-1, None),
}
MIXES = [
    *RARE_TYPES,
    "f32",
    "f16",
    "bf16",
    "q8_0",
    "q4_k_m",
    "q5_k_m",
    "q8-q4",
    "q8-q4-bf16",
    "f16-q4",
    "motley",
    "nvfp4",
]
# As a deviation of the router's bias. The use of 256 experts then has a Gini coefficient of about 0.5, and
# the hottest 60% serve about 90% of choices, as has been reported for XS.2 on real text.
REALISTIC_SKEW = 0.06


def random_bytes(name: str, count: int) -> NDArray[np.uint8]:
    """From a hash, since NumPy does not promise the same stream in every version."""
    return np.frombuffer(hashlib.shake_128(name.encode()).digest(count), dtype=np.uint8)


def bell(name: str, count: int) -> NDArray[np.float32]:
    """Roughly normal, with a mean of 0 and a deviation of 1."""
    sums = random_bytes(name, 4 * count).reshape(count, 4).sum(axis=1)
    return np.asarray((sums - 510.0) / 147.8, dtype=np.float32)


def k_quant_blocks(name: str, kind: TensorType, count: int, deviation: float) -> NDArray[np.uint8]:
    """Random bytes, with each block's f16 scales then set to give the deviation and a mean near 0."""
    blocks = random_bytes(name, count * gguf.GGML_QUANT_SIZES[kind][1]).reshape(count, -1).copy()
    halves = blocks.view(np.float16)
    wobble = deviation * (0.75 + blocks[:, 20] / 512)
    if kind == Q6_K:
        halves[:, -1] = wobble / (74 * 18.5)
        return blocks
    # Each group's minimum differs from its scale only in the lowest two bits.
    blocks[:, 4:8] |= 0xA0
    blocks[:, 8:12] = blocks[:, 4:8] ^ (blocks[:, 8:12] & 3)
    blocks[:, 12:16] = (blocks[:, 12:16] & 0x3F) | (blocks[:, 12:16] & 0x0C) << 4
    top = 15 if kind == Q4_K else 31
    halves[:, 0] = wobble / (48 * top * 0.3)
    halves[:, 1] = wobble / (48 * 0.6)
    return blocks


def rare_blocks(name: str, kind: TensorType, count: int, deviation: float) -> NDArray[np.uint8]:
    """Random bytes, with scales that give about the deviation and a mean near 0."""
    blocks = random_bytes(name, count * gguf.GGML_QUANT_SIZES[kind][1]).reshape(count, -1).copy()
    scale_at, minimum_at = RARE_TYPES[kind.name.lower()]

    def values_with(scale: float, minimum: float = 0) -> NDArray[np.float32]:
        if kind == TensorType.MXFP4:
            blocks[:, 0] = 127 + round(np.log2(scale))
        elif kind == TensorType.IQ1_M:  # the top nibbles of its last four words
            bits, words = int(np.float16(scale).view(np.uint16)), blocks.view(np.uint16)[:, -4:]
            words[:] = words & 0xFFF | np.array([(bits >> 4 * i & 15) << 12 for i in range(4)], np.uint16)
        for place, value in ((scale_at, scale), (minimum_at, minimum)):
            if place is not None:
                blocks.view(np.float16)[:, place] = value
        return np.asarray(gguf.quants.dequantize(blocks[:4096], kind))

    plain = values_with(1)
    shift = float(values_with(1, 1).mean() - plain.mean())
    scale = deviation / float(plain.std())
    values_with(scale, -scale * float(plain.mean()) / shift if shift else 0)
    return blocks


def nvfp4_tensors(name: str, shape: tuple[int, ...], deviation: float) -> dict[str, Tensor]:
    """By suffix, as llama.cpp's converter writes them: the blocks' scales are large, and `scale` is tiny."""
    count = min(int(np.prod(shape)), MOST_RANDOM_VALUES) // 64
    blocks = random_bytes(name, count * 36).reshape(count, 36).copy()
    blocks[:, :4] = blocks[:, :4] & 0x1F | 0x60
    plain = float(gguf.quants.dequantize(blocks[:4096], NVFP4).std())
    factors = 2 ** (random_bytes(f"{name} scale", shape[0] if len(shape) == 3 else 1) / 128 - 1)
    return {
        "weight": Tensor(shape, NVFP4, blocks.reshape(-1)),
        "scale": Tensor.of(factors * deviation / plain),
        "input_scale": Tensor.of(factors / 100),
    }


def random_matrix(name: str, shape: tuple[int, ...], kind: TensorType, deviation: float) -> Tensor:
    count = min(int(np.prod(shape)), MOST_RANDOM_VALUES)
    if kind in (Q4_K, Q5_K, Q6_K):
        data = k_quant_blocks(name, kind, count // 256, deviation)
    elif kind.name.lower() in RARE_TYPES:
        data = rare_blocks(name, kind, count // gguf.GGML_QUANT_SIZES[kind][0], deviation)
    else:
        data = gguf.quants.quantize(bell(name, count) * np.float32(deviation), kind)
    return Tensor(shape, kind, data.reshape(-1).view(np.uint8))


def matrix_type(mix: str, name: str, layer: int) -> TensorType:
    if mix == "motley":  # any type in any matrix
        return ALL_TYPES[int(random_bytes(f"{name} {layer}", 1)[0]) % len(ALL_TYPES)]
    if name == "ffn_gate_inp":
        return F32
    if mix == "nvfp4":
        return Q8_0 if name == "token_embd" else NVFP4
    if mix in RARE_TYPES:
        return TensorType[mix.upper()] if name.endswith("_exps") or name == "token_embd" else Q8_0
    if mix.startswith("q8-q4"):  # poolside's 68 and 96 GB files
        experts = BF16 if mix.endswith("bf16") and layer >= 40 else Q4_K
        return experts if name.endswith("_exps") else Q8_0
    if mix == "f16-q4":  # its 75 GB file
        return F16 if name.startswith("attn") else matrix_type("q4_k_m", name, layer)
    if mix.endswith("_k_m"):
        more_bits = name == "output" or (layer % 2 == 0 and name.startswith(("attn_v", "ffn_down")))
        return Q6_K if more_bits else Q4_K if mix == "q4_k_m" else Q5_K
    return TensorType[mix.upper()]


def layer_matrices(shape: Shape, layer: int, loudness: float) -> Iterator[tuple[str, tuple[int, ...], float]]:
    """Each matrix's name, shape and gain."""
    hidden, heads = shape.hidden, shape.head_counts()[layer]
    # In a deep model, large updates would drown the token and send every row to the same few experts.
    update = 0.1 if shape.experts > 16 else 0.7
    yield "attn_q", (heads * HEAD, hidden), 1
    yield "attn_k", (shape.kv_heads * HEAD, hidden), 1
    yield "attn_v", (shape.kv_heads * HEAD, hidden), 1
    yield "attn_gate", (heads * HEAD if shape.gate_per_element else heads, hidden), 1
    yield "attn_output", (hidden, heads * HEAD), update
    networks: list[tuple[str, tuple[int, ...], int]] = [("", (), shape.dense_width)]
    if layer >= shape.dense_layers:
        yield "ffn_gate_inp", (shape.experts, hidden), 1
        networks = [("_shexp", (), shape.expert_width), ("_exps", (shape.experts,), shape.expert_width)]
    for suffix, stack, width in networks:
        yield "ffn_gate" + suffix, (*stack, width, hidden), loudness
        yield "ffn_up" + suffix, (*stack, width, hidden), loudness
        yield "ffn_down" + suffix, (*stack, hidden, width), update / 3 if stack else update


def shape_keys(shape: Shape) -> dict[str, Any]:
    keys = {
        "block_count": shape.layers,
        "context_length": int(shape.yarn_factor * shape.yarn_context),
        "embedding_length": shape.hidden,
        "feed_forward_length": shape.dense_width,
        "attention.head_count": shape.head_counts(),
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": HEAD,
        "attention.value_length": HEAD,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.dimension_count": HEAD // 2 if shape.window else HEAD,
        "rope.freq_base": 5e5,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": float(shape.yarn_factor),
        "rope.scaling.original_context_length": shape.yarn_context,
        "rope.scaling.yarn_attn_factor": 1.0,
        "rope.scaling.yarn_beta_fast": float(shape.beta_fast),
        "rope.scaling.yarn_beta_slow": 1.0,
        "expert_count": shape.experts,
        "expert_used_count": shape.experts_used,
        "expert_feed_forward_length": shape.expert_width,
        "expert_shared_feed_forward_length": shape.expert_width,
        "expert_weights_norm": True,
        "expert_weights_scale": 2.5,
        "expert_gating_func": 2,
        "leading_dense_block_count": shape.dense_layers,
    }
    if shape.window:
        keys["attention.sliding_window"] = shape.window
        keys["rope.dimension_count_swa"] = HEAD
        keys["rope.freq_base_swa"] = 1e4
    return {"general.architecture": "laguna"} | {"laguna." + key: value for key, value in keys.items()}


def random_model(
    shape: Shape, mix: str, seed: int = 0, loud: bool = False, hollow: bool = False
) -> ModelFile:
    """`loud` drives the last layer's activations and the residual past the f16 range, as real weights do.

    `hollow` leaves the matrices as holes in the file, which read as zeros and take no disk.
    With as many experts as the real shapes have, some are more popular than others.
    """
    skew = REALISTIC_SKEW if shape.experts == Shape.experts else 0.8 / shape.experts
    model = ModelFile(shape_keys(shape) | vocabulary_keys(filler_merges(shape.vocabulary)))

    def add_vector(name: str, length: int, mean: float, deviation: float) -> None:
        model.tensors[name] = Tensor.of(
            bell(f"{seed} {name}", length) * np.float32(deviation) + np.float32(mean)
        )

    def add_matrix(name: str, dims: tuple[int, ...], kind: TensorType, gain: float) -> None:
        if hollow:
            model.tensors[name] = Tensor(dims, kind, np.zeros(0, np.uint8))
        elif kind == NVFP4:
            for suffix, tensor in nvfp4_tensors(f"{seed} {name}", dims, gain / dims[-1] ** 0.5).items():
                model.tensors[name.replace("weight", suffix)] = tensor
        else:
            model.tensors[name] = random_matrix(f"{seed} {name}", dims, kind, gain / dims[-1] ** 0.5)

    table = (shape.vocabulary, shape.hidden)
    add_matrix("token_embd.weight", table, matrix_type(mix, "token_embd", 0), shape.hidden**0.5)
    add_vector("output_norm.weight", shape.hidden, 1, 0.2)
    add_matrix("output.weight", table, matrix_type(mix, "output", 0), 2)
    for layer in range(shape.layers):
        for name in ("attn_norm", "attn_q_norm", "attn_k_norm", "ffn_norm"):
            add_vector(f"blk.{layer}.{name}.weight", HEAD if name.count("_") == 2 else shape.hidden, 1, 0.2)
        if layer >= shape.dense_layers:
            add_vector(f"blk.{layer}.exp_probs_b.bias", shape.experts, 0, skew)
        for name, dims, gain in layer_matrices(
            shape, layer, 400 if loud and layer == shape.layers - 1 else 1
        ):
            add_matrix(f"blk.{layer}.{name}.weight", dims, matrix_type(mix, name, layer), gain)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("path", type=Path)
    parser.add_argument("--mix", choices=MIXES, default="q4_k_m")
    parser.add_argument("--layers", type=int, help="only the first so many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hollow", action="store_true", help="all zeros and no disk, for planning")
    args = parser.parse_args()
    shape = replace(SHAPES[args.shape], layers=args.layers or SHAPES[args.shape].layers)
    random_model(shape, args.mix, args.seed, hollow=args.hollow).write(args.path)


if __name__ == "__main__":
    main()
