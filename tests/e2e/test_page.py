"""The web page, in headless Chromium. Set LAGOON_SCREENSHOTS to a folder to keep pictures of it."""

import json
import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from demo_phrases import GREETING, THOUGHTS
from harness import TIMEOUT, scripted_model, tool

MARKDOWN = """# Plan
Use **bold `<b>`**, [a link](https://example.org) and [no link](javascript:alert(1)).
<img src=x onerror="document.title='run'"><script>document.title='run'</script>

1. First
   - inner
2. Second

| a | b |
|---|---|
| 1 | 2 |

```c
if (a < b) return "</code>";
"""


@pytest.fixture(scope="module")
def browser(lagoon):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if lagoon.sanitized or not program:
        pytest.skip("the page is tested in the release build, with Chromium")
    expect.set_options(timeout=TIMEOUT * 1000)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--no-proxy-server"])


@contextmanager
def visit(browser, server, **options):
    address, faults = f"http://127.0.0.1:{server.port}/", []
    with browser.new_context(**{"viewport": {"width": 960, "height": 600}} | options) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        page.goto(address)
        yield page
    assert faults == []


def say(page, text):
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def picture(page, name):
    if folder := os.environ.get("LAGOON_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def test_a_conversation_by_keyboard_with_a_tool(browser, lagoon):
    with (
        lagoon.serve(None, "--demo", "--demo-draft", "-a", "demo", "--temp", 0, "--no-cache-disk") as server,
        visit(browser, server) as page,
    ):
        page.get_by_role("button", name="Settings").press("Enter")
        page.get_by_label("Tools").fill(json.dumps([tool("get_weather", city={"type": "string"})]))
        page.get_by_role("button", name="Save").press("Enter")
        page.get_by_role("textbox", name="Message").focus()
        say(page, "Hello")
        expect(page.locator("article footer")).to_contain_text("prompt tokens reused")
        expect(page.get_by_text(THOUGHTS["greeting"])).to_be_hidden()
        say(page, "What is the weather in Lisbon?")
        expect(page.get_by_placeholder("The result of get_weather")).to_be_focused()
        expect(page.locator("figure")).to_contain_text('{"city": "Lisbon"}')
        say(page, "17 C, sunny")
        expect(page.locator("article footer").nth(2)).to_contain_text("reused")
        page.reload()
        expect(page.get_by_text("The weather is: 17 C, sunny")).to_be_visible()
        page.locator("summary").first.press("Enter")
        expect(page.get_by_text(THOUGHTS["greeting"])).to_be_visible()
        page.set_viewport_size({"width": 960, "height": 760})
        picture(page, "chat")
        page.get_by_role("button", name="New").click()
        expect(page.locator("article")).to_have_count(0)
        page.get_by_label("Conversation").select_option(label="Hello")
        expect(page.locator("article")).to_have_count(6)
        page.get_by_role("link", name="Status").press("Enter")
        expect(page.locator("#status-view")).to_contain_text("embedding, layers 0-5, head")
        expect(page.locator(".figures .card").nth(2)).to_contain_text("%")
        page.emulate_media(color_scheme="dark")
        picture(page, "status")


def test_markdown_is_drawn_and_html_is_never_run_on_a_phone(browser, lagoon, tmp_path):
    model = scripted_model(
        tmp_path / "m.gguf", ["<think>", "<i>hm</i>", "</think>", MARKDOWN, "</assistant>"]
    )
    with (
        lagoon.serve(model) as server,
        visit(browser, server, viewport={"width": 360, "height": 740}, color_scheme="dark") as page,
    ):
        say(page, "<u>mine</u>" + "x" * 80)
        expect(page.locator("article footer")).to_contain_text("reused")
        assert page.locator("#messages").locator("img, script, b, i, u").count() == 0
        shown = [
            page.locator(f"article {part}").all_inner_texts()
            for part in ("h3", "strong code", "a", "ol ul li", "td", "pre")
        ]
        assert shown == [
            ["Plan"],
            ["<b>"],
            ["a link"],
            ["inner"],
            ["1", "2"],
            ['if (a < b) return "</code>";\n'],
        ]
        assert (page.title(), page.evaluate("document.documentElement.scrollWidth")) == ("Lagoon", 360)
        picture(page, "phone")


def test_stop_retry_and_errors(browser, lagoon, tmp_path):
    model = scripted_model(tmp_path / "m.gguf", ["<think>", "</think>", "la", " la", "</think>"])
    with (
        lagoon.serve(model, "--rope-scale", 4096, "-c", 200000, "--no-guard", "repetition") as server,
        visit(browser, server) as page,
    ):
        say(page, "Sing")
        for _ in range(2):
            expect(page.locator("article.assistant")).to_contain_text("la la")
            page.get_by_role("button", name="Stop").click()
            expect(page.locator("article footer")).to_have_text("stopped")
            server.wait_for_log("cancelled")
            page.get_by_role("button", name="Retry").click()
        server.stop()
        expect(page.locator("#notice.failure")).not_to_be_empty()


def test_it_asks_for_the_key(browser, lagoon):
    with (
        lagoon.serve(None, "--demo", "--temp", 0, "--api-key", "secret") as server,
        visit(browser, server) as page,
    ):
        for key in ("wrong", "secret"):
            with page.expect_response("**/status"):
                page.get_by_label("API key").fill(key)
                page.keyboard.press("Enter")
        page.get_by_role("textbox", name="Message").focus()
        say(page, "Hello")
        expect(page.get_by_text(GREETING)).to_be_visible()
    with lagoon.serve(None, "--demo", "--no-webui") as server:
        assert server.request("/")[0] == 404
