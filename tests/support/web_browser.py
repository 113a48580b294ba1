"""Chromium, from PATH, driven by Playwright."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from support.needs import need
from support.servers import wait_until

_NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
QUIET_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
# For `timers_held` and `cut_off`. It must run before the page's own scripts.
SWITCHES = """{
  for (const name of ["setTimeout", "setInterval"]) {
    const start = window[name];
    window[name] = (action, ...rest) => start(() => (window.heldTimers ? heldTimers.add(action) : action()), ...rest);
  }
  const send = fetch;
  window.fetch = (path, options) =>
    window.cutOff && String(path).startsWith(cutOff.prefix) ? Promise.reject(new TypeError()) : send(path, options);
}"""
_COUNT_FILES = """async () => {
  const done = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
  const database = await done(indexedDB.open("tooldeck"));
  return done(database.transaction("files").objectStore("files").count());
}"""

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


@contextlib.contextmanager
def timers_held(page):
    """Keep the page from trying again or catching up by itself. Playwright's clock misses a timer that has begun."""
    page.evaluate("window.heldTimers = new Set()")
    yield
    page.evaluate("{ const due = window.heldTimers; window.heldTimers = null; due?.forEach((action) => action()); }")


@contextlib.contextmanager
def cut_off(page, prefix=""):
    """Fail the page's requests for such paths at once. One that a route is to abort may outlast the route."""
    page.evaluate("(prefix) => (window.cutOff = { prefix })", prefix)
    yield
    page.evaluate("window.cutOff = null")


def stored_files(page):
    return page.evaluate(_COUNT_FILES)


def copied_by(control):
    page = control.page
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("navigator.clipboard.writeText('')")
    control.click()
    return wait_until(lambda: page.evaluate("navigator.clipboard.readText()"))
