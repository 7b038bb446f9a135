#!/usr/bin/env python3
"""The longest gap in one stream while another request's keys and values go to or from the disk.

    PYTHONPATH=tools bench/restore_stalls.py build/lagoon

The model is made here. It computes little, and has 192 KiB of keys and values for each token.
"""

import argparse
import random
import shlex
import tempfile
import threading
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from random_model import SHAPES, random_model
from servers import Server, serving

SHAPE = replace(SHAPES["small-m"], layers=24, kv_heads=16, experts_used=1, yarn_context=4096)


def note_arrivals(server: Server, times: list[float], enough: threading.Event) -> None:
    endless = {"prompt": [5], "stream": True, "ignore_eos": True, "id_slot": 0, "cache_prompt": False}
    with server.send("/completion", endless) as stream:
        while stream.readline() and not enough.is_set():
            times.append(time.monotonic())


def measure(server: Server, tokens: int) -> None:
    prompt = random.Random(1).choices(range(70, SHAPE.vocabulary), k=tokens // 64 * 64 + 1)
    reading = {"prompt": prompt, "n_predict": 1, "id_slot": 1}
    server.post("/completion", reading)
    times: list[float] = []
    enough = threading.Event()
    listener = threading.Thread(target=note_arrivals, args=(server, times, enough))
    listener.start()
    time.sleep(3)  # for the cache's writer to finish
    print("| Request | Time | Longest gap |\n|---|---|---|")
    for name, path, body in [
        ("Saving a slot", "/slots/1?action=save", {"filename": "slot"}),
        ("Restoring it", "/slots/1?action=restore", {"filename": "slot"}),
        ("Erasing it", "/slots/1?action=erase", {}),
        ("The same prompt, from the disk cache", "/completion", reading),
    ]:
        first, started = len(times) - 1, time.monotonic()
        server.post(path, body)
        seconds = time.monotonic() - started
        time.sleep(0.2)
        gap = max(later - earlier for earlier, later in pairwise(times[first:]))
        print(f"| {name} | {seconds:.2f} s | {1e3 * gap:.0f} ms |")
    enough.set()
    listener.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("--tokens", type=int, default=3000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = random_model(SHAPE, "q8_0", hollow=True).write(Path(folder, "model.gguf"))
        options = [
            "-m",
            str(model),
            "-c",
            str(given.tokens + 8000),
            "--spec-type",
            "none",
            "--cache-ram",
            "0",
        ]
        options += ["--cache-dir", folder, "--slot-save-path", folder]
        with serving(shlex.join([given.program, "serve"]), *options) as server:
            measure(server, given.tokens)


if __name__ == "__main__":
    main()
