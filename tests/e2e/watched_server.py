"""A server with a scripted model, which shows the prompt of a request in any protocol."""

from contextlib import contextmanager

from harness import scripted_model
from protocol_clients import PATHS

CHAT, MESSAGES, RESPONSES = PATHS
END = "</assistant>"
FINE = ["<think>", "Hm.", "</think>", "Fine.", END]


def calling(call):
    return ["<think>", "Hm.", "</think>", call, END]


def system(text):
    return {"role": "system", "content": text}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def result(text):
    """As it stands in a prompt."""
    return f"<tool_response>{text}</tool_response>\n"


@contextmanager
def watched(lagoon, folder, *scripts, options=()):
    model, prompts = scripted_model(folder / "m.gguf", *(scripts or [FINE])), folder / "prompts"
    common = ("--rope-scale", 128, "-c", 16384, "-t", 1, "--temp", 0, "--no-cache-disk")
    with lagoon.serve(model, *common, "--log-prompts-dir", prompts, *options) as server:

        def prompt_of(path, body):
            """It leaves no reply for a later request to recall."""
            reply = server.ok(path, {"max_tokens": 0, "max_output_tokens": 0, "guards": False} | body)
            (saved,) = prompts.glob(f"*-{reply['id']}.prompt.txt")
            return saved.read_text()

        def refusal(path, body):
            status, reply = server.request(path, body)
            assert status == 400, reply
            assert server.request(path, body | {"stream": True}) == (status, reply)
            return reply["error"]["message"]

        server.prompt_of, server.refusal = prompt_of, refusal
        yield server
