"""Laguna as transformers (5.17 or later) computes it. Importing this needs neither it nor torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_file import ModelFile
from random_model import HEAD, Shape


def transformers_config(shape: Shape) -> dict[str, Any]:
    """From the shape and not from the file's keys, so that a misread key cannot cancel out."""
    yarn = {
        "rope_type": "yarn",
        "rope_theta": 5e5,
        "partial_rotary_factor": 0.5 if shape.window else 1.0,
        "factor": float(shape.yarn_factor),
        "original_max_position_embeddings": shape.yarn_context,
        "beta_fast": float(shape.beta_fast),
        "beta_slow": 1.0,
    }
    plain = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 1.0}
    layers = range(shape.layers)
    return {
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.dense_width,
        "moe_intermediate_size": shape.expert_width,
        "shared_expert_intermediate_size": shape.expert_width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads[0],
        "num_attention_heads_per_layer": shape.head_counts(),
        "num_key_value_heads": shape.kv_heads,
        "head_dim": HEAD,
        "gating": "per-element" if shape.gate_per_element else "per-head",
        "num_experts": shape.experts,
        "num_experts_per_tok": shape.experts_used,
        "moe_routed_scaling_factor": 2.5,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": int(shape.yarn_factor * shape.yarn_context),
        "sliding_window": shape.window or 1,
        "layer_types": ["sliding_attention" if shape.is_sliding(i) else "full_attention" for i in layers],
        "mlp_layer_types": ["dense" if i < shape.dense_layers else "sparse" for i in layers],
        "rope_parameters": {"full_attention": yarn, "sliding_attention": plain},
    }


# Applied in order, these turn transformers' name for a parameter into the GGUF's.
RENAMES = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.g_proj", "attn_gate"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.", "attn_"),
    ("mlp.gate.e_score_correction_bias", "exp_probs_b.bias"),
    ("mlp.gate.", "ffn_gate_inp."),
    *[(f"mlp.shared_experts.{part}", f"ffn_{part}_shexp") for part in ("gate", "up", "down")],
    *[(f"mlp.experts.{part}", f"ffn_{part}_exps.weight") for part in ("gate_up", "down")],
    ("mlp.", "ffn_"),
    ("_proj", ""),
]


def tensor_names(parameter: str) -> list[str]:
    """Two for the experts' gate and up matrices, which transformers keeps as one, joined along axis 1."""
    for theirs, ours in RENAMES:
        parameter = parameter.replace(theirs, ours)
    return list(dict.fromkeys(parameter.replace("gate_up", part) for part in ("gate", "up")))


def new_network(shape: Shape, overrides: dict[str, Any] | None = None) -> Any:
    import transformers

    config = transformers_config(shape) | (overrides or {})
    return transformers.LagunaForCausalLM(transformers.LagunaConfig(**config))


def loaded_network(shape: Shape, model: ModelFile, overrides: dict[str, Any] | None = None) -> Any:
    import torch

    network, state = new_network(shape, overrides).eval(), {}
    for name in network.state_dict():
        parts = [torch.from_numpy(model.tensors[tensor].values()) for tensor in tensor_names(name)]
        state[name] = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
    network.load_state_dict(state)
    return network


def reference_logits(shape: Shape, model: ModelFile, tokens: list[int]) -> NDArray[np.float32]:
    import torch

    with torch.no_grad():
        return np.asarray(loaded_network(shape, model)(torch.tensor([tokens])).logits[0].numpy())
