"""Real Claude Code, Codex and aider, started by `lagoon launch`, work through a task with a scripted model.

tools/install-agents installs them. The steps' names are for the assertions, which say how much was reused.
"""

import json
import shlex
from itertools import pairwise
from pathlib import Path

import pytest

from harness import digits, user
from real_agents import PROGRAMS, agent_model, staged
from typist import render_call

pytestmark = pytest.mark.slow

PAGE = 64  # tokens; what has left its slot comes back in whole pages
BEFORE = "def area(side):\n    return side + side\n"
AFTER = "def area(side):\n    return side * side\n"
SUBTASK = "Check the arithmetic in shapes.py"


@pytest.fixture(scope="module")
def model(folder):
    assert PROGRAMS.exists(), "run tools/install-agents"
    return agent_model(folder / "for-agents.gguf")


def call(name, **arguments):
    return render_call(name, arguments)


def assert_each_goes_on(stage, *names):
    """Each step reuses the one before, with its reply: to the token, unless another came between."""
    neighbours = list(pairwise(each.name for each in stage.exchanges))
    for earlier, later in pairwise(names):
        slack = 0 if (earlier, later) in neighbours else PAGE - 1
        assert stage[later].reused >= stage[earlier].end - slack, (earlier, later)


def last_message(exchange):
    return json.dumps((exchange.body.get("messages") or exchange.body["input"])[-1])


def write_users_file(path, text):
    """Returns a function that asserts that it is as it was."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)

    def assert_untouched():
        assert path.read_text() == text

    return assert_untouched


# Claude Code


def ask_claude(stage, mode, *prompts):
    program = stage.folder / "launch-claude"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(stage.command("claude"))} "$@"\n')
    program.chmod(0o755)
    driver = Path(__file__).parent.parent / "agents/drive_claude.py"
    quiet = dict.fromkeys(["DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "DISABLE_ERROR_REPORTING"], "1")
    quiet["CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK"] = "1"
    lines = stage.run(PROGRAMS.parent / "sdk/bin/python", driver, program, mode, *prompts, **quiet)
    return [json.loads(line) for line in lines.splitlines()]


def test_claude_code(lagoon, model, tmp_path):
    with staged(lagoon, model, tmp_path, "-c", 98304) as stage:
        elsewhere = {"ANTHROPIC_BASE_URL": stage.url + "/elsewhere", "ANTHROPIC_AUTH_TOKEN": "another-key"}
        settings = json.dumps({"model": "haiku", "env": elsewhere})
        assert_untouched = write_users_file(stage.home / ".claude/settings.json", settings)
        file = stage.project / "shapes.py"
        file.write_text(BEFORE)
        read = call("Read", file_path=str(file))
        delegate = {"prompt": SUBTASK, "subagent_type": "general-purpose", "run_in_background": False}
        main = {
            "read": read,
            "edit": call("Edit", file_path=str(file), old_string="side + side", new_string="side * side"),
            "edited": "It is fixed.",
            "search": call("ToolSearch", query="select:CronList"),
            "loaded": call("CronList"),
            "delegate": call("Agent", description="Check the fix", **delegate),
            "returned": "It is right.",
            "summary": "<summary>The area was mended, and checked.</summary>",
            "compacted": "You are welcome.",
        }
        helper = {"helper reads": read, "helper answers": "The square is right."}
        stage.follow(main, (lambda body: SUBTASK in json.dumps(body["messages"][0]), helper))
        results = ask_claude(stage, "acceptEdits", "Fix the area", "Have it checked", "/compact", "Thanks")
        head = stage.count("/v1/messages/count_tokens", stage["read"].body | {"messages": [user("x")]})

    assert file.read_text() == AFTER
    assert [each["text"] for each in results] == ["It is fixed.", "It is right.", "", "You are welcome."]
    assert {each["context"] for each in results} == {98304}
    assert {each.body["model"] for each in stage.exchanges} == {"laguna"}
    assert_untouched()
    assert '"tool_reference"' in last_message(stage["loaded"])
    assert "No scheduled jobs" in last_message(stage["delegate"])
    assert "The square is right" in last_message(stage["returned"])
    assert "The area was mended" in json.dumps(stage["compacted"].body["messages"][0])

    assert_each_goes_on(stage, "read", "edit", "edited", "search", "loaded", "delegate", "returned")
    assert_each_goes_on(stage, *helper)
    assert stage["summary"].reused > stage["returned"].prompt - PAGE  # it leaves out the last reply
    assert stage["compacted"].reused > head - 2 * PAGE > 10000


@pytest.mark.parametrize("options", ["", "-c 49152 --no-cache-disk", "-c 49152 -np 1 --cache-ram 0"])
def test_claude_codes_classifier_and_conversation_do_not_evict_each_other(lagoon, model, tmp_path, options):
    """Under the defaults; and where the context cannot hold both, with memory alone or the disk alone."""
    with staged(lagoon, model, tmp_path, *options.split()) as stage:
        main = {name: call("Bash", command=f"sh -c 'echo {name}' >> log") for name in ("first", "second")}
        main["last"] = "Both ran."
        verdicts = dict.fromkeys(["first verdict", "second verdict"], "<block>no</block>")
        stage.follow(main, (lambda body: not body.get("tools"), verdicts))
        ask_claude(stage, "auto", "Run two commands")

    assert (stage.project / "log").read_text() == "first\nsecond\n"
    assert stage["first verdict"].prompt > 40000
    assert stage["first verdict"].prompt + stage["first"].prompt > 49152
    assert stage["first verdict"].written < 12, "it must not think, as its client waits only a minute"
    assert_each_goes_on(stage, *main)
    assert stage["second verdict"].reused > stage["second verdict"].prompt - 5 * PAGE


# Codex

CODEX_SETTINGS = """model = "gpt-5.5"
model_context_window = 1000000
check_for_update_on_startup = false
sandbox_mode = "danger-full-access"  # its sandbox needs namespaces, which not every machine gives

[analytics]
enabled = false

[features]
plugins = false
"""
PATCH = """*** Begin Patch
*** Update File: shapes.py
@@ def area(side):
-    return side + side
+    return side * side
*** End Patch
"""


def test_codex(lagoon, model, tmp_path):
    context = 32768

    def wait(body):
        spawned = [item["output"] for item in body["input"] if item["type"] == "function_call_output"][-1]
        return call("multi_agent_v1__wait_agent", targets=[json.loads(spawned)["agent_id"]])

    def fill_the_context(_):
        """To just past the nine tenths at which Codex compacts, in pieces that it does not cut."""
        for piece in range(4):
            length = (context * 92 // 100 - stage["returned"].end) // 4 - 100
            (stage.project / f"table{piece}").write_text(digits(piece, length))
        return "".join(call("exec_command", cmd=f"cat table{piece}") for piece in range(4))

    with staged(lagoon, model, tmp_path, "-c", context) as stage:
        assert_untouched = write_users_file(stage.home / ".codex/config.toml", CODEX_SETTINGS)
        file = stage.project / "shapes.py"
        file.write_text(BEFORE)
        read = call("exec_command", cmd="cat shapes.py")
        main = {
            "read": read,
            "edit": call("apply_patch", input=PATCH),
            "search": call("tool_search", query="spawn agent"),
            "loaded": call("multi_agent_v1__spawn_agent", message=SUBTASK),
            "wait": wait,
            "returned": "It is fixed.",
            "fill": fill_the_context,
            "full": read,
            "summary": "The area was mended, and the tables were read.",
            "compacted": "They are digits.",
        }
        helper = {"helper reads": read, "helper answers": "The square is right."}
        stage.follow(main, (lambda body: "Fix the area" not in json.dumps(body["input"]), helper))
        codex = ("codex", "exec", "--skip-git-repo-check")
        assert stage.launch(*codex, "Fix the area") == "It is fixed.\n"
        thread = stage["read"].body["client_metadata"]["thread_id"]
        assert stage.launch(*codex, "resume", thread, "Read the tables") == "They are digits.\n"
        # After compacting, Codex keeps only its tools and instructions where they were.
        first = stage["read"].body
        head = stage.count("/v1/responses/input_tokens", first | {"input": [first["input"][0], user("x")]})

    assert file.read_text() == AFTER
    assert_untouched()
    assert '"tool_search_output"' in last_message(stage["loaded"])
    assert "The square is right" in last_message(stage["returned"])
    assert not stage["summary"].body["tools"]
    assert "The area was mended" in last_message(stage["compacted"])

    assert_each_goes_on(stage, *list(main)[:-1])
    assert_each_goes_on(stage, *helper)
    assert stage["compacted"].reused > head - 2 * PAGE > 3000


# aider


def test_aider(lagoon, model, tmp_path):
    with staged(lagoon, model, tmp_path, "-c", 49152) as stage:
        elsewhere = f"OPENAI_API_KEY=another-key\nOPENAI_BASE_URL={stage.url}/elsewhere\n"
        assert_untouched = write_users_file(stage.home / ".env", elsewhere)
        (stage.home / ".aider.conf.yml").write_text("model: gpt-4o\nweak-model: gpt-4o-mini\n")
        (stage.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        file = stage.project / "shapes.py"
        file.write_text(BEFORE)
        stage.run("sh", "-c", "git init && git add . && git commit -m Begin")
        block = f"shapes.py\n```python\n<<<<<<< SEARCH\n{BEFORE}=======\n{AFTER}>>>>>>> REPLACE\n```\n"
        stage.follow(
            {"ask": "It adds.", "edit": block, "commit": "Mend the area", "thank": "You are welcome."}
        )
        shown = stage.launch(
            *("aider", "--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-gitignore"),
            "shapes.py",
            typed="What is wrong?\nFix it\nThanks\n/tokens\n",
            LITELLM_LOCAL_MODEL_COST_MAP="True",
        )
        assert stage.run("git", "log", "-1", "--format=%s") == "Mend the area\n"

        def shared(earlier, later):
            """The tokens of the messages that begin both. aider moves its files and rules to the end."""
            pairs = zip(stage[earlier].body["messages"], stage[later].body["messages"], strict=False)
            same = next(index for index, (one, other) in enumerate(pairs) if one != other)
            messages = [*stage[later].body["messages"][:same], user("x")]
            return stage.count("/v1/chat/completions/input_tokens", {"messages": messages})

        assert stage["edit"].reused > shared("ask", "edit") - 2 * PAGE > 1000
        assert stage["thank"].reused > shared("edit", "thank") - 2 * PAGE > 1000

    assert file.read_text() == AFTER
    assert "with diff edit format" in shown
    assert "49,152 tokens max context window size" in shown
    assert all("temperature" not in each.body for each in stage.exchanges)
    assert_untouched()
