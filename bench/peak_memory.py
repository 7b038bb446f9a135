#!/usr/bin/env python3
"""Stream one reply with the openai client, and compare the server's peak memory with its weights and KV.

peak_memory.py build/lagoon serve -m xs.gguf -c 4096
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import openai


def stream_reply(url: str) -> int:
    """Nearly fills the context, so that all of the KV cache is touched. Returns the weights' bytes."""
    client = openai.OpenAI(
        base_url=url, api_key="none", http_client=openai.DefaultHttpxClient(trust_env=False)
    )
    model = client.models.list().data[0].model_dump()
    digits = "".join(str(number) for number in range(model["max_model_len"]))  # a token each
    chunks = list(
        client.chat.completions.create(
            model=model["id"],
            messages=[{"role": "user", "content": digits[: model["max_model_len"] - 250]}],
            max_tokens=32,
            stream=True,
        )
    )
    print(len(chunks), "chunks;", chunks[-1].model_dump()["timings"])
    return int(model["meta"]["size"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    command = [args.program, *args.arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            for line in server.stderr or ():
                log += line
                if line.startswith("ready"):
                    break
            url, kv = re.search(r"listening on (\S+)", log), re.search(r"KV \S+ up to (\d+) MiB", log)
            if not url or not kv:
                sys.exit(log)
            weights_mib = stream_reply(url[1]) >> 20
            status = Path(f"/proc/{server.pid}/status").read_text()
        finally:
            server.terminate()
    peak_mib = int(status.split("VmHWM:")[1].split()[0]) >> 10
    print(f"peak {peak_mib} MiB = weights {weights_mib} + KV {kv[1]} + {peak_mib - weights_mib - int(kv[1])}")


if __name__ == "__main__":
    main()
