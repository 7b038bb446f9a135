#!/usr/bin/env python3
"""Time several programs side by side, and print each one's speed and the first one's ratio to it.

    compare.py -m model.gguf -t 2 "lagoon=build/lagoon bench" "llama.cpp=llama-bench -fa 1"

Each command must take llama-bench's options and print its JSON. The programs take turns, so that a machine
whose speed drifts treats them alike, and a ratio is the median of the rounds' ratios.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys


def measure(command: str, shared: list[str]) -> dict[str, float]:
    """Tokens a second, by test."""
    done = subprocess.run([*shlex.split(command), *shared], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr[-2000:]}")
    results = json.loads(done.stdout[done.stdout.index("[") :])
    return {f"pp{r['n_prompt']}" if r["n_prompt"] else f"tg{r['n_gen']}": r["avg_ts"] for r in results}


def compare(commands: dict[str, str], shared: list[str], round_count: int) -> None:
    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    for _ in range(round_count):
        for name, command in commands.items():
            rounds[name].append(measure(command, [*shared, "-o", "json"]))
            print(name, {test: round(rate, 1) for test, rate in rounds[name][-1].items()}, file=sys.stderr)

    first = next(iter(rounds.values()))
    print("| program | " + " | ".join(first[0]) + " |\n" + "|---" * (len(first[0]) + 1) + "|")
    for name, own in rounds.items():
        cells = []
        for test in first[0]:
            ratio = statistics.median(a[test] / b[test] for a, b in zip(first, own, strict=True))
            rate = statistics.median(result[test] for result in own)
            cells.append(f"{rate:.1f}" if own is first else f"{rate:.1f} ({ratio:.2f}x)")
        print(f"| {name} | " + " | ".join(cells) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-m", required=True, help="the model")
    parser.add_argument("-t", required=True, help="threads")
    parser.add_argument("-p", default="512,2048", help="prompt lengths")
    parser.add_argument("-n", default="64", help="reply lengths")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("programs", nargs="+", metavar="NAME=COMMAND")
    args = parser.parse_args()

    shared = ["-m", args.m, "-t", args.t, "-p", args.p, "-n", args.n, "-r", "1"]
    compare(dict(program.split("=", 1) for program in args.programs), shared, args.rounds)


if __name__ == "__main__":
    main()
