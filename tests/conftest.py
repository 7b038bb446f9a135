from pathlib import Path

import numpy as np
import pytest

from emulated_card import card, tiny_model  # noqa: F401
from golden_cases import ALL_CASES, FOLDER, fingerprint
from harness import Lagoon
from mock_hub import hub  # noqa: F401
from nvfp4_case import nvfp4  # noqa: F401
from random_model import SHAPES, random_model


def pytest_addoption(parser):
    parser.addoption("--build", default="build", help="the CMake build folder to test")


@pytest.fixture(scope="session")
def lagoon(request):
    return Lagoon(Path(request.config.getoption("--build")).resolve())


@pytest.fixture
def release_build(lagoon):
    """For tests whose time is nearly all arithmetic, in kernels that shorter tests also run."""
    if lagoon.sanitized:
        pytest.skip("it runs in the release build")


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def small_model(folder):
    return random_model(SHAPES["small-s"], "q4_k_m").write(folder / "small.gguf")


@pytest.fixture(scope="session")
def demo(lagoon):
    with lagoon.serve(None, "--demo", "--metrics", "--no-cache-disk") as running:
        yield running


@pytest.fixture(scope="session")
def hollow_xs(folder):
    return random_model(SHAPES["xs"], "q4_k_m", hollow=True).write(folder / "hollow-xs.gguf")


@pytest.fixture(scope="session")
def model_of(folder):
    def make(name):
        path = folder / f"{name}.gguf"
        if not path.exists():
            model = ALL_CASES[name].model()
            stored = np.load(FOLDER / f"{name}.npz")["fingerprint"]
            assert fingerprint(model) == stored, "run tools/golden_logits.py"
            model.write(path)
        return path

    return make


@pytest.fixture(scope="session", autouse=True)
def _no_gpu_unless_asked(tmp_path_factory):
    """The tests compare bits, which only the CPU promises. Nor may they touch the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLAMA_ARG_DEVICE", "none")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
