"""An installation, which must work where it is put and without the build."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from demo_phrases import GREETING
from harness import HELLO

ROOT = Path(__file__).parent.parent.parent


def output(*command, **options):
    return subprocess.check_output([str(word) for word in command], text=True, **options)


def check_program(lagoon, prefix):
    assert (
        lagoon.ok("run", "--demo", "-p", "Hello", "--temp", 0, program=prefix / "bin/lagoon").stdout
        == GREETING + "\n"
    )
    for binary in ("bin/lagoon", "lib/liblagoon.so"):
        assert str(ROOT) not in output("ldd", prefix / binary) + output("readelf", "-d", prefix / binary)


@pytest.fixture(scope="module")
def prefix(lagoon, tmp_path_factory):
    if lagoon.sanitized:
        pytest.skip("a sanitized library needs a sanitized program")
    folder = tmp_path_factory.mktemp("installed")
    output("cmake", "--install", lagoon.build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_an_installation_can_be_moved(lagoon, prefix):
    check_program(lagoon, prefix)


def test_the_example_builds_against_it(prefix, tmp_path):
    flags = output(
        "pkg-config",
        "--cflags",
        "--libs",
        "lagoon",
        env=os.environ | {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"},
    )
    output(
        "cc",
        prefix / "share/doc/lagoon/examples/chat.c",
        *flags.split(),
        f"-Wl,-rpath,{prefix}/lib",
        "-o",
        tmp_path / "chat",
    )
    request = json.dumps({"messages": HELLO, "temperature": 0})
    assert output(tmp_path / "chat", prefix / "share/lagoon/demo.gguf", request) == GREETING + "\n"


def test_the_manual_has_each_option_as_an_entry(prefix):
    manual = (prefix / "share/man/man1/lagoon.1").read_text().replace("\\-", "-")
    assert ".SS quantize\n" in manual
    assert ".TP\n\\fB-c, --ctx-size\\fR N\n\\&context in tokens" in manual
    assert "\n " not in manual


@pytest.mark.parametrize(
    ("words", "expected"), [("qu", "quantize"), ("serve --ctx-s", "--ctx-size"), ("run -m mod", "")]
)
def test_completion(prefix, words, expected):
    script = (
        f'. "$1"; COMP_WORDS=(lagoon {words}); COMP_CWORD={len(words.split())}; _lagoon "$2"; echo $COMPREPLY'
    )
    completion = prefix / "share/bash-completion/completions/lagoon"
    assert output("bash", "-c", script, "-", completion, prefix / "bin/lagoon").strip() == expected
