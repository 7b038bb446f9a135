"""What `make package` wrote, and a git URL: each is installed outside the checkout, and answers a request."""

import platform
import re
import subprocess
import venv
from pathlib import Path

import pytest

from demo_phrases import GREETING
from golden_cases import CASES
from harness import assert_close, use_software_vulkan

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
    assert {path.name[:7] for path in (tmp_path / "usr/lib/lagoon").iterdir()} == {"libggml", "LICENSE"}
    if processor == HERE:
        assert "Inst lagoon" in output("apt-get", "install", "--simulate", deb)
    check_answers(
        lagoon, program if processor == HERE else as_script(on_debian_11(processor, program), tmp_path)
    )


@pytest.fixture(params=[".tar.gz", ".deb", ".whl"])
def installed(request, tmp_path):
    """The program from each package."""
    file = package(HERE, request.param)
    if request.param == ".tar.gz":
        output("tar", "-xzf", file, "-C", tmp_path, "--strip-components=1")
    elif request.param == ".deb":
        output("dpkg-deb", "--extract", file, tmp_path)
    else:
        venv.create(tmp_path, with_pip=True)
        output(tmp_path / "bin/pip", "install", file)
    return tmp_path / ("usr/bin/lagoon" if request.param == ".deb" else "bin/lagoon")


def test_vulkan_runs_on_a_recent_c_library(lagoon, installed, model_of, tmp_path, monkeypatch):
    use_software_vulkan(monkeypatch)
    recent = tmp_path / "debian-13"  # its C library, without the ggml that is beside it
    recent.mkdir()
    for library in (ROOT / "deps/latest-ggml/lib").iterdir():
        if "ggml" not in library.name:
            (recent / library.name).symlink_to(library)
    program = as_script([next(recent.glob("ld-linux*")), "--library-path", recent, installed], tmp_path)
    name = "s-q4_k_m-loud"
    assert_close(
        lagoon.logits(model_of(name), CASES[name].tokens(), "-dev", "Vulkan0", program=program), name
    )


def test_an_old_system_is_told_why_its_gpu_is_not_used(lagoon, tmp_path, monkeypatch):
    output("tar", "-xzf", package(HERE, ".tar.gz"), "-C", tmp_path, "--strip-components=1")
    device = tmp_path / "sys/bus/pci/devices/0000:03:00.0"
    device.mkdir(parents=True)
    (device / "class").write_text("0x030000\n")
    (device / "vendor").write_text("0x1002\n")
    monkeypatch.setenv("LAGOON_SYSFS", str(tmp_path / "sys"))
    monkeypatch.delenv("LLAMA_ARG_DEVICE")
    program = as_script(on_debian_11(HERE, tmp_path / "bin/lagoon"), tmp_path)
    done = lagoon.ok("run", "--demo", "-p", "Hello", "--temp", 0, program=program)
    assert done.stdout == GREETING + "\n"
    assert re.search("AMD GPU at 0000:03:00.0 is not used: ggml does not load.*make GGML=fetch", done.stderr)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_gives_the_command(lagoon, tmp_path, monkeypatch, source):
    monkeypatch.setenv("NVCC", "fetch")  # as on a machine with a card
    venv.create(tmp_path, with_pip=True)
    output(
        tmp_path / "bin/pip", "install", package(HERE, ".whl") if source == "wheel" else f"git+file://{ROOT}"
    )
    check_answers(lagoon, tmp_path / "bin/lagoon")
