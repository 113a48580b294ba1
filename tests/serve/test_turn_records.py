"""A turn's record: the same from its events as from the store, and whole."""

import json
import shutil
from pathlib import Path

import pytest
from support.media import encoded, image
from support.model import call, delta, error, event_stream, script
from support.programs import write_program
from support.servers import raw

from tooldeck.agent import paging
from tooldeck.agent.approvals import DENIED
from tooldeck.config.locations import home
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.notes import Thread
from tooldeck.threads.store import Store

TESTS = Path(__file__).parent.parent


def folded(events):
    """The items that a client makes of a run's events, as docs/http.md says."""
    items = {}
    for number, event in enumerate(events):
        kind = {"token": "text", "tool_call": "call", "tool_result": "call"}.get(event["type"], event["type"])
        last = next(reversed(items.values()), {})
        if kind in ("text", "reasoning") and last.get("type") == kind:
            last["text"] += event["text"]
        elif kind in ("text", "reasoning", "call", "program"):
            items[event.get("call_id", number)] = {
                **{name: event[name] for name in event.keys() - {"id"}},
                "type": kind,
            }
    return list(items.values())


def turn_of(api, **body):
    """Having checked that its events and its thread agree with it."""
    run = api.start(**body)
    *events, ending, _ = api.follow(run)
    assert folded(events) == ending["turn"]["items"]
    assert api.thread(run)["turns"][-1] == ending["turn"]
    return ending["turn"]


def outline(turn):
    return [(item["call"]["tool"], item["state"]) if "call" in item else item["type"] for item in turn["items"]]


@pytest.mark.parametrize("thought", [{"reasoning_content": "Hmm"}, {"content": "<think>Hmm</think>"}])
def test_thoughts_words_and_calls_keep_their_order(api, model, thought):
    made = {"index": 0, "id": "c1", "function": {"name": "lab__fail", "arguments": "{}"}}
    model.replies = [event_stream(delta(**thought), delta(content="Trying."), delta("tool_calls", tool_calls=[made]))]
    turn = turn_of(api, chat={"message": "Go"})
    assert outline(turn) == ["reasoning", "text", ("fail", "failed"), "text"]
    assert (turn["task"], turn["items"][0]["text"]) == ({"text": "Go", "files": []}, "Hmm")


def test_code_has_its_calls_beneath_it(serve):
    codes = [call("run_code", code=code) for code in ("1", "await add(a=1, b=2)")]
    turn = turn_of(serve(code=True), chat={"message": script(codes, [call("add", a=3, b=4)], "Done")})
    assert outline(turn) == [("run_code", "done"), ("run_code", "done"), ("add", "done"), ("add", "done"), "text"]
    assert [item.get("parent") for item in turn["items"][2:4]] == [turn["items"][1]["call_id"], None]


def test_a_template_s_program_is_shown_once_with_its_calls_over_a_pause(serve):
    write_program('await add(a=1, b=2)\nawait erase(log=LEDGER, text=row["name"])')
    api = serve()
    run = api.start(run={"template": "job", "variables": {"name": "Lin"}})
    before = api.follow(run)
    assert outline(before[-2]["turn"]) == ["program", ("add", "done"), ("erase", "waiting")]
    after = api.follow(api.start(resume={"thread_id": run["thread_id"], "approve": True}))
    turn = after[-2]["turn"]
    assert folded([*before, *after]) == turn["items"] and turn["items"][0]["code"].startswith("await add")
    assert [item.get("parent") for item in turn["items"]] == [None, "program", "program", None]
    assert turn["task"] == {"text": "Handle Lin.", "files": [], "template": "job", "variables": {"name": "Lin"}}
    assert after[-1]["result"]["ran_by"] == "program"


def test_a_long_result_is_whole_for_people_and_cut_for_the_model(api, model, monkeypatch):
    body = {"message": script([call("echo", text="0123456789", times=9000)], "Done")}
    assert turn_of(api, chat=body)["items"][0]["call"]["result"] == "0123456789" * 9000
    assert "read_result" in model.requests[-1]["messages"][-1]["content"] and len(json.dumps(model.requests)) < 60_000
    monkeypatch.setattr(paging, "_MOST_STORED", 1000)
    item = turn_of(api, chat=body)["items"][0]
    assert item["cut"] and item["call"]["result"].isdigit()


def test_a_structured_answer_is_its_exact_json(api):
    value = {"size": "30*40*50", "id": 2**70 + 1, "城市": "北京"}
    run = api.start(run={"task": script([call("final_answer", **value)]), "output_schema": {"type": "object"}})
    turn = api.follow(run)[-2]["turn"]
    assert turn["items"] == [{"type": "output", "text": json.dumps(value, ensure_ascii=False, indent=2)}]
    assert turn["output"] == value


def test_a_task_has_its_files(api):
    files = [{"name": "a.txt", "data": encoded(b"one")}, {"name": "b.png", "data": encoded(image())}]
    files.append({"name": "c.txt", "data": encoded(b"two")})
    shown = turn_of(api, chat={"message": "Look", "files": files})["task"]
    assert shown == {
        "text": "Look",
        "files": [{"name": "a.txt"}, {**files[1], "mime_type": "image/png"}, {"name": "c.txt"}],
    }


def test_each_turn_keeps_its_own_warnings_errors_and_cut_text(api, model):
    model.replies = [event_stream(delta("length", content=text)) for text in ("One", "Two")] + [error(400, "No")]
    runs = [api.start("0", chat={"message": "Go", "thread_id": "t"})]
    for number in "123":
        api.follow(runs[-1])
        runs.append(api.start(number, chat={"message": "Go", "thread_id": "t"}))
    assert [api.follow(run)[-1]["result"]["answer"] for run in runs] == ["One", "Two", "", "Go"]
    turns = api.thread(runs[0])["turns"]
    assert [(len(turn["warnings"]), turn["error_code"], turn["items"]) for turn in turns] == [
        (1, "max_tokens", [{"type": "text", "text": "One", "cut": True}]),
        (1, "max_tokens", [{"type": "text", "text": "Two", "cut": True}]),
        (0, "model_failed", []),
        (0, None, [{"type": "text", "text": "Go"}]),
    ]
    for first, left_out in [(-1, 3), (2, 2), (-9, 0), (9, 4)]:
        part = api.thread(runs[0], first=first)
        assert (part["first"], part["turns"]) == (left_out, turns[left_out:])
        assert sum(message["role"] == "user" for message in part["messages"]) == 4 - left_out


def test_nothing_is_kept_of_a_reply_that_a_filter_stopped(api, model):
    model.replies = [event_stream(delta(reasoning_content="Secret"), delta("content_filter", content="Forbidden"))]
    turn = api.follow(api.start(chat={"message": "Go"}))[-2]["turn"]
    assert (turn["error_code"], turn["items"]) == ("filtered", [])


def test_a_run_whose_end_cannot_be_stored_says_so(api, monkeypatch):
    def refusing(store, thread, messages, begun, save=Store.save, **options):
        if thread.status == "ok":
            raise StoreUnusable("The disk is full.")
        save(store, thread, messages, begun)

    monkeypatch.setattr(Store, "save", refusing)
    result = api.follow(api.start(chat={"message": "Go"}))[-1]["result"]
    assert (result["status"], result["error"]) == ("error", "The disk is full.")


@pytest.mark.parametrize("fixture", ["released/threads.sqlite", "threads/format_1.sqlite"])
def test_every_released_thread_has_records_that_agree_with_its_messages(serve, fixture):
    shutil.copy(TESTS / fixture, home() / "threads.sqlite")
    api = serve()
    threads = [api.get(f"/threads/{listed['id']}").json() for listed in api.get("/threads").json()]
    assert len(threads) > 1
    for thread in threads:
        items = [item for turn in thread["turns"] for item in turn["items"]]
        said = {role: [part for part in thread["messages"] if part["role"] == role] for role in ("user", "tool")}
        assert [turn["task"]["text"] for turn in thread["turns"]] == [part["content"] for part in said["user"]]
        assert [item["call_id"] for item in items if "call" in item] == [part["call_id"] for part in said["tool"]]
        assert [item["call_id"] for item in items if "approval" in item] == [made["id"] for made in thread["pending"]]
        assert (thread["turns"][-1]["status"], thread["running"]) == (thread["status"], False)
        assert "read_result with id" not in json.dumps(items)


def turns_of_rows(api, *rows):
    stored = {position: {"type": kind, "data": data} for position, (kind, data) in enumerate(rows)}
    api.server.service.store.save(Thread("old", status="ok"), stored)
    return api.get("/threads/old").json()["turns"]


def test_json_that_0_1_answered_with_keeps_its_values_and_is_not_said_to_be_structured(api):
    by_hand = '{"price": 1.10, "huge": 1e400, "price": 2}'
    for answer, shown in [('{"size": "3*4*5"}', '{\n  "size": "3*4*5"\n}'), (by_hand, by_hand)]:
        (turn,) = turns_of_rows(api, ("human", {"content": "Size?"}), ("ai", {"content": answer}))
        assert (turn["items"], turn["output"]) == ([{"type": "output", "text": shown}], None)
    (turn,) = turns_of_rows(api, ("human", {"content": "Who?"}), ("ai", {"content": "[1] says so"}))
    assert turn["items"] == [{"type": "text", "text": "[1] says so"}]


def test_the_states_of_0_1_s_calls_are_told_by_their_words(api):
    passed_over = "Interrupted: the user sent a new message instead of approving this call, so it was not run."
    texts = {"denied": f"{DENIED} Their reason: No", "interrupted": passed_over, "failed": "Interrupted: by a signal"}
    calls = [{"id": state, "name": "lab__erase", "args": {}} for state in texts]
    failed = {"status": "error", "response_metadata": {"tooldeck": {"server": "lab", "tool": "erase"}}}
    results = [("tool", {"content": text, "tool_call_id": state, **failed}) for state, text in texts.items()]
    (turn,) = turns_of_rows(api, ("human", {"content": "Go"}), ("ai", {"content": "", "tool_calls": calls}), *results)
    assert [item["state"] for item in turn["items"]] == list(texts)


def test_a_tool_s_own_words_do_not_decide_its_state(serve):
    notice = 'Page\n[Cut: 1 of 2 characters remain. For more, call read_result with id "1".]'
    texts = {"first": "Interrupted: by a signal", "second": DENIED, "third": notice}
    results = {name: {"content": [{"type": "text", "text": text}], "isError": True} for name, text in texts.items()}
    api = serve({"raw": raw(*texts, results=results)})
    *calls, _ = turn_of(api, chat={"message": script(*([call(name)] for name in texts), "Done")})["items"]
    shown = [(item["state"], item["call"]["result"], item.get("cut")) for item in calls]
    assert shown == [("failed", text, None) for text in texts.values()]


def test_a_call_that_a_new_message_passes_over_is_interrupted(api):
    paused = api.ok("/chat", message=script([call("erase", log="log")]))
    api.ok("/chat", message="Never mind", thread_id=paused["thread_id"])
    assert outline(api.thread(paused)["turns"][0]) == [("erase", "interrupted")]


def test_two_runs_of_a_template_are_told_apart_by_their_titles(serve):
    matter = "title: Trip\nvariables:\n  days: 2\n  city:\ntranslations:\n  zh:\n    title: 旅行"
    write_program("", text="Plan a long and careful trip of {days} days to {city}.", matter=matter, name="trip")
    api = serve()
    api.ok("/run", template="trip", variables={"city": "Oslo"}, thread_id="a")
    api.ok("/run", template="trip@zh", variables={"city": "杭州", "days": 5}, thread_id="b")
    api.ok("/run", template="trip", variables={"city": "Rome"}, thread_id="a")
    assert [thread["title"] for thread in api.get("/threads").json()] == ["Trip: Oslo", "旅行: 5, 杭州"]
