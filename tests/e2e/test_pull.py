"""Downloads, from a mock of the hub."""

import os
import shutil
import time
from email.utils import formatdate
from pathlib import Path

import huggingface_hub
import pytest

from demo_phrases import GREETING
from mock_hub import MODEL, NEW, OLD, PARTS, REPOSITORY
from mock_server import listening


def pull(lagoon, *arguments):
    with open(lagoon.ok("pull", *arguments).stdout.strip(), "rb") as file:
        return file.read()


def test_one_download_serves_every_command_and_hugging_face_s_own_tools(lagoon, hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret")
    for more in ([], [], ["--offline"]):
        assert lagoon.ok("run", "-hf", "xs", "-p", "Hello", "--temp", 0, *more).stdout == GREETING + "\n"
    assert (hub.asked, hub.served) == (["Bearer secret"] * 3, [(MODEL, None, None)])
    theirs = huggingface_hub.hf_hub_download(
        REPOSITORY, MODEL, cache_dir=tmp_path / "hf/hub", local_files_only=True
    )
    assert lagoon.ok("pull", f"{REPOSITORY}:q4_k_m").stdout.strip() == theirs
    assert (len(hub.served), huggingface_hub.scan_cache_dir(tmp_path / "hf/hub").warnings) == (1, [])
    assert "it has no Q8_0; there are Laguna-XS-2.1-Q4_K_M, and this is offline" in lagoon.refusal(
        "plan", "-hf", "xs:Q8_0", "--offline"
    )


def test_parts_folders_and_named_files(lagoon, hub):
    assert (pull(lagoon, "xs:UD-Q4_K_M"), [name for name, _, _ in hub.served]) == (b"one", PARTS)
    assert pull(lagoon, "XS", "-hff", PARTS[1], "--offline") == b"one"
    assert pull(lagoon, "xs:DFlash-Q4_K_M") == b"draft"
    del hub.commits[NEW][PARTS[1]]
    assert "only 1 of the 2 parts" in lagoon.refusal("pull", "xs:UD-Q4_K_M")
    assert "é x-UD-Q4_K_M, x-DFlash-Q4_K_M" in lagoon.refusal("pull", "xs:K_M")


def test_revisions(lagoon, hub):
    assert (
        pull(lagoon, "xs", "--revision", OLD)
        == pull(lagoon, "xs", "--revision", OLD, "--offline")
        == b"older"
    )
    assert pull(lagoon, "xs")[:4] == b"GGUF"
    hub.main = OLD
    lagoon.ok("inspect", "-hf", "xs")
    assert pull(lagoon, "xs") == b"older"
    assert "needs an HF_TOKEN" in lagoon.refusal("pull", "xs", "--revision", "absent")


def test_it_resumes_within_a_run_and_across_runs(lagoon, hub):
    hub.spoil = lambda status, body: (status, body[:1000000]) if len(hub.served) < 3 else (403, b"no")
    assert "the same command goes on from 58%" in lagoon.run("pull", "xs").stderr
    hub.spoil = lambda status, body: (status, body) if len(hub.served) > 4 else (503, b"busy")
    assert pull(lagoon, "xs") == hub.commits[NEW][MODEL]
    assert [start for _, start, _ in hub.served] == [None, "bytes=1000000-", *["bytes=2000000-"] * 3]


def test_a_server_that_ignores_ranges(lagoon, hub):
    whole = hub.commits[NEW][MODEL]
    hub.spoil = lambda status, body: (200, whole if len(hub.served) > 1 else whole[:999])
    assert pull(lagoon, "xs") == whole


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda body: b"X" + body[1:], "arrived damaged"), (lambda body: body + b"more", "File too large")],
)
def test_a_wrong_file_is_never_used(lagoon, hub, spoil, cause):
    hub.spoil = lambda status, body: (status, spoil(body))
    assert cause in lagoon.run("pull", "xs").stderr
    assert "offline" in lagoon.refusal("plan", "-hf", "xs", "--offline")
    hub.spoil = lambda status, body: (status, body)
    assert pull(lagoon, "xs") == hub.commits[NEW][MODEL]


@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        ({"size": 2**60}, "GiB free"),
        ({"path": "../../../x-Q4_K_M.gguf"}, "no GGUF"),
        ({"lfs": {"oid": "../x"}}, "no GGUF"),
    ],
)
def test_nothing_is_fetched_that_cannot_be_kept(lagoon, hub, listed, cause):
    hub.listed = listed
    assert (cause in lagoon.refusal("pull", "xs"), hub.served) == (True, [])
    assert "is not xs, s or OWNER/NAME" in lagoon.refusal("pull", "../x")


def test_a_proxy_is_used_and_an_absent_hub_is_survived(lagoon, hub, monkeypatch):
    pull(lagoon, "xs")
    seen = []
    with listening(lambda request: (seen.append(request.path), (502, {}, b""))[1]) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        assert "using what is downloaded" in lagoon.ok("pull", "xs").stderr
    assert seen[0].startswith(os.environ["HF_ENDPOINT"])


BF16 = "Laguna-XS-2.1-BF16.gguf"


def as_the_first_release_left_it(tmp_path):
    """Which is also how Hugging Face's tools do: with no note of the listing."""
    for notes in tmp_path.glob("hf/hub/*/.lagoon"):
        shutil.rmtree(notes)


@pytest.mark.parametrize("leave", [lambda _: None, as_the_first_release_left_it])
@pytest.mark.parametrize("other", ["BF16", "UD-Q4_K_M"])
def test_a_name_means_one_file_whatever_else_is_cached(lagoon, hub, tmp_path, leave, other):
    hub.commits[NEW][BF16] = b"floats"
    pull(lagoon, f"xs:{other}")
    leave(tmp_path)
    assert "it has no Q4_K_M" in lagoon.refusal("inspect", "-hf", "xs", "--offline")
    assert MODEL in lagoon.ok("inspect", "-hf", "xs").stderr


@pytest.mark.parametrize("leave", [lambda _: None, as_the_first_release_left_it])
def test_what_was_pulled_works_offline_after_the_repository_moves_on(lagoon, hub, tmp_path, leave):
    hub.main = OLD
    pull(lagoon, "xs")
    hub.main, hub.commits[NEW][BF16] = NEW, b"floats"
    pull(lagoon, "xs:BF16")
    leave(tmp_path)
    assert [pull(lagoon, name, "--offline") for name in ("xs", "xs:BF16")] == [b"older", b"floats"]
    assert "offline" in lagoon.refusal("pull", "xs", "--offline", "--revision", NEW)


def test_a_pinned_commit_does_not_stand_in_for_the_branch(lagoon, hub):
    pull(lagoon, "xs", "--revision", OLD)
    pull(lagoon, "xs:UD-Q4_K_M")
    assert "offline" in lagoon.refusal("pull", "xs", "--offline")


def test_a_repository_of_draft_models(lagoon, hub):
    hub.commits[NEW] = {"X-DFlash-Q8_0.gguf": b"small", "X-DFlash-BF16.gguf": b"large"}
    assert pull(lagoon, "xs:Q8_0") == pull(lagoon, "xs:Q8_0", "--offline") == b"small"


def test_a_listing_of_several_pages(lagoon, hub):
    hub.page_size = 2
    assert (pull(lagoon, "xs:DFlash-Q4_K_M"), pull(lagoon, "xs:UD-Q4_K_M")) == (b"draft", b"one")


def test_a_gated_repository_names_the_token(lagoon, hub, monkeypatch):
    hub.listed = {"lfs": {"oid": "*" * 64}}
    assert "gated, and needs an HF_TOKEN that has access, and none is set" in lagoon.refusal("pull", "xs")
    hub.listed, hub.refuse = {}, lambda path: "/resolve/" in path and (403, {}, b"")
    monkeypatch.setenv("HF_TOKEN", "secret")
    assert "HF_TOKEN that has access, which this one lacks" in lagoon.run("pull", "xs").stderr


@pytest.mark.parametrize(
    ("route", "header"),
    [
        ("/revision/", lambda _: {"Retry-After": 1}),
        ("/tree/", lambda _: {"RateLimit": '"api";r=0;t=1'}),
        ("/resolve/", lambda now: {"Retry-After": formatdate(int(now) + 2, usegmt=True)}),
    ],
)
def test_it_waits_as_long_as_the_hub_asks(lagoon, hub, route, header):
    times = []

    def refuse(path):
        times.extend([time.time()] * (route in path))
        return route in path and len(times) == 1 and (429, header(times[0]), b"")

    hub.refuse = refuse
    assert pull(lagoon, "xs:DFlash-Q4_K_M") == b"draft"
    assert times[1] - times[0] >= 1


def test_a_limit_that_lasts_falls_back_to_the_cache_or_is_named(lagoon, hub):
    pull(lagoon, "xs")
    hub.refuse = lambda _: (429, {"Retry-After": 86400}, b"")
    assert Path(lagoon.ok("pull", "xs").stdout.strip()).name == MODEL
    assert "left alone for 86400 s" in lagoon.refusal("pull", "xs:UD-Q4_K_M")


@pytest.mark.parametrize("route", ["/tree/", "/resolve/"])
def test_it_outlasts_an_outage(lagoon, hub, route):
    """LAGOON_OUTAGE_SECONDS sets its length."""
    seconds, times = float(os.environ.get("LAGOON_OUTAGE_SECONDS", 2)), []

    def refuse(path):
        times.extend([time.monotonic()] * (route in path))
        return route in path and times[-1] < times[0] + seconds and (503, {}, b"")

    hub.refuse = refuse
    assert pull(lagoon, "xs:DFlash-Q4_K_M") == b"draft"
    assert len(times) < 10 + seconds / 20
