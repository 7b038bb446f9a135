"""What `make` fetches and installs, on made-up machines whose installers only say that they were run."""

import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"
VENDORS = {"nvidia": "0x10de", "amd": "0x1002", "intel": "0x8086", "console": "0x1a03"}


@pytest.fixture
def run(tmp_path):
    """Runs a tool as an ordinary user with these GPUs and nothing installed. Returns what it started."""
    shutil.copytree(TOOLS, tmp_path / "tools")
    (tmp_path / "bin").mkdir()
    for name in ("cat", "dirname", "grep", "ls", "sort", "uname"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    scripts = {
        name: f"echo {name} $* >>{tmp_path}/log" for name in ("python3", "micromamba", "sudo", "apt-get")
    }
    for name, script in (scripts | {"id": "echo 1000"}).items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    def start(gpus, tool, *arguments, stdin=subprocess.DEVNULL):
        for index, vendor in enumerate(gpus):
            device = tmp_path / f"sys/bus/pci/devices/{index}"
            device.mkdir(parents=True, exist_ok=True)
            (device / "class").write_text("0x030000\n")
            (device / "vendor").write_text(VENDORS[vendor] + "\n")
        (tmp_path / "log").write_text("")
        environment = {"PATH": str(tmp_path / "bin"), "LAGOON_SYSFS": str(tmp_path / "sys")}
        command = [tmp_path / "tools" / tool, *arguments]
        start.done = subprocess.run(command, env=environment, stdin=stdin, capture_output=True, text=True)
        return (tmp_path / "log").read_text()

    return start


@pytest.mark.parametrize(
    ("gpus", "wish", "gets_nvcc", "gets_ggml"),
    [
        ([], "auto", False, False),
        (["console"], "auto", False, False),
        (["intel", "nvidia"], "auto", True, False),
        (["amd"], "auto", False, True),
        ([], "fetch", True, True),
    ],
)
def test_only_what_the_gpu_needs_is_fetched(run, tmp_path, gpus, wish, gets_nvcc, gets_ggml):
    assert ("python3 -m venv" in run(gpus, "find-nvcc", tmp_path / "nvidia", wish)) == gets_nvcc
    assert ("this build has no CUDA kernels" in run.done.stderr) == gets_nvcc  # the download has failed
    assert ("micromamba create" in run(gpus, "find-ggml", wish)) == gets_ggml
    assert run.done.stdout == "none\n"


@pytest.mark.parametrize(("answer", "installs"), [("n\n", False), ("\x04", False), ("\n", True)])
def test_packages_are_named_and_agreed_to_before_sudo(run, answer, installs):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer.encode())
    started = run([], "install-packages", "build", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert "through sudo: build-essential cmake" in run.done.stdout
    assert ("sudo" in started, run.done.returncode == 0) == (installs, installs)
