import pytest


@pytest.fixture
def short_waits(monkeypatch):
    """A failed model call is tried again at once."""
    monkeypatch.setattr("tooldeck.models.failures._LONGEST_BACKOFF", 0)
