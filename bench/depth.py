#!/usr/bin/env python3
"""Time prefill and decode deep in a context, through servers, so that one long prompt serves for both.

    depth.py -m model.gguf "lagoon=build/lagoon serve" "ik=llama-server -rtr"

Each server computes the long prompt once and stays up. They then take turns, each adding 512 tokens and
generating 32. With `-d 0` every prompt is a new one of 64 tokens: the turns are then a second long, which
times decode well on a shared machine.
"""

import argparse
import os
import statistics
import tempfile
from contextlib import ExitStack

from servers import serving
from serving import tokens


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-m", required=True, help="a model with the real vocabulary's size")
    parser.add_argument("-d", type=int, default=16384, help="the depth")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("programs", nargs="+", metavar="NAME=COMMAND")
    args = parser.parse_args()
    with ExitStack() as stack:
        os.environ["XDG_CACHE_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        options = ("-m", args.m, "-c", str(args.d + 512 * args.rounds + 256 if args.d else 512))
        servers = {
            name: stack.enter_context(serving(command, *options))
            for name, command in (one.split("=", 1) for one in args.programs)
        }
        rates: dict[str, list[tuple[float, float]]] = {name: [] for name in servers}
        for turn in range(args.rounds + 1):
            for name, server in servers.items():
                body = {
                    "prompt": tokens(args.d + 512 * turn, 0) if args.d else tokens(64, turn),
                    "n_predict": 32 if turn else 1,
                    "ignore_eos": True,
                    "logit_bias": [[byte, -100] for byte in range(400)],  # a peer fails on broken UTF-8
                    "cache_prompt": True,
                }
                timings = server.post("/completion", body)["timings"]
                rates[name].append((timings["prompt_per_second"], timings["predicted_per_second"]))
                print(name, timings["prompt_n"], rates[name][-1], flush=True)
    first = next(iter(rates.values()))
    for name, own in rates.items():
        for index, test in enumerate(("prefill", "decode")):
            ratio = statistics.median(a[index] / b[index] for a, b in zip(first[1:], own[1:], strict=True))
            print(
                f"{name} {test}: {statistics.median(one[index] for one in own[1:]):.1f} tokens/s",
                f"({ratio:.2f}x)",
            )


if __name__ == "__main__":
    main()
