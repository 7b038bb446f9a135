"""Each allocation and each write fails in turn, the disk fills, and the program is killed."""

import gzip
import itertools
import json
import mmap
import shutil
import struct
from dataclasses import replace

import pytest

import demo_model
from demo_phrases import GREETING
from harness import user, wait_until
from protocol_clients import PATHS, answer_in, body_for
from random_model import SHAPES, random_model

ONE_ALLOCATION, ONE_WRITE, FULL_DISK, KILL_AT_WRITE = range(4)
WRITE_FAULTS = [ONE_WRITE, FULL_DISK, KILL_AT_WRITE]
DEMO = ("-m", demo_model.PATH, "-c", 1024, "-t", 2)


class Faults:
    def __init__(self, lagoon, shared):
        self.lagoon, self.shared, self.program = lagoon, shared, lagoon.build / "tests/lagoon_faulty"

    def arm(self, kind, countdown):
        self.shared[:] = struct.pack("ii", kind, countdown)

    def in_turn(self, kind, stride=1):
        """Yields for each N, until the work in the loop no longer gets as far as the Nth call."""
        for nth in itertools.count(
            1, stride * (7 if self.lagoon.sanitized and kind == ONE_ALLOCATION else 1)
        ):
            self.arm(kind, nth)
            yield nth
            if struct.unpack("ii", self.shared)[1] > 0:
                break
        self.arm(ONE_ALLOCATION, 0)
        assert nth > 1, "nothing failed"

    def run(self, kind, *arguments):
        """The output, or None if it failed in the right way."""
        done = self.lagoon.run(*arguments, program=self.program)
        if done.returncode == 0:
            return done.stdout
        if kind == KILL_AT_WRITE:
            assert done.returncode == -9
        else:
            assert done.returncode in (1, 2), done.stderr
            cause = done.stderr.splitlines()[-1]
            assert any(
                word in cause
                for word in (["memory", "thread"] if kind == ONE_ALLOCATION else ["No space left"])
            ), cause
        return None


@pytest.fixture
def faults(lagoon, tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("fault") / "fault"
    path.write_bytes(bytes(8))
    monkeypatch.setenv("LAGOON_FAULT", str(path))
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as shared:
        yield Faults(lagoon, shared)


@pytest.fixture(scope="module")
def floats(folder):
    return random_model(replace(SHAPES["small-s"], layers=2), "f16").write(folder / "floats.gguf")


@pytest.mark.parametrize(
    "command",
    [
        (
            "run",
            *DEMO,
            "-p",
            "Hello",
            "--temp",
            0,
            "--no-cache-disk",
            "-md",
            demo_model.PATH.with_name("demo-dflash.gguf"),
        ),
        ("plan", *DEMO, "--assume", "RAM=4096", "-o", "json"),
    ],
    ids=["run", "plan"],
)
def test_a_command_without_memory_is_right_or_says_so(lagoon, faults, command):
    expected = lagoon.ok(*command).stdout
    for nth in faults.in_turn(ONE_ALLOCATION):
        assert faults.run(ONE_ALLOCATION, *command) in (expected, None), nth


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", PATHS)
def test_a_request_without_memory_is_right_or_says_so(lagoon, faults, path, stream):
    body = body_for(path, "What is the weather in Lisbon?", temperature=0, stream=stream)
    with lagoon.serve(None, *DEMO, "--no-cache-disk", program=faults.program) as server:

        def ask():
            reply = server.send(path, body).getresponse()
            data = reply.read()
            answer = answer_in(data) if reply.status == 200 else None
            assert answer is not None or (reply.status in (200, 500) and b"memory" in data), data
            return answer

        expected = ask()
        assert "Lisbon" in expected
        for nth in faults.in_turn(ONE_ALLOCATION, stride=3 if stream else 1):
            assert ask() in (expected, None), nth
        assert ask() == expected


FIND = {"type": "function", "name": "find", "parameters": {}}
ITEMS = [
    {"type": "additional_tools", "tools": [{"type": "shell"}, {"type": "custom", "name": "note"}]},
    {"type": "agent_message", "author": "/root", "content": "Go"},
    {"type": "shell_call", "call_id": "a", "action": {"commands": ["pwd"]}},
    {"type": "tool_search_call", "call_id": "b", "arguments": {"query": "find"}},
    {
        "type": "tool_search_output",
        "call_id": "b",
        "tools": [{"type": "namespace", "name": "n", "tools": [FIND]}],
    },
    {
        "type": "shell_call_output",
        "call_id": "a",
        "output": [{"stdout": "/", "outcome": {"type": "timeout"}}],
    },
]
BLOCKS = [
    {"type": "tool_reference", "tool_name": "find"},
    {"type": "search_result", "title": "T", "content": "Bake."},
]
AGENTS_BODIES = {
    "/v1/responses": {"input": ITEMS, "max_output_tokens": 1},
    "/v1/messages": {
        "messages": [user([{"type": "tool_result", "is_error": True, "content": BLOCKS}])],
        "tools": [{"type": "bash_20250124", "name": "bash"}, {"name": "find", "defer_loading": True}],
        "max_tokens": 1,
    },
}


@pytest.mark.parametrize("path", AGENTS_BODIES)
def test_without_memory_an_agent_s_prompt_is_whole_or_not_used(lagoon, faults, tmp_path, path):
    data = gzip.compress(json.dumps(AGENTS_BODIES[path]).encode())
    options = ("--no-cache-disk", "-v", "--log-prompts-dir", tmp_path)
    with lagoon.serve(None, *DEMO, *options, program=faults.program) as server:
        assert server.request(path, data, headers={"Content-Encoding": "gzip"})[0] == 200
        for nth in faults.in_turn(ONE_ALLOCATION):
            status, reply = server.request(path, data, headers={"Content-Encoding": "gzip"})
            assert status == 200 or (status == 500 and "memory" in reply["error"]["message"]), nth
    assert len({saved.read_bytes() for saved in tmp_path.glob("*.prompt.txt")}) == 1


@pytest.mark.parametrize("kind", [ONE_ALLOCATION, *WRITE_FAULTS])
def test_a_conversion_is_whole_or_leaves_the_old_file(lagoon, faults, floats, tmp_path, kind):
    out = tmp_path / "é [x].gguf"
    command = ("quantize", floats, out, "--preset", "attn-q8")
    lagoon.ok(*command)
    expected = out.read_bytes()
    for nth in faults.in_turn(kind, stride=5 if kind == ONE_ALLOCATION else 1):
        out.write_bytes(b"older")
        failed = faults.run(kind, *command) is None
        assert out.read_bytes() in ((b"older", expected) if failed else (expected,)), nth
        assert len(list(tmp_path.iterdir())) == 1 + (failed and kind == KILL_AT_WRITE), nth


@pytest.mark.parametrize("kind", WRITE_FAULTS)
def test_a_download_goes_on_after_any_write(lagoon, faults, hub, tmp_path, kind):
    name = next(iter(hub.commits[hub.main]))
    whole = hub.commits[hub.main][name] = bytes(range(256)) * 200
    for nth in faults.in_turn(kind):
        shutil.rmtree(tmp_path / "hf", ignore_errors=True)
        faults.run(kind, "pull", "xs")
        assert all(path.read_bytes() == whole for path in tmp_path.glob("hf/**/*.gguf")), nth
        with open(lagoon.ok("pull", "xs").stdout.strip(), "rb") as file:
            assert file.read() == whole, nth


@pytest.mark.parametrize("kind", WRITE_FAULTS)
def test_the_prompt_cache_survives_any_write(lagoon, faults, tmp_path, kind):
    system = "You are a helpful assistant. " * 20
    command = ("run", *DEMO, "-sys", system, "-p", "Hello", "--temp", 0, "--cache-dir", tmp_path / "cache")
    for nth in faults.in_turn(kind):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        assert faults.run(kind, *command) == GREETING + "\n" or kind == KILL_AT_WRITE, nth
        after = lagoon.ok(*command)
        assert (after.stdout, "damaged" in after.stderr) == (GREETING + "\n", False), nth


@pytest.mark.parametrize("kind", [ONE_WRITE, FULL_DISK])
def test_a_saved_slot_is_whole_or_leaves_the_old_file(lagoon, faults, tmp_path, kind):
    with lagoon.serve(
        None, *DEMO, "--no-cache-disk", "--slot-save-path", tmp_path, program=faults.program
    ) as server:
        server.chat(id_slot=0)
        wait_until(lambda: not server.ok("/slots")[0]["is_processing"])
        server.ok("/slots/0?action=save", {"filename": "slot"})
        expected = (tmp_path / "slot").read_bytes()
        for nth in faults.in_turn(kind):
            (tmp_path / "slot").write_bytes(b"older")
            status, reply = server.request("/slots/0?action=save", {"filename": "slot"})
            assert status == 200 or "No space left" in reply["error"]["message"]
            assert [path.read_bytes() for path in tmp_path.iterdir()] == [
                expected if status == 200 else b"older"
            ], nth
