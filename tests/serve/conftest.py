import contextlib

import pytest
from support import set_variables
from support.issuer import IdentityProvider
from support.web import serving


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
