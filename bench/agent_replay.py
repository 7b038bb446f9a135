#!/usr/bin/env python3
"""Replay an agent's conversation against several servers, and add up the waits for each first token.

    agent_replay.py -m model.gguf "lagoon=build/lagoon serve" "ik=llama-server --jinja -rtr"

There is a system text of 2,500 tokens, then 20 turns that each add 150 and get a reply of 24, which goes back
into the history. Four side tasks share a system text of their own. The server restarts once, after turn 12;
the time that it takes to start is not counted.
"""

import argparse
import os
import tempfile
from typing import Any

from servers import Server, serving

SIDE_TASKS_AFTER = {4, 9, 14, 17}
SETTINGS = {"max_tokens": 24, "temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}


def replay(server: Server, history: list[dict[str, Any]], turns: range) -> list[float]:
    def message(role: str, tokens: int, seed: int) -> dict[str, Any]:
        return {"role": role, "content": server.text_of(tokens, seed)}

    waits = []
    history[:] = history or [message("system", 2500, 0)]
    for turn in turns:
        history.append(message("user", 150, turn))
        wait, text = server.chat({"messages": history, **SETTINGS})
        history.append({"role": "assistant", "content": text})
        waits.append(wait)
        if turn in SIDE_TASKS_AFTER:
            side = [message("system", 600, 100), message("user", 150, 100 + turn)]
            waits.append(server.chat({"messages": side, **SETTINGS})[0])
    return waits


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-m", required=True, help="the model")
    parser.add_argument("programs", nargs="+", metavar="NAME=COMMAND")
    args = parser.parse_args()
    for name, command in (program.split("=", 1) for program in args.programs):
        history: list[dict[str, Any]] = []
        waits = []
        with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
            for turns in (range(1, 13), range(13, 21)):
                with serving(command, "-m", args.m, "-c", "16384") as server:
                    waits += replay(server, history, turns)
        print(f"{name}: {sum(waits):.1f} s in all;", *(f"{wait:.1f}" for wait in waits), flush=True)


if __name__ == "__main__":
    main()
