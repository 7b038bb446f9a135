"""Every option of llama-server works, gets a notice or is refused by name, as its table says."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

TABLE = Path(__file__).parents[1] / "fixtures" / "llama-server-options.txt"
NO_EFFECT = "accepted, but has no effect here"


class Option(NamedTuple):
    kind: str
    names: list
    value: list

    def in_every_spelling(self):
        return [word for name in self.names for word in (name, *self.value)]


def read_table():
    rows = [line.split("|") for line in TABLE.read_text().splitlines() if not line.startswith("#")]
    return [Option(kind.strip(), *(cell.split() for cell in cells)) for kind, *cells in rows]


OPTIONS = read_table()
WORKING, IGNORED, REFUSED = ([o for o in OPTIONS if o.kind == k] for k in ("works", "notice", "refused"))


def names_of(options):
    return [name for option in options for name in option.names]


@pytest.fixture
def _in_a_folder_with_the_files(tmp_path, monkeypatch):
    (tmp_path / "schema.json").write_text("{}")
    (tmp_path / "template.jinja").write_text("{# laguna_glm_thinking_v8 #}")
    monkeypatch.chdir(tmp_path)


def test_help_lists_each_spelling_once_under_its_kind(lagoon):
    assert sorted(names_of(WORKING + IGNORED + REFUSED)) == sorted(set(names_of(OPTIONS)))
    parts = re.split("^(?:Accepted from|Refused,).*", lagoon.ok("serve", "--help").stdout, flags=re.MULTILINE)
    described, ignored, refused = (set(part.replace(",", " ").split()) for part in parts)
    assert set(names_of(WORKING)) <= described - ignored - refused
    assert set(names_of(IGNORED)) <= (described | ignored) - refused
    assert set(names_of(REFUSED)) <= refused


@pytest.mark.usefixtures("_in_a_folder_with_the_files")
def test_options_that_work_are_taken_without_a_notice(lagoon):
    """What each then does is tested with its subject."""
    for option in WORKING:
        assert lagoon.ok("serve", *option.in_every_spelling(), "--help").stderr == "", option


def test_options_with_no_effect_say_so_and_change_no_reply(lagoon, demo):
    fields = {"seed": 1, "temperature": 5, "max_tokens": 20, "logprobs": True, "cache_prompt": False}
    words = [word for option in IGNORED for word in option.in_every_spelling()]
    with lagoon.serve(None, "--demo", *words) as server:
        assert server.chat(**fields)["choices"] == demo.chat(**fields)["choices"]
    assert re.findall(rf"(\S+): {NO_EFFECT}", "".join(server.log)) == names_of(IGNORED)


def test_refused_options_are_named_with_advice(lagoon):
    for option in REFUSED:
        for name in option.names:
            assert re.search(rf" {name}: not supported; \S", lagoon.refusal("--demo", name, *option.value))
