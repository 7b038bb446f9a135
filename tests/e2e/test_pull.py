"""Downloads, from a mock of the hub."""

import os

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
