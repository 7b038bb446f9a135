"""A scripted server for real agents, and a scratch home to start them in.

An agent talks to a relay. For each request the relay asks the test what the model should write, leaves
that where `lagoon_scripted` reads it, passes the request on unchanged, and notes how much was reused.
"""

import json
import re
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from pydoc_data.topics import topics

import pytest
from tokenizers import Tokenizer, models, trainers

from harness import TIMEOUT
from laguna_vocabulary import ALPHABET, splitter, vocabulary_keys
from mock_server import listening
from random_model import SHAPES, random_model

PROGRAMS = Path(__file__).parents[2] / "deps/agents/bin"
KEY = "the-servers-key"
GENERATING = ("/v1/messages", "/v1/responses", "/v1/chat/completions")


def agent_model(path):
    """Its tokens are about as long as Laguna's, and it has both kinds of layer.

    The global one is last, where a prompt needs only keys and values, so long prompts are quick.
    """
    trainee = Tokenizer(models.BPE())
    trainee.pre_tokenizer = splitter()
    trainer = trainers.BpeTrainer(vocab_size=8000, initial_alphabet=[*ALPHABET.values()], show_progress=False)
    trainee.train_from_iterator(topics.values(), trainer)
    keys = vocabulary_keys(json.loads(trainee.to_str())["model"]["merges"])
    size = len(keys["tokenizer.ggml.tokens"])
    shape = replace(SHAPES["small-xs"], layers=2, heads=(1, 1), kv_heads=1, window=512, vocabulary=size)
    model = random_model(shape, "q8_0", hollow=True)
    model.keys |= keys | {"laguna.attention.sliding_window_pattern": [True, False]}
    return model.write(path)


@dataclass
class Exchange:
    name: str  # of the step that answered it
    body: dict
    prompt: int  # tokens
    reused: int
    written: int

    @property
    def end(self):
        """How many tokens it left in the cache. A reply's last one is never evaluated."""
        return self.prompt + self.written - 1


class Stage:
    """`direct` is given each request's body, and returns a name for the step and the model's reply."""

    def __init__(self, lagoon, server, folder):
        self.lagoon, self.server, self.folder = lagoon, server, folder
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        self.direct, self.url = None, None
        self.exchanges, self.faults = [], []
        self.one_at_a_time = threading.Lock()

    def follow(self, main, *others):
        """Each script maps the names of steps to replies, or to functions from a request to its reply.

        `main` answers any request that no other claims. The others are pairs of a condition and a script.
        """
        scripts = [(claims, iter(steps.items())) for claims, steps in (*others, (bool, main))]

        def direct(body):
            name, reply = next(next(steps for claims, steps in scripts if claims(body)))
            return name, reply(body) if callable(reply) else reply

        self.direct = direct

    def __getitem__(self, name):
        [found] = [each for each in self.exchanges if each.name == name]
        return found

    def count(self, route, body):
        return self.server.with_key(KEY).ok(route, body)["input_tokens"]

    def forward(self, request, data):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        connection = self.server.send(request.path, data or None, request.command, headers)
        reply = connection.getresponse()
        answer = reply.status, {"Content-Type": reply.getheader("Content-Type")}, reply.read()
        connection.close()
        return answer

    def relay(self, request):
        if not request.path.startswith("/"):
            self.faults.append(f"it tried to reach {request.path}")
            return 403, {}, b""
        data = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        if request.path.split("?")[0] not in GENERATING:
            return self.forward(request, data)
        with self.one_at_a_time:
            body = json.loads(data)
            try:
                name, text = self.direct(body)
            except Exception as problem:  # the test's own thread reports it
                self.faults.append(f"{problem!r} at {data[-1500:]}")
                return 400, {}, b""
            (self.folder / "script").write_text(text)
            status, headers, reply = self.forward(request, data)
            self.exchanges.append(Exchange(name, body, *usage(reply.decode())))
            if status != 200 or not self.exchanges[-1].written:  # a stream fails after its status is sent
                self.faults.append(f"{name}: {status} {reply[-1500:]}")
        return status, headers, reply

    def environment(self, **more):
        """Nothing of the user's. The relay is also the proxy, and refuses all that comes to it as one."""
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], self.url)
        own = {"PATH": f"{PROGRAMS}:/usr/bin:/bin", "HOME": str(self.home), "TMPDIR": str(self.folder)}
        return proxies | own | {"LANG": "C.UTF-8", "LAGOON_API_KEY": KEY} | more

    def command(self, agent):
        return [str(self.lagoon.program), "launch", agent, "--url", self.url, "--"]

    def launch(self, agent, *arguments, **options):
        return self.run(*self.command(agent), *arguments, **options)

    def run(self, *command, typed="", **variables):
        done = subprocess.run(
            [str(word) for word in command],
            input=typed,
            cwd=self.project,
            env=self.environment(**variables),
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert not self.faults
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def usage(reply):
    """The tokens of the prompt, those that were reused, and those of the reply, as the agent is told them."""

    def count(*names):
        return int([0, *re.findall(rf'"(?:{"|".join(names)})": ?(\d+)', reply)][-1])

    if '"timings"' in reply and '"usage"' not in reply:  # a stream that did not ask for them
        return count("cache_n") + count("prompt_n"), count("cache_n"), count("predicted_n")
    apart = count("cache_read_input_tokens")  # Messages leaves them out of its input
    prompt = count("prompt_tokens", "input_tokens") + apart
    return prompt, apart + count("cached_tokens"), count("completion_tokens", "output_tokens")


@contextmanager
def staged(lagoon, model, folder, *arguments):
    program = lagoon.build / "tests/lagoon_scripted"
    arguments = ("--alias", "laguna", "--api-key", KEY, "--cache-dir", folder / "cache", *arguments)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAGOON_SCRIPT", str(folder / "script"))
        with lagoon.serve(model, *arguments, program=program) as server:
            stage = Stage(lagoon, server, folder)
            with listening(stage.relay) as stage.url:
                yield stage
