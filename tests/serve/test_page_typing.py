"""What a person typed is never lost, and never sent twice."""

import threading

import pytest
from playwright.sync_api import expect
from support.model import call, gated, script
from support.servers import lines, wait_until
from support.web_browser import (
    attach,
    button,
    come_back_to,
    cut_off,
    lose_the_answer,
    send,
    stored_files,
    timers_held,
    wait_for_the_end,
)

NO_LOCKS = "delete Navigator.prototype.locks"  # as over plain HTTP from another machine
STORE_AS_RELEASE_02 = """async () => {
  localStorage.setItem("tooldeck.user.null.draft.", JSON.stringify("From before"));
  const opening = indexedDB.open("tooldeck");
  opening.onupgradeneeded = () => opening.result.createObjectStore("files");
  await new Promise((resolve) => (opening.onsuccess = resolve));
  const transaction = opening.result.transaction("files", "readwrite");
  const file = { name: "old.txt", mime_type: "text/plain", size: 2, data: "aGk=" };
  transaction.objectStore("files").put([file], "tooldeck.user.null.draft.");
  await new Promise((resolve) => (transaction.oncomplete = resolve));
}"""
# A file that is being stored stays uncommitted while `window.isHeld` is true.
HOLD_FILE_WRITES = """() => {
  window.isHeld = true;
  const put = IDBObjectStore.prototype.put;
  IDBObjectStore.prototype.put = function (...given) {
    const hold = () => window.isHeld && (this.count().onsuccess = hold);
    window.isWriting = hold();
    return put.apply(this, given);
  };
}"""
# While it is held, no tab can read a stored file.
BEGIN_A_WRITE = """async () => {
  const opening = indexedDB.open("tooldeck");
  await new Promise((resolve) => (opening.onsuccess = resolve));
  opening.result.transaction("files", "readwrite").objectStore("files").put([], "other");
}"""
TROUBLES = {
    "files are refused": "IDBObjectStore.prototype.put = function () { this.transaction.abort(); }",
    "files throw": "IDBObjectStore.prototype.put = () => { throw new DOMException('Full', 'QuotaExceededError'); }",
    "text is refused": "Storage.prototype.setItem = () => { throw new DOMException('Full', 'QuotaExceededError'); }",
    "files are unreadable": "IDBObjectStore.prototype.get = function () { this.transaction.abort(); }",
}
NOTES = ("notes.txt", "text/plain", b"the notes")


@pytest.fixture
def bare(serve):
    return serve({})


def stored(page):
    return page.evaluate("Object.values(localStorage).join()")


@pytest.mark.parametrize("trouble", ["lost reply", "quick reload", "reload before it starts"])
def test_a_first_message_that_ran_leaves_the_box(visit, bare, model, trouble):
    page, held = visit(bare), []
    page.route("**/runs", lose_the_answer if trouble == "lost reply" else lambda route: held.append(route.request))
    attach(page, ("notes.txt", "text/plain", b"notes"))
    expect(page.locator("#files .file")).to_have_count(1)
    send(page, "Once")
    if trouble != "lost reply":
        wait_until(lambda: page.evaluate("true") and held)
        body = held[0].post_data_json
        if trouble == "quick reload":
            bare.post("/runs", json=body)
        page.reload()
        if trouble == "reload before it starts":
            expect(page.locator("#message")).to_have_value("Once")
            bare.post("/runs", json=body)
    expect(page.locator(".reply")).to_contain_text("Once")
    expect(page.locator("#message")).to_be_empty()
    expect(page.locator("#files .file, #refusal > *")).to_have_count(0)
    assert (stored(page), len(model.requests)) == ("", 1)


@pytest.mark.parametrize("thread", ["", "t"], ids=["new chat", "old chat"])
def test_a_message_that_is_changed_after_its_reply_was_lost_does_not_run_again(visit, bare, model, thread):
    bare.ok("/chat", message="Before", thread_id="t")
    page = visit(bare, f"/#{thread}")
    box = page.locator("#message")
    expect(box).to_be_enabled()
    page.route("**/runs", lose_the_answer, times=1)
    with timers_held(page):
        with cut_off(page, "runs/"):
            for text in ("Pay Bob", "Pay Bob today"):
                box.fill(text)
                box.press("Enter")
                expect(page.locator("#refusal")).to_contain_text("will be sent when it is back")
        box.press("Enter")
        expect(box).to_have_value("today")
    expect(page.locator("#refusal")).to_contain_text("did reach the server")
    expect(page.locator(".said").last).to_have_text("Pay Bob")
    wait_until(lambda: len(model.requests) > 1)
    assert "today" not in str([request["messages"][1:] for request in model.requests])


def test_a_message_that_is_changed_after_it_met_no_server_is_sent(visit, bare):
    page = visit(bare)
    page.route("**/runs", lambda route: route.abort(), times=1)
    expect(page.locator("#message")).to_be_enabled()
    with timers_held(page):
        for text in ("Pay Bob", "Pay Ann"):
            send(page, text)
    expect(page.locator("#threads a")).to_have_text(["Pay Ann"])


def test_an_edit_from_a_closed_tab_appears_in_a_tab_that_already_shows_the_call(visit, api, tmp_path):
    log = str(tmp_path / "log")
    api.ok("/chat", message=script([call("erase", log=log, text="original")]), thread_id="t")
    first = visit(api, "/#t")
    button(first, "Edit").click()
    first.locator(".editor").get_by_label("text").fill("edited")
    second = visit(api, "/#t", beside=first)
    button(second, "Edit").wait_for()
    first.close()
    wait_until(lambda: come_back_to(second) or second.locator(".editor").count())
    button(second, "Approve").click()
    expect(second.locator(".call")).to_have_attribute("data-state", "done")
    assert lines(log) == ["edited"]


def test_two_tabs_keep_their_own_drafts_and_a_closed_ones_is_taken_up(visit, bare):
    first = visit(bare)
    first.locator("#message").fill("In the first")
    attach(first, ("notes.txt", "text/plain", b"notes"))
    expect(first.locator("#files .file")).to_have_count(1)
    second = visit(bare, beside=first)
    expect(second.locator("#message")).to_be_enabled()
    expect(second.locator("#message")).to_be_empty()
    second.locator("#message").fill("In the second")
    for tab, text, files in ((first, "In the first", 1), (second, "In the second", 0)):
        tab.reload()
        expect(tab.locator("#message")).to_have_value(text)
        expect(tab.locator("#files .file")).to_have_count(files)
    first.close()
    second.locator("#message").clear()
    wait_until(lambda: come_back_to(second) or second.locator("#message").input_value())
    expect(second.locator("#message")).to_have_value("In the first")
    expect(second.locator("#files .file")).to_have_text("notes.txt")


def test_without_locks_a_tab_stores_again_the_draft_that_another_took(visit, bare):
    first = visit(bare, "/health")
    first.context.add_init_script(NO_LOCKS)
    first.goto(bare.url)
    first.locator("#message").fill("In the first")
    second = visit(bare, beside=first)
    expect(second.locator("#message")).to_have_value("In the first")
    second.locator("#message").fill("In the second")
    wait_until(lambda: come_back_to(first) or ("In the first" in stored(first) and "In the second" in stored(first)))


def test_a_draft_of_the_last_release_opens_with_its_files(visit, bare):
    page = visit(bare, "/health")
    page.evaluate(STORE_AS_RELEASE_02)
    for _ in ("as it was stored", "as it is stored now"):
        page.goto(bare.url)
        expect(page.locator("#message")).to_have_value("From before")
        expect(page.locator("#files .file")).to_have_text("old.txt")


def load_with(trouble, page, api):
    """Load the page with that trouble, which the next load will not have."""
    page.add_init_script(f"if (location.search) {{ {TROUBLES[trouble]} }}")
    page.goto(f"{api.url}/?troubled")
    expect(page.locator("#message")).to_be_enabled()


def hold_file_writes(page):
    page.evaluate(HOLD_FILE_WRITES)
    return lambda: page.evaluate("window.isHeld = false")


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("release", ["0.2", "this one"])
def test_a_store_that_fails_keeps_the_draft_that_it_had(visit, bare, release, trouble):
    page = visit(bare, "/health" if release == "0.2" else "/")
    box, chips = page.locator("#message"), page.locator("#files .file")
    if release == "0.2":
        page.evaluate(STORE_AS_RELEASE_02)
    else:
        box.fill("From before")
        attach(page, ("old.txt", "text/plain", b"hi"))
        expect(chips).to_have_count(1)
    load_with(trouble, page, bare)
    expect(box).to_have_value("From before")
    box.fill("From before, and now")
    attach(page, NOTES)
    expect(chips.filter(has_text="notes.txt")).to_be_visible()
    page.goto(bare.url)
    expect(box).to_have_value("From before" if trouble == "text is refused" else "From before, and now")
    expect(chips.filter(has_text="old.txt")).to_have_count(1)


def test_a_file_of_the_last_release_that_was_sent_does_not_come_back(visit, bare, model):
    page = visit(bare, "/health")
    page.evaluate(STORE_AS_RELEASE_02)
    page.goto(bare.url)
    expect(page.locator("#files .file")).to_have_text("old.txt")
    button(page, "Send").click()
    expect(page.locator(".task .file")).to_have_text("old.txt")
    wait_until(lambda: stored_files(page) == 0)
    assert stored(page) == ""


def test_an_attached_file_is_shown_only_once_a_reload_would_keep_it(visit, bare):
    page = visit(bare)
    chips, release = page.locator("#files .file"), hold_file_writes(page)
    attach(page, NOTES)
    attach(page, ("more.txt", "text/plain", b"more"))
    wait_until(lambda: page.evaluate("Boolean(window.isWriting)"))
    assert chips.count() == 0
    release()
    expect(chips).to_have_count(2)
    page.reload()
    expect(chips).to_have_text(["notes.txt", "more.txt"])


def test_a_message_waits_for_the_file_that_is_being_attached(visit, bare, model):
    page = visit(bare)
    release = hold_file_writes(page)
    attach(page, NOTES)
    send(page, "Read it")
    page.locator("#message").press("Enter")
    release()
    expect(page.locator(".reply")).to_contain_text("Read it")
    expect(page.locator("#files .file, #refusal > *")).to_have_count(0)
    assert ["the notes" in str(request) for request in model.requests] == [True]


@pytest.mark.parametrize("is_sent_again", [True, False], ids=["sent again", "not sent again"])
def test_a_message_that_is_changed_while_it_waits_for_a_file_does_not_go_as_it_was(visit, bare, is_sent_again):
    page = visit(bare)
    box, release = page.locator("#message"), hold_file_writes(page)
    attach(page, NOTES)
    send(page, "Pay Bob")
    box.fill("Pay Ann")
    if is_sent_again:
        box.press("Enter")
    release()
    if not is_sent_again:
        expect(page.locator("#files .file")).to_have_count(1)
        box.press("Enter")
    expect(page.locator(".said")).to_have_text(["Pay Ann"])
    expect(page.locator(".task .file")).to_have_text("notes.txt")


def test_a_message_that_is_found_to_have_run_while_it_waits_for_a_file_does_not_run_again(visit, bare):
    bare.ok("/chat", message="Before", thread_id="t")
    page = visit(bare, "/#t")
    expect(page.locator(".reply")).to_have_text("Before")
    page.route("**/runs", lose_the_answer, times=1)
    with timers_held(page), cut_off(page, "runs/"):
        send(page, "Pay Bob")
        expect(page.locator("#refusal")).to_contain_text("cannot be reached")
        release = hold_file_writes(page)
        attach(page, NOTES)
        page.locator("#message").press("Enter")
    come_back_to(page)
    expect(page.locator("#message")).to_be_empty()
    release()
    expect(page.locator("#files .file")).to_have_count(1)
    expect(page.locator(".said")).to_have_text(["Before", "Pay Bob"])


def test_a_message_of_the_last_release_waits_for_its_files(visit, bare):
    holder = visit(bare, "/health")
    holder.evaluate(STORE_AS_RELEASE_02)
    release = hold_file_writes(holder)
    holder.evaluate(BEGIN_A_WRITE)
    page = visit(bare, beside=holder)
    button(page, "Send").click()
    release()
    expect(page.locator(".task .file")).to_have_text("old.txt")


def test_a_file_is_not_taken_for_a_sent_one_of_the_same_name(visit, bare):
    page = visit(bare)
    chips = page.locator("#files .file")
    attach(page, NOTES)
    page.route("**/runs", lose_the_answer, times=1)
    with timers_held(page), cut_off(page, "runs/"):
        send(page, "Read it")
        expect(page.locator("#refusal")).to_contain_text("cannot be reached")
        attach(page, ("notes.txt", "text/plain", b"other notes, which were never sent"))
        expect(chips).to_have_count(2)
    come_back_to(page)
    expect(page.locator(".reply")).to_contain_text("Read it")
    expect(chips).to_have_count(1)


def test_a_message_stays_in_the_box_if_the_file_that_it_waited_for_is_refused(visit, bare, model):
    page = visit(bare)
    release = hold_file_writes(page)
    attach(page, NOTES, ("empty.txt", "text/plain", b""))
    attach(page, ("more.txt", "text/plain", b"more"))
    send(page, "Read them")
    release()
    expect(page.locator("#files .file")).to_have_count(2)
    expect(page.locator("#refusal")).to_contain_text("“empty.txt” is empty")
    expect(page.locator("#message")).to_have_value("Read them")
    assert page.locator(".turn").count() == 0


@pytest.mark.parametrize("is_stored", [True, False], ids=["stored", "being stored"])
def test_a_file_for_the_next_message_follows_a_new_chat_to_its_thread(visit, bare, is_stored):
    page, held = visit(bare), []
    chips = page.locator("#files .file")
    page.route("**/runs", lambda route: held.append(route))
    send(page, "First")
    if is_stored:
        attach(page, NOTES)
        expect(chips).to_have_count(1)
    release = hold_file_writes(page)
    if not is_stored:
        attach(page, NOTES)
    wait_until(lambda: page.evaluate("true") and held)
    held[0].continue_()
    expect(page.locator(".reply")).to_have_text("First")
    if not is_stored:
        release()
        expect(chips).to_have_count(1)
    page.reload()
    expect(chips).to_have_text("notes.txt")


def test_a_file_that_two_tabs_have_outlasts_its_removal_from_one(visit, bare):
    first = visit(bare, "/health")
    first.context.add_init_script(NO_LOCKS)
    first.goto(bare.url)
    attach(first, NOTES)
    expect(first.locator("#files .file")).to_have_count(1)
    with timers_held(first):
        second = visit(bare, beside=first)
        expect(second.locator("#files .file")).to_have_count(1)
        first.locator("#message").fill("In the first")
        wait_until(lambda: "In the first" in stored(second))
        button(second, "Remove").click()
        assert stored_files(second) == 1


def test_an_edit_and_a_half_filled_form_outlast_another_chat_and_a_reload(page, tmp_path):
    def leave_and_return():
        page.get_by_role("link", name="New chat").click()
        page.locator("#threads a").click()
        yield
        page.reload()
        yield

    log = str(tmp_path / "log")
    send(page, script([call("erase", log=log, text="original")], [call("interview")]))
    button(page, "Edit").click()
    page.locator(".editor").get_by_label("text").fill("edited")
    page.get_by_placeholder("Reason for denying").fill("Perhaps not")
    for _ in leave_and_return():
        expect(page.locator(".editor").get_by_label("text")).to_have_value("edited")
        expect(page.get_by_placeholder("Reason for denying")).to_have_value("Perhaps not")
    button(page, "Approve").click()
    page.locator(".question").get_by_label("Name").fill("小明")
    for _ in leave_and_return():
        expect(page.locator(".question").get_by_label("Name")).to_have_value("小明")
    button(page, "Answer").click()
    expect(page.locator(".reply")).to_contain_text("小明, 30")
    wait_for_the_end(page)
    assert (lines(log), stored(page)) == (["edited"], "")


def test_a_message_sent_offline_goes_once_the_server_is_back_unless_it_was_changed(visit, bare, model):
    bare.ok("/chat", message="Before", thread_id="t")
    page = visit(bare, "/#t")
    expect(page.locator(".reply")).to_have_text("Before")
    for text, change in (("Sent later", ""), ("Held back", " and changed")):
        page.context.set_offline(True)
        send(page, text)
        expect(page.locator("#refusal")).to_contain_text("will be sent when it is back")
        page.locator("#message").press("End")
        page.locator("#message").press_sequentially(change)
        page.context.set_offline(False)
        expect(page.locator("#refusal")).to_be_empty()
        expect(page.locator(".reply")).to_have_text(["Before", "Sent later"])
        wait_for_the_end(page)
    expect(page.locator("#message")).to_have_value("Held back and changed")
    expect(page.locator(".notice")).to_be_empty()
    assert len(model.requests) == 2


def test_retry_sends_what_met_no_server(visit, bare):
    bare.ok("/chat", message="Before", thread_id="t")
    page = visit(bare, "/#t")
    expect(page.locator(".reply")).to_have_text("Before")
    with timers_held(page):
        with cut_off(page):
            send(page, "Again")
            button(page, "Retry").wait_for()
        button(page, "Retry").click()
        expect(page.locator(".said")).to_have_text(["Before", "Again"])


@pytest.mark.parametrize("meanwhile", ["stays", "reloads"])
def test_a_stop_pressed_offline_is_made_once_the_server_is_back(visit, bare, model, meanwhile):
    gate = threading.Event()
    model.replies.append(gated("Half an", gate))
    page = visit(bare)
    send(page, "Long")
    expect(page.locator(".reply")).to_have_text("Half an")
    with cut_off(page):
        button(page, "Stop").click()
        expect(page.locator("#refusal")).to_contain_text("will be stopped when it is back")
    if meanwhile == "reloads":
        page.reload()
    else:
        come_back_to(page)
    expect(page.locator(".notes")).to_have_text("Stopped.")
    expect(page.locator("#refusal")).to_be_empty()
    gate.set()


def test_a_message_that_is_stopped_on_its_way_is_not_sent_again(visit, bare, model):
    page, held = visit(bare), []
    page.route("**/runs", lambda route: held.append(route), times=1)
    send(page, "Never mind")
    button(page, "Stop").click()
    wait_until(lambda: page.evaluate("true") and held)
    with timers_held(page):
        held[0].abort()
        expect(page.locator("#refusal")).to_contain_text("cannot be reached")
    come_back_to(page)
    expect(page.locator("#refusal")).to_be_empty()
    expect(page.locator("#message")).to_have_value("Never mind")
    assert model.requests == []
