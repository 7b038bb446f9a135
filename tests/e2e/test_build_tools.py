"""What `make` fetches and installs, on made-up machines whose installers only say that they were run."""

import os
import platform
import pty
import shutil
import subprocess
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"
# Each one's address, vendor and bytes of its own memory.
GPUS = {
    "geforce": ("0000:01:00.0", "0x10de", None),
    "radeon": ("0000:03:00.0", "0x1002", 16 << 30),
    "in a ryzen": ("0000:0e:00.0", "0x1002", 512 << 20),
    "arc": ("0000:04:00.0", "0x8086", None),
    "in an intel": ("0000:00:02.0", "0x8086", None),
    "console": ("0000:02:00.0", "0x1a03", None),
}


@pytest.fixture
def run(tmp_path):
    """Runs a tool as an ordinary user with these GPUs and nothing installed. Returns what it started."""
    shutil.copytree(TOOLS, tmp_path / "tools")
    (tmp_path / "bin").mkdir()
    for name in ("cat", "cut", "dirname", "grep", "ls", "uname"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))

    def fake(path, script):
        (tmp_path / path).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / path).chmod(0o755)

    for path in ("bin/python3", "bin/sudo", "bin/apt-get", "tools/fetch-ggml"):
        fake(path, f"echo {Path(path).name} $* >>{tmp_path}/log")
    fake("bin/id", "echo 1000")

    def start(gpus, tool, *arguments, stdin=subprocess.DEVNULL, nvidia_smi=None, glibc="2.39"):
        for address, vendor, memory in map(GPUS.get, gpus):
            device = tmp_path / "sys/bus/pci/devices" / address
            device.mkdir(parents=True, exist_ok=True)
            (device / "class").write_text("0x030000\n")
            (device / "vendor").write_text(f"{vendor}\n")
            if memory:
                (device / "mem_info_vram_total").write_text(f"{memory}\n")
        if nvidia_smi:
            fake("bin/nvidia-smi", f"echo {nvidia_smi}")
        fake("bin/getconf", f"echo glibc {glibc}")
        (tmp_path / "log").write_text("")
        environment = {"PATH": str(tmp_path / "bin"), "LAGOON_SYSFS": str(tmp_path / "sys")}
        command = [tmp_path / "tools" / tool, *arguments]
        start.done = subprocess.run(command, env=environment, stdin=stdin, capture_output=True, text=True)
        return (tmp_path / "log").read_text()

    return start


@pytest.mark.parametrize(
    ("gpus", "nvidia_smi", "wish", "gets_nvcc", "gets_ggml"),
    [
        ([], None, "auto", False, False),
        (["console"], None, "auto", False, False),
        (["in an intel", "geforce"], "580.65.06, 8.9", "auto", True, False),
        (["in a ryzen", "geforce"], None, "auto", True, False),
        ([], "591.44, 12.0", "auto", True, False),  # WSL
        (["geforce"], "570.86.15, 8.6", "auto", True, True),
        (["geforce"], "580.65.06, 6.1", "auto", True, True),
        (["radeon", "geforce"], None, "auto", True, True),
        (["arc", "geforce"], None, "auto", True, True),
        (["in a ryzen"], None, "auto", False, True),
        ([], None, "fetch", True, True),
    ],
)
def test_only_what_the_gpu_needs_is_fetched(run, tmp_path, gpus, nvidia_smi, wish, gets_nvcc, gets_ggml):
    started = run(gpus, "find-nvcc", tmp_path / "nvidia", wish, nvidia_smi=nvidia_smi)
    assert ("python3 -m venv" in started) == gets_nvcc
    assert ("this build has no CUDA kernels" in run.done.stderr) == gets_nvcc  # the download has failed
    assert ("fetch-ggml" in run(gpus, "find-ggml", wish)) == gets_ggml
    assert run.done.stdout == "none\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Arm has only Debian's")
@pytest.mark.parametrize(("glibc", "source"), [("2.36", "conda-forge"), ("2.38", "debian amd64")])
def test_the_ggml_is_the_newest_that_can_run(run, glibc, source):
    assert run(["radeon"], "find-ggml", "auto", glibc=glibc).endswith(f"deps/ggml {source}\n")


@pytest.mark.parametrize(("wish", "chosen"), [("auto", ""), ("fetch", "deps/ggml")])
def test_the_system_s_ggml_is_taken_unless_one_is_to_be_fetched(run, tmp_path, wish, chosen):
    (tmp_path / "deps/ggml/include").mkdir(parents=True)
    (tmp_path / "deps/ggml/include/ggml.h").touch()
    (tmp_path / "bin/cc").write_text("#!/bin/sh\necho ggml_argsort_top_k\n")
    (tmp_path / "bin/cc").chmod(0o755)
    run(["radeon"], "find-ggml", wish)
    assert run.done.stdout.strip().removeprefix(f"{tmp_path}/") == chosen


@pytest.mark.parametrize(("answer", "installs"), [("n\n", False), ("\x04", False), ("\n", True)])
def test_packages_are_named_and_agreed_to_before_sudo(run, answer, installs):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer.encode())
    started = run([], "install-packages", "build", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert "through sudo: build-essential cmake" in run.done.stdout
    assert ("sudo" in started, run.done.returncode == 0) == (installs, installs)


@pytest.mark.parametrize(
    ("choice", "configures"), [([], False), (["GGML=none"], True), (["NVCC=none"], True)]
)
def test_install_configures_again_only_for_a_new_choice(tmp_path, choice, configures):
    shutil.copy(TOOLS.parent / "Makefile", tmp_path)
    (tmp_path / "build").mkdir()
    (tmp_path / "build/lagoon").touch()
    command = ["make", "--dry-run", "install", *choice]
    steps = subprocess.check_output(command, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, text=True)
    assert ("cmake -S" in steps) == configures
