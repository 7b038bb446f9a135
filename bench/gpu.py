#!/usr/bin/env python3
"""Check a real GPU's logits, and time it beside llama.cpp. It is meant to take under ten minutes.

    PYTHONPATH=tools bench/gpu.py --folder /big/disk --peer "llama-bench -fa 1"

It writes two files of random weights into the folder: the XS shape, to run wholly on the GPU, and as many
layers of the S shape as the disk and RAM hold, to run with the GPU's memory capped. Their routing is skewed
as real routing is reported to be: the hottest 60% of the experts serve about 87% of the choices.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from compare import compare
from golden_cases import CASES, is_close, typical_error
from random_model import SHAPES, random_model

MIB = 2**20
LAYER_BYTES = {"xs": 0.52e9, "s": 1.45e9}
HOST_EXPERTS = "--cpu-moe --moe-cache-mib"
CHECKS = [
    *((name, f"-ub {rows}") for name in ("s-f32", "s-q4_k_m-loud", "s-f16-loud") for rows in (1, 4, 512)),
    *((name, "") for name in ("s-motley", "s-bf16", "xs-q4_k_m", "m-f32", "s-f32-long")),
    ("s-q8-q4", "-ctk q8_0 -ctv q8_0"),
    ("s-f32", "-ngl 3 -ub 37"),
    ("s-f32", f"{HOST_EXPERTS} 0 -ub 7"),
    ("s-f32", f"{HOST_EXPERTS} 13 -ub 1"),
    ("s-q4_k_m-loud", f"{HOST_EXPERTS} 2 -ub 64 --moe-stream-rows 32"),
    ("s-q4_k_m-loud", f"{HOST_EXPERTS} 2 -ub 64"),
    ("s-f32-long", "-ub 1400"),
]


def passes(lagoon: list[str], name: str, options: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        tokens, out = Path(folder, "tokens.txt"), Path(folder, "out.f32")
        tokens.write_text(" ".join(map(str, CASES[name].tokens())))
        model = CASES[name].model().write(Path(folder, "model.gguf"))
        files = ["-m", str(model), "--tokens", str(tokens), "--out", str(out)]
        done = subprocess.run(
            [lagoon[0], "logits", *lagoon[1:], *files, *options.split()], capture_output=True, text=True
        )
        if done.returncode:
            print(f"| {name} {options} | FAILED: {done.stderr.strip().splitlines()[-1:]} | |")
            return False
        logits = np.fromfile(out, np.float32).reshape(CASES[name].length, -1)
    close = is_close(logits, name, CASES[name].limit)
    print(
        f"| {name} {options} | {typical_error(logits, name):.1e}{'' if close else ' FAILED'} "
        f"| {CASES[name].limit} |",
        flush=True,
    )
    return close


def first_gpu(lagoon: list[str], model: Path, *options: str) -> Any:
    command = [lagoon[0], "plan", *lagoon[1:], "-m", str(model), "-c", "4096", *options, "-o", "json"]
    device = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["devices"][0]
    return device if device["name"] != "RAM" else sys.exit("no GPU was found")


def timing_model(folder: Path, name: str, mix: str, room: float, most_layers: int) -> Path:
    fitting = int((min(room, shutil.disk_usage(folder).free) - 3e9) / LAYER_BYTES[name])
    shape = replace(SHAPES[name], layers=max(2, min(SHAPES[name].layers, fitting, most_layers)))
    print(f"\n{name.upper()}, {shape.layers} layers", flush=True)
    return random_model(shape, mix).write(folder / f"{name}.gguf")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--lagoon", default="build/lagoon", help="the program, and options such as -dev")
    parser.add_argument("--peer", help="a llama-bench command")
    parser.add_argument("--folder", type=Path, help="for the timing models; without it, only the check runs")
    parser.add_argument("--cap-mib", type=int, default=24576, help="GPU memory for the S shape")
    parser.add_argument("--layers", type=int, default=48, help="at most so many")
    parser.add_argument("-t", default=str(max((os.cpu_count() or 2) // 2, 1)), help="threads")
    parser.add_argument("-p", default="4096", help="prompt length")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    lagoon = shlex.split(args.lagoon)
    ours = shlex.join([lagoon[0], "bench", *lagoon[1:]])

    def time_both(model: Path, our_options: str, peer_options: str) -> None:
        commands = {"lagoon": f"{ours} {our_options}"} | (
            {"peer": f"{args.peer} {peer_options}"} if args.peer else {}
        )
        compare(commands, ["-m", str(model), "-t", args.t, "-p", args.p, "-n", "128", "-r", "2"], args.rounds)
        model.unlink()

    with tempfile.TemporaryDirectory() as folder:
        free = first_gpu(lagoon, CASES["s-f32"].model().write(Path(folder, "model.gguf")))["capacity_bytes"]
    print("| model and options | error | limit |\n|---|---|---|")
    outcomes = [passes(lagoon, name, options) for name, options in CHECKS]
    if not all(outcomes):
        sys.exit("the logits are wrong, so nothing was timed")
    if not args.folder:
        return
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        time_both(
            timing_model(Path(folder), "xs", "q4_k_m", free, args.layers), "-ngl all", "-ngl 999 -ub 2048"
        )
        ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        model = timing_model(Path(folder), "s", "q8-q4", 0.8 * ram, args.layers)
        cap = f"-ub 4096 -fitt {max(free // MIB - args.cap_mib, 0) + 1024}"
        # The peer gets as many whole layers of experts as fit under the same cap.
        in_ram = re.search(
            r"(\d+) layers' experts", first_gpu(lagoon, model, *cap.split(), "--moe-cache-mib", "0")["runs"]
        )
        time_both(model, cap, f"-ngl 999 -b 4096 -ub 4096 -ncmoe {int(in_ram[1]) + 1 if in_ram else 0}")


if __name__ == "__main__":
    main()
