"""The GPU stage: on ggml's Vulkan back end over Mesa's software driver, on its CPU device, and over RPC.

The slow tests run on the latest ggml, and the others on the one that the program was built with.
"""

import json
import re
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import pytest

from golden_cases import CASES
from harness import HELLO, TIMEOUT, assert_close, use_software_vulkan
from nvfp4_case import PLACEMENTS
from random_model import SHAPES, random_model


@pytest.fixture(autouse=True)
def _choose_ggml(lagoon, request, monkeypatch):
    if not lagoon.ggml:
        pytest.skip("this build has no ggml")
    if lagoon.sanitized:  # drivers keep memory until the process ends
        monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    if request.node.get_closest_marker("slow"):
        monkeypatch.setattr(lagoon, "program", lagoon.build / "tests/lagoon-latest-ggml")


@pytest.fixture
def vulkan(monkeypatch):
    use_software_vulkan(monkeypatch)
    return "Vulkan0"


@pytest.fixture(params=[pytest.param("Vulkan0", marks=pytest.mark.slow), "CPU"])
def device(request):
    return request.getfixturevalue("vulkan") if request.param == "Vulkan0" else "CPU"


def check(lagoon, model_of, name, *arguments, limit=None):
    """Returns what the plan gave each device to do."""
    common = ("-m", model_of(name), "-c", CASES[name].length, *arguments)
    assert_close(lagoon.logits(model_of(name), CASES[name].tokens(), *arguments), name, limit)
    return [entry["runs"] for entry in json.loads(lagoon.ok("plan", *common, "-o", "json").stdout)["devices"]]


@pytest.mark.parametrize("rows", [1, 37, 512])
def test_all_layers(lagoon, model_of, device, rows):
    assert check(lagoon, model_of, "s-f32", "-dev", device, "-ub", rows) == ["layers 0-4, head", "embedding"]


@pytest.mark.slow
def test_vulkan_in_the_build_s_own_ggml(lagoon, model_of, vulkan, monkeypatch):
    monkeypatch.setattr(lagoon, "program", lagoon.build / "lagoon")
    check(lagoon, model_of, "s-f32", "-dev", vulkan, "-ub", 37)


@pytest.mark.slow
def test_plug_ins_in_the_current_folder_are_not_run(lagoon, tmp_path):
    source = "#include <stdlib.h>\n__attribute__((constructor)) void start(void) { _Exit(99); }"
    plug_in = tmp_path / "libggml-cuda-planted.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", plug_in], input=source, text=True, check=True)
    assert "CPU: " in lagoon.ok("--list-devices", cwd=tmp_path).stdout


@pytest.mark.parametrize("name", ["s-q4_k_m-loud", "s-f16-loud"])
def test_activations_past_the_f16_range(lagoon, model_of, device, name):
    check(lagoon, model_of, name, "-dev", device)


@pytest.mark.parametrize("name", ["s-q4_k_m-loud", "s-q8_0-loud"])
@pytest.mark.slow
def test_one_row_needs_no_rescaling(lagoon, model_of, name):
    check(lagoon, model_of, name, "-dev", "CPU", "-ub", 1)


@pytest.mark.parametrize(
    "name", ["s-motley", "s-bf16", "xs-f32", "m-f32", "s-f32-yarn128", "s-f32-long", "narrow-q8_0"]
)
def test_other_models(lagoon, model_of, name):
    check(lagoon, model_of, name, "-dev", "CPU")


@pytest.mark.parametrize(
    ("layers", "runs"),
    [(3, ["layers 3-4, head", "embedding, layers 0-2"]), (1, ["head", "embedding, layers 0-4"])],
)
def test_some_layers(lagoon, model_of, device, layers, runs):
    assert check(lagoon, model_of, "s-f32", "-dev", device, "-ngl", layers, "-ub", 37) == runs


@pytest.mark.parametrize(
    ("option", "layers"),
    [
        (["--cpu-moe"], 4),
        (["-ncmoe", 3], 2),
        (["-ot", r"blk\.[24]\..*exps=CPU"], 2),
        (["--cpu-moe", "--no-mmap"], 4),
    ],
)
def test_experts_on_the_host(lagoon, model_of, device, option, layers):
    runs = check(
        lagoon,
        model_of,
        "s-f32",
        "-dev",
        device,
        *option,
        "--moe-cache-mib",
        0,
        "-ub",
        37,
        "--moe-stream-rows",
        99,
    )
    assert runs == [
        f"layers 0-4, head, {layers} layers' experts in RAM",
        f"embedding, experts of {layers} layers",
    ]


@pytest.mark.parametrize(
    "steps", [["-ub", 1], ["-ub", 37, "--moe-stream-rows", 99], ["-ub", 37, "--moe-stream-rows", 20]]
)
def test_cached_experts_under_eviction(lagoon, model_of, device, steps):
    runs = check(lagoon, model_of, "s-f32", "-dev", device, "--cpu-moe", "--moe-cache-mib", 13, *steps)
    served, refills = re.search(
        r"cache served ([\d.]+)% of 2400 choices, after (\d+) refills", lagoon.log
    ).groups()
    assert "4 of 8 cached" in runs[0]
    assert 50 < float(served) < 90
    assert int(refills) >= 3


@pytest.mark.parametrize("name", ["s-f32", "s-q4_k_m-loud"])
def test_streamed_experts(lagoon, model_of, device, name):
    runs = check(
        lagoon, model_of, name, "-dev", device, "--cpu-moe", "--moe-cache-mib", 0, "--moe-stream-rows", 64
    )
    assert "streamed from 64 rows" in runs[0]


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_nvfp4_and_fused_experts(lagoon, nvfp4, placement):
    nvfp4.check_placed(lagoon, placement, "-dev", "CPU")


@pytest.mark.slow
def test_nvfp4_and_fused_experts_on_vulkan(lagoon, nvfp4, vulkan):
    nvfp4.check_placed(lagoon, "streamed", "-dev", vulkan)


def test_quantized_kv_is_attended_a_head_at_a_time(lagoon, model_of, device):
    check(lagoon, model_of, "s-f32", "-dev", device, "-ctk", "q8_0", "-ctv", "q8_0", limit=2e-2)
    shape = replace(SHAPES["small-s"], layers=2)
    model = random_model(shape, "f32").write(model_of("s-f32").with_name("two-layers.gguf"))
    tokens, options = np.arange(900) * 7 % shape.vocabulary, ("-ctk", "q8_0", "-ctv", "q8_0")
    ours, theirs = (
        lagoon.logits(model, tokens, *options),
        lagoon.logits(model, tokens, *options, "-dev", device),
    )
    assert np.median((np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(ours, axis=1))[600:]) < 2e-2


@pytest.mark.parametrize("rows", [1, 512])
@pytest.mark.slow
def test_two_devices_divide_a_layer_s_experts(lagoon, model_of, vulkan, rows):
    first, second, _ = check(lagoon, model_of, "s-f32", "-dev", f"{vulkan},CPU", "-ts", "54,46", "-ub", rows)
    kept = int(re.fullmatch(r"layers 0-2, the last with (\d) experts", first)[1])
    assert second == f"{8 - kept} experts of layer 2, layers 3-4, head"


@pytest.mark.slow
def test_two_devices_and_the_host(lagoon, model_of, vulkan):
    runs = check(
        lagoon, model_of, "s-f32", "-dev", f"CPU,{vulkan}", "-ts", "1,1", "-ngl", 5, "-cmoe", "-ub", 37
    )
    assert all("layers" in each for each in runs)


@pytest.mark.slow
def test_sequences_share_steps(lagoon, model_of):
    report = lagoon.ok(model_of("s-f32"), "CPU", program=lagoon.build / "tests/test_device").stderr
    assert "PASSED" in report


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["-ctk", "q8_0", "-ctv", "q8_0", "-ub", 64],
        ["-cmoe", "--moe-cache-mib", 300, "--moe-stream-rows", 256, "-ub", 4096],
        ["-ngl", 3, "-np", 4],
    ],
)
@pytest.mark.parametrize(("shape", "mix"), [("xs", "q5_k_m"), ("s", "f16-q4"), ("m", "q4_k_m")])
def test_planned_bytes_are_what_is_allocated(lagoon, folder, shape, mix, options):
    model = folder / f"hollow-{shape}-4.gguf"
    if not model.exists():
        random_model(replace(SHAPES[shape], layers=4), mix, hollow=True).write(model)
    common = ("-m", model, "-dev", "CPU", "-c", 131072, *options)
    planned = json.loads(lagoon.ok("plan", *common, "-o", "json").stdout)["devices"][0]["planned_bytes"]
    # A taken port stops it after it has allocated and built its largest graphs, and before it reads weights.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        log = lagoon.run("serve", *common, "--port", taken.getsockname()[1]).stderr
    assert "cannot listen" in log
    allocated = float(re.search(r"CPU: ([\d.]+) MiB allocated", log)[1]) * 2**20
    assert allocated - 2**13 <= planned <= 1.05 * allocated


def test_devices_are_refused_by_name(lagoon, small_model):
    assert "there is no device 'CUDA7'; --device takes none, " in lagoon.refusal(
        "plan", "-m", small_model, "-dev", "CUDA7"
    )
    assert "names CPU twice" in lagoon.refusal("plan", "-m", small_model, "-dev", "CPU,CPU")


def assert_fails_and_exits(server, cause):
    status, reply = server.request("/v1/chat/completions", {"messages": HELLO, "max_tokens": 4})
    assert (status, cause in reply["error"]["message"]) == (500, True)
    status, reply = server.request("/health")
    assert (status, cause in reply["error"]["message"]) == (503, True)
    assert server.process.wait(TIMEOUT) == 1


def test_nan_fails_the_request_and_the_server(lagoon, tmp_path):
    model = random_model(SHAPES["small-s"], "f32")
    model.tensors["output_norm.weight"].data[:4] = 255
    with lagoon.serve(
        model.write(tmp_path / "nan.gguf"), "-dev", "CPU", "-c", 512, expected_status=1
    ) as server:
        assert_fails_and_exits(server, "not finite")


@contextmanager
def workers(lagoon, count):
    with ExitStack() as stack:
        started = []
        for _ in range(count):
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            command = [lagoon.build / "tests/rpc_worker", f"127.0.0.1:{port}"]
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            while lagoon.run("--list-devices", "--rpc", f"127.0.0.1:{port}").returncode:
                assert process.poll() is None
                time.sleep(0.05)
            started.append((process, f"127.0.0.1:{port}"))
        yield [process for process, _ in started], ",".join(address for _, address in started)


@pytest.mark.parametrize(
    ("name", "more"),
    [("s-f32", ["-ub", 1]), ("s-f32", []), ("s-q4_k_m-loud", ["-ub", 37]), ("s-f32", ["-ncmoe", 2])],
)
@pytest.mark.slow
def test_two_workers(lagoon, model_of, name, more):
    with workers(lagoon, 2) as (_, addresses):
        first, second, _ = check(
            lagoon, model_of, name, "--rpc", addresses, "-dev", "RPC0,RPC1", "-ts", "54,46", *more
        )
    assert first.startswith("layers 0-")
    assert second.endswith("-4, head")


@pytest.mark.slow
def test_a_killed_worker_fails_the_request_and_the_server(lagoon, small_model):
    with workers(lagoon, 2) as (processes, addresses):
        options = ("--rpc", addresses, "-dev", "RPC0,RPC1", "-c", 512)
        with lagoon.serve(small_model, *options, expected_status=1) as server:
            assert server.chat(max_tokens=4)["usage"]["completion_tokens"] == 4
            processes[1].kill()
            processes[1].wait()
            assert_fails_and_exits(server, "RPC1: the device failed")
        assert "no RPC worker" in lagoon.run("plan", "-m", small_model, *options).stderr
