"""`only` and `read_only`: what is offered, what can be called, and what starts."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.tools import tool
from support.model import call, script
from support.servers import lines, raw

from tooldeck import Agent, ConfigError, Toolbox
from tooldeck.toolbox.names import alias
from tooldeck.toolbox.scope import Scope


def definition(name, **annotations):
    return {"name": name, "inputSchema": {"type": "object"}, "annotations": annotations}


@pytest.fixture
def config():
    files = [definition("read_file", readOnlyHint=True), definition("wipe", destructiveHint=True), "write_file"]
    return {
        "files": raw(*files, instructions="Paths are relative.", resources=["file:///a"], starts="files.log"),
        "db": raw(definition("query", readOnlyHint=True), "insert", instructions="Use SQL.", starts="db.log"),
    }


def system_prompt(model):
    return model.requests[-1]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("scope", "offered"),
    [
        ({"only": ["db"]}, ["db__query", "db__insert"]),
        ({"only": "db"}, ["db__query", "db__insert"]),
        ({"only": ["db__query", "files__*_file"]}, ["files__read_file", "files__write_file", "db__query"]),
        ({"only": ["*__w*"]}, ["files__wipe", "files__write_file"]),
        ({"only": ["db"], "read_only": True}, ["db__query"]),
        ({"only": []}, []),
    ],
)
def test_a_run_is_offered_only_its_scope(model, config, scope, offered):
    with Agent(config) as agent:
        result = agent.run("hello", **scope)
    assert (model.offered(), result.warnings) == (offered, [])


def test_a_server_outside_the_scope_never_starts_and_says_nothing(model, config):
    config["broken"] = {"command": "no-such-program"}
    with Agent(config) as agent:
        result = agent.run(script([call("files__write_file"), call("invented"), call("query")]), only=["db"])
        assert (len(lines("db.log")), lines("files.log")) == (1, [])
        assert [made.is_error for made in result.tool_calls] == [True, True, False]
        assert "outside the scope" in result.tool_calls[0].result
        assert result.warnings == []
        assert "Use SQL." in system_prompt(model)
        assert "Paths" not in system_prompt(model)

        assert agent.run(script([call("write_file"), call("query")])).ok
    assert len(lines("db.log")) == 1  # one set of connections serves every scope


@pytest.mark.parametrize("name", ["files__write_file", "write_file", "files.write_file"])
@pytest.mark.parametrize("scope", [{"read_only": True}, {"only": ["files__read_*"]}])
def test_a_call_outside_the_scope_is_refused_under_any_name(model, config, scope, name):
    with Agent(config) as agent:
        (made,) = agent.run(script([call(name)]), **scope).tool_calls
    assert made.is_error
    assert "outside the scope" in made.result


def test_scopes_only_ever_narrow(model, config):
    Path("job.md").write_text("---\nonly: [db, files__wipe]\n---\nDo it.", encoding="utf-8")
    with Agent(config, only=["db", "files__read_file"]) as agent:
        agent.run("hello", only=["*"], read_only=False)
        assert model.offered() == ["files__read_file", "db__query", "db__insert"]
        agent.run(template="job.md", only=["db__insert", "files"])
        assert model.offered() == ["db__insert"]
    with Agent(config, read_only=True) as agent:
        agent.run("hello", only=["db"], read_only=False)
        assert model.offered() == ["db__query"]


def test_a_templates_scope_holds_in_a_batch_and_servers_keeps_its_meaning(model, config):
    Path("narrow.md").write_text("---\nservers: [db]\nonly: db\nread_only: true\n---\nFind {x}.", encoding="utf-8")
    Path("wide.md").write_text("---\nservers: [db]\n---\nFind {x}.", encoding="utf-8")
    with Agent(config) as agent:
        assert agent.batch("narrow.md", [{"x": 1}])[0].ok
        assert (model.offered(), lines("files.log")) == (["db__query"], [])
        agent.batch("wide.md", [{"x": 1}], only=["db"])
        assert (model.offered(), lines("files.log")) == (["db__query", "db__insert"], [])
        agent.run(template="wide.md", variables={"x": 1})
        assert "files__wipe" in model.offered()
        with pytest.raises(ConfigError, match='needs the server "db": it is outside the scope'):
            agent.run(template="wide.md", variables={"x": 1}, only=["files"])


def test_search_and_resources_stay_within_the_scope(model, config):
    reads = [call("read_resource", server="files", uri="file:///a"), call("list_resources", server="files")]
    task = script([call("find_tools", query="write file wipe insert"), *reads])
    with Agent(config, tool_tokens=1) as agent:
        found, *resources = agent.run(task, only=["db", "files__read_file"]).tool_calls
        assert "db__insert" in found.result
        assert "write_file" not in found.result
        assert all("outside the scope" in made.result for made in resources)
        assert "read_resource" not in model.offered()
        assert not any(made.is_error for made in agent.run(task, only=["files"], read_only=True).tool_calls)


def test_a_scope_survives_a_pause_and_can_be_narrowed_by_the_resume(model, config):
    with Agent(config) as agent:
        paused = agent.run(script([call("wipe")], [call("db__insert")]), only=["files"])
    with Agent(config) as agent:
        with pytest.raises(ConfigError, match=r"outside the scope now.*still waits"):
            agent.resume(paused.thread_id, read_only=True)
        result = agent.resume(paused.thread_id, only=["files", "db"])
    assert [(made.tool, made.is_error) for made in result.tool_calls] == [("wipe", False), ("db__insert", True)]
    assert lines("db.log") == []


def test_the_users_own_tools_are_in_scope_by_name(model, config):
    @tool
    def page_someone() -> str:
        """Wake a person."""
        return "paged"

    task = script([call("page_someone")])
    with Agent(config, tools=[page_someone], only=["db"]) as agent:
        assert agent.run(task).answer == "paged"
        assert agent.run(task, only=["page_*"]).answer == "paged"
        for scope in ({"only": ["db"]}, {"read_only": True}):
            assert "outside the scope" in agent.run(task, **scope).answer
            assert "page_someone" not in model.offered()


def test_what_matches_nothing_is_a_warning(model, config):
    with Agent(config) as agent:
        assert agent.run("hello", only=["flies", "db__qurey", "db"]).warnings == [
            '"flies" in only matches no server or tool. Did you mean "files"?',
            '"db__qurey" in only matches no server or tool. Did you mean "db__query"?',
        ]
        (warning,) = agent.run("hello", only=["db__insert"], read_only=True).warnings
    assert "read_only leaves none" in warning


@pytest.mark.parametrize("scope", [{"only": 3}, {"only": [None]}, {"only": {"db": 1}}, {"read_only": "false"}])
def test_a_scope_of_the_wrong_type_is_refused(model, scope):
    with pytest.raises(ConfigError, match="only must"):
        Agent({}).run("hello", **scope)


def test_a_chinese_server_is_in_scope_by_its_name_or_by_the_name_that_tools_prints(model):
    with Toolbox({"天气": raw("查询", "保存"), "db": raw("query")}) as box:
        for only in (["天气__查*"], [alias("天气", "查询")]):
            Agent(box).run("hello", only=only)
            assert model.offered() == [alias("天气", "查询")]


def test_a_job_carries_its_templates_limits_to_the_worker():
    from tooldeck.batch.job import Job
    from tooldeck.batch.plan import Entry
    from tooldeck.prompts.template import Template

    entry = Entry(**dict.fromkeys(Entry.__annotations__, "") | {"number": 1, "files": []})
    job = Job.of(entry, Template("x", only=(), read_only=True), "b")
    assert json.loads(job.to_json())["format"] == 3  # so that an older worker refuses it, and does not run it wide
    assert Job.from_json(job.to_json()).limits == {"only": [], "read_only": True}


words = st.text("ab_", min_size=1, max_size=4)


@given(st.text("ab_*?", max_size=7), words, words)
def test_a_server_is_left_off_only_if_none_of_its_tools_could_be_allowed(pattern, server, name):
    class Tool:
        def __init__(self):
            self.name, self.metadata = alias(server, name), {"server": server, "tool": name}

    scope = Scope().narrowed([pattern])
    assert scope.covers(server) <= scope.allows(Tool()) <= (scope.reaches(server) or Tool().name != f"{server}__{name}")


def test_an_agents_own_tool_does_not_let_in_the_server_of_the_same_name(model, config):
    @tool
    def files() -> str:
        """The user's own."""
        return "mine"

    with Agent(config, only=["db__query"], tools=[files]) as agent:
        result = agent.run(script([call("files__write_file")]))
    assert (model.offered(), lines("files.log"), result.warnings) == (["files", "db__query"], [], [])
    assert "outside the scope" in result.tool_calls[0].result


def test_a_scope_survives_a_pause_that_an_idempotent_run_takes_up(model, config):
    task = script([call("files__wipe")], [call("db__insert")])
    with Agent(config) as agent:
        assert agent.run(task, thread_id="t", only=["files"]).status == "paused"
        result = agent.run(task, thread_id="t", idempotent=True, approve=True)
    assert "outside the scope" in result.tool_calls[-1].result
    assert lines("db.log") == []


@pytest.mark.parametrize(
    ("outer", "mistyped", "hint"),
    [
        ({"only": ["db"]}, "flies", None),
        ({"only": ["files__read_file"]}, "files__wrte_file", "files__read_file"),
        ({"read_only": True}, "files__wrte_file", "files__read_file"),
        ({"only": ["db"]}, "db__qurey", "db__query"),
    ],
)
def test_a_hint_names_nothing_that_the_rest_of_the_scope_keeps_out(model, config, outer, mistyped, hint):
    with Agent(config, **outer) as agent:
        warning = agent.run("hello", only=[mistyped]).warnings[0]
    assert f'Did you mean "{hint}"' in warning if hint else "Did you mean" not in warning
