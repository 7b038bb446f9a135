from pathlib import Path

import pytest

from harness import Lagoon
from random_model import SHAPES, random_model


def pytest_addoption(parser):
    parser.addoption("--build", default="build", help="the CMake build folder to test")


@pytest.fixture(scope="session")
def lagoon(request):
    return Lagoon(Path(request.config.getoption("--build")).resolve())


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def small_model(folder):
    return random_model(SHAPES["small-s"], "q4_k_m").write(folder / "small.gguf")


@pytest.fixture(scope="session")
def hollow_xs(folder):
    return random_model(SHAPES["xs"], "q4_k_m", hollow=True).write(folder / "hollow-xs.gguf")
