#!/usr/bin/env python3
"""Time prefill and decode through several servers, and print the first one's ratio to each of the others.

    served.py -m model.gguf "lagoon=build/lagoon serve" "ik=llama-server -rtr" "ik-2048=llama-server -ub 2048"

The servers stay up and take turns, so that a machine whose speed drifts treats them alike. A ratio is the
median of the rounds' ratios. Times are the client's, so they include all that a server does for a request:
prefill is until the reply of one token has ended, and decode is from a stream's first token to its last.

Every prompt is new. With `-d`, each instead adds to one long prompt, which a server computes once.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from servers import Server, serving
from serving import tokens

# Random weights write broken UTF-8, which a peer fails on. These tokens are printable ASCII.
PRINTABLE = [[token, 100] for token in range(70, 164)]
REPLY_TOKENS = 33
DECODE_PROMPT = 64
DECODES_IN_ROUND = 5  # they are short, and the bandwidth of a shared machine changes within seconds
REST_SECONDS = 0.1  # for the last server's threads to stop spinning

Test = Callable[[Server, list[int], int], float]


def request(prompt: list[int], reply_tokens: int) -> dict[str, Any]:
    return {
        "prompt": prompt,
        "n_predict": reply_tokens,
        "ignore_eos": True,
        "logit_bias": PRINTABLE,
        "cache_prompt": True,
    }


def prefill(server: Server, prompt: list[int], new_tokens: int) -> float:
    started = time.monotonic()
    server.post("/completion", request(prompt, 1))
    return new_tokens / (time.monotonic() - started)


def decode(server: Server, prompt: list[int], _new_tokens: int) -> float:
    stream = server.send("/completion", request(prompt, REPLY_TOKENS) | {"stream": True})
    arrivals = [
        time.monotonic() for line in stream if line.startswith(b"data: {") and json.loads(line[6:])["content"]
    ]
    if len(arrivals) < 2:
        sys.exit("a server did not stream its reply")
    return (REPLY_TOKENS - 1) / (arrivals[-1] - arrivals[0])


def turns(lengths: list[int], rounds: int) -> Iterator[tuple[str, Test, int]]:
    """Each one's name, test and new tokens."""
    for _ in range(rounds):
        for length in lengths:
            yield f"Prefill {length:,}", prefill, length
        yield from itertools.repeat(("Decode", decode, DECODE_PROMPT), DECODES_IN_ROUND)


def compare(
    servers: dict[str, Server], plan: list[tuple[str, Test, int]], depth: int
) -> dict[str, dict[str, list[float]]]:
    """Tokens a second, by test and server."""
    prompt = tokens(depth or 512, 0)
    for server in servers.values():  # this also touches the memory that a step uses
        prefill(server, prompt, len(prompt))
    rates: dict[str, dict[str, list[float]]] = {}
    for turn, (title, test, new_tokens) in enumerate(plan, 1):
        prompt = (prompt if depth else []) + tokens(new_tokens, turn)
        for name, server in list(servers.items())[:: 1 if turn % 2 else -1]:
            time.sleep(REST_SECONDS)
            rates.setdefault(title, {}).setdefault(name, []).append(test(server, prompt, new_tokens))
    return rates


def report(rates: dict[str, dict[str, list[float]]], names: list[str]) -> None:
    print("| Test | " + " | ".join(names) + " |\n" + "|---" * (len(names) + 1) + "|")
    for title, by_server in rates.items():
        first = by_server[names[0]]
        cells = [f"{statistics.median(first):.1f}"]
        for name in names[1:]:
            ratio = statistics.median(a / b for a, b in zip(first, by_server[name], strict=True))
            cells.append(f"{statistics.median(by_server[name]):.1f} ({ratio:.2f}x)")
        print(f"| {title} | " + " | ".join(cells) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-m", required=True, help="a model with the real vocabulary's size")
    parser.add_argument("-p", default="512,2048", help="prompt lengths")
    parser.add_argument("-d", type=int, default=0, help="the depth")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("programs", nargs="+", metavar="NAME=COMMAND")
    args = parser.parse_args()
    plan = list(turns([int(length) for length in args.p.split(",")], args.rounds))
    context = 4096 + (args.d + sum(new_tokens for _, _, new_tokens in plan) if args.d else 0)
    with ExitStack() as stack:
        servers = {}
        for name, command in (one.split("=", 1) for one in args.programs):
            os.environ["XDG_CACHE_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
            servers[name] = stack.enter_context(serving(command, "-m", args.m, "-c", str(context)))
        report(compare(servers, plan, args.d), list(servers))


if __name__ == "__main__":
    main()
