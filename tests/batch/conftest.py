import pytest
from support import set_variables
from support.batches import RowModel
from support.servers import raw, write_config


@pytest.fixture
def model(monkeypatch):
    """The scripted model, beside a config of one quick server."""
    write_config(quick=raw("echo"))
    with RowModel() as scripted:
        set_variables(monkeypatch, scripted.environment)
        yield scripted
