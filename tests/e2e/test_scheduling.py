"""Several requests at once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import HELLO, scripted_model, wait_until

ENDLESS = ["<think>", "</think>", "la", " la", "</think>"]


def tokens_of(server, prompt, count, **fields):
    body = {"prompt": prompt, "n_predict": count, "temperature": 0, "ignore_eos": True, "return_tokens": True}
    return server.ok("/completion", body | fields)["tokens"]


def prompt_of(seed, length):
    return [70 + (seed * 31 + i * i * (seed + 3)) % 250 for i in range(length)]


@pytest.fixture
def endless(lagoon, tmp_path):
    return scripted_model(tmp_path / "m.gguf", ENDLESS)


def test_requests_share_steps_and_get_the_text_that_they_would_alone(lagoon, small_model):
    prompts = [prompt_of(seed, 20 + 130 * seed) for seed in range(4)]
    with (
        lagoon.serve(small_model, "--metrics", "--no-cache-prompt", "-ub", 64) as server,
        ThreadPoolExecutor(4) as threads,
    ):
        together = list(threads.map(lambda prompt: tokens_of(server, prompt, 150), prompts))
        assert server.metric("n_busy_slots_per_decode") > 1.5
        assert together == [tokens_of(server, prompt, 150) for prompt in prompts]


@pytest.mark.parametrize("cache", [[], ["--cache-ram", 0, "--no-cache-disk"]])
def test_replies_that_outgrow_the_context_take_turns(lagoon, small_model, cache):
    prompts = [prompt_of(seed, 40) for seed in range(2)]
    with lagoon.serve(small_model, "--metrics", "-c", 2200, *cache) as server:
        together = server.ok(
            "/completion",
            {
                "prompt": prompts,
                "n_predict": 1150,
                "temperature": 0,
                "ignore_eos": True,
                "return_tokens": True,
            },
        )
        assert server.metric("preemptions_total") == 1
        assert together[1]["tokens"] == tokens_of(server, prompts[1], 1150, cache_prompt=False)
        assert [one["timings"]["cache_n"] + one["timings"]["prompt_n"] for one in together] == [40, 40]


def test_a_long_prompt_does_not_stop_the_others(lagoon, endless):
    with lagoon.serve(
        endless, "--rope-scale", 4096, "-c", 200000, "--no-guard", "repetition", "-ub", 64
    ) as server:
        long = server.send("/completion", {"prompt": prompt_of(1, 100000), "n_predict": 1})
        server.wait_for_log("of 100000 tokens")
        assert server.chat(max_tokens=30)["usage"]["completion_tokens"] == 30
        (busy,) = (slot for slot in server.ok("/slots") if slot["is_processing"])
        assert busy["n_past"] < 100000
        long.close()
        server.wait_for_log("cancelled")


def test_a_large_request_is_not_starved_by_small_ones(lagoon, endless):
    with lagoon.serve(
        endless, "--rope-scale", 4096, "-c", 200000, "--no-guard", "repetition", "--metrics"
    ) as server:
        first = server.send("/v1/chat/completions", {"messages": HELLO})
        wait_until(lambda: server.metric("requests_processing") == 1)
        large = server.send("/completion", {"prompt": [100] * 199000, "n_predict": 1})
        wait_until(lambda: server.metric("requests_deferred") == 1)
        small = server.send("/v1/chat/completions", {"messages": HELLO, "max_tokens": 2})
        wait_until(lambda: server.metric("requests_deferred") == 2)
        first.close()
        assert server.wait_for_log(r"\bcmpl-.*reuses \d+ of (\d+)")[1] == "199000"
        assert "length;" not in "".join(server.log)
        large.close()
        assert small.getresponse().status == 200


def test_a_stopping_server_ends_its_streams_with_an_error(lagoon, endless):
    with lagoon.serve(
        endless, "--rope-scale", 4096, "-c", 200000, "--no-guard", "repetition", "-np", 1
    ) as server:
        stream = server.send("/v1/chat/completions", {"messages": HELLO, "stream": True}).getresponse()
        server.wait_for_log("slot 0")
        wait_until(lambda: server.request("/slots?fail_on_no_slot=1")[0] == 503)
        server.process.terminate()
        assert b"the server stopped" in stream.read().splitlines()[-2]
        wait_until(lambda: server.process.poll() is not None)  # a second signal would end it at once
