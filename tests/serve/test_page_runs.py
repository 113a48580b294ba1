"""A run outlives the page, and a turn looks the same live and stored."""

import json
import threading
from pathlib import Path

from playwright.sync_api import expect
from support.loopback import Reply
from support.model import call, delta, error, event_stream, gated, script
from support.programs import ledger, with_ledger, write_program
from support.servers import lines, raw, wait_until, write_config
from support.web_browser import (
    PHONE,
    button,
    come_back_to,
    copied_by,
    lose_the_answer,
    send,
    timers_held,
    wait_for_the_end,
)

REST = (delta("stop", content=" and the rest"),)
DRAWN = """(turns) => {
  const copy = turns.cloneNode(true);
  copy.querySelectorAll(".log, .activity").forEach((unstored) => unstored.remove());
  return copy.innerHTML;
}"""
FOLD = "async ([turn, events]) => events.reduce((await import('/static/record.js')).withEvent, turn)"


def drawn(page):
    return page.locator(".turns").evaluate(DRAWN)


def assert_same_after_a_reload(page):
    live = drawn(page)
    page.reload()
    expect(page.locator(".turn").first).to_be_visible()
    assert drawn(page) == live


def in_stages(*stages):
    """A model's reply. A stage is a piece to send, or a gate to wait at."""

    def pieces():
        for stage in stages:
            if isinstance(stage, threading.Event):
                assert stage.wait(60)
            else:
                yield from event_stream(stage).body

    return Reply(pieces(), headers={"content-type": "text/event-stream"})


def calling(tool, call_id="call_0", **arguments):
    function = {"name": f"lab__{tool}", "arguments": json.dumps(arguments)}
    return delta("tool_calls", tool_calls=[{"index": 0, "id": call_id, "type": "function", "function": function}])


def test_a_run_is_picked_up_after_a_reload_a_closed_tab_and_a_lost_network(visit, api, model):
    gate = threading.Event()
    model.replies.append(gated("The start", gate, *REST))
    first = visit(api)
    send(first, "Long")
    expect(first.locator(".reply")).to_have_text("The start")
    first.reload()
    expect(first.locator(".reply")).to_have_text("The start")
    second = visit(api, "/#" + first.url.partition("#")[2], beside=first)
    first.close()
    expect(second.locator(".reply")).to_have_text("The start")
    second.route("**/events?*", lambda route: route.abort())
    second.reload()
    expect(second.locator(".working")).to_contain_text("The connection is lost")
    second.context.set_offline(True)
    gate.set()
    wait_until(lambda: api.get("/threads").json()[0]["status"] == "ok")
    second.context.set_offline(False)
    expect(second.locator(".reply")).to_have_text("The start and the rest")
    expect(second.locator(".working")).to_be_hidden()
    assert len(model.requests) == 1


def test_another_tab_joins_a_run_and_stops_it_and_its_text_is_kept_as_cut(visit, api, model):
    api.ok("/chat", message="Before", thread_id="t")
    gate = threading.Event()
    model.replies.append(gated("Half an", gate))
    first = visit(api, "/#t")
    second = visit(api, "/#t", beside=first)
    expect(second.locator(".reply")).to_have_text("Before")
    send(first, "Long")
    expect(second.locator(".reply").last).to_have_text("Half an")
    button(second, "Stop").click()
    for page in (first, second):
        expect(page.locator(".reply:has(.cut) .prose")).to_have_text("Half an")
        expect(page.locator(".notes").last).to_have_text("Stopped.")
    gate.set()
    wait_for_the_end(first)
    assert_same_after_a_reload(first)


def test_what_is_seen_live_is_what_is_seen_after_a_reload(visit, api, model, tmp_path):
    gate = threading.Event()
    model.replies += [
        event_stream(delta(reasoning_content="Add first."), delta(content="Adding."), calling("add", a=1, b=2)),
        event_stream(calling("fail")),
        event_stream(calling("interview")),
        in_stages(delta(reasoning_content="Now say it."), delta(content="It is **3**"), gate, *REST),
    ]
    page = visit(api)
    send(page, "Everything")
    page.locator(".question").get_by_label("Name").fill("Ada")
    button(page, "Answer").click()
    expect(page.locator(".reply")).to_have_text(["Adding.", "It is 3"])
    expect(page.locator(".call")).to_have_count(3)
    assert_same_after_a_reload(page)
    live = page.locator(".items").inner_html()
    gate.set()
    expect(page.locator(".reply").last).to_have_text("It is 3 and the rest")
    wait_for_the_end(page)
    assert page.locator(".items").inner_html().replace(" and the rest", "") == live
    send(page, script([call("erase", log=str(tmp_path / "log"), text=text) for text in "ab"]))
    button(page, "Deny").first.click()
    expect(page.locator(".call[data-state=denied]")).to_be_visible()
    wait_for_the_end(page)
    assert_same_after_a_reload(page)
    model.replies.append(error(400, "No such model"))
    send(page, "Fail")
    expect(page.locator(".failure")).to_contain_text("No such model")
    wait_for_the_end(page)
    assert_same_after_a_reload(page)
    assert copied_by(button(page.locator(".outcome").first, "Copy")) == "Adding.\n\nIt is **3** and the rest"


def test_a_call_that_the_record_has_already_is_not_doubled_by_its_events(page):
    def item(kind, state, a):
        return {"type": kind, "call_id": "call_0", "state": state, "call": {"tool": "add", "arguments": {"a": a}}}

    def folded(*events):
        turn = page.evaluate(FOLD, [{"items": [item("call", "done", 1)]}, events])
        return [(made["state"], made["call"]["arguments"]["a"]) for made in turn["items"]]

    began, ended = item("tool_call", "running", 1), item("tool_result", "done", 1)
    assert folded(ended) == folded(began, ended) == [("done", 1)]
    assert folded(began, ended, began) == [("done", 1), ("running", 1)]
    assert folded(item("tool_call", "running", 2)) == [("done", 1), ("running", 2)]


def test_reasoning_that_comes_after_text_goes_before_it_as_in_the_record(page):
    events = [{"type": kind, "text": text} for kind, text in (("token", "a"), ("reasoning", "b"), ("token", "c"))]
    turn = page.evaluate(FOLD, [{"items": []}, events])
    assert turn["items"] == [{"type": "reasoning", "text": "b"}, {"type": "text", "text": "ac"}]


def test_drawing_again_keeps_open_cards_the_selection_and_the_focus(page, model):
    more, end = threading.Event(), threading.Event()
    model.replies += [
        event_stream(delta(reasoning_content="A thought."), calling("add", a=1, b=2)),
        in_stages(delta(content="Keep these words"), more, delta(content=" **as it** grows"), end, *REST),
    ]
    send(page, "Go")
    expect(page.locator(".reply")).to_have_text("Keep these words")
    expect(page.get_by_text("A thought.")).to_be_hidden()
    page.locator(".reasoning summary").click()
    page.locator(".call summary").click()
    page.locator(".reply p").evaluate("(p) => getSelection().setBaseAndExtent(p.firstChild, 5, p.firstChild, 10)")
    more.set()
    expect(page.locator(".reply")).to_contain_text("grows")
    end.set()
    wait_for_the_end(page)
    assert page.evaluate("getSelection().toString()") == "these"
    expect(page.get_by_text("A thought.")).to_be_visible()
    expect(page.locator(".call dl")).to_be_visible()
    expect(page.locator(".call summary")).to_be_focused()


def test_each_turn_keeps_its_own_warnings_and_usage(visit, serve, model, monkeypatch):
    monkeypatch.setenv("TOOLDECK_PRICES", '{"scripted": {"input": 1, "output": 10}}')
    model.usage = {"prompt_tokens": 1200, "completion_tokens": 30, "prompt_tokens_details": {"cached_tokens": 200}}
    page = visit(serve(write_config(good=raw("ping"), bad={"command": "no-such-program"})))
    for number in (1, 2):
        send(page, f"Turn {number}")
        expect(page.locator(".usage")).to_have_count(number)
    page.reload()
    for turn in (page.locator(".turn").nth(0), page.locator(".turn").nth(1)):
        expect(turn.locator(".warning")).to_contain_text('"bad" is unavailable')
        expect(turn.locator(".usage span")).to_have_text(["1,200 tokens in", "200 cached", "30 out", "$0.0015"])


def test_a_structured_answer_is_the_same_json_live_reopened_and_copied(visit, api, model):
    answer = {"size": "30*40*50", "path": "C:\\a\\_b ```", "id": 2**60 + 1, "long": "word " * 40}
    model.steps = [[call("final_answer", **answer)]]
    schema = {"type": "object", "properties": {name: {} for name in answer}}
    api.ok("/run", task="Measure", output_schema=schema, thread_id="t")
    page = visit(api, "/#t", **PHONE)
    button(page.locator(".output"), "Copy").wait_for()
    assert page.locator(".output pre").evaluate("it => it.scrollWidth == it.clientWidth")
    assert json.loads(page.locator(".output pre").inner_text()) == answer
    expect(page.locator(".reply, .call")).to_have_count(0)
    assert [json.loads(copied_by(control)) for control in button(page, "Copy").all()] == [answer, answer]


def test_a_stale_tab_cannot_approve_the_next_call_under_the_same_id(visit, api, model, tmp_path):
    log = str(tmp_path / "log")
    model.replies += [event_stream(calling("erase", log=log, text=text)) for text in ("first", "second")]
    api.ok("/chat", message="Erase", thread_id="t")
    stale = visit(api, "/#t")
    button(stale, "Approve").wait_for()
    stale.route("**/threads?*", lambda route: route.abort())  # so that it cannot catch up by itself
    api.ok("/resume", thread_id="t", approve=True)
    button(stale, "Approve").click()
    expect(stale.locator("#refusal")).to_contain_text("decided elsewhere")
    expect(stale.locator(".call[data-state=waiting]")).to_contain_text("second")
    assert lines(log) == ["first"]


def test_arguments_are_edited_before_approving_and_typing_survives_a_neighbours_run(page, tmp_path):
    log = str(tmp_path / "log")
    send(page, script([call("erase", log=log, text="a"), call("erase", log=log, text="b", extra=[1])]))
    first, second = page.locator(".call").nth(0), page.locator(".call").nth(1)
    for card, text in ((first, "one"), (second, "two")):
        button(card, "Edit").click()
        card.get_by_label("text").fill(text)
    button(first, "Approve").click()
    expect(first).to_have_attribute("data-state", "done")
    expect(second.get_by_label("text")).to_have_value("two")
    second.get_by_label("extra").fill("[1,")
    button(second, "Approve").click()
    expect(second.get_by_role("alert")).to_contain_text("“extra” must be JSON")
    second.get_by_label("extra").fill("[]")
    button(second, "Approve").click()
    expect(second.locator("dd")).to_have_text([log, "two", "[]"])
    wait_for_the_end(page)
    assert lines(log) == ["one", "two"]


def test_a_double_click_sends_once_and_approves_one_call(page, model, tmp_path):
    log = str(tmp_path / "log")
    page.locator("#message").fill(script([call("erase", log=log, text=text) for text in "ab"]))
    page.locator("#send").dblclick()
    button(page, "Approve").first.dblclick(delay=150)
    expect(page.locator(".call[data-state=done]")).to_have_count(1)
    wait_for_the_end(page)
    assert (lines(log), len(model.requests), page.locator(".turn").count()) == (["a"], 1, 1)


def test_a_double_click_on_edit_does_not_undo_itself(page):
    send(page, "Long\n" * 50 + script([call("erase", log="log")]))
    wait_for_the_end(page)
    button(page, "Edit").dblclick(delay=300)  # at the end of a long turn, it stays under the pointer
    expect(page.locator(".editor textarea").first).to_have_value("log")


def test_a_failed_turn_is_retried_or_edited(page, model):
    model.replies += [error(400, "First fault"), error(400, "Second fault")]
    send(page, "Tpyo")
    button(page, "Retry").click()
    expect(page.locator(".failure p")).to_contain_text(["First fault", "Second fault"])
    button(page, "Edit").click()
    expect(page.locator("#message")).to_have_value("Tpyo")
    expect(page.locator("#message")).to_be_focused()
    send(page, "Typo")
    expect(page.locator(".said")).to_have_text(["Tpyo", "Tpyo", "Typo"])
    expect(button(page, "Retry")).to_have_count(0)


def test_retry_after_a_stop_warns_once_and_asks_before_the_call_is_repeated(page, tmp_path):
    log = str(tmp_path / "log")
    send(page, script([call("sleep", seconds=600, log=log)]))
    wait_until(lambda: lines(log))
    button(page, "Stop").click()
    button(page, "Retry").click()
    expect(page.locator(".why b")).to_have_text("This call may have been done already.")
    wait_for_the_end(page)
    expect(page.locator(".warning")).to_contain_text(["is unknown"])
    assert [turn.locator(".warning").count() for turn in page.locator(".turn").all()] == [1, 0]
    assert lines(log).count("started") == 1


def test_a_failed_template_is_retried_or_edited_in_its_form_also_after_a_reload(page, model):
    Path("prompts").mkdir()
    Path("prompts/greet.md").write_text("Greet {who}.", encoding="utf-8")
    model.replies += [error(400, "First fault"), error(400, "Second fault")]
    button(page, "Templates").click()
    page.locator("dialog .template", has_text="greet").click()
    page.get_by_label("who").fill("Ada")
    button(page, "Run").click()
    button(page, "Retry").click()
    expect(page.locator(".failure")).to_have_count(2)
    page.reload()
    button(page, "Edit").click()
    expect(page.get_by_label("who")).to_have_value("Ada")
    page.get_by_label("who").fill("Bob")
    button(page, "Run").click()
    expect(page.locator(".said")).to_have_text(["Greet Ada.", "Greet Ada.", "Greet Bob."])


def test_a_stalled_turn_says_for_how_long(page, model):
    gate = threading.Event()
    model.replies.append(gated("The start", gate, *REST))
    send(page, "Slow")
    expect(page.locator(".reply")).to_have_text("The start")
    expect(page.locator(".working [role=status]")).to_have_text("Working")
    page.clock.set_fixed_time(page.evaluate("Date.now()") / 1000 + 125)
    expect(page.locator(".stalled")).to_contain_text("Nothing new for 2:")
    expect(page.locator(".working time")).to_contain_text("2:")
    gate.set()
    expect(page.locator(".working")).to_be_hidden()


def test_a_turn_of_another_client_is_watched_to_its_end(visit, api, model):
    gate = threading.Event()
    model.replies.append(gated("The start", gate, *REST))
    with api.events("/chat/stream", message="Elsewhere", thread_id="t") as events:
        page = visit(api, "/#t")
        expect(page.locator(".working")).to_be_visible()
        expect(page.locator("#stop")).to_be_hidden()
        gate.set()
        list(events)
    expect(page.locator(".reply")).to_have_text("The start and the rest")
    expect(page.locator(".working")).to_be_hidden()


def test_a_run_is_stopped_before_the_answer_to_its_start_has_come(page, tmp_path):
    log, held = str(tmp_path / "log"), []
    page.route("**/runs", lambda route: held.append((route, route.fetch())))
    send(page, script([call("sleep", seconds=600, log=log)]))
    wait_until(lambda: come_back_to(page) or (held and lines(log)))
    button(page, "Stop").click()
    wait_until(lambda: come_back_to(page) or lines(log) == ["started", "cancelled"])
    route, response = held[0]
    route.fulfill(response=response)
    expect(page.locator(".notes")).to_contain_text("Stopped.")


def test_a_message_whose_answer_was_lost_is_stored_once(page, api, model):
    page.route("**/runs/*", lambda route: route.abort())  # so that it cannot find the run by itself
    page.route("**/runs", lose_the_answer, times=1)
    with timers_held(page):
        send(page, "Once")
        expect(page.locator("#refusal")).to_contain_text("cannot be reached")
        page.reload()
    expect(page.locator("#message")).to_have_value("Once")
    button(page, "Send").click()
    expect(page.locator(".said, .reply")).to_have_text(["Once", "Once"])
    page.unroute("**/runs/*")
    page.route("**/runs", lose_the_answer, times=1)
    send(page, "Found")
    wait_until(lambda: come_back_to(page) or page.locator(".reply").count() == 2)
    expect(page.locator(".reply")).to_have_text(["Once", "Found"])
    expect(page.locator("#message")).to_be_empty()
    assert (len(api.get("/threads").json()), len(model.requests)) == (1, 2)


def test_a_programs_calls_are_beneath_its_code(visit, serve):
    source = "for n in range(10):\n    await add(a=n, b=1)\nawait erase(log=LEDGER)"
    write_program(source, text="Count.")
    page = visit(serve(code=True))
    send(page, script([call("run_code", code=with_ledger(source))], "Counted"))
    for program in (page.locator(".items > .call"), page.locator(".items > .program")):
        expect(program.locator("code")).to_contain_text("await add(a=n, b=1)")
        expect(program.locator(".calls .call[data-state=waiting]")).to_contain_text("erase")
        wait_for_the_end(page)
        assert_same_after_a_reload(page)
        button(program, "Show all 11 calls").click()
        button(program, "Approve").click()
        expect(program.locator(".calls .call[data-state=done]")).to_have_count(11)
        wait_for_the_end(page)
        expect(program.locator("code")).to_be_visible()
        if len(ledger()) == 1:
            page.get_by_role("link", name="New chat").click()
            page.locator("#suggestions .template", has_text="job").click()
            button(page, "Run").click()
    assert ledger() == ["erased", "erased"]


def test_a_waiting_edit_is_shown_as_a_diff_and_long_text_as_text(visit, serve):
    page = visit(serve({"files": raw("edit_file", entry={"approval": "ask"})}))
    edits = [{"oldText": "one\ntwo\nend", "newText": "one\n<b>二</b>\u202e\nend"}]
    send(page, script([call("edit_file", edits=edits, more={"text": 'a "b"\nc', "lines": [1]})]))
    expect(page.locator(".call dt")).to_have_text(["edits[0].oldText → newText", "more.text", "more.lines"])
    assert page.locator(".diff > *").all_text_contents() == ["  one\n", "- two\n", "+ <b>二</b>\\u202e\n", "  end\n"]
    assert page.locator(".call dd").nth(1).inner_text() == 'a "b"\nc'
