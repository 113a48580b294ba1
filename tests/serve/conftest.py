import contextlib

import pytest
from support import set_variables
from support.issuer import IdentityProvider
from support.web import serving
from support.web_browser import SWITCHES, chromium


@pytest.fixture
def serve(model, lab_box):
    """Starts a server, over the shared lab unless given a config."""
    with contextlib.ExitStack() as stack:
        yield lambda config=lab_box, **settings: stack.enter_context(serving(config, **settings))


@pytest.fixture
def api(serve):
    return serve()


@pytest.fixture
def provider(monkeypatch):
    """The issuer of JWTs, for this process and its children."""
    with IdentityProvider() as started:
        set_variables(monkeypatch, started.environment)
        yield started


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, serve):
    """Opens the page. A script error, a breach of its policy or a request to anywhere else fails the test."""
    contexts, faults = [], []

    def open_page(api, path="/", *, beside=None, **settings):
        """`beside` is a page whose browser gets this one as another tab."""
        if beside is None:
            contexts.append(browser.new_context(**{"locale": "en-US", **settings}))
            contexts[-1].add_init_script(SWITCHES)
        page = (beside.context if beside else contexts[-1]).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith((api.url, "data:")) or faults.append(sent.url))
        page.goto(api.url + path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def page(visit, api):
    return visit(api)
