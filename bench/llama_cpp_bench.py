#!/usr/bin/env python3
"""llama-bench's prompt and generation tests, run through the llama-cpp-python package.

It takes llama-bench's spellings and prints its JSON fields, so compare.py can use it as a peer.
"""

import argparse
import json
import random
import statistics
import time

import llama_cpp

WARM_UP = 32  # tokens


def numbers(text: str) -> list[int]:
    return [int(item) for item in text.split(",") if int(item)]


def evaluate(model: llama_cpp.Llama, total: int, step: int) -> float:
    """Seconds to evaluate `total` random tokens from an empty context, `step` at a time."""
    llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(model.ctx), False)
    tokens = [random.randrange(model.n_vocab()) for _ in range(total)]
    started = time.perf_counter()
    for first in range(0, total, step):
        part = tokens[first : first + step]
        array = (llama_cpp.llama_token * len(part))(*part)
        if llama_cpp.llama_decode(model.ctx, llama_cpp.llama_batch_get_one(array, len(part))):
            raise RuntimeError("llama_decode failed")
        llama_cpp.llama_synchronize(model.ctx)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", required=True)
    parser.add_argument("-p", type=numbers, default=[512])
    parser.add_argument("-n", type=numbers, default=[128])
    parser.add_argument("-t", type=int, required=True)
    parser.add_argument("-r", type=int, default=5)
    parser.add_argument("-ub", type=int, default=512)
    parser.add_argument("-fa", type=int, default=1)
    parser.add_argument("-mmp", type=int, default=1)
    parser.add_argument("-o", choices=["json"])
    args = parser.parse_args()

    batch = max(args.ub, 2048)
    model = llama_cpp.Llama(
        args.m,
        n_ctx=max(args.p + args.n + [WARM_UP]),
        n_batch=batch,
        n_ubatch=args.ub,
        n_threads=args.t,
        n_threads_batch=args.t,
        flash_attn=bool(args.fa),
        use_mmap=bool(args.mmp),
        swa_full=False,
        verbose=False,
    )
    evaluate(model, WARM_UP, WARM_UP)
    results = []
    for prompt, generation in [(p, 0) for p in args.p] + [(0, n) for n in args.n]:
        total = prompt + generation
        rates = [total / evaluate(model, total, batch if prompt else 1) for _ in range(args.r)]
        results.append({"n_prompt": prompt, "n_gen": generation, "avg_ts": statistics.mean(rates)})
    print(json.dumps(results))


if __name__ == "__main__":
    main()
