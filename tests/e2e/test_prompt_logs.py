"""What -v says of a prompt that misses the cache, and what --log-prompts-dir saves."""

import re
import shutil
import stat

import pytest

from harness import HELLO, digits, scripted_model, tool, user

SCRIPT = ["<think>", "Hm.", "</think>", "Fine.", "</assistant>"]
CALL = "<tool_call>read<arg_key>path</arg_key>a.c</arg_value></tool_call>"  # with a tag missing
TEXT = {"type": "string"}


@pytest.fixture(scope="module")
def model(folder):
    return scripted_model(folder / "fine.gguf", SCRIPT)


@pytest.fixture
def verbose(lagoon, model):
    with lagoon.serve(model, "-v", "--no-cache-disk") as running:
        yield running


def system(text):
    return {"role": "system", "content": text}


def explained(server, messages, **fields):
    """The reply, and what the log says of its prompt."""
    reply = server.chat(messages, **fields)
    return reply, server.wait_for_log(rf"^{reply['id']}: (?!slot)(.*)")[1]


def test_the_log_names_the_part_that_changed_and_quotes_it(verbose):
    tools = [tool("read", path=TEXT), tool("list", folder=TEXT)]
    start = [system("Today is Monday."), user("One")]
    first, why = explained(verbose, start, tools=tools)
    assert why == "has nothing in common with a recent prompt"

    history = [*start, first["choices"][0]["message"], user("Two")]
    last, why = explained(verbose, history, tools=tools)
    assert why == f"goes on from {first['id']}"
    last, why = explained(verbose, history, tools=tools)
    assert why.startswith(f"repeats {last['usage']['prompt_tokens']} tokens of ")

    for messages, given, place, old, new in [
        ([*history[:3], user("Six")], tools, "message 3 after the system text (the user's)", "Two", "Six"),
        (history, [tools[0], tool("list", place=TEXT)], 'the tool "list"', "folder", "place"),
        ([system("Today is Friday."), *history[1:]], tools, "the system text", "Monday.", "Friday."),
    ]:
        last, why = explained(verbose, messages, tools=given)
        token, named = re.search(r" at token (\d+), in (.*?): after ", why).groups()
        assert named == place
        assert 0 <= int(token) - last["timings"]["cache_n"] < 64
        assert f' came "{old}' in why
        assert f', and now comes "{new}' in why


def test_a_reply_that_came_back_changed_is_named(verbose):
    first, _ = explained(verbose, HELLO)
    changed = first["choices"][0]["message"] | {"content": "Other."}
    _, why = explained(verbose, [*HELLO, changed, user("So?")])
    assert why.startswith(f"diverges from the reply to {first['id']} at token ")
    assert "(the assistant's): after \"" in why
    assert ' came "Fine.</assistant>", and now comes "Other.</assistant>' in why


def test_the_quotes_begin_with_a_whole_character(verbose):
    explained(verbose, [user("café")])
    assert 'caf" came "é</user>' in explained(verbose, [user("cafè")])[1]


def test_a_prompt_that_the_cache_has_lost_is_told_from_one_that_changed(lagoon, model):
    with lagoon.serve(model, "-v", "--no-cache-disk", "--cache-ram", 0, "-np", 1) as server:
        for seed in (1, 2, 1):
            server.chat([system(digits(seed, 300)), *HELLO])
        assert (
            int(server.wait_for_log(r"of the (\d+) tokens in common, the cache could resume only")[1]) > 300
        )


def test_a_client_s_text_cannot_pass_for_a_line_of_the_log(verbose):
    explained(verbose, [user("a")])
    _, why = explained(verbose, [user('\nwarning: \x1b[2J"' + "\x01" * 99)])
    assert 'now comes "\\nwarning: \\u001b[2J\\"\\u0001' in why


def test_only_prompts_that_the_cache_would_share_are_compared(lagoon, model):
    with lagoon.serve(model, "-v", "--no-cache-disk", "--api-key", "a,b") as server:
        a, b = server.with_key("a"), server.with_key("b")
        explained(a, [user("The price is 80.")])
        assert "cache_prompt is off" in explained(b, [user("It is 90.")], cache_prompt=False)[1]
        assert explained(b, HELLO)[1] == "has nothing in common with a recent prompt"


@pytest.mark.parametrize(("options", "quotes"), [((), False), (("-lv", 3), False), (("-lv", 4), True)])
def test_the_log_has_a_prompt_s_text_only_if_asked(lagoon, model, options, quotes):
    with lagoon.serve(model, "--no-cache-disk", *options) as server:
        server.chat([user("Public")])
        server.chat([user("Secret")])
    assert ("Secret" in "".join(server.log)) == quotes


def saved(folder, kind):
    return [path.read_text() for path in sorted(folder.glob(f"*.{kind}.txt"))]


def test_prompts_and_raw_replies_are_saved_for_their_owner_only(lagoon, tmp_path):
    model = scripted_model(tmp_path / "m.gguf", ["<think>", "Hm.", "</think>", CALL, "</assistant>"])
    folder, body = tmp_path / "new/prompts", {"messages": HELLO, "tools": [tool("read", path=TEXT)]}
    with lagoon.serve(model, "--log-prompts-dir", folder, "--no-cache-disk") as server:
        prompt = server.ok("/apply-template", body)["prompt"]
        reply = server.chat(**body)
        server.events("/v1/chat/completions", body | {"n": 2})
        server.ok("/completion", {"prompt": "<think>", "n_predict": 1})
    assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] == '{"path": "a.c"}'
    assert saved(folder, "prompt") == [prompt] * 3 + ["〈|EOS|〉<think>"]
    assert saved(folder, "reply") == [f"Hm.</think>{CALL}</assistant>"] * 3 + ["Hm."]
    assert len(list(folder.glob(f"*-{reply['id']}.*"))) == 2
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700] + [
        0o600
    ] * 8


def test_the_terminal_s_commands_save_them_too(lagoon, model, tmp_path):
    lagoon.ok("run", "-m", model, "-p", "Hello", "--log-prompts-dir", tmp_path, "--no-cache-disk")
    assert saved(tmp_path, "prompt")[0].endswith("<user>Hello</user>\n<assistant><think>")
    assert saved(tmp_path, "reply") == ["".join(SCRIPT[1:])]


def test_a_bad_folder_stops_the_start_but_never_a_reply(lagoon, model, tmp_path):
    for bad in ("", model, model / "inside"):
        assert "--log-prompts-dir: " in lagoon.refusal(
            "serve", "-m", model, "--port", 0, "--log-prompts-dir", bad
        )
    with lagoon.serve(model, "--log-prompts-dir", tmp_path / "gone", "--no-cache-disk") as server:
        shutil.rmtree(tmp_path / "gone")
        assert server.chat()["choices"][0]["message"]["content"] == "Fine."
        server.wait_for_log("warning: the prompt is not saved: .*No such file")
