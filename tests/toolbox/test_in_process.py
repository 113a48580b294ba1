import asyncio
import contextlib
import gc
import os
import sys
import threading

import pytest
from pydantic import BaseModel
from support.either_sdk import Context, FastMCP
from support.model import call, script
from support.servers import wait_until

from tooldeck import Agent, ConfigError, Toolbox

pytestmark = pytest.mark.usefixtures("model")


def server_with(*tools, name="shop", **options):
    server = FastMCP(name, log_level="CRITICAL", **options)
    for tool in tools:
        server.add_tool(tool)
    return server


def pid() -> int:
    return os.getpid()


@pytest.mark.parametrize(
    "config",
    [
        lambda server: server,
        lambda server: {"shop": server},
        lambda server: {"mcpServers": {"shop": server}},
        lambda server: {"shop": {"server": server, "toolTimeout": 60}},
    ],
)
def test_every_way_to_give_one(config):
    with Agent(config(server_with(pid))) as agent:
        result = agent.run(script([call("shop__pid")]))
    assert (result.answer, result.warnings) == (str(os.getpid()), [])


@pytest.mark.filterwarnings("ignore:The logging capability is deprecated")
def test_progress_logs_and_questions_reach_the_run():
    class Name(BaseModel):
        name: str

    async def greet(ctx: Context) -> str:
        await ctx.report_progress(1, 2, "half")
        await ctx.info("asking")
        return f"Hello {(await ctx.elicit('Who?', Name)).data.name}"

    with Agent(server_with(greet), elicit=lambda question: {"name": "林"}) as agent:
        events = list(agent.stream(script([call("greet")])))
    assert {event.text for event in events if event.type in ("progress", "log")} == {"half", "info: asking"}
    assert events[-1].result.answer == "Hello 林"


def test_a_tool_that_blocks_holds_up_only_its_own_server():
    began, release = threading.Event(), threading.Event()

    def block() -> str:
        began.set()
        return str(release.wait(60))

    async def both(agent):
        blocked = asyncio.create_task(agent.arun(script([call("block")])))
        await asyncio.to_thread(began.wait)
        other = await agent.arun(script([call("pid")]))
        release.set()
        return other.answer, (await blocked).answer

    with Agent({"slow": server_with(block), "quick": server_with(pid)}) as agent:
        assert asyncio.run(both(agent)) == (str(os.getpid()), "True")


def test_a_tool_that_blocks_is_given_up_at_its_time_limit():
    release = threading.Event()

    def block() -> str:
        return str(release.wait(60))

    with Agent({"shop": {"server": server_with(block, pid), "toolTimeout": 1}}) as agent:
        assert agent.run(script([call("block")])).tool_calls[0].outcome_unknown
        release.set()
        wait_until(lambda: agent.run(script([call("pid")])).answer == str(os.getpid()))


def test_a_tool_may_run_another_agent():
    def delegate() -> str:
        with Agent(server_with(pid)) as inner:
            return inner.run(script([call("pid")])).answer

    with Agent(server_with(delegate)) as agent:
        assert agent.run(script([call("delegate")])).answer == str(os.getpid())


def test_its_lifespan_is_entered_and_left_and_its_sessions_share_a_loop():
    seen = []

    @contextlib.asynccontextmanager
    async def lifespan(server):
        seen.append(asyncio.get_running_loop())
        yield
        seen.append("left")

    server = server_with(pid, lifespan=lifespan)
    for _ in range(2):
        with Toolbox(server):
            pass
    assert seen == [seen[0], "left", seen[0], "left"]
    del server
    wait_until(lambda: gc.collect() is not None and seen[0].is_closed())


def test_a_lifespan_that_fails_is_named():
    @contextlib.asynccontextmanager
    async def lifespan(server):
        raise KeyError("database")
        yield

    with pytest.raises(ConfigError, match="KeyError: 'database'"):
        Toolbox({"shop": {"server": server_with(lifespan=lifespan), "required": True}}).tools()


def test_a_tool_that_exits_ends_only_its_session():
    def leave() -> str:
        sys.exit(3)

    with Agent(server_with(leave, pid)) as agent:
        left, after = agent.run(script([call("leave")], [call("pid")])).tool_calls
    assert ("SystemExit: 3" in left.result, after.result) == (True, str(os.getpid()))


def test_its_tools_are_never_taken_from_the_cache():
    def other() -> str:
        return ""

    for tool in (pid, other):
        with Toolbox({"shop": server_with(tool)}) as box:
            assert [offered.name for offered in box.tools()] == [f"shop__{tool.__name__}"]


def test_a_pause_is_resumed_with_a_server_of_the_same_name_from_any_folder(monkeypatch, tmp_path):
    def agent_with(name):
        return Agent({"shop": {"server": server_with(pid, name=name), "approval": "ask"}})

    with agent_with("live") as agent:
        paused = agent.run(script([call("pid")]))
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    with agent_with("staging") as agent, pytest.raises(ConfigError, match="still waits"):
        agent.resume(paused.thread_id)
    with agent_with("live") as agent:
        assert agent.resume(paused.thread_id).answer == str(os.getpid())


def test_each_user_can_have_a_session_with_its_own_lifespan():
    @contextlib.asynccontextmanager
    async def lifespan(server):
        yield []

    def add(item: str, ctx: Context) -> str:
        ctx.request_context.lifespan_context.append(item)
        return " ".join(ctx.request_context.lifespan_context)

    with Agent({"shop": {"server": server_with(add, lifespan=lifespan), "session": "user"}}) as agent:
        asked = [("ann", "tea"), ("bob", "jam"), ("ann", "milk")]
        answers = [agent.run(script([call("add", item=item)]), user=user).answer for user, item in asked]
    assert answers == ["tea", "jam", "tea milk"]


def test_a_key_of_another_transport_is_refused():
    with pytest.raises(ConfigError, match='"env" would have no effect'):
        Toolbox({"shop": {"server": server_with(), "env": {"A": "b"}, "required": True}}).tools()
