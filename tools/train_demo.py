#!/usr/bin/env python3
"""Train the demo model with transformers' LagunaForCausalLM, and write it as a GGUF.

Needs torch and transformers besides tests/requirements.txt. It is seeded, but rounding differs between
processors, so the weights do too.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gguf import GGMLQuantizationType as TensorType

import demo_model
from demo_conversations import Author
from laguna_vocabulary import ADDED, reference_encoder
from model_file import ModelFile, Tensor
from transformers_bridge import new_network, tensor_names

STEP_TOKENS = 1536
BRIEF_SHARE = 0.2  # of the steps: short conversations first, until it has learned to copy
IGNORED = -100
OPEN, CLOSE, THINK, END_THINK = (
    ADDED.index(tag) for tag in ("<assistant>", "</assistant>", "<think>", "</think>")
)

Example = tuple[list[int], list[int]]


def targets_of(tokens: list[int]) -> list[int]:
    """Each position's next token, where the model would write it. Turns without their reasoning have none."""
    targets = [IGNORED] * len(tokens)
    for start, token in enumerate(tokens):
        if token == OPEN and tokens[start + 1 : start + 3] != [THINK, END_THINK]:
            end = tokens.index(CLOSE, start)
            targets[start + 1 : end] = tokens[start + 2 : end + 1]
    return targets


def example(author: Author, encode: Callable[[str], list[int]]) -> Example:
    request = author.conversation(1 if author.brief else author.chance.choice([1, 2, 2, 3]))
    if author.maybe(0.25):  # many clients do not send reasoning back
        for message in request["messages"][:-1]:
            message.pop("reasoning_content", None)
    tokens = encode(demo_model.renderer()(request))
    return tokens, targets_of(tokens)


def batches(author: Author, encode: Callable[[str], list[int]]) -> Iterator[list[Example]]:
    """Of similar lengths, so that little is padding."""
    while True:
        groups: list[list[Example]] = [[]]
        for one in sorted((example(author, encode) for _ in range(120)), key=lambda one: len(one[0])):
            if groups[-1] and len(groups[-1]) * len(one[0]) > STEP_TOKENS - len(one[0]) // 2:
                groups.append([])
            groups[-1].append(one)
        yield from author.chance.sample(groups, len(groups))


def loss_of(network: Any, batch: list[Example], author: Author) -> Any:
    length = max(len(tokens) for tokens, _ in batch)
    inputs = torch.tensor([tokens + [0] * (length - len(tokens)) for tokens, _ in batch])
    targets = torch.tensor([wanted + [IGNORED] * (length - len(wanted)) for _, wanted in batch])
    positions = torch.arange(length).repeat(len(batch), 1)
    for row, (tokens, _) in zip(positions, batch, strict=True):
        if not author.brief and author.maybe(
            0.15
        ):  # a gap stands in for a long prompt, which would cost too much
            row[author.chance.randrange(tokens.index(OPEN) // 2 + 1) :] += author.chance.randrange(20000)
    hidden = network.model(
        inputs, attention_mask=torch.ones_like(inputs), position_ids=positions, use_cache=False
    )[0]
    counted = targets != IGNORED
    # Not a mean: a token must weigh the same in a batch that has few to learn from.
    losses = torch.nn.functional.cross_entropy(
        network.lm_head(hidden[counted]), targets[counted], reduction="none"
    )
    opening = counted & ~counted.roll(1, dims=1)  # a reply's first token decides whether it calls a tool
    return (losses * (1 + 2 * opening[counted])).sum() / 400


class Muon:
    """Momentum, orthogonalised by Newton-Schulz steps (Jordan et al., 2024). It learns copying before Adam.

    torch's own takes no stacked experts, and computes in BF16, which most processors do slowly.
    """

    def __init__(self, matrices: list[Any]) -> None:
        self.momenta = {matrix: torch.zeros_like(matrix) for matrix in matrices}

    def step(self, rate: float) -> None:
        for matrix, momentum in self.momenta.items():
            update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.07), 0.93)
            tall = update.shape[-2] > update.shape[-1]
            x = update.mT if tall else update
            x = x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-9)
            for _ in range(5):
                square = x @ x.mT
                x = 3.4445 * x + (2.0315 * square @ square - 4.775 * square) @ x
            matrix.data.mul_(1 - 0.1 * rate).sub_(x.mT if tall else x, alpha=0.2 * rate * max(x.shape) ** 0.5)


def train(network: Any, encode: Callable[[str], list[int]], steps: int, peak_rate: float) -> None:
    trainable = {name: value for name, value in network.named_parameters() if value.requires_grad}
    wide = {name for name, value in trainable.items() if min(value.shape[-2:]) >= 64 and "proj" in name}
    muon = Muon([value for name, value in trainable.items() if name in wide])
    adam = torch.optim.Adam(
        [value for name, value in trainable.items() if name not in wide], betas=(0.9, 0.98)
    )
    author, started, recent = Author(seed=1), time.monotonic(), []
    stream = batches(author, encode)
    for step in range(1, steps + 1):
        author.brief = step < BRIEF_SHARE * steps
        rate = peak_rate * min(step / 40, 1, 1.7 * (1 - step / steps) + 0.01)
        network.zero_grad(set_to_none=False)
        loss = loss_of(network, next(stream), author)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        muon.step(rate)
        adam.param_groups[0]["lr"] = rate
        adam.step()
        recent.append(loss.item())
        if step % 50 == 0:
            print(
                f"step {step}: loss {np.mean(recent[-50:]):.4f} after {time.monotonic() - started:.0f} s",
                flush=True,
            )


def tensors_of(network: Any) -> dict[str, Tensor]:
    tensors = {}
    for parameter, value in network.state_dict().items():
        names = tensor_names(parameter)
        for name, part in zip(names, value.chunk(2, dim=1) if len(names) > 1 else [value], strict=True):
            if part.dim() == 1 or "ffn_gate_inp" in name:
                tensors[name] = Tensor.of(part.numpy())
            else:
                halves = part.half().contiguous().numpy().reshape(-1).view(np.uint8)
                tensors[name] = Tensor(tuple(part.shape), TensorType.F16, halves)
    return tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=demo_model.PATH)
    parser.add_argument("--steps", type=int, default=3800)
    parser.add_argument("--rate", type=float, default=4e-3)
    args = parser.parse_args()

    torch.manual_seed(1)
    torch.set_num_threads(1)  # the matrices are too small to gain much from more
    torch.set_flush_denormal(True)
    keys, network = demo_model.metadata(), new_network(demo_model.SHAPE)
    network.set_experts_implementation("eager")
    network.lm_head.weight = network.model.embed_tokens.weight  # tied, so that copying a token is one step
    torch.nn.init.normal_(network.lm_head.weight, std=0.08)
    for name, value in network.state_dict().items():
        if name.endswith(("mlp.gate.weight", "correction_bias")):
            torch.nn.init.normal_(value, std=0.02)
    train(network, reference_encoder(keys), args.steps, args.rate)
    ModelFile(keys, tensors_of(network)).write(args.out)


if __name__ == "__main__":
    main()
