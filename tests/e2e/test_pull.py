"""Downloads, from a mock of the hub on loopback that hands files on to a second server, as the real one does."""

import hashlib
import json
import os
from types import SimpleNamespace
from urllib.parse import quote, unquote

import huggingface_hub
import pytest

import demo_model
from demo_phrases import GREETING
from mock_server import listening

REPOSITORY = "poolside/Laguna-XS-2.1-GGUF"
OLD, NEW = "a" * 40, "b" * 40
MODEL = "Laguna-XS-2.1-Q4_K_M.gguf"
PARTS = [f"UD-Q4_K_M/é x-UD-Q4_K_M-0000{i}-of-00002.gguf" for i in (1, 2)]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    files = {
        MODEL: demo_model.PATH.read_bytes(),
        PARTS[0]: b"one",
        PARTS[1]: b"two",
        "x-DFlash-Q4_K_M.gguf": b"draft",
        "README.md": b"hi",
    }
    state = SimpleNamespace(
        commits={NEW: files, OLD: {MODEL: b"older"}},
        main=NEW,
        asked=[],
        served=[],
        spoil=lambda status, body: (status, body),
        listed={},
    )

    def storage(request):
        commit, name = unquote(request.path).split("/", 2)[1:]
        state.served.append((name, request.headers["Range"], request.headers["Authorization"]))
        start = int((request.headers["Range"] or "bytes=0-")[6:-1])
        whole = state.commits[commit][name][start:]
        status, body = state.spoil(206 if start else 200, whole)
        return status, {"Content-Length": max(len(whole), len(body)) if status < 300 else len(body)}, body

    def front(request):
        state.asked.append(request.headers["Authorization"])
        if request.path.startswith(f"/{REPOSITORY}/resolve/"):
            return (
                302,
                {"Location": elsewhere + "/" + quote(unquote(request.path.split("/resolve/")[1]))},
                b"",
            )
        route, revision = (
            request.path.removeprefix(f"/api/models/{REPOSITORY}/").removesuffix("?recursive=true").split("/")
        )
        commit = state.main if revision == "main" else revision
        if commit not in state.commits:
            return 401, {}, b"{}"
        tree = [
            {
                "type": "file",
                "path": name,
                "size": len(data),
                "oid": "c" * 40,
                "lfs": {"oid": hashlib.sha256(data).hexdigest()},
            }
            | state.listed
            for name, data in state.commits[commit].items()
        ]
        return 200, {}, json.dumps(tree if route == "tree" else {"sha": commit}).encode()

    with listening(storage) as elsewhere, listening(front) as endpoint:
        for name in [
            name for name in os.environ if name.upper().startswith("HF_") or name.lower().endswith("_proxy")
        ]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", endpoint + "/")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        yield state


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
