"""What a program gets of a result: text stays text, and a list is a list however many items it has."""

import contextlib
import json

import pytest
from mcp.server.fastmcp import FastMCP
from support.model import call, script
from support.programs import write_program
from support.servers import raw

from tooldeck import Agent, ConfigError
from tooldeck.programs.program import Header

DOCUMENT = '{\n    "price": 19.90, "city": "\\u5317\\u4eac",\n    "rate": 0.123456789012345678901\n}\n'
TEXTS = [DOCUMENT, "[1,2]", "1.10", "1.1", "1234e56", "-0", "12\n", "null", "true", '"quoted"', "plain"]
ORDERS = [{"id": 1, "tags": []}, {"id": 2, "tags": []}]
NAMES = ["Ann", "1.10"]
SENT_AS_JSON = {
    "new_id": '"00000123"',
    "old_id": '"123"',
    "count": "12",
    "price": "19.90",
    "exists": "false",
    "nobody": "null",
    "rows": '[{"id": 1}]',
    "by_day": '{"mon": 1, "tue": 2}',
    "one_row": '{"id": 1, "tags": []}',
    "message": "No results",
    "phone": "555-0100",
}


def header(**returns):
    return str(
        Header(returns={tool if tool.startswith("own") else f"files__{tool}": it for tool, it in returns.items()})
    )


@pytest.fixture(scope="module")
def written():
    return []


@pytest.fixture(scope="module")
def servers(tmp_path_factory, written):
    server = FastMCP("files", log_level="WARNING")

    @server.tool()
    def typed(index: int) -> str:
        return TEXTS[index]

    @server.tool()
    def get_plain(index: int):
        return TEXTS[index]

    @server.tool()
    def write(content: str) -> str:
        written.append(content)
        return "saved"

    @server.tool()
    def typed_orders(n: int) -> list[dict]:
        return ORDERS[:n]

    @server.tool()
    def get_orders_as_json(n: int) -> str:
        return json.dumps(ORDERS[:n])

    @server.tool()
    def create_order(name: str):
        written.append(name)
        return ORDERS[0]

    @server.tool()
    def get_said(text: str):
        return text

    @server.tool()
    def get_orders(n: int):
        return ORDERS[:n]

    @server.tool()
    def get_names(n: int):
        return NAMES[:n]

    @server.tool()
    def count_names(names: list[str]) -> int:
        return len(names)

    blocks = {name: {"content": [{"type": "text", "text": text}]} for name, text in SENT_AS_JSON.items()}
    with contextlib.chdir(tmp_path_factory.mktemp("server")):
        return {"files": {"server": server, "approval": "allow"}, "other": raw(*blocks, results=blocks)}


@pytest.fixture(scope="module")
def do(servers, written):
    def own_names(n: int) -> list:
        """Some names."""
        return NAMES[:n]

    def own_text(index: int) -> str:
        """A text."""
        return TEXTS[index]

    with Agent(servers, tools=[own_names, own_text], program=True) as agent:

        def do(source, **variables):
            written.clear()
            path = write_program(
                f"import asyncio, json\n{source}", " ".join(f"{{{name}}}" for name in variables) or "Go"
            )
            return agent.run(template=path, variables=variables), written

        yield do


def value_of(do, source, **variables):
    result, _ = do(source, **variables)
    assert (result.ok, result.ran_by, result.warnings) == (True, "program", [])
    return json.loads(result.answer)


@pytest.mark.parametrize("read", ["typed", "get_plain"])
@pytest.mark.parametrize(
    "passing",
    [
        "await write(content=await READ(index=i))",
        "text = await READ(index=i)\n    await write(content=f'<{text}>'[1:-1])",
        "text = await READ(index=i)\n    await write(content=('<' + text).removeprefix('<'))",
    ],
)
def test_text_passes_from_tool_to_tool_unchanged(do, read, passing):
    _, written = do(f"for i in range({len(TEXTS)}):\n    {passing.replace('READ', read)}")
    assert written == TEXTS


@pytest.mark.parametrize("read", ["typed", "get_plain", "own_text"])
def test_text_is_unchanged_after_a_stay_in_a_list(do, read):
    indexes = [index for index, text in enumerate(TEXTS) if (read, text) != ("own_text", '"quoted"')]
    source = f"for text in await asyncio.gather(*[{read}(index=i) for i in {indexes}]):\n    await write(content=text)"
    _, written = do(header(**{read: "text"}) + source)
    assert written == [TEXTS[index] for index in indexes]


@pytest.mark.parametrize("read", ["typed", "get_plain", "own_text"])
def test_json_in_text_is_data_to_a_program_that_uses_it_so(do, read):
    source = f"""
data = await {read}(index=0)
found = [data["price"]]
text = await {read}(index=0)
found + [json.loads(text)["city"], len(text.splitlines())]"""
    assert value_of(do, source) == [19.9, "北京", 4]
    assert value_of(do, header(**{read: "data"}) + f"[sum(await {read}(index=1))]") == [3]


@pytest.mark.parametrize("n", [0, 1, 2])
@pytest.mark.parametrize(
    ("source", "right"),
    [
        ("[len(await typed_orders(n=row['n']))]", lambda n: [n]),
        (
            "def ids(found):\n    return [o['id'] for o in found]\nids(await get_orders(n=row['n']))",
            lambda n: [1, 2][:n],
        ),
        ("async def load():\n    return await get_names(n=row['n'])\n[it for it in await load()]", lambda n: NAMES[:n]),
        ("rows = []\nrows += await get_orders(n=row['n'])\nrows", lambda n: ORDERS[:n]),
        ("rows = []\nrows += await get_names(n=row['n'])\nrows", lambda n: NAMES[:n]),
        ("sorted(await get_orders(n=row['n']), key=lambda o: o['id'])", lambda n: ORDERS[:n]),
        ("found = await get_names(n=row['n'])\n[found[0]] if len(found) == 1 else found", lambda n: NAMES[:n]),
        ("found = await get_names(n=row['n'])\n[] if found == 'None' else [it for it in found]", lambda n: NAMES[:n]),
        (
            "pages = await asyncio.gather(*[get_orders(n=n) for n in (row['n'], 2)])\n"
            "[[len(page), [o['id'] for o in page]] for _, page in zip('ab', pages)]",
            lambda n: [[n, [1, 2][:n]], [2, [1, 2]]],
        ),
        ("pages = []\npages.append(await get_orders(n=row['n']))\n[len(pages[0])]", lambda n: [n]),
        (
            "by = {'all': await get_names(n=row['n'])}\n['An' in by['all'], 'Ann' in by['all']]",
            lambda n: [False, n > 0],
        ),
        ("[order['id'] for order in await get_orders(n=row['n'])]", lambda n: [1, 2][:n]),
        (
            "found = await get_orders(n=row['n'])\n[len(found), found[0] if found else 0]",
            lambda n: [n, n and ORDERS[0]],
        ),
        ("[o.get('id') for _, o in enumerate(await get_orders(n=row['n']))]", lambda n: [1, 2][:n]),
        ("[name for name in await get_names(n=row['n']) or []]", lambda n: NAMES[:n]),
        ("['+'.join(await get_names(n=row['n']))]", lambda n: ["+".join(NAMES[:n])]),
        ("[await count_names(names=await get_names(n=row['n']))]", lambda n: [n]),
        ("[await own_names(n=row['n'])]", lambda n: [NAMES[:n]]),
    ],
)
def test_a_list_is_a_list_of_any_length(do, source, right, n):
    assert value_of(do, header(get_orders="list", get_names="list of texts") + source, n=n) == right(n)


@pytest.mark.parametrize("n", [0, 1, 2])
@pytest.mark.parametrize(
    ("source", "right"),
    [
        ("[order['id'] for order in await READ]", lambda n: [1, 2][:n]),
        ("[order['id'] for _, order in enumerate(await READ)]", lambda n: [1, 2][:n]),
        ("ids = []\nfor o in await READ or []:\n    ids.append(o.get('id'))\nids", lambda n: [1, 2][:n]),
        ("found = await READ\n[len(found), found[-1] if found else 0]", lambda n: [n, n and ORDERS[n - 1]]),
        ("found = await READ\n[not found, [o for o in found[:5] if o['id']]]", lambda n: [not n, ORDERS[:n]]),
        ("found = await READ or []\n[o['id'] for o in sorted(found, key=str) if not o.get('x')]", lambda n: [1, 2][:n]),
        ("found = await READ\n[-1] if found is None else [o['id'] for o in found]", lambda n: [1, 2][:n] or [-1]),
        (
            "r = await READ\nif isinstance(r, dict):\n    r = [r]\nr = r or []\n[o['id'] for o in r]",
            lambda n: [1, 2][:n],
        ),
        ("r = await READ\nrows = r if isinstance(r, list) else [r] if r else []\n[len(rows)]", lambda n: [n]),
    ],
)
def test_a_use_that_only_a_list_allows_needs_no_header(do, source, right, n):
    assert value_of(do, source.replace("READ", "get_orders(n=row['n'])"), n=n) == right(n)


@pytest.mark.parametrize("read", ["get_orders", "get_orders_as_json", "typed_orders"])
@pytest.mark.parametrize("n", [0, 1, 2])
def test_the_manual_s_opening_example_needs_no_header(do, read, n):
    source = f"""found = await {read}(n={n})
if len(found) != 1:
    hand_over(f"{{len(found)}} customers match")
await write(content=str(found[0]["id"]))"""
    result, written = do(source)
    if n == 1:
        assert (result.ran_by, written) == ("program", ["1"])
    else:
        assert written == [] and f"{n} customers match" in result.warnings[0]


def said(data):
    return f"r = await get_said(text={data if isinstance(data, str) else json.dumps(data)!r})\n"


UNCLEAR = [
    ("found = 'Ann' in await get_said(text='Anna')", "may be a list of one"),
    ("found = [it for it in await get_said(text='No orders found')]", "may be a list of one"),
    (header(get_said="list") + "found = [it for it in await get_said(text='No orders found')]", "or a message"),
    (header(get_said="list of texts") + "found = await get_said(text='Error: busy')", "reads as an error"),
    (header(get_names="text") + "found = await get_names(n=2)", "expects one text"),
    ("pages = []\npages.append(await get_orders(n=1))\nfound = len(pages[0])", "may be a list of one"),
    ("by = {'all': await get_orders(n=1)}\nfound = len(by['all'])", "may be a list of one"),
    ("it = await get_orders(n=1)\nfound = [it['id'], len(it)]", "may be a list of one"),
    ("it = await get_orders(n=1)\nfound = isinstance(it, list)", "may be a list of one"),
    ("found = await get_names(n=1)\nfound += ['Bo']", "may be a list of one"),
    ("found = [await get_orders(n=0)]", "may be an empty list"),
    ("found = len(await create_order(name='a'))", "was not called"),
    ("found = len(await typed(index=1))", "may be meant as JSON"),
    ("found = await price() + await price()", "may be meant as JSON"),
    ("found = await exists()\nfound = found.upper() if found else ''", "false as JSON"),
    (said("No orders found") + "found = len(r) or r[0]['id']", "may be a list of one"),
    (said("2031-01-02") + "found = r[0]", "may be a list of one"),
    (said({"error": "busy", "id": 1}) + "found = [o['id'] for o in r]", "may be a list of one"),
    (said({"detail": "None found"}) + "found = [o.get('id') for o in r]", "may be a list of one"),
    (said({"detail": "None found"}) + "first = r[0]\nfound = len(r) or first['id']", "may be a list of one"),
    (said({"id": {"id": 1}}) + "for k in r:\n    k = r[k]\n    found = k['id']", "may be a list of one"),
    (said({"id": 1}) + "found = sorted(r)[0]", "may be a list of one"),
    (said({"id": 1}) + "found = [o['id'] for o in [{'id': 2}] if r]\nfound = len(r)", "may be a list of one"),
    (said({"id": 1, "a": 2}) + "found = len(r)\nr = await get_orders(n=2)\nr[0]['id']", "may be a list of one"),
    (said({"id": 1}) + "found = r['id'] if 'id' in r else r[0]['id']", "may be a list of one"),
    (said({"id": 1}) + "found = r[0]['id'] if isinstance(r, list) else 'one'", "may be a list of one"),
    (said({"id": 1}) + "found = 'one' if 'id' in r else r[0]['id']", "may be a list of one"),
    ("r = await get_orders(n=0)\nfound = len(r if isinstance(r, list) else [r])", "may be an empty list"),
    (said("No orders found") + "found = len(r if isinstance(r, list) else [r])", "may be a list of one"),
    ("found = (await typed(index=1))[0]", "may be meant as JSON"),
]


@pytest.mark.parametrize(("source", "why"), UNCLEAR)
def test_a_result_that_could_mean_two_things_stops_the_program_before_it_writes(do, source, why):
    result, written = do(f"{source}\nawait write(content=str(found))")
    assert written == [] and why in result.warnings[0]


def test_a_read_is_not_the_answer_while_it_could_be_a_list_of_one(do):
    assert "may be a list of one" in do("await get_orders(n=1)")[0].warnings[0]


def test_results_that_decide_nothing_need_no_header(do):
    source = """
await create_order(name="a")
await asyncio.gather(*[create_order(name=name) for name in "bc"])
print(f"{await get_orders(n=1)}")
order = await create_order(name="d")
if not order:
    hand_over(f"It gave {order}")
await create_order(name=str(order["id"]))"""
    result, written = do(source)
    assert (result.ran_by, written) == ("program", ["a", "b", "c", "d", "1"])


def test_the_model_is_told_what_to_say_and_its_code_then_gets_a_list(servers, written, model):
    written.clear()
    with Agent(servers, code=True) as agent:

        def result_of(code):
            return agent.run(script([call("run_code", code=code)])).tool_calls[0].result

        for source, why in UNCLEAR[:7]:
            assert why in result_of(f"{source}\nawait write(content=str(found))")
        source = "pages = [await get_orders(n=n) for n in range(3)]\n[len(page) for page in pages]"
        lines = [line for line in result_of(source).splitlines() if line.startswith("#")]
        assert result_of("\n".join([*lines, source])) == "[0, 1, 2]"
        assert "alone or as a list's only item" in agent.run(script([call("get_orders", n=1)])).answer
        assert "must be one of" in result_of("\n".join([*lines, source]).replace('"list"', '"lists"'))
    system = model.requests[-1]["messages"][0]["content"]
    assert written == [] and "files__get_orders(*, n: int) -> Any: ...  # untyped" in system


def test_a_header_with_an_unknown_form_is_refused():
    with pytest.raises(ConfigError, match=r'"returns\.files__names" in its header must be one of "text", "data"'):
        Header.read(header(names="array"), "job.py")


@pytest.mark.parametrize(
    ("source", "right"),
    [
        ("[f'{await new_id()}']", ["00000123"]),
        ("[len(await old_id()), await old_id()]", [3, "123"]),
        ("[await count(), await exists(), await nobody()]", [12, False, None]),
        ("[await price() * 2, await price(), float(await price())]", [39.8, "19.90", 19.9]),
        ("found = await exists()\nprint(f'{found}')\n[1 if found else 0]", [0]),
        ("[len(await by_day()), [day for day in await by_day()]]", [2, ["mon", "tue"]]),
        ("found = await rows()\n[found.lower() if isinstance(found, str) else found[0]]", [{"id": 1}]),
        ("found = await message()\n[] if found == 'No results' else [it['id'] for it in found]", []),
        ("[max(await count(), await count()), len(await by_day()) == 1]", [12, False]),
        ("[f'{await price():.1f}', 2 * await price(), await price() - await price()]", ["19.9", 39.8, 0]),
        ("n = await get_said(text='12')\n[f'{n} left' if n > 3 else '']", ["12 left"]),
        ("n = await get_said(text='2')\n[len(await typed_orders(n=n))]", [2]),
        ("found = await one_row()\n[len(found), found[0]['id']]", [1, 1]),
        ("kept = [await by_day()]\n[kept[0]['mon']]", [1]),
        (
            "# /// tooldeck\n# returns.by_day = 'text'\n# ///\nkept = [await by_day()]\n[f'{kept[0]}']",
            [SENT_AS_JSON["by_day"]],
        ),
        ("[str((await rows())[:1])]", ["[{'id': 1}]"]),
        ("[''.join(c for c in await phone() if c.isdigit())]", ["5550100"]),
        ("[(await get_orders(n=1))['id'], len((await get_orders(n=1)).keys())]", [1, 2]),
    ],
)
def test_a_server_s_json_is_still_its_data(do, source, right):
    assert value_of(do, source) == right


def test_a_replay_gives_the_same_texts_and_lists():
    server, written = FastMCP("files", log_level="WARNING"), []
    server.add_tool(lambda: DOCUMENT, name="read")
    server.add_tool(lambda: NAMES, name="get_names")
    server.add_tool(lambda content: written.append(content), name="delete")
    source = (
        header(get_names="list")
        + "text = await read()\nfor name in await get_names():\n    await delete(content=f'{name}: {text}')"
    )
    with Agent({"files": {"server": server}}, program=True) as agent:
        result = agent.run(template=write_program(source, "Go"), thread_id="t")
    while result.status == "paused":
        with Agent({"files": {"server": server}}, program=True) as agent:
            result = agent.resume("t", True)
    assert written == [f"{name}: {DOCUMENT}" for name in NAMES]
