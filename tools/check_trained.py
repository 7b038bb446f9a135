#!/usr/bin/env python3
"""Measure the error of Lagoon's arithmetic, and of its peers', on trained weights.

check_trained.py docs/server.md --peer 'llama.cpp=llama-perplexity -ub 16'

It downloads a small Llama and rewrites it as a Laguna. For each type, the reference is transformers in f32 on
the same quantized weights, so the quantization's own error is left out. It needs torch and transformers.
"""

import argparse
import json
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from model_file import ModelFile
from trained_model import TrainedModel, as_laguna, split_into_experts, write_as_qwen3
from transformers_bridge import loaded_network

CHUNK = 512
SCORED = slice(CHUNK // 2, CHUNK - 1)  # as llama-perplexity has it
RARE = -12  # its files clip tokens far below the likeliest, so those under this log-probability are pooled
CPU = ["-dev", "none"]
CONVERSIONS = {
    "BF16": [
        "--tensor-type",
        "token_embd|^output.weight|attn_(q|k|v|gate|output)\\.|ffn_(gate|up|down)(_exps|_shexp)?\\.=bf16",
    ],
    "Q8_0": ["--preset", "q8_0"],
    "Q4_K_M": ["--preset", "q4_k_m"],
}

Logprobs = NDArray[np.float32]  # log-probabilities: [chunk][scored row][token]


def log_softmax(logits: NDArray[np.float32]) -> Logprobs:
    return np.asarray(torch.log_softmax(torch.from_numpy(logits).double(), -1).float().numpy())


def standard_error(samples: NDArray[np.floating[Any]]) -> float:
    return float(samples.std() / np.sqrt(samples.size))


def run(*command: object) -> None:
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")


@dataclass(frozen=True)
class Trial:
    lagoon: Path
    text: Path
    chunks: NDArray[np.int64]  # [chunk][CHUNK]
    folder: Path
    cards: list[list[str]]  # the options of each run on a GPU

    def transformers_logprobs(self, network: Any) -> Logprobs:
        with torch.no_grad():
            return log_softmax(network(torch.from_numpy(self.chunks)).logits[:, SCORED].numpy())

    def lagoon_logprobs(self, model: Path, options: list[str]) -> Logprobs:
        ids, out, logits = self.folder / "ids.txt", self.folder / "logits.bin", []
        for chunk in self.chunks:
            np.savetxt(ids, chunk, fmt="%d")
            run(self.lagoon, "logits", "-m", model, "--tokens", ids, "--out", out, *options)
            logits.append(np.fromfile(out, np.float32).reshape(CHUNK, -1)[SCORED])
        return log_softmax(np.stack(logits))

    def peer_logprobs(self, command: list[str], model: Path) -> Logprobs:
        """A row of its file is a step and a floor in f32, and then 16-bit counts of steps."""
        out, count = self.folder / "peer.bin", len(self.chunks)
        run(
            *command,
            "-m",
            model,
            "-f",
            self.text,
            "-c",
            CHUNK,
            "--chunks",
            count,
            "--kl-divergence-base",
            out,
        )
        words = np.fromfile(out, np.int32, offset=len("_logits_"))
        vocabulary, tokens, rows = words[1], words[3 : 3 + self.chunks.size], words[3 + self.chunks.size :]
        if not np.array_equal(tokens, self.chunks.ravel()):
            raise SystemExit(f"{command[0]} read {self.text} as other tokens")
        rows = rows.reshape(count, SCORED.stop - SCORED.start, -1)
        step, floor = rows.view(np.float32)[..., :1], rows.view(np.float32)[..., 1:2]
        return np.asarray(rows.view(np.uint16)[..., 4 : 4 + vocabulary] * step + floor)

    def report(self, weights: str, program: str, logprobs: Logprobs, reference: Logprobs) -> None:
        following = self.chunks[:, SCORED.start + 1 :, None]
        ours, theirs = (np.take_along_axis(one, following, -1) for one in (logprobs, reference))
        perplexity = np.exp(-ours.mean())
        margin = perplexity * standard_error(ours - theirs)  # of its distance from the reference's
        divergence = np.concatenate([divergences(*pair) for pair in zip(logprobs, reference, strict=True)])
        agreement = (logprobs.argmax(-1) == reference.argmax(-1)).mean()
        print(
            f"| {weights} | {program} | {perplexity:.3f} ± {margin:.3f}",
            f"| {divergence.mean():.2e} ± {standard_error(divergence):.0e} | {agreement:.1%} |",
            flush=True,
        )


def divergences(logprobs: Logprobs, reference: Logprobs) -> NDArray[np.float64]:
    def pooled(logs: Logprobs) -> NDArray[np.float64]:
        kept = np.where(reference > RARE, np.exp(logs.astype(np.float64)), 0)
        return np.hstack([kept, 1 - kept.sum(-1, keepdims=True)]).clip(1e-9)

    expected, actual = pooled(reference), pooled(logprobs)
    return np.asarray((expected * np.log(expected / actual) - expected + actual).sum(-1))


def compare_at(
    weights: str, trained: TrainedModel, trial: Trial, peers: list[str], caches: list[str]
) -> None:
    path = trial.folder / f"{weights}.gguf"
    run(trial.lagoon, "quantize", trial.folder / "F32.gguf", path, *CONVERSIONS[weights])
    quantized = ModelFile.read(path)
    reference = trial.transformers_logprobs(loaded_network(trained.shape, quantized, trained.overrides))
    trial.report(weights, "transformers", reference, reference)
    twin = trial.folder / "twin.gguf"
    if peers:
        write_as_qwen3(trained, quantized, twin)
    for cache in caches:
        options = ["-ctk", cache, "-ctv", cache]
        trial.report(weights, f"Lagoon, {cache} KV", trial.lagoon_logprobs(path, [*options, *CPU]), reference)
        for card in trial.cards:
            logprobs = trial.lagoon_logprobs(path, [*options, *card])
            trial.report(weights, f"Lagoon {shlex.join(card)}, {cache} KV", logprobs, reference)
        for name, _, command in (peer.partition("=") for peer in peers):
            logprobs = trial.peer_logprobs([*shlex.split(command), *options], twin)
            trial.report(weights, f"{name}, {cache} KV", logprobs, reference)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--lagoon", type=Path, default=Path("build/lagoon"))
    parser.add_argument("--peer", action="append", default=[], help="NAME=a llama-perplexity command")
    parser.add_argument("--weights", nargs="*", choices=CONVERSIONS, default=list(CONVERSIONS))
    parser.add_argument("--kv", nargs="+", default=["f16"], help="the KV cache's types")
    parser.add_argument("--chunks", type=int, default=4, help=f"of {CHUNK} tokens")
    parser.add_argument("--card", action="append", default=[], help="options for a run on a GPU")
    parser.add_argument("--experts", action="store_true", help="cut the dense networks into experts")
    args = parser.parse_args()
    if args.experts and args.peer:
        parser.error("peers get the model as a dense Qwen3, so --experts excludes --peer")

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model).backend_tokenizer
    tokens = tokenizer.encode(args.text.read_text(encoding="utf-8")).ids[: args.chunks * CHUNK]
    if len(tokens) < args.chunks * CHUNK:
        parser.error(f"{args.text} has {len(tokens)} tokens, too few for {args.chunks} chunks")
    llama = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    trained = as_laguna(llama, json.loads(tokenizer.to_str()))
    trained = split_into_experts(trained) if args.experts else trained
    cards = [shlex.split(options) for options in args.card]
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(args.lagoon, args.text, np.reshape(tokens, (-1, CHUNK)), Path(folder), cards)
        print("| Weights | Program | Perplexity | KL divergence | Same top token |\n|---|---|---|---|---|")
        reference = trial.transformers_logprobs(
            loaded_network(trained.shape, trained.file, trained.overrides)
        )
        trial.report("F32", "transformers, as the Llama", trial.transformers_logprobs(llama), reference)
        path = trained.file.write(trial.folder / "F32.gguf")
        trial.report("F32", "Lagoon, f16 KV", trial.lagoon_logprobs(path, CPU), reference)
        for weights in args.weights:
            compare_at(weights, trained, trial, args.peer, args.kv)


if __name__ == "__main__":
    main()
