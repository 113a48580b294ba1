import pytest
from support.servers import lab, shop

from tooldeck import Toolbox


@pytest.fixture(scope="module")
def box():
    with Toolbox({"shop": shop(), "lab": lab()}, lazy=False) as made:
        yield made
