"""What a program gets of a result: text stays text, and a list is a list however many items it has."""

import contextlib
import json

import pytest
from mcp.server.fastmcp import FastMCP
from support.programs import write_program
from support.servers import raw

from tooldeck import Agent

DOCUMENT = '{\n    "price": 19.90, "city": "\\u5317\\u4eac",\n    "rate": 0.123456789012345678901\n}\n'
TEXTS = [DOCUMENT, "[1,2]", "1.10", "1.1", "1234e56", "-0", "12\n", "null", "true", '"quoted"', "plain"]
ORDERS = [{"id": 1, "tags": []}, {"id": 2, "tags": []}]
NAMES = ["Ann", "1.10"]
SENT_AS_JSON = {
    "new_id": '"00000123"',
    "count": "12",
    "price": "19.90",
    "exists": "false",
    "nobody": "null",
    "rows": '[{"id": 1}]',
    "by_day": '{"mon": 1, "tue": 2}',
    "message": "No results",
    "phone": "555-0100",
}


@pytest.fixture(scope="module")
def do(tmp_path_factory):
    server, written = FastMCP("files", log_level="WARNING"), []

    @server.tool()
    def typed(index: int) -> str:
        return TEXTS[index]

    @server.tool()
    def plain(index: int):
        return TEXTS[index]

    @server.tool()
    def write(content: str) -> str:
        written.append(content)
        return "saved"

    @server.tool()
    def typed_orders(n: int) -> list[dict]:
        return ORDERS[:n]

    @server.tool()
    def list_orders(n: int):
        return ORDERS[:n]

    @server.tool()
    def get_orders(n: int):
        return ORDERS[:n]

    @server.tool()
    def names(n: int):
        return NAMES[:n]

    @server.tool()
    def count_names(names: list[str]) -> int:
        return len(names)

    def own_names(n: int) -> list:
        """Some names."""
        return NAMES[:n]

    def own_text(index: int) -> str:
        """A text."""
        return TEXTS[index]

    blocks = {name: {"content": [{"type": "text", "text": text}]} for name, text in SENT_AS_JSON.items()}
    with contextlib.chdir(tmp_path_factory.mktemp("server")):
        servers = {"files": {"server": server, "approval": "allow"}, "other": raw(*blocks, results=blocks)}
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


@pytest.mark.parametrize("read", ["typed", "plain"])
@pytest.mark.parametrize(
    "passing",
    [
        "await write(content=await READ(index=i))",
        "text = await READ(index=i)\n    await write(content=f'<{text}>'[1:-1])",
        "text = await READ(index=i)\n    await write(content=('<' + text).removeprefix('<'))",
        "text, _ = await asyncio.gather(READ(index=i), READ(index=0))\n    await write(content=text.replace('~', ''))",
    ],
)
def test_text_passes_from_tool_to_tool_unchanged(do, read, passing):
    _, written = do(f"for i in range({len(TEXTS)}):\n    {passing.replace('READ', read)}")
    assert written == TEXTS


@pytest.mark.parametrize("read", ["typed", "plain", "own_text"])
def test_text_is_unchanged_after_a_stay_in_a_list(do, read):
    indexes = [index for index, text in enumerate(TEXTS) if (read, text) != ("own_text", '"quoted"')]
    _, written = do(f"for text in [await {read}(index=i) for i in {indexes}]:\n    await write(content=text)")
    assert written == [TEXTS[index] for index in indexes]


@pytest.mark.parametrize("read", ["typed", "plain", "own_text"])
def test_json_in_text_is_data_to_a_program_that_uses_it_so(do, read):
    source = f"""
data = await {read}(index=0)
found = [data["price"]]
data = await {read}(index=0)
found + [json.loads(data)["city"], len(data.splitlines()), sum(await {read}(index=1))]"""
    assert value_of(do, source) == [19.9, "北京", 4, 3]


@pytest.mark.parametrize("n", [0, 1, 2])
@pytest.mark.parametrize(
    ("source", "right"),
    [
        ("[len(await typed_orders(n=row['n']))]", lambda n: [n]),
        (
            "def ids(found):\n    return [o['id'] for o in found]\nids(await get_orders(n=row['n']))",
            lambda n: [1, 2][:n],
        ),
        ("async def load():\n    return await names(n=row['n'])\n[it for it in await load()]", lambda n: NAMES[:n]),
        ("rows = []\nrows += await get_orders(n=row['n'])\nrows", lambda n: ORDERS[:n]),
        ("rows = []\nrows += await names(n=row['n'])\nrows", lambda n: NAMES[:n]),
        ("sorted(await get_orders(n=row['n']), key=lambda o: o['id'])", lambda n: ORDERS[:n]),
        ("found = await names(n=row['n'])\n[found[0]] if len(found) == 1 else found", lambda n: NAMES[:n]),
        ("found = await names(n=row['n'])\n[] if found == 'None' else [it for it in found]", lambda n: NAMES[:n]),
        (
            "pages = await asyncio.gather(*[get_orders(n=n) for n in (row['n'], 2)])\n"
            "[[len(page), [o['id'] for o in page]] for _, page in zip('ab', pages)]",
            lambda n: [[n, [1, 2][:n]], [2, [1, 2]]],
        ),
        (
            "page = []\nfor _ in range(2):\n    out = [it for it in page]\n    page = await names(n=row['n'])\nout",
            lambda n: NAMES[:n],
        ),
        (
            "if row:\n    it = await names(n=row['n'])\n    out = [name for name in it]\n"
            "else:\n    it = await plain(index=0)\n    out = it.strip()\nout",
            lambda n: NAMES[:n],
        ),
        ("[order['id'] for order in await get_orders(n=row['n'])]", lambda n: [1, 2][:n]),
        (
            "found = await get_orders(n=row['n'])\n[len(found), found[0] if found else 0]",
            lambda n: [n, n and ORDERS[0]],
        ),
        ("[o.get('id') for _, o in enumerate(await get_orders(n=row['n']))]", lambda n: [1, 2][:n]),
        ("[name for name in await names(n=row['n']) or []]", lambda n: NAMES[:n]),
        ("['+'.join(await names(n=row['n']))]", lambda n: ["+".join(NAMES[:n])]),
        ("[await count_names(names=await names(n=row['n']))]", lambda n: [n]),
        ("[await own_names(n=row['n'])]", lambda n: [NAMES[:n]]),
    ],
)
def test_a_list_is_a_list_of_any_length(do, source, right, n):
    assert value_of(do, source, n=n) == right(n)


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("len(await get_orders(n=1))", "may be a list of one"),
        ("(await names(n=1))[0]", "may be a list of one"),
        ("len(await typed(index=1))", "gave JSON as text"),
        ("(await typed(index=1))[0]", "gave JSON as text"),
        ("len(await list_orders(n=1))", "may be a list of one"),
        ("[(await names(n=1))[i] for i in range(1)]", "may be a list of one"),
        ("[it for it in await message()]", "may be a list of one"),
        ("await price() + await price()", "may be a number"),
    ],
)
def test_a_use_that_could_mean_two_things_is_not_guessed_at(do, source, why):
    result, written = do(f"await write(content=str({source}))")
    assert written == [] and why in result.warnings[0]


@pytest.mark.parametrize(
    ("source", "right"),
    [
        ("[f'{await new_id()}']", ["00000123"]),
        ("[await count(), await exists(), await nobody()]", [12, False, None]),
        ("[await price() * 2, await price(), f'{await price():.1f}']", [39.8, "19.90", "19.9"]),
        ("found = await exists()\nprint(f'{found}')\n[1 if found else 0]", [0]),
        ("found = await nobody()\n[0 if found is None else found.upper()]", [0]),
        ("[len(await by_day()), [day for day in await by_day()]]", [2, ["mon", "tue"]]),
        ("found = await rows()\n[found.lower() if isinstance(found, str) else found[0]]", [{"id": 1}]),
        ("found = await message()\n[] if found == 'No results' else [it['id'] for it in found]", []),
        ("[max(await count(), await count()), len(await by_day()) == 1]", [12, False]),
        ("[await typed(index=1) + await typed(index=1), f'{await typed(index=1):>6}']", ["[1,2][1,2]", " [1,2]"]),
        ("total = 0\ntotal += await price()\n[total]", [19.9]),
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
    server.add_tool(lambda: NAMES, name="names")
    server.add_tool(lambda content: written.append(content), name="delete")
    source = "text = await read()\nfor name in await names():\n    await delete(content=f'{name}: {text}')"
    with Agent({"files": {"server": server}}, program=True) as agent:
        result = agent.run(template=write_program(source, "Go"), thread_id="t")
    while result.status == "paused":
        with Agent({"files": {"server": server}}, program=True) as agent:
            result = agent.resume("t", True)
    assert written == [f"{name}: {DOCUMENT}" for name in NAMES]
