import pytest


@pytest.fixture
def short_waits(monkeypatch):
    """A failed model call is tried again at once."""
    monkeypatch.setattr("tooldeck.agent.middleware.model_call._LONGEST_BACKOFF", 0)
