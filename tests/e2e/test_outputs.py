"""No output destroys a file, and a model that changes under a server is noticed."""

import json
import os
import shutil
import stat
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

import demo_model
from harness import HELLO, scripted_model, wait_until
from random_model import SHAPES, random_model

BENCH = ["bench", "-m", "weights.bin", "-p", 1, "-n", 0, "-r", 1]
# Each ends with the place for an output's path. The second item is an input that is not a model.
WRITERS = {
    "bench": ([*BENCH, "--weights", "input", "--out"], "input"),
    "chart": ([*BENCH, "--weights", "input", "--chart"], "input"),
    "eval": (["eval", "--import-tau2", "input", "--out"], "input"),
    "suite": (["eval", "--url", "http://127.0.0.1:1", "--suite", "input", "--out"], "input"),
    "logits": (["logits", "-m", "weights.bin", "--tokens", "ids", "--out"], "ids"),
    "quantize": (["quantize", "--preset", "q8_0", "weights.bin"], "weights.bin"),
}


@pytest.fixture(scope="module")
def floats(folder):
    return random_model(replace(SHAPES["small-s"], layers=2), "f16").write(folder / "two-layers.gguf")


@pytest.fixture
def here(floats, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(floats, "weights.bin")
    shutil.copy(demo_model.PATH, "another.json")
    (tmp_path / "input").write_text(json.dumps({"simulations": [{"task_id": "1"}]}))
    (tmp_path / "ids").write_text("5 6")
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "link").symlink_to("notes")
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "folder").mkdir()
    os.mkfifo("pipe")
    return tmp_path


def survey(folder):
    facts = {path.name: path.lstat() for path in folder.iterdir()}
    return {name: (one.st_ino, one.st_mode, one.st_size, one.st_mtime_ns) for name, one in facts.items()}


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_no_input_no_model_and_only_a_regular_file(lagoon, here, name):
    command, given = WRITERS[name]
    os.link(given, "second name")
    before = survey(here)
    for out, cause in [
        (given, "input"),
        (f"folder/../{given}", "input"),
        ("second name", "input"),
        ("weights.bin", "the output would"),
        ("another.json", "a model"),
        ("link", "a symbolic link"),
        ("dangling", "a symbolic link"),
        ("folder", "a folder"),
        ("pipe", "nothing reads from it" if name == "logits" else "a pipe"),
    ]:
        done = lagoon.run(*command, out)
        assert (survey(here), done.returncode) == (before, 1), out
        assert cause in done.stderr.splitlines()[-1]
    if name != "suite":
        lagoon.ok(*command, "notes")
        assert (here / "notes").read_bytes() != b"mine"


def test_two_outputs_of_one_command_do_not_replace_each_other(lagoon, here):
    assert "would overwrite the chart" in lagoon.refusal(*BENCH, "--out", "x", "--chart", "folder/../x")


def test_a_log_is_added_to_no_input_and_no_model(lagoon, here):
    before = survey(here)
    for log in ("weights.bin", "another.json", "ids"):
        assert "would overwrite" in lagoon.refusal("run", "--log-file", log, "-m", "weights.bin", "-f", "ids")
    assert survey(here) == before


def test_a_slot_is_saved_over_no_input_no_model_and_only_a_regular_file(lagoon, here):
    with lagoon.serve("weights.bin", "--slot-save-path", ".", "--log-file", "log") as server:
        for name in ("weights.bin", "another.json", "log", "link", "pipe", "folder"):
            status, reply = server.request("/slots/0?action=save", {"filename": name})
            assert (status, "the output would" in reply["error"]["message"]) == (400, True)
        status, reply = server.request("/slots/0?action=restore", {"filename": "pipe"})
        assert (status, "not a slot" in reply["error"]["message"]) == (400, True)
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


def overwrite(path):
    """In the middle, with the size and the time as they were."""
    times = path.stat()
    with path.open("r+b") as file:
        file.seek(times.st_size // 2)
        file.write(b"\1" * 4096)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def truncate(path):
    os.truncate(path, 4096)


def assert_red(server, path):
    status, reply = server.request("/health")
    assert (status, f"{path}: the file was changed" in reply["error"]["message"]) == (503, True)
    server.wait_for_log("lagoon: .* the file was changed")
    server.process.wait()


@pytest.mark.parametrize(("change", "file"), [(overwrite, "demo.gguf"), (truncate, "demo-dflash.gguf")])
def test_a_file_that_changes_under_an_idle_server(lagoon, tmp_path, change, file):
    model, draft = (
        shutil.copy(demo_model.PATH.with_name(n), tmp_path) for n in ("demo.gguf", "demo-dflash.gguf")
    )
    with lagoon.serve(model, "-md", draft, expected_status=1) as server:
        server.chat()
        change(tmp_path / file)
        assert server.request("/v1/chat/completions", {"messages": HELLO})[0] == 503
        assert_red(server, tmp_path / file)


def test_a_model_that_is_cut_short_during_a_reply(lagoon, tmp_path):
    model = scripted_model(tmp_path / "endless.gguf", ["<think>", "</think>", "la", " la", "</think>"])
    with lagoon.serve(model, "--rope-scale", 4096, "-c", 200000, expected_status=1) as server:
        body = {"messages": HELLO, "stream": True, "guards": False}
        with closing(server.send("/v1/chat/completions", body)) as connection:
            stream = connection.getresponse()
            while b'"content": "la' not in stream.readline():
                pass
            truncate(model)
            *events, last = [json.loads(line[6:]) for line in stream if line.startswith(b"data: {")]
        assert "the file was changed" in last["error"]["message"]
        said = "".join(event["choices"][0]["delta"].get("content") or "" for event in events)
        assert said.replace("la", "").replace("</think>", "").strip() == ""
        assert_red(server, model)


def test_a_model_that_is_cut_short_under_the_pool_s_threads(lagoon, here):
    """A prompt keeps all of them reading weights, and the first to find them gone takes the fault."""
    (here / "ids").write_text("70 " * 60000)
    command = [lagoon.program, "logits", "-m", "cut.gguf", "--tokens", "ids", "--out", "out", "-t", "8"]
    for _ in range(5):
        shutil.copy("weights.bin", "cut.gguf")
        with subprocess.Popen(
            [*command, "-ub", "128", "--rope-scale", "512"], stderr=subprocess.PIPE, text=True
        ) as process:
            wait_until(lambda: any(path.stat().st_size for path in here.glob("out*")))
            truncate("cut.gguf")
            said = process.stderr.read()
        assert (process.returncode, "the file was changed" in said, list(here.glob("out*"))) == (1, True, [])


def test_a_model_can_be_linked_renamed_or_replaced_by_renaming(lagoon, floats, tmp_path):
    model = tmp_path / "model.gguf"
    shutil.copy(demo_model.PATH, model)
    with lagoon.serve(model, "--temp", 0) as server:
        before = server.chat()["choices"]
        os.link(model, tmp_path / "link")
        model.chmod(0o400)
        os.rename(shutil.copy(floats, tmp_path / "new"), model)
        os.unlink(tmp_path / "link")
        assert server.chat(cache_prompt=False)["choices"] == before


def test_serve_logs_the_notes_that_inspect_has(lagoon, tmp_path):
    weights = random_model(replace(SHAPES["small-s"], layers=2), "q8_0")
    weights.keys["laguna.rope.scaling.factor"] = 128.0
    model = weights.write(tmp_path / "far.gguf")
    notes = json.loads(lagoon.ok("inspect", model, "-o", "json").stdout)["warnings"]
    assert any("YaRN factor is 128" in note for note in notes)
    with lagoon.serve(model) as server:
        assert all(note in "".join(server.log) for note in notes)
    with lagoon.serve(model, "--rope-scale", 32) as server:
        assert "YaRN factor is" not in "".join(server.log)
