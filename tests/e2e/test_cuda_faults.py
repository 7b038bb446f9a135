"""Whatever goes wrong with a card gives a fallback or a clear error, and never a hang or a wrong token."""

import re

import numpy as np
import pytest

from harness import HELLO, TIMEOUT

HYBRID = ["--cpu-moe", "--moe-cache-mib", 1]
KERNELS = [
    *(
        "project_few",
        "route_few",
        "expand_few",
        "contract_few",
        "multiply_f32",
        "choose_experts",
        "batch_pairs",
    ),
    *("finish_rows", "store_kv", "attend_wide", "attend_narrow", "merge_partitions", "publish_rows"),
]
LONG = [{"role": "user", "content": "0123456789" * 8}]


@pytest.mark.parametrize(
    ("variable", "value", "cause", "warns"),
    [
        ("FAULT", "no-driver", r"libcuda.so.1\) is not installed.*install driver \d+", False),
        ("FAULT", "old-driver", r"supports CUDA 11.4.*install driver \d+ or later", True),
        ("GPUS", "", "finds no card; check nvidia-smi", False),
        ("SM", "61", "is sm_61, and our kernels need sm_75.*use Vulkan", True),
    ],
)
def test_a_card_that_cannot_be_used_is_explained(
    card, tiny_model, monkeypatch, variable, value, cause, warns
):
    monkeypatch.setenv(f"LAGOON_EMULATED_{variable}", value)
    assert re.search(cause, card.refusal("plan", "-m", tiny_model, "-dev", "CUDA0"))
    monkeypatch.delenv("LLAMA_ARG_DEVICE")
    failed = card.run("check-gpu")
    assert (failed.returncode, bool(re.search(cause, failed.stderr))) == (1, True)
    assert bool(re.search(cause, card.ok("plan", "-m", tiny_model).stderr)) == warns


def test_the_real_program_starts_without_a_driver(lagoon, card):
    assert re.search(r"^cuda: [\d.]+, for sm_", lagoon.ok("--version").stdout, re.MULTILINE)
    assert "Available devices" in lagoon.ok("--list-devices").stdout


@pytest.mark.parametrize(("architecture", "loads"), [("86", False), ("61", True)])
def test_ggml_is_loaded_only_for_a_card_out_of_reach(
    card, tiny_model, tmp_path, monkeypatch, architecture, loads
):
    monkeypatch.delenv("LLAMA_ARG_DEVICE")
    monkeypatch.setenv("LAGOON_SYSFS", str(tmp_path))
    monkeypatch.setenv("LAGOON_EMULATED_SM", architecture)
    monkeypatch.setenv("LD_DEBUG", "files")
    assert ("libggml" in card.ok("plan", "-m", tiny_model).stderr) == (loads and card.ggml)


def test_a_failed_allocation_names_the_remedy(card, small_model, monkeypatch):
    monkeypatch.setenv("LAGOON_EMULATED_FAULT", "crowded")
    failed = card.run("serve", "-m", small_model, "-c", 4096, "-ub", 2048, "--port", 0)
    assert failed.returncode == 1
    assert re.search(r"CUDA0: cannot allocate \d+ MiB.*--fit-target\n$", failed.stderr)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        *((f"wrong-{kernel}", rf"{kernel}( with \w+)? gives wrong") for kernel in KERNELS),
        ("wrong-arrange_weights", "gives wrong"),
        ("no-pinned-memory", r"cannot pin \d+ MiB of RAM"),
    ],
)
def test_a_failed_self_check_names_the_kernel_and_falls_back(
    lagoon, card, tiny_model, monkeypatch, fault, cause
):
    if lagoon.sanitized and fault not in ("wrong-project_few", "no-pinned-memory"):
        pytest.skip("the others differ only in their kernel")
    monkeypatch.setenv("LAGOON_EMULATED_FAULT", fault)
    logits = card.logits(tiny_model, range(8))
    assert re.search(rf"self-check failed on CUDA0: .*{cause}.*goes to the CPU", card.log)
    assert np.array_equal(logits, lagoon.logits(tiny_model, range(8), "-dev", "none"))


def test_the_main_gpu_s_work_goes_to_the_cpu_if_it_fails_its_self_check(card, tiny_model, monkeypatch):
    monkeypatch.setenv("LAGOON_EMULATED_FAULT", "no-pinned-memory")
    monkeypatch.delenv("LLAMA_ARG_DEVICE")
    monkeypatch.setenv("VK_DRIVER_FILES", "none")
    card.logits(tiny_model, range(8), "-sm", "none", "-mg", 1)
    assert re.search(r"self-check failed on CUDA1: .*goes to the CPU", card.log)


@pytest.mark.usefixtures("release_build")
def test_check_gpu_fails_on_a_wrong_kernel(card, monkeypatch):
    monkeypatch.setenv("LAGOON_EMULATED_FAULT", "wrong-finish_rows")
    failed = card.run("check-gpu")
    assert (failed.returncode, "WRONG: CUDA0: finish_rows gives wrong" in failed.stdout) == (1, True)


@pytest.mark.parametrize(
    ("fault", "options", "messages", "cause"),
    [
        ("lost", [], HELLO, "the card has failed"),
        ("lost", HYBRID, HELLO, "the card has failed"),
        ("lost", ["-dev", "CUDA0,CUDA1", "-ub", 64], LONG, "the card has failed"),
        ("hung", [], HELLO, "the card has not answered"),
        ("hung", ["-cmoe", "--moe-cache-mib", 0, "-ub", 1], HELLO, "the card has not answered"),
        (
            "dead-worker",
            [*HYBRID, "-ub", 1],
            HELLO,
            "the CPU thread that runs the experts in RAM has not answered",
        ),
        ("dead-worker", [*HYBRID, "--moe-stream-rows", 999], LONG, "the CPU thread that runs the experts"),
        ("nan", [], HELLO, "not finite"),
    ],
)
def test_a_fault_while_serving_turns_health_red(
    card, tiny_model, tmp_path, monkeypatch, fault, options, messages, cause
):
    trigger = tmp_path / "now"
    monkeypatch.setenv("LAGOON_EMULATED_FAULT", f"{fault}:{trigger}")
    monkeypatch.setenv("LAGOON_GPU_TIMEOUT", "3" if fault in ("hung", "dead-worker") else "300")
    with card.serve(
        tiny_model, "-c", 512, "--no-cache-disk", "-np", 1, *options, expected_status=1
    ) as server:
        body = {"prompt": [2], "n_predict": 4, "ignore_eos": True, "cache_prompt": False}
        assert server.ok("/completion", body)["tokens_predicted"] == 4
        trigger.touch()
        status, reply = server.request("/v1/chat/completions", {"messages": messages, "max_tokens": 4})
        assert (status, cause in reply["error"]["message"]) == (500, True), reply
        status, reply = server.request("/health")
        assert (status, cause in reply["error"]["message"]) == (503, True)
        assert server.process.wait(TIMEOUT) == 1
