"""What compiling notes about results, and which later results hand over."""

import random

import pytest

from tooldeck.compiler.learning import Sample, expectations_from
from tooldeck.compiler.ordering import Orders
from tooldeck.programs.expectations import Given, change_in
from tooldeck.programs.functions import Function, Functions
from tooldeck.programs.program import Header
from tooldeck.programs.replay import Made
from tooldeck.programs.sandbox import Reply, Request

SOURCE = """
def is_lost(state):
    return state in ("lost", "stolen")
for order in await find(who=row["city"]):
    if is_lost(order.get("status")) and order["due"] < today and order["name"] != row["name"]:
        await refund(id=order["id"], amount=order["total"], to=order["email"], note=order["note"], via=order["bank"])
"""


def order(n, **changes):
    return {
        "id": f"o-{n}",
        "name": ["Ann Lee", "Bert Roy"][n % 2],
        "status": ["lost", "sent", "held"][n % 3],
        "due": f"2031-03-0{n}",
        "total": "12.50",
        "email": f"buyer{n}@example.com",
        "note": "Call my doctor first" if n % 2 else None,
        "bank": "Acme",
        "city": "Oslo",
    } | changes


ORDERS = [*([order(n), order(n + 1)] for n in range(1, 6)), "Nothing for c5."]


def header_for(results, source, *, is_write=False):
    calls = [Made(Request("find", {"who": f"c{n}"}), Reply(result)) for n, result in enumerate(results)]
    samples = [Sample(call, call.request.arguments, is_write) for call in calls]
    return Header(results=expectations_from(samples, source, str))


def change(result, results=ORDERS, source=SOURCE, *, who="Zed", is_write=False):
    header = Header.read(str(header_for(results, source, is_write=is_write)), "job.py")
    return change_in(result, header.results["find"], source, Given.of({"who": who}, {}))


@pytest.mark.parametrize(
    "result",
    [
        [],
        "Nothing for Zed.",
        [order(1, id="x9", name="Carla de la Cruz", email="c@example.org", bank="Other")],
        [order(1), order(2, name="IBM")],
        [order(1, note=None, total="7", due="2032-12-31")],
        [order(1, note="2031-01-01")],
        [order(1, city=None, added={"by": "a later release"})],
        [order(1, status="stolen")],  # the program names it
    ],
)
def test_harmless_variety_is_no_change(result):
    assert change(result) is None


@pytest.mark.parametrize(
    ("result", "said"),
    [
        ([order(1, status="LOST")], "$[].status is in upper case"),
        ([order(1), order(2, status="Lost")], '$[].status has a new value, "Lost"'),
        ([order(1, status="missing")], "new value"),
        ([order(1, status=None)], '$[].status is of the kind "null"'),
        ([order(1, status={"code": "lost"})], '"object"'),
        ([{"state" if key == "status" else key: value for key, value in order(1).items()}], 'no field "status"'),
        ([order(1, name="ANN LEE")], "upper case"),
        ([order(1, due="01/03/2031")], "date 9/9/9999"),
        ([order(1, due="2031-03-01T00:00:00Z")], "$[].due"),
        ([order(1, due="March 1, 2031")], "$[].due"),
        ([order(1, total="12,50")], "number like 9,9"),
        ([order(1, total="$12.50")], "number like $9"),
        ([order(1, total=12.5)], '"number"'),
        ([order(1, email="Ann <a@example.com>")], "$[].email"),
        ({"results": [order(1)]}, '$ is of the kind "object"'),
        (None, '"null"'),
        ("Try again later.", "new value"),
        ("Error: too many requests", '"error"'),
    ],
)
def test_a_change_is_named(result, said):
    assert said in change(result)


def test_the_header_holds_no_text_of_a_result_and_a_warning_only_a_label():
    header = str(header_for(ORDERS, SOURCE))
    assert not any(text in header for text in ("Ann", "doctor", "buyer", "sent", "Acme", "2031", "Nothing", "city"))
    assert "@" not in change("Ask ann@example.com")
    logins = [{"password": "lost"}] * 4
    assert "values" not in str(header_for(logins, 'found["password"] == "lost"'))


def test_a_value_that_was_asked_for_is_not_new_but_its_case_may_be():
    source = 'stage = row["stage"].title()\n[c for c in await find(who=stage) if c["status"] == stage]'
    results = [[{"id": n, "status": "Won"}] for n in range(3)]
    assert change([{"status": "Lead"}], results, source, who="Lead") is None
    assert "upper case" in change([{"status": "LEAD"}], results, source, who="Lead")
    assert "new value" in change([{"status": "Prospect"}], results, source, who="Lead")


def test_a_compared_field_of_many_values_takes_new_ones():
    results = [{"city": city} for city in ("Oslo", "Lima", "Rome", "Bern")]
    assert change({"city": "Kyiv"}, results, 'found["city"] == "Oslo"') is None


def test_text_results_are_checked_too():
    printed = [str([order(n)]) for n in range(1, 7)]
    source = """re.findall(r"'status': '(.*?)'", await find())[0] == "lost" """
    assert [change(result, printed, source) for result in ([], str([order(8)]))] == [None, None]
    assert "$()[].status has a new value" in change(str([order(1, status="gone")]), printed, source)

    prose = [f"Order {n} is {status}." for n, status in enumerate(["lost", "sent", "lost"])]
    assert change("Parcel 7 is held.", prose, '"lost" in await find()') is None
    assert '"LOST", which was only written "lost"' in change("Order 7 is LOST.", prose, '"lost" in await find()')


def test_the_keys_of_a_map_are_data_and_an_empty_list_showed_no_items():
    days, source = [{f"2031-03-0{n}": n} for n in range(1, 4)], "sum((await find()).values())"
    assert [change(result, days, source) for result in ({}, {"2032-01-01": 0.5})] == [None, None]
    assert all(change(result, days, source) for result in ({"1/1/2032": 1}, {"2032-01-01": "1"}, {"days": {}}))
    assert change([1], [[], []], source) == "$ is not empty, and it always was"


def test_another_sort_order_or_a_smaller_unit_is_noticed_where_the_runs_were_enough_to_tell():
    def mails(*days, size=20):
        return [{"sent": f"2031-03-{day:02}", "size": size + day, "id": size * 1000} for day in days]

    source, results = 'found[0]["size"], found[0]["id"]', [mails(9, 7, 5, 3, 1), mails(20, 8, 8, 4, 2)]
    harmless = [mails(), mails(4), mails(30, 1, size=300), mails(2) + mails(1, size=9000)]
    assert [change(result, results, source) for result in harmless] == [None] * 4
    assert 'no longer sorted by "sent"' in change(mails(1, 2), results, source)
    assert "$[].size is over 10 times as large" in change(mails(2, 1, size=2000), results, source)
    assert change(mails(1, 2, size=2000), [mails(2, 1), mails(4, 3)], source) is None


def test_paging_a_new_code_and_an_error_inside_text_are_noticed():
    pages, source = [{"items": [n], "next_cursor": None} for n in range(3)], 'found["items"]'
    assert "there is more" in change({"items": [1], "hasMore": True}, pages, source)
    assert change({"items": [1], "next_cursor": "b"}, [*pages, {"items": [], "next_cursor": "a"}], source) is None

    parcels = [{"status": 1 + n % 2, "left": n % 2, "id": n} for n in range(6)]
    source = 'found["status"] in (2, 4) and found["left"] == 0'
    assert [change({"status": code, "left": 7}, parcels, source) for code in (1, 4)] == [None, None]
    assert "$.status has a new value" in change({"status": 3, "left": 0}, parcels, source)

    for said in ('{"ok": false}', '\n{"status": "error"}'):
        assert '"error"' in change(said, ['\n{"ok": true}'] * 2, "", is_write=True)


def test_a_header_does_not_give_away_a_label_or_the_size_of_a_secret():
    results = [{"owner": name, "api_token": 4821} for name in ["ann", "bert"] * 3]
    learned = header_for(results, 'found["owner"] == "ann", found["api_token"]').results["find"]
    assert "largest" not in learned["$.api_token"]
    guesses = (Given.of({}, {}).digest(f"name{n}", "$.owner") for n in range(50_000))
    assert sum(guess in learned["$.owner"]["values"] for guess in guesses) > 10


def test_a_write_that_says_something_else_may_not_have_been_done():
    said = [f"Sent mail {n}a7 to c{n}." for n in range(4)]
    assert change("Sent mail 99f to Zed.", said, "", is_write=True) is None
    assert "new value" in change("The mailbox is full.", said, "", is_write=True)
    assert '"error"' in change({"ok": False}, [{"ok": True}] * 2, "", is_write=True)
    assert change_in("Error: no such id", None, "", Given.of({}, {})) == "it reads as an error"


def test_any_results_fit_what_was_learned_from_them_through_a_header():
    chance = random.Random(3)
    keys = ["status", "id", "a.b", 'q"', "状态", "2031-01-01", "*", "\u2028"]
    scalars = [
        None,
        True,
        1,
        2.5,
        "",
        "lost",
        "LOST",
        "Ann",
        "1,200",
        "9:30 pm",
        "a@b",
        "Error: x",
        "[{'id': 1}]",
        "[x]",
    ]

    def value(depth):
        roll = chance.random() if depth < 3 else 1
        if roll < 0.3:
            return [value(depth + 1) for _ in range(chance.randrange(4))]
        if roll < 0.6:
            return {key: value(depth + 1) for key in chance.sample(keys, chance.randrange(4))}
        return chance.choice(scalars)

    for _ in range(300):
        source = "\n".join(f'x["{key}"] == "lost"'.replace('q"', "q") for key in chance.sample(keys, 3))
        results = [value(0) for _ in range(chance.randint(1, 6))]
        is_write = chance.random() < 0.3
        for n, result in enumerate(results):
            assert change(result, results, source, who=f"c{n}", is_write=is_write) is None


def writes(text):
    return [Request(tool, {"id": subject, "shop": "main"}) for tool, subject in map(str.split, text.split(","))]


def test_an_order_is_free_only_where_the_runs_show_it():
    functions = Functions(Function(tool, tool, {}) for tool in ("archive", "remove", "mail", "db"))
    runs = ["archive a, remove a, archive b, remove b, mail x", "mail y, archive c, remove c"]
    orders = Orders(functions, list(map(writes, runs)))
    assert orders.first_breach(writes("mail x, archive b, archive a, remove a, remove b")) is None
    assert orders.first_breach(writes("archive b, remove b, archive a, remove a")) is None
    assert orders.first_breach(writes("remove c, mail y, archive c")) == tuple(writes("remove c, archive c"))

    def statements(n):
        return [Request("db", {"sql": sql}) for sql in (f"INSERT INTO old SELECT {n}", f"DELETE FROM t WHERE a = {n}")]

    assert Orders(functions, [statements(1)]).first_breach(statements(1)[::-1])


@pytest.mark.parametrize("folder", ["/srv/my shop/output/", "C:\\Users\\Ann Lee\\shop\\", "~/店/"])
def test_a_message_is_the_same_wherever_the_project_is(folder):
    said = [f"Saved to /home/ann/shop/output/c{n}.txt" for n in range(4)]
    assert change(f"Saved to {folder}Zed.txt", said, "", is_write=True) is None
    assert change(f"Left alone {folder}Zed.txt", said, "", is_write=True)
