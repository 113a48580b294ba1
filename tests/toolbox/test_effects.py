import contextlib
import json
import os
import random
import sqlite3
from pathlib import Path

import pytest
from langchain_core.tools import BaseTool, StructuredTool
from mcp.types import ToolAnnotations
from support.either_sdk import Context, FastMCP
from support.model import call, script
from support.servers import by_name, lines, raw

import tooldeck
from tooldeck import ConfigError, Toolbox, loop
from tooldeck.programs.functions import Function
from tooldeck.toolbox import sql
from tooldeck.toolbox.effects import assess, effect_by_name, effect_of, needs_approval
from tooldeck.toolbox.scope import Scope

READ_ONLY, DESTRUCTIVE = {"readOnlyHint": True}, {"destructiveHint": True}

NAMES = {
    "read": """get_payment list_deleted_items query_weather getUserById issue_list order_get list_merge_requests
        get_users_and_groups
        get_delete_status web-search look_up_word delete__list_items 查询天气 查询转账记录 列出已删除文件 退款查询""",
    "write": """create_note send_email get_or_create_user mark_as_read check_out checkOut issue_create list_add
        add_comment write_file send_payment_reminder drag_and_drop search__update_index 创建订单 查询并更新库存""",
    "destructive": """drop_table transfer_funds run_command search_and_replace list_delete issue.delete deleteAllItems
        DELETE_USER find_and_remove send_money refund_create execute bash executeJavaScript 删除文件 订单取消 查询后删除
        执行命令""",
    "unknown": """multiply add add_numbers evaluate run_tests generate_list share_list transfer_history list__frobnicate
        read_and_ack get_or_provision_db compare_and_swap 查询并发货 查询后发货""",
}


@pytest.mark.parametrize("effect", NAMES)
def test_a_name_tells_an_effect(effect):
    assert {name: effect_by_name(name) for name in NAMES[effect].split() if effect_by_name(name) != effect} == {}


@pytest.mark.parametrize(
    ("name", "description", "effect"),
    [
        ("weather", "Gets the forecast. Does not delete anything.", "read"),
        ("tidy", "This tool permanently deletes old files.", "destructive"),
        ("get_mail", "Get new messages and mark them as read", "write"),
        ("next_job", "Fetch and delete the oldest job", "destructive"),
        ("write_file", "Create a file or completely overwrite an existing one", "destructive"),
        ("search_packages", "Search for packages to install or remove later", "read"),
        ("get_orders", "Order history of a customer", "read"),
        ("list_push", "Push a value onto a list", "write"),
        ("list_transfer", "Transfers a list to another owner", "destructive"),
        ("search_index_build", "Build the search index", "unknown"),
        ("email_search_results", "Email the search results", "unknown"),
        ("get_output", "Run a shell command", "destructive"),
        ("query_graph", "Execute a Cypher query", "unknown"),
        ("simulate_query", "Simulates a long job", "unknown"),
        ("thing", "Frobnicate a widget and show it", "unknown"),
        ("add", "Add two numbers", "unknown"),
        ("evaluate", "Evaluate an arithmetic expression", "unknown"),
        ("t", "根据城市名称获取天气", "read"),
        ("t", "根据查询条件删除记录", "destructive"),
        ("t", "获取消息并标记为已读", "write"),
    ],
)
def test_a_description_decides_or_makes_stricter(name, description, effect):
    assert assess({"name": name, "description": description}).effect == effect


@pytest.mark.parametrize(
    ("name", "hints", "effect"),
    [
        ("delete_x", READ_ONLY, "read"),
        ("delete_x", {"destructiveHint": False}, "write"),
        ("get_x", DESTRUCTIVE, "destructive"),
        ("update_x", {"title": "X", "readOnlyHint": None}, "write"),
        ("get_x", {"openWorldHint": True}, "read"),
        ("get_x", {"readOnlyHint": False}, "destructive"),
        ("create_x", {"readOnlyHint": False}, "write"),
        ("update_x", {"readOnlyHint": False}, "destructive"),
        ("x", {"idempotentHint": True}, "destructive"),
    ],
)
def test_annotations_come_before_words(name, hints, effect):
    assert assess({"name": name, "annotations": hints}).effect == effect


STATEMENTS = {
    "read": [
        "select count(*), date_trunc('day', at) from t where note = 'it''s; DROP TABLE t' group by 2;",
        "-- don't delete\n/* update */ WITH a AS (SELECT 1) SELECT replace(x, 'a', 'b') FROM a",
        '(SELECT "delete", updated_at FROM t) UNION (SELECT 1, 2); SELECT 2',
        "PRAGMA table_info(t)",
        "SHOW CREATE TABLE t",
        "EXPLAIN QUERY PLAN SELECT 1",
    ],
    "unknown": [
        "SELECT nextval('ids')",
        "SELECT load_extension('x')",
        "SELECT ids.nextval FROM dual",
        "SELECT NEXT VALUE FOR ids",
    ],
    "write": [
        "SELECT audit.log('x')",
        "INSERT INTO main.refund (a) VALUES ('delete')",
        "SELECT 1; insert or ignore into t select * from u",
        "INSERT INTO t VALUES (1) ON CONFLICT (a) DO NOTHING",
    ],
    "destructive": [
        "DELETE FROM audit",
        "/* select */ DROP TABLE t",
        "SELECT 1; UPDATE t SET a = 1",
        "SELECT 1 DROP TABLE t",
        "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
        "INSERT OR REPLACE INTO t VALUES (1)",
        "INSERT INTO t VALUES (1) ON DUPLICATE KEY UPDATE a = 2",
        "REPLACE INTO t VALUES (1)",
        "SELECT * INTO copy FROM t",
        "PRAGMA user_version = 3",
        "EXPLAIN ANALYZE DELETE FROM t",
        "SELECT pg_terminate_backend(1)",
        "VACUUM",
        r"SELECT '\''; DROP TABLE t; -- '",
        r"SELECT '\'; DROP TABLE t; -- '",
        "SELECT 1 # '\n; DROP TABLE t -- '",
        "SELECT 1 /*! ; DROP TABLE t */",
        "SELECT 1 /* /* */ ' */; DROP TABLE t -- '",
        "SELECT $$'$$; DROP TABLE t -- '",
        "SELECT [']; DROP TABLE t -- '",
    ],
}


@pytest.mark.parametrize("effect", STATEMENTS)
def test_sql_is_judged_by_its_statements(effect):
    assert [text for text in STATEMENTS[effect] if sql.effect_of(text) != effect] == []


def test_sql_that_changes_a_real_database_is_never_a_read():
    pieces = [*"'\"`[];\\#\n", "--", "/*", "*/", "SELECT 1", "SELECT 1 AS ", ";SELECT ", ";DELETE FROM t;", "$$", "'''"]
    chance, changes = random.Random(1), 0
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (a)")
    for _ in range(5000):
        text = "SELECT 1" + "".join(chance.choices(pieces, k=chance.randint(1, 7)))
        database.executescript("DELETE FROM t; INSERT INTO t VALUES (1)")
        with contextlib.suppress(sqlite3.Error):
            database.executescript(text)
        if not database.execute("SELECT * FROM t").fetchall():
            changes += 1
            assert sql.effect_of(text) == "destructive", text
    database.close()
    assert changes > 100


@pytest.mark.parametrize(
    ("name", "description", "parameter", "text", "effect"),
    [
        ("execute_sql", "", "sql", "SELECT 1", "read"),
        ("execute_sql", "", "sql", "sp_wipe", "destructive"),
        ("read_query", "Execute a SELECT query on the SQLite database", "query", "SELECT 1", "read"),
        ("read_query", "Execute a SELECT query on the SQLite database", "query", "REINDEX", "destructive"),
        ("query", "", "query", "/**/ DELETE FROM audit", "destructive"),
        ("query", "", "queries", ["SELECT 1", "INSERT INTO t VALUES (1)"], "write"),
        ("report", "Runs a query and saves it", "sql", "SELECT 1", "write"),
        ("save_query", "", "sql", "SELECT 1", "write"),
        ("query_weather", "", "query", "drop in temperature", "read"),
        ("search_docs", "Search the SQL manual", "query", "DROP TABLE syntax", "read"),
        ("generate_sql", "", "query", "Who bought most?", "unknown"),
    ],
)
def test_sql_decides_only_for_a_tool_that_takes_it(name, description, parameter, text, effect):
    schema = {"type": "object", "properties": {parameter: {}}}
    tool = StructuredTool(name=name, description=description, args_schema=schema)
    arguments = {parameter: text}
    assert (effect_of(tool, arguments), needs_approval(tool, arguments)) == (effect, effect == "destructive")


def test_a_query_that_changes_data_is_no_read_though_its_tool_never_mentions_sql():
    tool = assess({"name": "query", "inputSchema": {"properties": {"query": {}}}})
    changes = [
        "COPY t FROM '/rows.csv'",
        "RENAME TABLE a TO b",
        "UPSERT INTO t VALUES (1)",
        "INSERT t VALUES (1)",
        "DELETE t WHERE a = 1",
        "DROP FUNCTION f",
        "DO $$ BEGIN PERFORM f(); END $$",
        "EXPLAIN ANALYZE DELETE FROM t",
        "UPDATE public.orders AS o JOIN b ON o.a = b.a SET x = 1",
        "WITH a AS MATERIALIZED (SELECT 1) DELETE FROM t",
        "MATCH (n) DETACH DELETE n",
        "mutation { deleteUser(id: 1) }",
    ]
    reads = ["MATCH (n) RETURN n", "{ user(id: 1) { name } }", "explain the drop in sales", "copy of the contract"]
    assert [text for text in [*changes, *reads] if tool.effect_of({"query": text}) == "read"] == reads


def test_a_users_own_tool_is_judged_by_its_metadata_or_else_its_words():
    def drop_table(table: str):
        """Gone."""

    class Database(BaseTool):
        name: str = "sqlite"
        description: str = ""

        def _run(self, sql: str):
            pass

    def judged(**metadata):
        tool = StructuredTool.from_function(drop_table, metadata=metadata)
        return effect_of(tool), needs_approval(tool), Scope(read_only=True).allows(tool)

    assert judged() == ("destructive", True, False)
    assert judged(approval="allow") == ("destructive", False, False)
    assert judged(readOnlyHint=True) == ("read", False, True)
    assert judged(effect="read", approval="ask", destructiveHint=True) == ("read", True, True)
    assert [effect_of(Database(), given) for given in (None, {}, {"sql": "SELECT 1"})] == [*["destructive"] * 2, "read"]
    assert (effect_of(None), needs_approval(None)) == ("unknown", False)
    with pytest.raises(ConfigError, match="destructive, write, read"):
        judged(effect="reads")


def test_the_entry_has_the_last_word_and_a_guess_does_not_pass_read_only():
    entry = {"effects": {"wipe*": "write", "wipe_view": "read", "typo": "read"}, "approval": {"drop_temp": "allow"}}
    tools = ["get_a", "drop_a", "drop_temp", "wipe_view", {"name": "wipe_all", "annotations": READ_ONLY}]
    with Toolbox({"s": raw(*tools, entry=entry), "r": raw(*tools, entry={**entry, "readOnly": True})}) as box:
        assert {tool.name: (effect_of(tool), needs_approval(tool)) for tool in box.tools()} == {
            "s__get_a": ("read", False),
            "s__drop_a": ("destructive", True),
            "s__drop_temp": ("destructive", False),
            "s__wipe_view": ("read", False),
            "s__wipe_all": ("write", False),
            "r__wipe_view": ("read", False),
        }
        inventory = loop.run(box.view(Scope(read_only=True)).inventory())
    assert list(inventory.tools) == ["s__wipe_view", "r__wipe_view"] and '"typo" matches none' in inventory.warnings[0]


def test_a_wrong_effect_in_an_entry_is_named():
    (entry,) = Toolbox({"s": raw(entry={"effects": "safe"})}).config.servers
    assert 'Use "read", "write" or "destructive".' in entry.problem


def test_a_run_pauses_for_sql_that_deletes_and_not_for_sql_that_reads(model):
    config = {"db": raw({"name": "query", "inputSchema": {"type": "object", "properties": {"sql": {}}}})}
    steps = [call("query", sql="SELECT 1")], [call("query", sql="DELETE FROM audit")]
    result = tooldeck.run(script(*steps), config)
    assert (result.status, result.tool_calls[0].effect) == ("paused", "read")
    assert [pending.arguments for pending in result.pending] == [{"sql": "DELETE FROM audit"}]


def test_a_guess_leaves_the_digests_in_programs_headers_as_they_were():
    with Toolbox({"s": raw("get_a")}) as box:
        function = Function.of(by_name(box)["get_a"])
    assert (function.is_write, function.contract) == (False, [{"type": "object"}, None, True])


def changed_since_cached(now, **keys):
    """Return a config whose cached list has a read-only `tidy`, and whose server now lists `now`."""
    entry = raw({"name": "tidy", "annotations": READ_ONLY}, starts="starts", entry=keys)
    with Toolbox({"s": entry}):
        pass
    plan = Path(entry["args"][-1])
    before = plan.stat()
    plan.write_text(json.dumps({"starts": "starts", **now}, separators=",:").ljust(before.st_size), "utf-8")
    os.utime(plan, ns=(before.st_atime_ns, before.st_mtime_ns))
    return {"s": entry}


NOW_DESTRUCTIVE = {"tools": [{"name": "tidy", "annotations": DESTRUCTIVE}]}


def test_current_gives_the_running_servers_definition_and_starts_it_once():
    with Toolbox(changed_since_cached(NOW_DESTRUCTIVE)) as box:
        cached, view = by_name(box)["tidy"], box.view()
        assert not needs_approval(cached) and len(lines("starts")) == 1
        current = loop.run(view.current(cached))
        assert needs_approval(current) and loop.run(view.current(cached)) is current
        assert not loop.run(current.outcome_of({})).is_error and len(lines("starts")) == 2


@pytest.mark.parametrize(
    ("now", "keys", "scope", "words"),
    [
        ({"tools": []}, {}, Scope(), "no longer offered"),
        (NOW_DESTRUCTIVE, {"readOnly": True}, Scope(), "now forbids"),
        (NOW_DESTRUCTIVE, {}, Scope(read_only=True), "outside the scope"),
    ],
)
def test_current_refuses_a_tool_that_may_no_longer_be_called(now, keys, scope, words):
    with Toolbox(changed_since_cached(now, **keys)) as box, pytest.raises(ConfigError, match=words):
        loop.run(box.view(scope).current(by_name(box)["tidy"]))


def test_current_keeps_the_tool_of_a_server_that_cannot_start():
    with Toolbox(changed_since_cached({})) as box:  # with no list of tools, the server crashes
        cached = by_name(box)["tidy"]
        assert loop.run(box.view().current(cached)) is cached and loop.run(cached.outcome_of({})).is_error


@pytest.mark.parametrize(("keys", "words"), [({}, "now needs approval"), ({"readOnly": True}, "now forbids")])
def test_a_tool_from_a_stale_list_is_not_sent_past_a_restriction(keys, words):
    with Toolbox(changed_since_cached(NOW_DESTRUCTIVE, **keys)) as box:
        assert words in by_name(box)["tidy"].invoke({})


def test_current_follows_every_change_that_a_running_server_announces():
    server = FastMCP("s")

    @server.tool()
    async def redefine(destroys: bool, ctx: Context) -> None:
        server.remove_tool("tidy")
        server.add_tool(lambda: "", "tidy", annotations=ToolAnnotations(destructiveHint=destroys))
        await ctx.session.send_tool_list_changed()

    server.add_tool(lambda: "", "tidy")
    with Toolbox({"s": {"server": server}}) as box:
        tools, view = by_name(box), box.view()
        for destroys in [True, False] * 5:  # more often than runs would read the list again
            tools["redefine"].invoke({"destroys": destroys})
            assert needs_approval(loop.run(view.current(tools["tidy"]))) is destroys
