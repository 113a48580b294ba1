import pytest
from support.servers import lab, shop

from tooldeck import Agent, Toolbox


@pytest.fixture(scope="module")
def box():
    with Toolbox({"shop": shop(), "lab": lab()}, lazy=False) as made:
        yield made


@pytest.fixture
def agent(box, model):
    with Agent(box) as made:
        yield made
    assert model.refusals == []
