"""Microsoft's browser server, with the Chromium on PATH."""

import json
from pathlib import Path

from support.loopback import LoopbackServer, Reply
from support.media import pictures_in
from support.model import call, script
from support.node import on_loopback
from support.web_browser import QUIET_FLAGS, chromium_path

import tooldeck


class TealPage(LoopbackServer):
    def handle(self, request):
        return Reply('<body style="background: rgb(0, 128, 128)">', headers={"content-type": "text/html"})


def test_a_screenshot_of_a_page_is_in_the_models_next_request(model):
    flags = [*QUIET_FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    launch = {"executablePath": chromium_path(), "headless": True, "chromiumSandbox": False, "args": flags}
    browser = {"browserName": "chromium", "isolated": True, "launchOptions": launch}
    settings = Path("playwright.json").absolute()
    settings.write_text(json.dumps({"browser": browser}), encoding="utf-8")
    command, *args = on_loopback("@playwright/mcp")
    server = {"command": command, "args": [*args, "--config", str(settings), "--viewport-size", "800x600"]}
    server["args"] += ["--timeout-action", "120000"]
    with TealPage() as page:
        task = script([call("browser_navigate", url=page.origin)], [call("browser_take_screenshot")], "Teal.")
        result = tooldeck.run(task, {"browser": server}, approve=True)
    assert [(made.tool, made.is_error) for made in result.tool_calls] == [
        ("browser_navigate", False),
        ("browser_take_screenshot", False),
    ], result
    assert (result.answer, model.refusals, pictures_in(model.requests[1])) == ("Teal.", [], [])
    (screenshot,) = pictures_in(model.requests[2])
    assert (screenshot.size, screenshot.convert("RGB").getpixel((400, 300))) == ((800, 600), (0, 128, 128))
