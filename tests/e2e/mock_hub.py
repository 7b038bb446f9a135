"""A mock of the hub that hands files on to a second server, as the real one does."""

import hashlib
import json
import os
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, unquote

import pytest

import demo_model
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
        page_size=1000,
        refuse=lambda path: None,  # or a status, headers and a body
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
        if refusal := state.refuse(request.path):
            return refusal
        if request.path.startswith(f"/{REPOSITORY}/resolve/"):
            return (
                302,
                {"Location": elsewhere + "/" + quote(unquote(request.path.split("/resolve/")[1]))},
                b"",
            )
        path, _, query = request.path.partition("?")
        route, revision = path.removeprefix(f"/api/models/{REPOSITORY}/").split("/")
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
        if route != "tree":
            return 200, {}, json.dumps({"sha": commit}).encode()
        first = int(parse_qs(query).get("cursor", [0])[0])
        end = first + state.page_size
        more = {"Link": f'<{endpoint}{path}?recursive=true&cursor={end}>; rel="next"'}
        return 200, more if end < len(tree) else {}, json.dumps(tree[first:end]).encode()

    with listening(storage) as elsewhere, listening(front) as endpoint:
        for name in [
            name for name in os.environ if name.upper().startswith("HF_") or name.lower().endswith("_proxy")
        ]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", endpoint + "/")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        yield state
