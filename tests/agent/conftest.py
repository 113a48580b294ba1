import pytest

from tooldeck import Agent


@pytest.fixture
def log(tmp_path):
    return str(tmp_path / "log")


@pytest.fixture
def agent(model, lab_box):
    with Agent(lab_box) as made:
        yield made
