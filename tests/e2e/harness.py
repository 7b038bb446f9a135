"""Running the built programs, and talking to the server on loopback."""

import copy
import http.client
import json
import os
import queue
import random
import re
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import anthropic
import numpy as np
import openai
import pytest

from golden_cases import ALL_CASES, is_close, typical_error
from laguna_vocabulary import ADDED, filler_merges, vocabulary_keys
from model_file import Tensor
from random_model import SHAPES, bell, random_model

TIMEOUT = int(os.environ.get("LAGOON_TEST_TIMEOUT", 300))
HELLO = [{"role": "user", "content": "Hello"}]


def assert_close(logits, name, limit=None):
    assert is_close(logits, name, limit or ALL_CASES[name].limit), typical_error(logits, name)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def use_software_vulkan(monkeypatch):
    """Makes Mesa's driver for the CPU ggml's Vulkan0."""
    driver = next(Path(__file__).parents[2].glob("deps/lavapipe/share/vulkan/icd.d/*.json"), None)
    if not driver:
        pytest.skip("tools/install-lavapipe has installed no driver")
    monkeypatch.setenv("VK_DRIVER_FILES", str(driver))
    # Compiling shaders takes nearly all of the time, so the workers share them, as do later runs.
    monkeypatch.setenv("MESA_SHADER_CACHE_DIR", str(driver.parents[3] / "shader-cache"))
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("GGML_VK_DISABLE_COOPMAT", "1")  # four times quicker to compile
    monkeypatch.setenv("GGML_VK_DISABLE_COOPMAT2", "1")


class Lagoon:
    def __init__(self, build):
        self.build = build
        self.program = build / "lagoon"
        settings = (build / "CMakeCache.txt").read_text()
        self.sanitized = bool(re.search(r"LAGOON_SANITIZE:STRING=.", settings))
        self.ggml = "LAGOON_HAS_GGML:INTERNAL=ON" in settings

    def run(self, *arguments, program=None, **options):
        command = [str(word) for word in (program or self.program, *arguments)]
        done = subprocess.run(command, capture_output=True, timeout=TIMEOUT, **options)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode(errors="replace")
        assert "Sanitizer" not in done.stderr, done.stderr
        assert "runtime error" not in done.stderr, done.stderr
        return done

    def ok(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def refusal(self, *arguments, **options):
        """The one line that a failing command prints."""
        done = self.run(*arguments, **options)
        assert done.returncode in (1, 2), done.stderr
        assert done.stdout == ""
        assert done.stderr.count("\n") == 1, done.stderr
        return done.stderr

    def kernels(self, program=None):
        return self.ok("--version", program=program).stdout.split("kernels:")[1].split()

    def logits(self, model, tokens, *arguments, rows=None, **options):
        with tempfile.TemporaryDirectory() as folder:
            given, out = Path(folder, "tokens.txt"), Path(folder, "out.f32")
            given.write_text(" ".join(map(str, tokens)))
            self.log = self.ok(
                "logits", "-m", model, "--tokens", given, "--out", out, *arguments, **options
            ).stderr
            return np.fromfile(out, np.float32).reshape(rows or len(tokens), -1)

    @contextmanager
    def serve(self, model, *arguments, expected_status=0, program=None):
        named = ("-m", model) if model else ()
        server = Server(
            [str(word) for word in (program or self.program, "serve", *named, "--port", 0, *arguments)]
        )
        try:
            server.port = int(server.wait_for_log(r"ready: listening on http://127\.0\.0\.1:(\d+)")[1])
            yield server
        finally:
            status = server.stop()
        assert status == expected_status, "".join(server.log)


class Server:
    def __init__(self, command):
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace")
        self.log, self.unread, self.headers = [], queue.Queue(), {}
        self.reader = threading.Thread(target=self.read_log)
        self.reader.start()

    def read_log(self):
        for line in self.process.stderr:
            self.log.append(line)
            self.unread.put(line)
        self.unread.put(None)

    def wait_for_log(self, pattern):
        while line := self.unread.get(timeout=TIMEOUT):
            if match := re.search(pattern, line):
                return match
        raise AssertionError("the server ended:\n" + "".join(self.log))

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
            self.reader.join()

    def with_key(self, key):
        """The same server, as the holder of this API key reaches it."""
        keyed = copy.copy(self)
        keyed.headers = {"Authorization": f"Bearer {key}"}
        return keyed

    def send(self, path, body=None, method=None, headers=None):
        """Returns the connection, without waiting for the reply."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        data = (
            body if body is None or isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
        )
        method = method or ("GET" if body is None else "POST")
        connection.request(method, path, data, self.headers | (headers or {}))
        return connection

    def request(self, path, body=None, method=None, headers=None):
        connection = self.send(path, body, method, headers)
        reply = connection.getresponse()
        result = reply.status, json.loads(reply.read().decode())
        connection.close()
        return result

    def ok(self, path, body=None):
        status, reply = self.request(path, body)
        assert status == 200, reply
        return reply

    def chat(self, messages=HELLO, **fields):
        return self.ok("/v1/chat/completions", {"messages": messages, **fields})

    def events(self, path, body):
        """A whole stream's data."""
        lines = self.send(path, body | {"stream": True}).getresponse().read().split(b"\n")
        return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]

    def resident_mib(self, field="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024

    def metric(self, name):
        text = self.send("/metrics").getresponse().read().decode()
        return float(re.search(rf"^\w+:{name} (.*)", text, re.MULTILINE)[1])

    def anthropic(self):
        direct = anthropic.DefaultHttpxClient(trust_env=False)
        return anthropic.Anthropic(
            base_url=f"http://127.0.0.1:{self.port}", api_key="x", max_retries=0, http_client=direct
        )

    def client(self):
        direct = openai.DefaultHttpxClient(trust_env=False)  # never through a proxy
        return openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1", api_key="x", max_retries=0, http_client=direct
        )


def logprobs(server, prompt, **fields):
    """What was reused, and the log-probabilities of the eight likeliest next tokens."""
    fields |= {"prompt": prompt, "n_predict": 1, "n_probs": 8, "temperature": 0, "ignore_eos": True}
    reply = server.ok("/completion", fields)
    best = reply["completion_probabilities"][0]["top_logprobs"]
    return reply["timings"]["cache_n"], [each["logprob"] for each in best]


def tool(name, strict=None, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "type": "function",
        "function": {"name": name, "parameters": parameters} | ({"strict": True} if strict else {}),
    }


def user(text):
    return {"role": "user", "content": text}


def digits(seed, length):
    """Text of exactly so many tokens."""
    return "".join(random.Random(seed).choices("0123456789", k=length))


def settle(server):
    """Waits until the prompt cache has written all that it will. The server needs --metrics."""
    server.ok("/completion", {"prompt": [2], "n_predict": 0, "cache_prompt": False})
    wait_until(lambda: server.metric("cache_unwritten_bytes") == 0)


def scripted_model(path, script, *second_choices):
    """A model whose layers do nothing and whose head follows each token of the script with the next.

    The script starts at the prompt's last token, and no token may have two followers. Further scripts give
    less likely followers, for when the first is not allowed.
    """
    scripts = [[p.encode() if isinstance(p, str) else p for p in one] for one in (script, *second_choices)]
    added = [text.encode() for text in ADDED]
    extra = list(dict.fromkeys(piece for one in scripts for piece in one if piece not in added))
    first_extra = len(ADDED) + 256 + 1
    assert all(len(piece) > 1 for piece in extra), "a single byte would shadow that byte's own token"

    shape = replace(SHAPES["small-s"], layers=2, vocabulary=first_extra + len(extra))
    model = random_model(shape, "q8_0", hollow=True)
    model.keys |= vocabulary_keys(filler_merges(first_extra), extra)
    embedding = np.sign(bell("script", shape.vocabulary * shape.hidden)).reshape(shape.vocabulary, -1)
    head = np.zeros_like(embedding)
    for rank, one in enumerate(scripts):
        ids = [added.index(piece) if piece in added else first_extra + extra.index(piece) for piece in one]
        for token, follower in zip(ids, ids[1:], strict=False):
            head[follower] += embedding[token] * (0.6 if rank else 1)
    model.tensors["token_embd.weight"], model.tensors["output.weight"] = Tensor.of(embedding), Tensor.of(head)
    return model.write(path)
