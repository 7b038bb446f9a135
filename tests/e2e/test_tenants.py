"""Nothing crosses between API keys, and `cache_prompt: false` leaves no trace."""

import json
import random
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from demo_phrases import GREETING, THOUGHTS
from harness import HELLO, scripted_model, tool, user, wait_until

STORED = Path(__file__).parent.parent / "fixtures/stored-v1.tar.xz"
WEATHER = tool("get_weather", city={"type": "string"})
PROMPT = random.Random(1).choices(range(70, 1000), k=200)


def system(text):
    return {"role": "system", "content": text}


def recalls(client, messages, thought="greeting", **fields):
    return THOUGHTS[thought] in client.ok("/apply-template", {"messages": messages} | fields)["prompt"]


def reused(client, prompt=PROMPT, **fields):
    return client.ok("/completion", {"prompt": prompt, "n_predict": 1} | fields)["timings"]["cache_n"]


def without_reasoning(reply):
    said = reply["choices"][0]["message"]
    assert said.pop("reasoning_content")
    return said


@pytest.fixture
def serve(lagoon, tmp_path):
    folders = ("--cache-dir", tmp_path / "cache", "--slot-save-path", tmp_path / "slots")
    return lambda *options: lagoon.serve(None, "--demo", "--temp", 0, *folders, *options)


def test_reasoning_is_recalled_only_for_its_key_and_its_conversation(serve):
    private, asked = system("The lowest price is 80."), user("What is the weather in Lisbon?")
    with serve("--api-key", "a,b") as server:
        greeted = [*HELLO, without_reasoning(server.with_key("a").chat([private, *HELLO])), user("So?")]
        called = [asked, without_reasoning(server.with_key("a").chat([private, asked], tools=[WEATHER]))]
        called.append({"role": "tool", "content": "17 C"})
    with serve("--api-key", "b,c,a") as server:
        a, b = server.with_key("a"), server.with_key("b")
        for history, more in [(greeted, {}), (called, {"thought": "call", "tools": [WEATHER]})]:
            assert recalls(a, [private, *history], **more)
            assert not recalls(b, [private, *history], **more)
            for others in ([], [system("Other.")], [private, {"role": "developer", "content": "More."}]):
                assert not recalls(a, [*others, *history], **more)
        assert not recalls(a, [private, user("Hi"), *greeted[1:]])
        assert not recalls(a, [private, *greeted], tools=[WEATHER]), "tools are part of the system text"
    with serve() as server:
        assert not recalls(server, [private, *greeted])


def test_every_protocol_counts_only_the_key_s_own_reasoning(serve):
    history = [*HELLO, {"role": "assistant", "content": GREETING}, user("So?")]
    routes = {"/v1/messages/count_tokens": "messages", "/v1/responses/input_tokens": "input"}

    thinking = {"thinking": {"type": "adaptive"}}

    def counts(client):
        return [
            client.ok(path, {field: history} | thinking)["input_tokens"] for path, field in routes.items()
        ]

    with serve("--api-key", "a,b") as server:
        before = counts(server.with_key("b"))
        server.request(
            "/v1/messages", {"messages": HELLO, "max_tokens": 999} | thinking, headers={"x-api-key": "a"}
        )
        assert counts(server.with_key("b")) == before
        assert min(counts(server.with_key("a"))) > max(before)


def test_without_cache_prompt_nothing_is_read_or_written(serve, tmp_path):
    with serve("-np", 1) as server:
        history = [*HELLO, without_reasoning(server.chat(cache_prompt=False)), user("So?")]
        assert not recalls(server, history)
        assert reused(server, cache_prompt=False) == 0
    assert list((tmp_path / "cache").iterdir()) == []
    with serve("-np", 1) as server:
        assert [reused(server, cache_prompt=False), reused(server), reused(server)] == [0, 0, 199]
        assert reused(server, cache_prompt=False) == 0
        server.chat()
        assert (recalls(server, history), recalls(server, history, cache_prompt=False)) == (True, False)


@pytest.mark.parametrize("place", [["--no-cache-disk", "--cache-ram", 0], ["-np", 1], ["--cache-ram", 0]])
def test_cached_tokens_count_only_the_key_s_own(serve, place):
    with serve("--api-key", "a,b", *place) as server:
        a, b = server.with_key("a"), server.with_key("b")
        assert [reused(a), reused(b)] == [0, 0]
        assert min(reused(a), reused(b)) >= 192
        assert [reused(a, PROMPT[1:], id_slot=0), reused(b, PROMPT[1:], id_slot=0)] == [0, 0]
    for key in "ac":
        with serve("--api-key", key, *place) as server:
            assert reused(server.with_key(key)) == (192 if key == "a" and len(place) == 2 else 0)


def test_slots_and_status_show_only_the_key_s_own(lagoon, tmp_path):
    model = scripted_model(tmp_path / "endless.gguf", ["<think>", "</think>", "la", " la", "</think>"])
    with lagoon.serve(
        model, "--api-key", "a,b", "--rope-scale", 4096, "-c", 200000, "--no-guard", "repetition", "-np", 2
    ) as server:
        a, b = server.with_key("a"), server.with_key("b")

        def view(client):
            status, slots = client.ok("/status"), client.ok("/slots")
            busy = [one.pop("busy") for one in status["slots"]]
            assert [one.pop("is_processing") for one in slots] == busy
            return status, [(one["id_task"], one["n_past"], one["next_token"]["n_decoded"]) for one in slots]

        unused = view(b)
        a.chat(max_tokens=5, id_slot=0)
        endless = {"messages": HELLO, "temperature": 0.125, "guards": False, "id_slot": 1}
        with closing(a.send("/v1/chat/completions", endless)):
            wait_until(lambda: a.ok("/slots")[1]["next_token"]["n_decoded"] > 0)
            assert view(b) == unused != view(a)
            assert [one["is_processing"] for one in b.ok("/slots")] == [False, True]
            assert ["0.125" in json.dumps(client.ok("/slots")) for client in (a, b)] == [True, False]
            assert a.ok("/status")["generated_tokens"] == 5


def slot_action(client, action, name="x"):
    return client.request(f"/slots/0?action={action}", {"filename": name})


def test_saved_slots_belong_to_their_key(serve):
    with serve("--api-key", "a,b", "--no-cache-disk", "--cache-ram", 0) as server:
        a, b = server.with_key("a"), server.with_key("b")
        absent = slot_action(b, "restore")
        reused(a, id_slot=0)
        assert slot_action(b, "save")[0] == 400
        assert slot_action(b, "erase")[1]["n_erased"] == 0
        assert slot_action(a, "save")[1]["n_saved"] == 200
        assert slot_action(b, "restore") == absent
        reused(b, PROMPT[:9], id_slot=0)
        assert slot_action(b, "save")[1]["n_saved"] == 9
        assert slot_action(a, "restore")[1]["n_restored"] == 200
        assert [reused(b, [*PROMPT, 99], id_slot=1), reused(a, [*PROMPT, 99])] == [0, 200]


@pytest.mark.parametrize("keys", ["", "a", "a,b"])
def test_what_the_first_release_stored(serve, tmp_path, keys):
    """It has no owner. Its pages and slots open unless there is another key to keep them from."""
    options = ("-ctk", "q4_0", "-ctv", "q4_0", *(["--api-key", keys] if keys else []))
    with serve(*options) as server:
        reused(server.with_key("a"))
    (folder,) = (tmp_path / "cache").iterdir()  # its name depends on the times of the model's file
    with tarfile.open(STORED) as stored:
        for entry in stored:
            place = folder if entry.name.startswith("cache/") else tmp_path / "slots"
            (place / Path(entry.name).name).write_bytes(stored.extractfile(entry).read())
    history = [system("You are a helpful assistant. " * 12), *HELLO]
    with serve(*options) as server:
        client, shared = server.with_key("a"), keys == "a,b"
        assert not recalls(client, [*history, {"role": "assistant", "content": GREETING}, user("So?")])
        reply = client.chat(history, id_slot=1)
        assert reply["choices"][0]["message"]["content"] == GREETING
        assert reply["timings"]["cache_n"] == (0 if shared else 128)
        if shared:
            assert slot_action(client, "restore", "old")[0] == 400
            slot_action(client, "save", "new")
            (tmp_path / "slots/old").rename(next(tmp_path.glob("slots/key-*")) / "old")
        assert slot_action(client, "restore", "old")[0] == 200
        reply = client.chat(history, id_slot=0)
        assert reply["choices"][0]["message"]["content"] == GREETING
        assert reply["timings"]["prompt_n"] == 1
