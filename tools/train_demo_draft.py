#!/usr/bin/env python3
"""Train the demo model's DFlash draft model, in poolside's layout. It needs torch and transformers."""

import argparse
from pathlib import Path

import numpy as np
import torch
from gguf import GGMLQuantizationType as TensorType

import demo_model
from demo_conversations import Author
from draft_file import DRAFT_SHAPES, draft_file
from draft_network import draft_logits, target_taps
from laguna_vocabulary import reference_encoder
from model_file import ModelFile, Tensor
from train_demo import IGNORED, Muon, example
from transformers_bridge import loaded_network

SHAPE = DRAFT_SHAPES["demo"]
ANCHORS = 40  # in a conversation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=demo_model.PATH.with_name("demo-dflash.gguf"))
    parser.add_argument("--steps", type=int, default=1200)
    args = parser.parse_args()
    torch.manual_seed(1)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    demo = ModelFile.read(demo_model.PATH)
    target, encode, author = (
        loaded_network(demo_model.SHAPE, demo),
        reference_encoder(demo.keys),
        Author(seed=2),
    )
    norms = {name: torch.ones(size, requires_grad=True) for name, size in SHAPE.vectors().items()}
    matrices = {name: (0.02 * torch.randn(size)).requires_grad_() for name, size in SHAPE.matrices().items()}
    muon, adam = Muon(list(matrices.values())), torch.optim.Adam(norms.values())
    for step in range(1, args.steps + 1):
        tokens, wanted = example(author, encode)
        written = [position for position, token in enumerate(wanted) if token != IGNORED]
        anchors = author.chance.sample(written, min(ANCHORS, len(written)))
        logits = draft_logits(
            norms | matrices, SHAPE, target, target_taps(target, SHAPE, tokens), tokens, anchors
        )
        following = torch.tensor(
            [(wanted + [IGNORED] * SHAPE.block)[at : at + SHAPE.block - 1] for at in anchors]
        )
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), following.flatten())
        gradients = torch.autograd.grad(loss, [*norms.values(), *matrices.values()])
        for value, gradient in zip([*norms.values(), *matrices.values()], gradients, strict=True):
            value.grad = gradient
        adam.param_groups[0]["lr"] = rate = 3e-3 * min(step / 30, 1.01 - step / args.steps)
        muon.step(rate)
        adam.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    tensors = {name: Tensor.of(value.detach().numpy()) for name, value in norms.items()}
    for name, value in matrices.items():
        tensors[name] = Tensor(
            tuple(value.shape),
            TensorType.BF16,
            value.detach().bfloat16().view(torch.uint8).numpy().reshape(-1).view(np.uint8),
        )
    made = draft_file(SHAPE, tensors)
    made.keys |= {key: value for key, value in demo.keys.items() if key.startswith("tokenizer.ggml.")}
    made.write(args.out)


if __name__ == "__main__":
    main()
