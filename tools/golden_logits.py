#!/usr/bin/env python3
"""The small models that the tests check, and their logits according to Hugging Face transformers.

Run it to rewrite tests/fixtures/golden. That needs torch and transformers 5.17 or later; the tests do not.
"""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_file import ModelFile
from random_model import HEAD, SHAPES, Shape, random_bytes, random_model

FOLDER = Path(__file__).parent.parent / "tests/fixtures/golden"
KEPT_COLUMNS = 64  # of each row, as f16, to keep the files small


@dataclass(frozen=True)
class Case:
    shape: Shape
    mix: str
    loud: bool = False
    length: int = 200

    @property
    def limit(self) -> float:
        """For a row's median relative error. Activations round to 8 bits, or BF16, to suit the weights."""
        return {"f32": 2e-3, "f16": 2e-3, "bf16": 2e-2}.get(self.mix, 6e-2)

    def model(self) -> ModelFile:
        return random_model(self.shape, self.mix, loud=self.loud)

    def tokens(self) -> list[int]:
        return [
            int(x) % self.shape.vocabulary for x in random_bytes("tokens", 2 * self.length).view(np.uint16)
        ]


S, XS, M = SHAPES["small-s"], SHAPES["small-xs"], SHAPES["small-m"]
CASES = {
    **{f"s-{mix}": Case(S, mix) for mix in ("f32", "bf16", "q8_0", "q4_k_m", "q5_k_m", "q8-q4", "motley")},
    **{f"s-{mix}-loud": Case(S, mix, loud=True) for mix in ("f16", "q4_k_m", "q8_0")},
    **{f"xs-{mix}": Case(XS, mix) for mix in ("f32", "q4_k_m")},
    **{f"m-{mix}": Case(M, mix) for mix in ("f32", "q4_k_m")},
    "s-f32-yarn128": Case(replace(S, yarn_factor=128, yarn_context=8192), "f32"),
    "s-f32-long": Case(replace(S, window=512, layers=3, heads=(6, 9), kv_heads=1), "f32", length=1400),
    "narrow-q8_0": Case(replace(S, hidden=96, dense_width=160, expert_width=32, heads=(2, 4)), "q8_0"),
}


def fingerprint(model: ModelFile) -> str:
    """Tells a changed generator from a broken engine."""
    return hashlib.sha256(b"".join(tensor.data.tobytes() for tensor in model.tensors.values())).hexdigest()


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


def parameter(model: ModelFile, name: str) -> NDArray[np.float32]:
    for theirs, ours in RENAMES:
        name = name.replace(theirs, ours)
    if "gate_up" in name:
        return np.concatenate(
            [model.tensors[name.replace("gate_up", p)].values() for p in ("gate", "up")], axis=1
        )
    return model.tensors[name].values()


def reference_logits(case: Case, model: ModelFile) -> NDArray[np.float32]:
    import torch
    import transformers

    network = transformers.LagunaForCausalLM(
        transformers.LagunaConfig(**transformers_config(case.shape))
    ).eval()
    network.load_state_dict({name: torch.from_numpy(parameter(model, name)) for name in network.state_dict()})
    with torch.no_grad():
        return np.asarray(network(torch.tensor([case.tokens()])).logits[0].numpy())


def main() -> None:
    for name, case in CASES.items():
        model = case.model()
        logits = reference_logits(case, model)[:, :KEPT_COLUMNS].astype(np.float16)
        np.savez(FOLDER / f"{name}.npz", logits=logits, fingerprint=fingerprint(model))
        print(name)


if __name__ == "__main__":
    main()
