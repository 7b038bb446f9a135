#!/usr/bin/env python3
"""Time what Lagoon's server adds to its engine: parallel requests, constraints, and restoring from disk."""

import argparse
import os
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from servers import Server, serving

LIST = {
    "type": "array",
    "minItems": 1000,
    "items": {
        "type": "object",
        "required": ["name", "kind", "size"],
        "properties": {
            "name": {"type": "string", "maxLength": 30},
            "kind": {"enum": ["file", "folder"]},
            "size": {"type": "integer", "maximum": 9999},
        },
    },
}


def tokens(count: int, seed: int) -> list[int]:
    return random.Random(seed).choices(range(400, 100000), k=count)


def decode(server: Server, prompts: list[list[int]], **fields: Any) -> tuple[float, list[str]]:
    """Tokens a second in all, by the wall time, with the prompts already in their slots."""
    body = {"prompt": prompts, "temperature": 0, "ignore_eos": True} | fields
    server.post("/completion", body | {"n_predict": 0})
    started = time.monotonic()
    replies = server.post("/completion", body | {"n_predict": 64})
    replies = replies if len(prompts) > 1 else [replies]
    return sum(one["tokens_predicted"] for one in replies) / (time.monotonic() - started), [
        one["content"] for one in replies
    ]


def parallel(server: Server) -> None:
    prompts, ratios = [tokens(32, seed) for seed in range(4)], []
    for _ in range(3):
        alone, (rate, texts) = [decode(server, [prompt]) for prompt in prompts], decode(server, prompts)
        assert texts == [text for _, (text,) in alone]
        ratios.append(rate / statistics.median(one for one, _ in alone))
    print(
        f"four requests: the same text, {rate:.1f} tokens/s, {statistics.median(ratios):.2f}x one stream",
        flush=True,
    )


def constrained(server: Server) -> None:
    """Random weights seldom propose an allowed token, so nearly every step pays for a second draw."""
    ratios = [
        decode(server, [tokens(32, 0)], temperature=1, seed=seed)[0]
        / decode(server, [tokens(32, 0)], temperature=1, seed=seed, json_schema=LIST)[0]
        for seed in range(9)
    ]
    print(f"a JSON schema: {100 * (statistics.median(ratios) - 1):+.1f}% a step", flush=True)


def restored(command: str, model: str, length: int) -> None:
    times = []
    for _ in range(2):
        with serving(command, "-m", model, "-c", str(length + 64)) as server:
            times.append(
                server.post("/completion", {"prompt": tokens(length + 1, 0), "n_predict": 1})["timings"]
            )
        os.sync()
        for entry in Path(os.environ["XDG_CACHE_HOME"]).glob("lagoon/prompts/*/*"):
            with entry.open() as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    cold, warm = (one["prompt_ms"] / 1e3 for one in times)
    print(
        f"{times[1]['cache_n']} tokens: computed in {cold:.1f} s, "
        f"restored from disk in {warm:.2f} s, {cold / warm:.0f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", required=True, help="a model with the real vocabulary's size")
    parser.add_argument("--lagoon", default="build/lagoon serve")
    parser.add_argument("--restore", type=int, default=16384, help="tokens; 0 skips it")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        with serving(args.lagoon, "-m", args.m, "-c", "4096") as server:
            parallel(server)
            constrained(server)
        if args.restore:
            restored(args.lagoon, args.m, args.restore)


if __name__ == "__main__":
    main()
