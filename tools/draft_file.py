#!/usr/bin/env python3
"""Write a DFlash draft model with seeded random weights, in any of the three published layouts.

draft_file.py xs draft.gguf --mix q4_k_m --target-layers 12
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFValueType as ValueType

from model_file import ModelFile, Tensor
from random_model import HEAD, MIXES, bell, matrix_type, random_matrix

MASK = 12


@dataclass(frozen=True)
class DraftShape:
    hidden: int
    layers: int
    heads: int
    width: int
    taps: tuple[int, ...]  # the target's layers whose outputs it reads, from 0
    kv_heads: int = 8
    window: int = 512
    block: int = 16

    def vectors(self) -> dict[str, tuple[int, ...]]:
        sizes = {"attn_norm": self.hidden, "ffn_norm": self.hidden, "attn_q_norm": HEAD, "attn_k_norm": HEAD}
        own = {
            "enc.aux_norm": (len(self.taps), self.hidden),
            "enc.output_norm": (self.hidden,),
            "output_norm": (self.hidden,),
        }
        return own | {
            f"blk.{layer}.{name}": (size,) for layer in range(self.layers) for name, size in sizes.items()
        }

    def matrices(self) -> dict[str, tuple[int, ...]]:
        rows = {
            "attn_q": self.heads * HEAD,
            "attn_k": self.kv_heads * HEAD,
            "attn_v": self.kv_heads * HEAD,
            "attn_gate": self.heads,
            "ffn_gate": self.width,
            "ffn_up": self.width,
        }
        sizes = {name: (count, self.hidden) for name, count in rows.items()}
        sizes |= {"attn_output": (self.hidden, self.heads * HEAD), "ffn_down": (self.hidden, self.width)}
        return {"fc": (self.hidden, len(self.taps) * self.hidden)} | {
            f"blk.{layer}.{name}": size for layer in range(self.layers) for name, size in sizes.items()
        }


DRAFT_SHAPES = {
    "s": DraftShape(3072, 6, 72, 12288, (1, 10, 19, 29, 38, 47)),
    "xs": DraftShape(2048, 5, 64, 8192, (1, 13, 25, 33, 39)),
    "small": DraftShape(256, 2, 6, 512, (0, 2, 4), kv_heads=2, window=48),
    "demo": DraftShape(128, 2, 2, 256, (1, 3, 5), kv_heads=1, window=128, block=8),
}
# The architecture, and the names of the fusion matrix, the norm after it and the taps' norms.
LAYOUTS = {
    "poolside": ("dflash", "fc", "enc.output_norm", ""),
    "ik": ("dflash-draft", "dflash_fc", "dflash_hidden_norm", "dflash_aux_hidden_norm"),
    "lucebox": ("qwen35-dflash-draft", "dflash.fc", "dflash.hidden_norm", "dflash.aux_hidden_norm"),
}


def draft_file(shape: DraftShape, tensors: dict[str, Tensor], layout: str = "poolside") -> ModelFile:
    """`tensors` have poolside's names, without ".weight"."""
    architecture, fusion, fused_norm, tap_norm = LAYOUTS[layout]
    keys: dict[str, Any] = {
        "block_count": shape.layers,
        "context_length": 262144,
        "embedding_length": shape.hidden,
        "feed_forward_length": shape.width,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": HEAD,
        "attention.value_length": HEAD,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.sliding_window": shape.window,
        "rope.freq_base": 5e5,
    }
    named = {
        {"fc": fusion, "enc.output_norm": fused_norm}.get(name, name): tensor
        for name, tensor in tensors.items()
    }
    if layout == "poolside":
        keys |= {
            "decoder_arch": "laguna",
            "block_size": shape.block,
            "target_layers": [tap + 1 for tap in shape.taps],
            "rope.scaling.type": "none",
        }
        keys |= {"attention.sliding_window_pattern": [1] * shape.layers, "rope.dimension_count": HEAD}
    else:
        keys |= {
            "dflash.block_size": shape.block,
            "dflash.mask_token_id": MASK,
            "dflash.target_layer_ids": (list(shape.taps), ValueType.UINT32),
        }
        named |= {
            f"{tap_norm}.{i}": Tensor.of(row) for i, row in enumerate(named.pop("enc.aux_norm").values())
        }
    if layout == "ik":
        named = {name.replace("ffn_norm", "post_attention_norm"): tensor for name, tensor in named.items()}
        keys |= {
            "dflash.laguna": True,
            "attention.causal": True,
            "dflash.n_target_features": len(shape.taps) * shape.hidden,
        }
        keys |= {"attention.sliding_window_pattern": [True] * shape.layers, "rope.dimension_count": HEAD}
    about = {"general.architecture": architecture, "tokenizer.ggml.mask_token_id": MASK}
    return ModelFile(
        about | {f"{architecture}.{key}": value for key, value in keys.items()},
        {f"{name}.weight": tensor for name, tensor in named.items()},
    )


def random_draft(shape: DraftShape, mix: str, hollow: bool = False) -> dict[str, Tensor]:
    """No norm is all ones, so that leaving one out shows."""
    tensors = {
        name: Tensor.of(1 + 0.4 * bell(f"draft {name}", int(np.prod(size))).reshape(size))
        for name, size in shape.vectors().items()
    }
    for name, size in shape.matrices().items():
        kind = matrix_type(mix, name.split(".")[-1], int(name.split(".")[1]) + 1 if "." in name else 1)
        tensors[name] = (
            Tensor(size, kind, np.zeros(0, np.uint8))
            if hollow
            else random_matrix(f"draft {name}", size, kind, size[1] ** -0.5)
        )
    return tensors


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shape", choices=DRAFT_SHAPES)
    parser.add_argument("path", type=Path)
    parser.add_argument("--mix", choices=MIXES, default="bf16")
    parser.add_argument("--layout", choices=LAYOUTS, default="poolside")
    parser.add_argument("--target-layers", type=int, help="for a target that is cut to so many")
    args = parser.parse_args()
    shape = DRAFT_SHAPES[args.shape]
    if args.target_layers:
        shape = replace(
            shape, taps=tuple(tap * (args.target_layers - 1) // shape.taps[-1] for tap in shape.taps)
        )
    draft_file(shape, random_draft(shape, args.mix), args.layout).write(args.path)


if __name__ == "__main__":
    main()
