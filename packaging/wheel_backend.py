"""Wheels that hold an installation of Lagoon, and no Python. pip puts it under the environment's prefix.

As pip's build back end, this builds for the machine at hand. As a program, it wraps a finished installation:

    wheel_backend.py PREFIX PLATFORM_TAG OUT_FOLDER
"""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from wheel.wheelfile import WheelFile

ROOT = Path(__file__).resolve().parents[1]
# A wheel cannot hold links, which a C program needs to find the library.
FOR_C_PROGRAMS = ("lib/liblagoon", "lib/pkgconfig", "include/")


def project() -> tuple[str, str]:
    """Its version and summary."""
    found = re.search(r'project\(lagoon VERSION (\S+) .* "(.*)"\)', (ROOT / "CMakeLists.txt").read_text())
    assert found
    return found[1], found[2]


def is_spare_name(path: Path) -> bool:
    """Of libx.so, libx.so.1 and libx.so.1.2.3, which are one file, programs load only the second."""
    found = re.fullmatch(r"(.*\.so)(\.\d+)?([.\d]*)", path.name)
    if not found or (found[2] and not found[3]):
        return False
    return any(re.fullmatch(r".*\.so\.\d+", name.name) for name in path.parent.glob(f"{found[1]}.*"))


def write_wheel(prefix: Path, platform_tag: str, folder: Path) -> str:
    version, summary = project()
    stem, tag = f"lagoon-{version}", f"py3-none-{platform_tag}"
    with WheelFile(folder / f"{stem}-{tag}.whl", "w") as wheel:
        for path in sorted(path for path in prefix.rglob("*") if path.is_file()):
            inside = path.relative_to(prefix)
            if str(inside).startswith(FOR_C_PROGRAMS) or is_spare_name(path):
                continue
            place = f"scripts/{path.name}" if inside.parts[0] == "bin" else f"data/{inside}"
            wheel.write(str(path), f"{stem}.data/{place}")
        wheel.writestr(
            f"{stem}.dist-info/METADATA",
            f"Metadata-Version: 2.1\nName: lagoon\nVersion: {version}\nSummary: {summary}\nLicense: MIT\n",
        )
        wheel.writestr(
            f"{stem}.dist-info/WHEEL",
            f"Wheel-Version: 1.0\nGenerator: lagoon\nRoot-Is-Purelib: false\nTag: {tag}\n",
        )
    return f"{stem}-{tag}.whl"


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    """pip hides our output, so missing packages are named in an error, and never installed."""
    with tempfile.TemporaryDirectory() as prefix:
        environment = os.environ | {"INSTALL_PACKAGES": "no"}
        subprocess.run(["make", "install", f"PREFIX={prefix}"], cwd=ROOT, env=environment, check=True)
        return write_wheel(Path(prefix), sysconfig.get_platform().replace("-", "_"), Path(wheel_directory))


if __name__ == "__main__":
    print(write_wheel(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])))
