#!/usr/bin/env python3
"""Whether one heavy request holds up /health, and how its cost grows with its size.

    bench/stalls.py "build/lagoon serve --demo"

Each request gets a fresh server, at a tenth of its size and then whole. Time is the server's processor time,
and memory is the growth of its peak. Each figure is the median of the repeats; /health's is the worst.
"""

import argparse
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from heavy_requests import HEAVY, Request
from servers import Server, serving


class Cost(NamedTuple):
    status: int
    seconds: float
    mib: float
    slowest_health: float


def peak_mib(server: Server) -> float:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    assert found
    return int(found[1]) / 1024


def process_seconds(pid: int) -> float:
    """Linux's clock for a whole process, as clock_getcpuclockid makes it."""
    return time.clock_gettime(~pid << 3 | 2)


def measure(command: str, request: Request, watch_health: bool) -> Cost:
    path, body = request[0], json.dumps(request[1], ensure_ascii=False).encode()
    with (
        serving(command, "--no-cache-disk", "-c", "16384", "-t", "1") as server,
        ThreadPoolExecutor() as aside,
    ):

        def ask() -> int:
            reply = server.send(path, body)
            while reply.read(1 << 20):
                pass
            return reply.status

        server.post("/completion", {"prompt": "Warm", "n_predict": 1})
        seconds, mib, slowest = process_seconds(server.pid), peak_mib(server), 0.0
        status = aside.submit(ask)
        while watch_health and not status.done():
            started = time.monotonic()
            assert server.is_ready()
            slowest = max(slowest, time.monotonic() - started)
            time.sleep(0.002)
        return Cost(status.result(), process_seconds(server.pid) - seconds, peak_mib(server) - mib, slowest)


def typical(command: str, request: Request, repeats: int) -> Cost:
    """Answering /health takes processor time too, so that is watched in runs of its own."""
    quiet, watched = ([measure(command, request, watch) for _ in range(repeats)] for watch in (False, True))
    return Cost(
        quiet[0].status,
        median(one.seconds for one in quiet),
        median(one.mib for one in quiet),
        max(one.slowest_health for one in watched),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command")
    parser.add_argument("--only", nargs="+", choices=HEAVY, default=list(HEAVY))
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    print("| Request | Status | Slowest /health | Time | Against a tenth | Memory | Against a tenth |")
    print("|---|---|---|---|---|---|---|")
    for name in given.only:
        tenth, whole = (typical(given.command, HEAVY[name](share), given.repeats) for share in (0.1, 1))
        print(
            f"| {name} | {whole.status} | {1e3 * max(whole.slowest_health, tenth.slowest_health):.0f} ms "
            f"| {whole.seconds:.2f} s | {whole.seconds / tenth.seconds:.1f} "
            f"| {whole.mib:.0f} MiB | {whole.mib / max(tenth.mib, 0.1):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
