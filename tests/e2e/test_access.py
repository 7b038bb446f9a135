"""Keys, browsers and limits, on servers that the tests start on loopback."""

import os
import socket

import pytest

from harness import HELLO


def status(server, path="/v1/models", **headers):
    return server.request(path, headers={name.replace("_", "-"): value for name, value in headers.items()})[0]


def test_keys(lagoon, small_model, tmp_path):
    keys = tmp_path / "my keys é.txt"
    keys.write_bytes(b"\xef\xbb\xbffirst \r\n# a comment\r\n\r\nsecond\r\n\r\n")
    with lagoon.serve(small_model, "--api-key-file", keys, "--api-key", "third,x") as server:
        for key in ("first", "second", "third"):
            assert status(server, Authorization=f"Bearer {key}") == status(server, x_api_key=key) == 200
        for key in ("", "firs", "firstfirst", "# a comment", "third,x"):
            assert status(server, Authorization=f"Bearer {key}") == status(server, x_api_key=key) == 401
        assert (
            status(server, "/health"),
            status(server, "/slots"),
            status(server, Host="example.com", x_api_key="x"),
        ) == (200, 401, 200)
        assert (
            server.request("/v1/messages", {"messages": HELLO})[1]["error"]["type"] == "authentication_error"
        )
        assert server.anthropic().messages.count_tokens(model="m", messages=HELLO).input_tokens > 0


@pytest.mark.parametrize("ending", ["\r", "\r\n", "\n"])
def test_a_key_file_s_lines_can_end_in_any_way(lagoon, small_model, tmp_path, ending):
    (tmp_path / "keys").write_bytes(ending.join(["# ours", "first", "second", ""]).encode())
    with lagoon.serve(small_model, "--api-key-file", tmp_path / "keys") as server:
        assert [status(server, x_api_key=key) for key in ("first", "second", "")] == [200, 200, 401]


def cause_of_not_starting(lagoon, model, *options):
    with pytest.raises(AssertionError, match="the server ended") as ended, lagoon.serve(model, *options):
        pass
    return str(ended.value).splitlines()[-1]


@pytest.mark.parametrize(
    "contents", [b"", b" \r\n", b"\xef\xbb\xbf", b"# none yet\n", "key".encode("utf-16")]
)
def test_a_key_file_without_a_key_stops_the_start(lagoon, small_model, tmp_path, contents):
    (tmp_path / "keys").write_bytes(contents)
    options = ("--api-key-file", tmp_path / "keys", "--api-key", "another")
    assert "a key on each line" in cause_of_not_starting(lagoon, small_model, *options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("--api-key", ""),
        ("--api-key", " , "),
        ("--api-key-file", ""),
        ("LLAMA_API_KEY", ""),
        ("LLAMA_API_KEY", " "),
    ],
)
def test_a_blank_key_stops_the_start(lagoon, small_model, monkeypatch, name, value):
    if name.isupper():
        monkeypatch.setenv(name, value)
    assert "is blank" in cause_of_not_starting(
        lagoon, small_model, *([] if name.isupper() else [name, value])
    )


def test_a_foreign_page_cannot_drive_the_server(lagoon, small_model):
    with lagoon.serve(
        small_model, "--cors-origins", "https://ui.example/", "--allowed-hosts", "box.example"
    ) as server:
        own = f"127.0.0.1:{server.port}"
        for origin in ("https://evil.example", "null", "http://127.0.0.1:1", f"http://{own}.evil.example"):
            assert (
                server.request("/v1/chat/completions", {"messages": HELLO}, headers={"Origin": origin})[0]
                == 403
            )
        assert (
            status(server, Host="evil.example:80", Origin="http://evil.example:80")
            == status(server, Host="127.0.0.1.evil.example")
            == 403
        )
        for host in (
            own,
            "localhost:1",
            "[::1]:1",
            "desk",
            "desk.local",
            "host.docker.internal",
            "BOX.example:8080",
        ):
            assert status(server, Host=host, Origin=f"http://{host}") == 200
        asking = {"Origin": "https://ui.example", "Access-Control-Request-Headers": "authorization"}
        preflight = server.send("/v1/messages", method="OPTIONS", headers=asking).getresponse()
        assert (
            preflight.status,
            preflight.headers["Access-Control-Allow-Origin"],
            preflight.headers["Access-Control-Allow-Headers"],
        ) == (204, *asking.values())
        assert "Access-Control-Allow-Origin" not in server.send("/health").getresponse().headers


def test_limits_on_connections_and_idle_time(lagoon, small_model):
    with lagoon.serve(small_model, "--max-connections", 8, "-to", 1) as server:
        idle = [socket.create_connection(("127.0.0.1", server.port), timeout=60) for _ in range(8)]
        code, reply = server.request("/health")
        assert (code, "--max-connections" in reply["error"]["message"]) == (503, True)
        assert [connection.recv(1) for connection in idle] == [b""] * 8
        assert server.ok("/health") == {"status": "ok"}


def test_the_environment_gives_defaults_and_the_command_line_overrides_them(
    lagoon, small_model, monkeypatch, tmp_path
):
    variables = {
        "MODEL": small_model,
        "CTX_SIZE": 512,
        "N_PARALLEL": 2,
        "ALIAS": "a",
        "ENDPOINT_METRICS": 1,
        "ENDPOINT_SLOTS": "false",
        "N_PREDICT": 3,
        "NO_MMAP": "on",
        "FLASH_ATTN": "auto",
        "N_GPU_LAYERS": 0,
        "TOP_K": "not read",
        "UNHEARD_OF": 1,
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"LLAMA_ARG_{name}", str(value))
    with lagoon.serve(None, "--alias", "b", "--top-k=7", "--log-file", tmp_path / "log") as server:
        props = server.ok("/props")
        settings = props["default_generation_settings"]
        assert (settings["n_ctx"], settings["params"]["n_predict"], settings["params"]["top_k"]) == (
            512,
            3,
            7,
        )
        assert (
            props["total_slots"],
            props["model_alias"],
            props["endpoint_metrics"],
            props["endpoint_slots"],
        ) == (2, "b", True, False)
    assert "GiB read" in (tmp_path / "log").read_text()
    assert "LLAMA_ARG_TOP_K: 'not read' is not" in lagoon.run("serve", env=os.environ).stderr


FLAGS = """--model M; -a a,b; --host 127.0.0.1; --port 1; --api-key k; --ctx-size 0; --predict -1; --n-predict
5; -np -1; --parallel 200; -kvu; --no-kv-unified; -no-kvu; --batch-size 2048; --ubatch-size 64; --threads 2;
--threads-batch 2; --gpu-layers auto; --n-gpu-layers all; --device none; --tensor-split 48,52; --split-mode
row; --main-gpu 0; --cpu-moe; --n-cpu-moe 3; --override-tensor exps=CPU; --moe-cache-mib 0; --fit off;
--fit-target 1024,512; --fit-ctx 4096; --flash-attn; -fa 1; --cache-type-k q8_0; --cache-type-v q4_0;
--no-kv-offload; --load-mode dio; --no-mmap; --mmap; --mlock; --numa distribute; --no-warmup; --swa-full;
-ctxcp 8; --swa-checkpoints 8; --checkpoint-min-step 512; -cram -1; --cache-reuse 256; --no-cache-prompt;
--slot-save-path /x; -sps 0.1; --no-context-shift; --keep -1; --jinja; --no-jinja; --chat-template v8;
--chat-template-kwargs {}; --reasoning auto; --reasoning-format none; --reasoning-budget -1;
--reasoning-budget-message Stop.; --reasoning-preserve; --no-reasoning-preserve; --reasoning-effort high;
--temperature 0.8; --top-k 40; --top-p 0.95; --min-p 0.05; --repeat-penalty 1.1; --repeat-last-n 64;
--presence-penalty 0; --frequency-penalty 0; --dry-multiplier 0; --seed -1; --rope-scaling yarn; --rope-scale
32; --yarn-orig-ctx 128; --yarn-attn-factor -1; --slots; --no-slots; --metrics; --props; --no-webui; --no-ui;
--timeout 600; --sse-ping-interval 30; --sleep-idle-seconds -1; --cont-batching; --threads-http 4; --verbose;
-lv 3; --mirostat 0; --typical 1.0"""


def test_llama_server_s_flags_are_accepted(lagoon, small_model):
    words = [small_model if word == "M" else word for word in FLAGS.replace(";", " ").split()]
    assert "--swa-full: accepted, but has no effect here\n" in lagoon.ok("plan", *words).stderr


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--context-shift", "raise -c"),
        ("--override-kv a=int:1", "--rope-scale"),
        ("--yarn-attn-factor 1.3", "--rope-scale"),
        ("--rope-scaling linear", "yarn"),
        ("-ctk q6_0", "f16|q8_0|q4_0"),
        ("--grammar x", "response_format"),
        ("--mirostat 2", "--min-p"),
        ("--lora x", "merge the adapter"),
        ("--ctx-sise 5", "did you mean --ctx-size"),
        ("--ctxsize 5", "did you mean --ctx-size"),
        ("--prot 5", "did you mean --port"),
        (f"--chat-template-file {__file__}", "--chat-template v4"),
    ],
)
def test_flags_that_would_change_the_output_stop_the_start(lagoon, flags, advice):
    assert advice in lagoon.refusal("-m", "x", *flags.split(maxsplit=1))
