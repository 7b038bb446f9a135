"""--sleep-idle-seconds."""

import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import demo_model
from harness import TIMEOUT, logprobs, wait_until
from random_model import SHAPES, random_model

SLEEPY = ("--sleep-idle-seconds", 1, "--no-cache-disk", "--metrics")
PROMPT = [2, *range(70, 270)]


def is_asleep(server):
    return server.ok("/props")["is_sleeping"]


@pytest.fixture(scope="module")
def wide_model(folder):
    shape = replace(SHAPES["small-s"], vocabulary=100352)
    return random_model(shape, "f32").write(folder / "wide.gguf")


@pytest.mark.parametrize("loading", [(), ("--no-mmap", "--attn-type", "q8_0")])
def test_sleep_frees_the_weights_and_a_request_wakes_it(lagoon, wide_model, loading):
    half_mib = wide_model.stat().st_size / 2**20 / 2  # the head; the embeddings are never read whole
    with lagoon.serve(wide_model, *SLEEPY, "-c", 512, *loading) as server:
        first, props = logprobs(server, PROMPT), server.ok("/props")
        wait_until(lambda: is_asleep(server))
        assert server.resident_mib("VmHWM") - server.resident_mib() > 0.9 * half_mib

        assert server.ok("/health") == {"status": "ok"}
        for path in ("/v1/models", "/slots", "/status"):
            server.ok(path)
        server.ok("/tokenize", {"content": "a"})
        assert server.metric("prompt_tokens_total") == len(PROMPT)
        assert server.ok("/props") == props | {"is_sleeping": True}

        assert logprobs(server, PROMPT) == (192, first[1])
        assert logprobs(server, PROMPT, cache_prompt=False) == first
        server.wait_for_log("awake, after")
        wait_until(lambda: is_asleep(server))


def test_requests_that_wake_it_together_get_their_drafts_and_answers(lagoon):
    drafting = ("--demo", "--demo-draft", "--spec-type", "draft-dflash", "--spec-draft-n-min", 3)
    with lagoon.serve(None, *SLEEPY, *drafting) as server:
        expected = server.chat(temperature=0)["choices"]
        wait_until(lambda: is_asleep(server))
        with ThreadPoolExecutor() as pool:
            replies = list(pool.map(lambda _: server.chat(temperature=0), range(6)))
    assert [reply["choices"] for reply in replies] == [expected] * 6
    assert sum(reply["timings"]["draft_n_accepted"] for reply in replies) > 0


def test_it_wakes_with_the_file_that_it_started_with(lagoon, small_model, tmp_path):
    path = shutil.copy(demo_model.PATH, tmp_path / "m.gguf")
    with lagoon.serve(path, *SLEEPY, "--no-mmap") as server:
        expected = logprobs(server, PROMPT, cache_prompt=False)
        wait_until(lambda: is_asleep(server))
        shutil.copy(small_model, tmp_path / "new").rename(path)
        assert logprobs(server, PROMPT, cache_prompt=False) == expected


def assert_same_logits_after_sleep(server):
    _, expected = logprobs(server, PROMPT[:10], cache_prompt=False)
    counted = server.metric("expert_cache_hits_total")
    wait_until(lambda: is_asleep(server))
    assert server.metric("expert_cache_hits_total") == counted
    assert logprobs(server, PROMPT[:10]) == (0, pytest.approx(expected, abs=0.02))


def test_a_card_wakes(card, tiny_model):
    with card.serve(tiny_model, *SLEEPY, "-c", 512, "-ncmoe", 3) as server:
        assert_same_logits_after_sleep(server)


def test_a_ggml_device_wakes(lagoon, small_model):
    if not lagoon.ggml:
        pytest.skip("this build has no ggml")
    with lagoon.serve(small_model, *SLEEPY, "-c", 512, "-dev", "CPU", "-ncmoe", 3, "--no-mmap") as server:
        assert_same_logits_after_sleep(server)


def test_a_server_that_cannot_wake_says_so_and_exits(lagoon, release_build, wide_model):
    with lagoon.serve(wide_model, *SLEEPY, "-c", 512, "--no-mmap", expected_status=1) as server:
        wait_until(lambda: is_asleep(server))
        room = int(
            (server.resident_mib("VmData") + 20) * 2**20
        )  # for a request's thread, but not the weights
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (room, room))
        assert server.request("/completion", {"prompt": PROMPT})[0] == 503
        server.process.wait(TIMEOUT)
    assert "cannot wake: " in server.log[-1]
