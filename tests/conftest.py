import contextlib
import gc
import os
import signal
import sys

import pytest
from hypothesis import settings
from support import developers_settings, needs, set_variables
from support.forking import fork_servers
from support.model import ScriptedModel
from support.postgres import cluster
from support.servers import lab

from tooldeck import Agent, Toolbox
from tooldeck.agent.programs import counting

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--core", action="store_true", help="Skip the tests that need Postgres, a browser or Node.")
    parser.addoption("--no-fork-server", action="store_true", help="Start every Python process in the ordinary way.")


def pytest_configure(config):
    needs.core_only = config.getoption("--core")
    # A shell's background job ignores Ctrl-C, and so would the processes that the tests send it to.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Use more workers than cores, since the tests spend a good part of their time waiting."""
    return min(6, (os.cpu_count() or 1) + 1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the collector away from the imported libraries, which would take most of a second to go through."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def quick_starts(pytestconfig):
    is_wanted = sys.platform == "linux" and not pytestconfig.getoption("--no-fork-server")
    with fork_servers() if is_wanted else contextlib.nullcontext():
        yield


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the developer's keys, state or working folder."""
    for name in developers_settings():
        monkeypatch.delenv(name)
    monkeypatch.setenv("TOOLDECK_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TOOLDECK_TOOL_SEARCH", "keywords")  # only the tests of hybrid search load its model
    monkeypatch.chdir(tmp_path)
    counting.in_process.close()  # or the runs of earlier tests would bring an audit due


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def model(monkeypatch):
    """The scripted model, set as the provider for this process and its children."""
    with ScriptedModel() as scripted:
        set_variables(monkeypatch, scripted.environment)
        yield scripted


@pytest.fixture
def start_host(monkeypatch):
    """Starts a provider's stand-in of the given class, and sets its variables."""
    with contextlib.ExitStack() as servers:

        def start(kind):
            server = servers.enter_context(kind())
            set_variables(monkeypatch, server.environment)
            return server

        yield start


@pytest.fixture(scope="session")
def new_database():
    with cluster() as make:
        yield make


@pytest.fixture
def postgres(new_database, monkeypatch):
    """An empty database, set as TOOLDECK_DATABASE_URL."""
    url = new_database()
    monkeypatch.setenv("TOOLDECK_DATABASE_URL", url)
    return url


@pytest.fixture(scope="session")
def lab_box():
    """One lab server, shared by the tests that leave it running."""
    with Toolbox({"lab": lab()}, lazy=False) as box:
        yield box


@pytest.fixture
def box(lab_box):
    """The `agent`'s servers. A folder or a file that needs others has its own."""
    return lab_box


@pytest.fixture
def agent(box, model):
    with Agent(box) as made:
        yield made
    assert model.refusals == [] or model.context_characters
