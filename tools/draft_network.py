"""DFlash in PyTorch, written from its description and sharing nothing with the engine."""

from typing import Any

import torch

from draft_file import MASK, DraftShape
from random_model import HEAD


def target_taps(network: Any, shape: DraftShape, tokens: list[int]) -> Any:
    """[positions, taps, hidden]. By hooks, since transformers' last hidden state is after the final norm."""
    seen: dict[int, Any] = {}
    hooks = [
        network.model.layers[tap].register_forward_hook(
            lambda _, __, out, tap=tap: seen.update({tap: out[0]})
        )
        for tap in shape.taps
    ]
    with torch.no_grad():
        network.model(torch.tensor([tokens]), use_cache=False)
    for hook in hooks:
        hook.remove()
    return torch.stack([seen[tap].reshape(len(tokens), -1) for tap in shape.taps], dim=1)


def rms(x: Any, weight: Any) -> Any:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def rotated(x: Any, positions: Any) -> Any:
    angles = (
        positions[:, None, None] * 5e5 ** (-torch.arange(0, HEAD, 2, dtype=torch.float64) / HEAD)
    ).float()
    first, second = x.chunk(2, dim=-1)
    return torch.cat(
        [first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], dim=-1
    )


def draft_logits(
    weights: dict[str, Any], shape: DraftShape, target: Any, taps: Any, tokens: list[int], anchors: list[int]
) -> Any:
    """[anchors, block - 1, vocabulary]: for each anchor's position, the tokens that follow it."""
    fused = rms(rms(taps, weights["enc.aux_norm"]).flatten(1) @ weights["fc"].T, weights["enc.output_norm"])
    ids = torch.full((len(anchors), shape.block), MASK)
    ids[:, 0] = torch.tensor(tokens)[anchors]
    x = target.model.embed_tokens.weight.detach()[ids.flatten()]
    starts, past = torch.tensor(anchors).repeat_interleave(shape.block), torch.arange(len(taps))
    positions = starts + torch.arange(shape.block).repeat(len(anchors))
    sees_past = (past < starts[:, None]) & (positions[:, None] - past < shape.window)
    sees_block = (starts[:, None] == starts) & (positions[:, None] >= positions)
    for layer in range(shape.layers):
        w = {name.split(".")[2]: value for name, value in weights.items() if name.startswith(f"blk.{layer}.")}
        own = rms(x, w["attn_norm"])
        both = torch.cat([rms(fused, w["attn_norm"]), own])
        queries = rotated(rms((own @ w["attn_q"].T).unflatten(1, (-1, HEAD)), w["attn_q_norm"]), positions)
        keys = rotated(
            rms((both @ w["attn_k"].T).unflatten(1, (-1, HEAD)), w["attn_k_norm"]),
            torch.cat([past, positions]),
        )
        heads = [
            part.transpose(0, 1)[None]
            for part in (queries, keys, (both @ w["attn_v"].T).unflatten(1, (-1, HEAD)))
        ]
        attended = torch.nn.functional.scaled_dot_product_attention(
            *heads, torch.cat([sees_past, sees_block], dim=1), enable_gqa=True
        )
        gated = attended[0].transpose(0, 1) * torch.nn.functional.softplus(own @ w["attn_gate"].T)[..., None]
        x = x + gated.flatten(1) @ w["attn_output"].T
        own = rms(x, w["ffn_norm"])
        x = x + (torch.nn.functional.silu(own @ w["ffn_gate"].T) * (own @ w["ffn_up"].T)) @ w["ffn_down"].T
    return (
        rms(x, weights["output_norm"]).unflatten(0, (-1, shape.block))[:, 1:]
        @ target.lm_head.weight.detach().T
    )
