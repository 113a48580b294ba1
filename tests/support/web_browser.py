"""Chromium, from PATH, driven by Playwright."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from support.needs import need

_NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
QUIET_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}

expect.set_options(timeout=30_000)


def chromium_path():
    found = next(filter(None, map(shutil.which, _NAMES)), None)
    return need(found, "These tests need Chromium on PATH. Install it, for example: apt-get install chromium")


@contextlib.contextmanager
def chromium():
    found = chromium_path()
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=found, args=QUIET_FLAGS)) as browser,
    ):
        yield browser


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def send(page, text):
    page.locator("#stop").wait_for(state="hidden")
    page.locator("#message").fill(text)
    page.locator("#send").click()


def attach(page, *files):
    expect(page.locator("#message")).to_be_enabled()
    given = [{"name": name, "mimeType": kind, "buffer": data} for name, kind, data in files]
    page.locator("#chooser").set_input_files(given)


def wait_for_the_end(page):
    """Until the run that the page shows has ended, and its stored turn is drawn."""
    expect(page.locator("#stop")).to_be_hidden()
    expect(page.locator(".turn").last).not_to_have_attribute("data-status", "running")


def come_back_to(page):
    """As a person does who switches to its window, which makes the page catch up."""
    page.evaluate("dispatchEvent(new Event('focus'))")


def lose_the_answer(route):
    """For `page.route`: the server gets the request, and the page no reply."""
    route.fetch()
    route.abort()


def copied_by(control):
    control.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    control.click()
    return control.page.evaluate("navigator.clipboard.readText()")
