"""What `make package` wrote, and a git URL: each is installed outside the checkout, and answers a request."""

import platform
import re
import subprocess
import venv
from pathlib import Path

import pytest

from demo_phrases import GREETING

ROOT = Path(__file__).parents[2]
PACKAGES = ROOT / "build-packages"
DEBIAN_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}
C_LIBRARY = re.compile(r"(linux-vdso|lib(c|m|dl|pthread|rt|resolv))\.so|.*ld-linux")
HERE = platform.machine()


def output(*command):
    return subprocess.check_output([str(word) for word in command], text=True)


def package(processor, suffix):
    (found,) = PACKAGES.glob(f"lagoon-*{processor}{suffix}")
    assert found.stat().st_size < 40e6
    return found


def check_answers(lagoon, program):
    assert re.search(r"cuda: .* sm_75 .* sm_121", lagoon.ok("--version", program=program).stdout)
    with lagoon.serve(None, "--demo", "-c", 512, program=program) as server:
        assert server.chat(temperature=0)["choices"][0]["message"]["content"] == GREETING


def on_debian_11(processor, program):
    """The emulator and options that run it with that release's C library."""
    sysroot = PACKAGES / f"{DEBIAN_NAMES[processor]}-sysroot"
    return [f"qemu-{processor}", "-L", sysroot, program]


def as_script(command, folder):
    script = folder / "emulated"
    script.write_text(f'#!/bin/sh\nexec {" ".join(map(str, command))} "$@"\n')
    script.chmod(0o755)
    return script


@pytest.mark.parametrize("processor", DEBIAN_NAMES)
def test_the_tarball_needs_only_an_old_c_library(lagoon, tmp_path, processor):
    output("tar", "-xzf", package(processor, ".tar.gz"), "-C", tmp_path, "--strip-components=1")
    emulator, *rest = on_debian_11(processor, tmp_path / "bin/lagoon")
    loaded = [
        line.split() for line in output(emulator, "-E", "LD_TRACE_LOADED_OBJECTS=1", *rest).splitlines()
    ]
    others = [words[2] for words in loaded if not C_LIBRARY.match(words[0])]
    assert others
    assert [path for path in others if not path.startswith(str(tmp_path))] == []
    check_answers(lagoon, as_script([emulator, *rest], tmp_path))
    if processor == HERE:
        check_answers(lagoon, tmp_path / "bin/lagoon")


@pytest.mark.parametrize("processor", DEBIAN_NAMES)
def test_the_deb_runs_on_the_system_s_libraries(lagoon, tmp_path, processor):
    deb = package(processor, ".deb")
    assert output("dpkg-deb", "--field", deb, "Architecture").strip() == DEBIAN_NAMES[processor]
    output("dpkg-deb", "--extract", deb, tmp_path)
    program = tmp_path / "usr/bin/lagoon"
    assert not (tmp_path / "usr/lib/lagoon").exists()
    if processor == HERE:
        assert "Inst lagoon" in output("apt-get", "install", "--simulate", deb)
    check_answers(
        lagoon, program if processor == HERE else as_script(on_debian_11(processor, program), tmp_path)
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_gives_the_command(lagoon, tmp_path, monkeypatch, source):
    monkeypatch.setenv("NVCC", "fetch")  # as on a machine with a card
    venv.create(tmp_path, with_pip=True)
    output(
        tmp_path / "bin/pip", "install", package(HERE, ".whl") if source == "wheel" else f"git+file://{ROOT}"
    )
    check_answers(lagoon, tmp_path / "bin/lagoon")
