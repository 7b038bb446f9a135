"""`lagoon launch`, with stand-ins that report how they were started. test_agents.py runs real agents."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from mock_server import listening
from random_model import SHAPES, random_model

AGENTS = ["claude", "codex", "opencode", "aider", "hermes", "crush"]
STAND_IN = f"""#!{sys.executable} -IS
import json, os, sys
if sys.argv[1:] == ["--help"]:
    sys.exit(os.environ.get("HELP", ""))
print(json.dumps([sys.argv[1:], dict(os.environ)]))
sys.exit(int(os.environ.get("STATUS", 0)))
"""
KEY = "sesame-1234"


@pytest.fixture(scope="module")
def server(lagoon, folder):
    model = random_model(SHAPES["small-xs"], "q8_0", hollow=True).write(folder / "launch.gguf")
    with lagoon.serve(model, "-c", 65536, "-a", "pond", "--api-key", KEY, "--no-cache-disk") as running:
        yield f"http://127.0.0.1:{running.port}"


@pytest.fixture
def home(tmp_path):
    path = tmp_path / "it's a $HOME"
    path.mkdir()
    return path


@pytest.fixture
def environment(tmp_path, home):
    for name in AGENTS:
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)
    return {"PATH": f"{tmp_path}:/usr/bin:/bin", "HOME": str(home), "LAGOON_API_KEY": KEY}


@pytest.fixture
def launch(lagoon, server, environment):
    """Gives the agent's arguments and environment."""

    def run(agent, *arguments, url=server, **variables):
        return json.loads(
            lagoon.ok("launch", agent, "--url", url, *arguments, env=environment | variables).stdout
        )

    return run


def listing(*models):
    return listening(lambda _: (200, {}, json.dumps({"data": models}).encode()))


def option(arguments, name):
    [value] = [word.removeprefix(name + "=") for word in arguments if word.startswith(name + "=")]
    return value


def test_claude(launch, server):
    theirs = {"ANTHROPIC_API_KEY": "paid", "CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_MODEL": "opus"}
    _, variables = launch("claude", url=server + "/v1/", ENABLE_TOOL_SEARCH="false", **theirs)
    assert variables["ANTHROPIC_BASE_URL"] == server
    assert variables["ANTHROPIC_AUTH_TOKEN"] == KEY
    assert {value for name, value in variables.items() if name.endswith("_MODEL")} == {"pond"}
    assert variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "65536"
    assert variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] == "16384"
    assert variables["ENABLE_TOOL_SEARCH"] == "false"
    assert not {"ANTHROPIC_API_KEY", "CLAUDE_CODE_USE_BEDROCK"} & variables.keys()


def test_codex(launch, server):
    arguments, variables = launch("codex")
    provider = tomllib.loads("p=" + option(arguments, "--config=model_providers.lagoon"))["p"]
    assert (provider["base_url"], variables[provider["env_key"]]) == (server + "/v1", KEY)
    [entry] = json.loads(Path(option(arguments, "--config=model_catalog_json")).read_text())["models"]
    assert (entry["slug"], entry["context_window"]) == ("pond", 65536)
    assert "\n*** Begin Patch\n" in entry["base_instructions"]


def test_opencode(launch, server):
    arguments, variables = launch("opencode", "--", "run", "Hi")
    config = json.loads(variables["OPENCODE_CONFIG_CONTENT"])
    assert config["model"] == config["small_model"] == "lagoon/pond"
    assert config["provider"]["lagoon"]["options"]["baseURL"] == server + "/v1"
    assert config["provider"]["lagoon"]["models"]["pond"]["limit"] == {"context": 65536, "output": 16384}
    assert arguments == ["run", "Hi"]
    arguments, _ = launch("opencode", "--", "run", "--", "-1", HELP="  --standalone  A private server")
    assert arguments == ["run", "--standalone", "--", "-1"]


def test_aider(launch, server):
    arguments, _ = launch("aider")
    metadata = json.loads(Path(option(arguments, "--model-metadata-file")).read_text())
    [settings] = yaml.safe_load(Path(option(arguments, "--model-settings-file")).read_text())
    assert settings["name"] == option(arguments, "--model") == "openai/pond"
    assert (settings["edit_format"], settings["extra_params"]["api_base"]) == ("diff", server + "/v1")
    assert metadata["openai/pond"]["max_input_tokens"] == 65536


def test_hermes(launch, server):
    arguments, variables = launch("hermes")
    assert arguments == ["--provider=lmstudio", "--model=pond"]
    assert (variables["LM_BASE_URL"], variables["LM_API_KEY"]) == (server + "/v1", KEY)
    with listing({"id": "pond", "context_length": 64000}) as url:
        arguments, variables = launch("hermes", url=url, LAGOON_API_KEY="")
    assert (arguments[0], variables["CUSTOM_BASE_URL"]) == ("--provider=custom", url + "/v1")


def test_crush(launch, server):
    _, variables = launch("crush")
    config = json.loads(Path(variables["CRUSH_GLOBAL_DATA"], "crush.json").read_text())
    assert config["providers"]["lagoon"]["base_url"] == server + "/v1"
    assert config["providers"]["lagoon"]["models"][0]["context_window"] == 65536
    assert config["models"]["large"] == config["models"]["small"] == {"provider": "lagoon", "model": "pond"}


@pytest.mark.parametrize("agent", AGENTS)
def test_what_is_printed_starts_the_same_and_the_key_stays_in_the_environment(
    lagoon, launch, server, environment, home, agent
):
    own = ["--help", "it's $(here)", "", "--url"]
    environment["ANTHROPIC_API_KEY"] = "paid"
    printed = lagoon.ok("launch", agent, "--url", server, "--print", "--", *own, env=environment).stdout
    by_shell = json.loads(subprocess.check_output(["/bin/sh", "-c", printed], env=environment))
    arguments, variables = launch(agent, "--", *own)
    assert arguments[-4:] == own
    assert arguments == by_shell[0]
    assert variables == {name: by_shell[1][name] for name in by_shell[1].keys() - {"PWD", "SHLVL", "_"}}

    files = [path for path in home.rglob("*") if path.is_file()]
    assert all(path.is_relative_to(home / ".cache/lagoon/agents") for path in files)
    assert KEY not in "".join([printed, *arguments, *map(Path.read_text, files)])


def test_the_agents_exit_status_is_the_commands(lagoon, server, environment):
    assert lagoon.run("launch", "codex", "--url", server, env=environment | {"STATUS": "7"}).returncode == 7


def test_a_model_is_chosen_by_name_and_its_name_stays_text(launch):
    odd = '{file:~/x}$(id)"\n'
    with listing({"id": "first", "meta": {"n_ctx": 4096}}, {"id": odd, "meta": {"n_ctx": 8192}}) as url:
        _, variables = launch("opencode", "-a", odd, url=url)
    models = json.loads(variables["OPENCODE_CONFIG_CONTENT"])["provider"]["lagoon"]["models"]
    assert {name: entry["limit"]["context"] for name, entry in models.items()} == {"_file:_/x___id___": 8192}


@pytest.mark.parametrize(("listed", "told"), [("/hub/gpt-4/xs.gguf", "xs.gguf"), ("org/xs:q4", "org/xs:q4")])
def test_a_model_without_an_alias_is_named_by_its_file(launch, listed, told):
    with listing({"id": listed, "context_length": 65536}) as url:
        assert launch("claude", url=url)[1]["ANTHROPIC_MODEL"] == told


def test_it_waits_while_the_server_loads(lagoon, environment):
    models = json.dumps({"data": [{"id": "pond", "context_length": 4096}]}).encode()
    replies = iter([(503, {}, b"Loading model"), (200, {}, models)])
    with listening(lambda _: next(replies)) as url:
        done = lagoon.ok("launch", "codex", "--url", url, env=environment)
    assert done.stderr == f"waiting for {url} to be ready\n"
    assert '--config=model="pond"' in json.loads(done.stdout)[0]


@pytest.mark.parametrize(
    ("users", "lower", "upper"),
    [
        ({}, "127.0.0.1", "127.0.0.1"),
        ({"NO_PROXY": ".example"}, ".example,127.0.0.1", ".example,127.0.0.1"),
        ({"no_proxy": "*", "NO_PROXY": "a.example"}, "*", "a.example,127.0.0.1"),
    ],
)
def test_a_server_on_this_machine_is_not_reached_through_a_proxy(launch, users, lower, upper):
    with listening(lambda _: (502, {}, b"")) as proxy:
        _, variables = launch("claude", http_proxy=proxy, **users)
    assert [variables[name] for name in ("http_proxy", "no_proxy", "NO_PROXY")] == [proxy, lower, upper]


def test_refusals(lagoon, server, environment, home):
    def refusal(*arguments, url=server, **variables):
        return lagoon.refusal("launch", "--url", url, *arguments, env=environment | variables)

    assert "claude, codex, opencode, aider, hermes or crush" in refusal()
    assert "name an agent" in refusal("emacs")
    assert "To install it: npm install -g @openai/codex" in refusal("codex", PATH=str(home))
    assert "wants a key" in refusal("codex", LAGOON_API_KEY="")
    assert "wants another key" in refusal("codex", "--api-key", "wrong")
    assert "no model named lake" in refusal("codex", "-a", "lake")
    assert "a plain URL" in refusal("crush", url=server + "/$(id)")
    assert "goes after --" in refusal("claude", "--continue")
    assert "goes after --" in refusal("codex", "exec")
    with listing({"id": "pond", "context_length": 32768}, {"id": "vague"}) as url:
        assert "the server has 32768; start it with -c 64000" in refusal("hermes", url=url)
        assert "does not give the context of vague" in refusal("hermes", "-a", "vague", url=url)
        assert "start it with -c 49152" in refusal("claude", url=url)
    assert "start `lagoon serve`" in refusal("claude", url=url)
