"""The command line: options, run, bench and logits."""

import json
import os

import pexpect
import pytest

from harness import TIMEOUT, scripted_model

GREETING = ["<think>", "Hm.", "</think>", "Hello", " \x1b[2Jthere", "</assistant>"]


@pytest.fixture(scope="module")
def greeter(folder):
    return scripted_model(folder / "greeter.gguf", GREETING)


@pytest.mark.parametrize("command", ["serve", "run", "bench", "logits"])
def test_help(lagoon, command):
    text = lagoon.ok(command, "--help").stdout
    assert f"Usage: lagoon {command} -m FILE" in text
    assert ("--port" in text) == (command == "serve")
    assert command in lagoon.ok("--help").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("dance", "unknown command 'dance'"),
        ("run", "name a model with -m"),
        ("serve model.gguf", "name the model with -m"),
        ("run --demo Hello", "give a prompt with -p"),
        ("plan --demo --tempp 1", "did you mean --temp?"),
        ("bench --url http://127.0.0.1:1 --kv-types f16", "do not apply"),
        ("perplexity --demo -f /dev/null -c 3", "-c must be at least 4"),
        ("serve -m", "-m needs a value"),
        ("serve -m x --frobnicate", "unknown option '--frobnicate'"),
        ("serve -m x --port 99999", "--port: '99999' is not a whole number from 0 to 65535"),
        ("serve -m x --ctx-size=4k", "--ctx-size: '4k' is not a whole number"),
        ("serve -m x --no-mmap=1", "does not take the value"),
        ("serve -m x -ctk q6_0", "not one of f16|q8_0|q4_0"),
        ("serve -m x --chat-template chatml", "choose v4, v5, v8 or v8-preserve"),
        ("run -m x --temp nan", "--temp: 'nan' is not a number"),
        ("run -m x --kernels mmx", "no kernels named 'mmx'"),
        ("bench -m x -p 1,,2", "-p: '' is not a whole number"),
        ("logits -m x", "needs both --tokens"),
    ],
)
def test_bad_arguments(lagoon, arguments, cause):
    assert cause in lagoon.refusal(*arguments.split())


def test_llama_cpp_spellings(lagoon, greeter):
    arguments = "-fa -ngl -1 --jinja -fa on -t -1 -c 0 -b 4096 --top-k=5 --reasoning-format deepseek -p -x"
    done = lagoon.ok(
        "run", "-m", greeter, *arguments.split(), env=os.environ | {"LAGOON_KERNELS": "portable"}
    )
    assert "--jinja: accepted" in done.stderr
    assert "portable kernels" in done.stderr


def test_one_answer(lagoon, greeter):
    done = lagoon.ok("run", "-m", greeter, "-p", "Hi")
    assert (done.stdout, "Hm." in done.stderr) == ("Hello \x1b[2Jthere\n", True)
    assert lagoon.ok("run", "-m", greeter, "-p", "Hi", "-rea", "off", "-n", 1).stdout == "Hello\n"
    assert (
        "still thinking" in lagoon.ok("run", "-m", greeter, "-p", "Hi", "-n", 1, "--no-guard", "all").stderr
    )
    assert "guards: short-reply" in lagoon.ok("run", "-m", greeter, "-p", "Hi", "-n", 1).stderr


def test_prompts_give_the_same_answer_however_they_were_saved(lagoon, small_model, tmp_path):
    def answer(*arguments, **options):
        return lagoon.ok(
            "run", "-m", small_model, "-s", 1, "-n", 12, "-rea", "off", *arguments, **options
        ).stdout

    saved = tmp_path / "prompt.txt"
    saved.write_bytes("\ufeffé\r\nb\r\n".encode())
    assert answer("-f", saved) == answer("-p", "é\nb") != answer("-p", "é\nc")
    assert answer(input=saved.read_bytes()) == answer(input="é\nb".encode())
    assert answer(input=b"a\n/clear\na\n/exit\nb\n") == answer("-p", "a") * 2 != answer(input=b"a\na\n")
    saved.write_bytes("é".encode("utf-16"))
    assert f"{saved}: not UTF-8" in lagoon.refusal("run", "-m", small_model, "-f", saved)


def chat_in_terminal(lagoon, model, *arguments):
    command = [str(word) for word in ("run", "-m", model, *arguments)]
    environment = os.environ | {"TERM": "xterm"}
    terminal = pexpect.spawn(str(lagoon.program), command, env=environment, encoding="utf-8", timeout=TIMEOUT)
    terminal.expect_exact("> ")
    return terminal


def test_the_terminal_edits_lines_and_shows_only_text(lagoon, greeter):
    terminal = chat_in_terminal(lagoon, greeter)
    terminal.sendline("Hi")
    terminal.expect_exact("Hello [2Jthere")
    terminal.expect_exact("> ")
    terminal.sendline("exitx\x7f\x01/")  # backspace, then to the start of the line
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0


def test_ctrl_c_stops_the_answer_and_not_the_chat(lagoon, tmp_path):
    model = scripted_model(tmp_path / "m.gguf", ["<think>", "</think>", "la", " la", "</think>"])
    terminal = chat_in_terminal(lagoon, model, "--rope-scale", 4096, "-c", 200000, "--no-guard", "repetition")
    for _ in range(2):
        terminal.sendline("Sing")
        terminal.expect_exact("la la")
        terminal.sendintr()
        terminal.expect_exact("[interrupted;")
        terminal.expect_exact("> ")
    terminal.send("abandoned")
    terminal.expect_exact("abandoned")
    terminal.sendintr()
    terminal.expect_exact("> ")
    terminal.sendeof()
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0


def test_bench(lagoon, small_model):
    arguments = ("bench", "-m", small_model, "-p", "8,300", "-n", 4, "-d", "0,70", "-r", 2, "-t", 3)
    results = json.loads(lagoon.ok(*arguments, "-o", "json").stdout)
    tests = [(8, 0, 0), (300, 0, 0), (0, 4, 0), (8, 0, 70), (300, 0, 70), (0, 4, 70)]
    assert [(r["n_prompt"], r["n_gen"], r["n_depth"]) for r in results] == tests
    for result in results:
        assert result["avg_ts"] == pytest.approx(sum(result["samples_ts"]) / 2)
        assert result["n_threads"] == 3
    assert "| tg4 " in lagoon.ok("bench", "-m", small_model, "-p", 0, "-n", 4).stdout


def test_token_files(lagoon, small_model, tmp_path):
    given, out = tmp_path / "tokens.txt", tmp_path / "out.f32"
    arguments = ("logits", "-m", small_model, "--tokens", given, "--out")
    given.write_bytes(b"\xef\xbb\xbf5\r\n 6\t7\r\n\r\n")
    lagoon.ok(*arguments, out)
    assert out.read_bytes() == lagoon.logits(small_model, [5, 6, 7]).tobytes()
    assert "would overwrite an input" in lagoon.refusal(*arguments, small_model)
    assert "/dev/full: No space left" in lagoon.refusal(*arguments, "/dev/full")
    for text, cause in [
        ("", "no token ids"),
        ("5 6x", "item 2"),
        ("-1", "item 1"),
        ("400", "outside the vocabulary"),
    ]:
        given.write_text(text)
        assert cause in lagoon.refusal(*arguments, out)
    assert out.stat().st_size == 3 * 400 * 4
