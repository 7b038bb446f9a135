"""A trained Llama, rewritten as a Laguna of dense, global layers that computes the same function.

Its weights have the outliers that random ones lack. Widths are padded with zeros to whole K-quant blocks, and
a head's 64 values are spread over the even places of 128, where RoPE turns them by the same angles.

Laguna always normalises queries and keys, and Llama never does. But a norm is linear for inputs far below its
epsilon, so queries and keys are made small, and the residual and the epsilon large.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFValueType as ValueType
from numpy.typing import NDArray

from model_file import ModelFile, Tensor
from random_model import HEAD, Shape, shape_keys

RESIDUAL_GAIN = 256
SHRINK = 1 / 16  # twice over: in the norm's weight and in the matrix, so that f16 block scales stay in range
DECOYS = 3
ROUTED_SCALE = 2.5
OPEN_GATE = math.log(2)  # softplus(0)


@dataclass(frozen=True)
class TrainedModel:
    shape: Shape
    file: ModelFile  # in F32
    overrides: dict[str, Any]  # where its transformers configuration is not the one of its shape


def whole_blocks(width: int) -> int:
    return -(-width // 256) * 256


def padded(values: NDArray[np.float32], *shape: int) -> Tensor:
    return Tensor.of(np.pad(values, [(0, new - old) for new, old in zip(shape, values.shape, strict=True)]))


def spread_rows(values: NDArray[np.float32]) -> NDArray[np.float32]:
    spread = np.zeros((2 * len(values), values.shape[1]), np.float32)
    spread[::2] = values
    return spread


def laguna_shape(config: Any) -> Shape:
    if config.model_type != "llama" or config.head_dim != HEAD // 2:
        raise ValueError(f"{config.name_or_path} is not a Llama with heads of {HEAD // 2}")
    kv_heads = config.num_key_value_heads + config.num_key_value_heads % 2
    heads = kv_heads * config.num_attention_heads // config.num_key_value_heads
    return Shape(
        hidden=whole_blocks(config.hidden_size),
        layers=config.num_hidden_layers,
        heads=(heads, heads),
        dense_width=whole_blocks(config.intermediate_size),
        expert_width=256,
        experts_used=1,
        kv_heads=kv_heads,
        vocabulary=config.vocab_size,
        window=0,
        dense_layers=config.num_hidden_layers,
        yarn_factor=1,
        yarn_context=config.max_position_embeddings,
    )


def layer_tensors(layer: Any, shape: Shape, epsilon: float, norm_gain: float) -> dict[str, Tensor]:
    weight = {name.split(".")[-2]: value.numpy() for name, value in layer.state_dict().items()}
    hidden, width = shape.hidden, shape.dense_width
    queries, keys = shape.heads[0] * HEAD, shape.kv_heads * HEAD
    restoring = np.full(HEAD, math.sqrt(epsilon) / SHRINK**2)
    return {
        "attn_norm": padded(weight["input_layernorm"] * norm_gain * SHRINK, hidden),
        "attn_q": padded(spread_rows(weight["q_proj"]) * SHRINK, queries, hidden),
        "attn_k": padded(spread_rows(weight["k_proj"]) * SHRINK, keys, hidden),
        "attn_v": padded(spread_rows(weight["v_proj"]) / SHRINK, keys, hidden),
        "attn_q_norm": Tensor.of(restoring * math.sqrt(2)),  # scores are divided by a larger root
        "attn_k_norm": Tensor.of(restoring),
        "attn_gate": Tensor.of(np.zeros((shape.heads[0], hidden))),
        "attn_output": padded(spread_rows(weight["o_proj"].T).T * RESIDUAL_GAIN / OPEN_GATE, hidden, queries),
        "ffn_norm": padded(weight["post_attention_layernorm"] * norm_gain, hidden),
        "ffn_gate": padded(weight["gate_proj"], width, hidden),
        "ffn_up": padded(weight["up_proj"], width, hidden),
        "ffn_down": padded(weight["down_proj"] * RESIDUAL_GAIN, hidden, width),
    }


def vocabulary_keys(tokenizer: dict[str, Any]) -> dict[str, Any]:
    """From a tokenizer.json. Only peers read these."""
    ids, added = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": ([3 if token in added else 1 for token in tokens], ValueType.INT32),
        "tokenizer.ggml.merges": [" ".join(pair) for pair in tokenizer["model"]["merges"]],
        "tokenizer.ggml.add_bos_token": False,
    }


def as_laguna(llama: Any, tokenizer: dict[str, Any]) -> TrainedModel:
    config, shape = llama.config, laguna_shape(llama.config)
    filled, base = config.hidden_size / shape.hidden, float(config.rope_parameters["rope_theta"])
    epsilon, norm_gain = config.rms_norm_eps * RESIDUAL_GAIN**2 * filled, math.sqrt(filled)
    keys = {key: value for key, value in shape_keys(shape).items() if "scaling" not in key}
    keys |= {"laguna.attention.layer_norm_rms_epsilon": epsilon, "laguna.rope.freq_base": base}
    weight, table = llama.state_dict(), (shape.vocabulary, shape.hidden)
    tensors = {
        "token_embd.weight": padded(weight["model.embed_tokens.weight"].numpy() * RESIDUAL_GAIN, *table),
        "output_norm.weight": padded(weight["model.norm.weight"].numpy() * norm_gain, shape.hidden),
        "output.weight": padded(weight["lm_head.weight"].numpy(), *table),
    }
    for index, layer in enumerate(llama.model.layers):
        for name, tensor in layer_tensors(layer, shape, epsilon, norm_gain).items():
            tensors[f"blk.{index}.{name}.weight"] = tensor
    rope = {"rope_type": "default", "rope_theta": base, "partial_rotary_factor": 1.0}
    overrides = {
        "rms_norm_eps": epsilon,
        "rope_parameters": {"full_attention": rope, "sliding_attention": rope},
    }
    return TrainedModel(shape, ModelFile(keys | vocabulary_keys(tokenizer), tensors), overrides)


def split_into_experts(trained: TrainedModel) -> TrainedModel:
    """The same function again, with each dense network cut into a shared expert and routed ones.

    Every router scores all experts alike, and its bias picks those that are the network's parts. The others
    are copies, which would spoil the result if they were ever added.
    """
    width, tensors = trained.shape.expert_width, dict(trained.file.tensors)
    used = trained.shape.dense_width // width - 1
    shape = replace(trained.shape, dense_layers=0, experts=used + DECOYS, experts_used=used)
    for layer in range(shape.layers):
        places = np.random.default_rng(layer).permutation(shape.experts)
        for part, axis in (("gate", 0), ("up", 0), ("down", 1)):
            whole = tensors.pop(f"blk.{layer}.ffn_{part}.weight").values()
            shared, *routed = np.split(whole, used + 1, axis)
            stack = np.stack([routed[place % used] for place in places])
            gain = used / ROUTED_SCALE if part == "down" else 1
            tensors[f"blk.{layer}.ffn_{part}_shexp.weight"] = Tensor.of(np.ascontiguousarray(shared))
            tensors[f"blk.{layer}.ffn_{part}_exps.weight"] = Tensor.of(stack * np.float32(gain))
        tensors[f"blk.{layer}.ffn_gate_inp.weight"] = Tensor.of(np.zeros((shape.experts, shape.hidden)))
        tensors[f"blk.{layer}.exp_probs_b.bias"] = Tensor.of((places < used).astype(np.float32))
    routing = {key: value for key, value in shape_keys(shape).items() if "expert" in key or "dense" in key}
    return TrainedModel(shape, ModelFile(trained.file.keys | routing, tensors), trained.overrides)


def write_as_qwen3(trained: TrainedModel, quantized: ModelFile, path: Path) -> Path:
    """The same matrices, byte for byte, for a llama.cpp of any age. The norms take over the gate's factor."""
    keys = {
        key.replace("laguna.", "qwen3."): value
        for key, value in trained.file.keys.items()
        if "expert" not in key
    }
    keys |= {"general.architecture": "qwen3", "qwen3.attention.head_count": trained.shape.heads[0]}
    gains = {"attn_norm": OPEN_GATE, "attn_q_norm": 1 / OPEN_GATE, "attn_k_norm": 1 / OPEN_GATE}
    tensors = {}
    for name, tensor in quantized.tensors.items():
        role = name.split(".")[-2]
        if role != "attn_gate":
            tensors[name] = Tensor.of(tensor.values() * gains[role]) if role in gains else tensor
    return ModelFile(keys, tensors).write(path)
