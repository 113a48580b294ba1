"""The composer's drafts and files, the list of threads, and signing in and out."""

import contextlib
import sqlite3
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from playwright.sync_api import Error, expect
from support.media import RED, colours_in, image
from support.servers import wait_until
from support.web import API_KEY
from support.web_browser import (
    QUIET_FLAGS,
    attach,
    button,
    chromium_path,
    come_back_to,
    lose_the_answer,
    send,
    stored_files,
    timers_held,
    wait_for_the_end,
)

from tooldeck.media.attached import MAX_FILES
from tooldeck.media.formats import MAX_FILE_BYTES
from tooldeck.serve.access import access_for
from tooldeck.threads.notes import Thread
from tooldeck.threads.store import new_id

GIVE_FILE = """(box, [how, name, text]) => {
  const data = new DataTransfer();
  data.items.add(new File([text], name));
  const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
  box.dispatchEvent(how === "paste" ? new ClipboardEvent(how, options) : new DragEvent(how, options));
}"""
REQUESTS_ON_COMING_BACK = """() => {
  const [paths, realFetch] = [[], fetch];
  window.fetch = (path, options) => paths.push(path) && realFetch(path, options);
  dispatchEvent(new Event("focus"));
  return paths;
}"""
# Tells the tab of Bob's sign-in in both ways, and counts the reloads that it begins.
RELOADS_ON_HEARING_TWICE = """async () => {
  let reloads = 0;
  navigation.onnavigate = (event) => {
    if (event.navigationType !== "reload") return;
    reloads += 1;
    event.preventDefault();
  };
  localStorage.setItem("tooldeck.sign-in", JSON.stringify({ user: "bob" }));
  dispatchEvent(new Event("storage"));
  const [sender, lastToHear] = [1, 2].map(() => new BroadcastChannel("tooldeck.sign-in"));
  sender.postMessage("bob");
  await new Promise((resolve) => (lastToHear.onmessage = resolve));
  return reloads;
}"""
FORBID_STORAGE = """for (const name of ["localStorage", "sessionStorage", "indexedDB"]) {
  Object.defineProperty(window, name, { get() { throw new DOMException("Access is denied", "SecurityError"); } });
}"""
FILL_STORAGE = 'Storage.prototype.setItem = () => { throw new DOMException("It is full", "QuotaExceededError"); };'


def sign_in(page, token, *, remember=False):
    page.locator("input[type=password]").fill(token)
    page.get_by_label("Remember it").set_checked(remember)
    button(page, "Sign in").click()


@pytest.fixture
def shared_api(serve, provider):
    return serve({}, issuer=access_for("127.0.0.1").issuer, api_key=API_KEY)


def test_a_draft_stays_with_its_thread_also_after_a_reload(visit, api):
    api.ok("/chat", message="Old", thread_id="t")
    page = visit(api)
    box, chips = page.locator("#message"), page.locator("#files .file")
    box.fill("For a new chat")
    page.get_by_role("link", name="Old").click()
    expect(box).to_be_empty()
    box.fill("For the old one")
    attach(page, ("notes.txt", "text/plain", b"notes"))
    expect(chips).to_have_count(1)
    page.reload()
    expect(box).to_have_value("For the old one")
    expect(chips).to_have_text("notes.txt")
    page.get_by_role("link", name="New chat").click()
    expect(box).to_have_value("For a new chat")
    expect(chips).to_have_count(0)
    button(page, "Send").click()
    expect(page.locator(".reply")).to_have_text("For a new chat")
    page.goto(api.url)
    expect(box).to_be_enabled()
    expect(box).to_be_empty()


def test_files_are_chosen_pasted_or_dropped_and_shown_on_their_turn(page, model):
    attach(page, ("red.png", "image/png", image(RED)), ("unwanted.txt", "text/plain", b"unwanted"))
    button(page.locator(".file", has_text="unwanted"), "Remove").click()
    page.locator("#message").evaluate(GIVE_FILE, ["paste", "pasted.txt", "from the clipboard"])
    expect(page.locator("#files .file")).to_have_count(2)
    page.locator("#message").evaluate(GIVE_FILE, ["drop", "<b>表.csv", "from the desktop"])
    expect(page.locator("#files .file")).to_have_count(3)
    send(page, "Read them")
    wait_for_the_end(page)
    page.reload()
    expect(page.locator(".task .file")).to_have_text(["red.png", "pasted.txt", "<b>表.csv"])
    expect(page.locator(".task img")).to_have_js_property("naturalWidth", 64)
    expect(page.locator(".said")).to_have_text("Read them")
    expect(page.locator("#files .file")).to_have_count(0)
    sent = str(model.requests[0])
    assert "from the clipboard" in sent and "from the desktop" in sent and "unwanted" not in sent
    assert colours_in(model.requests[0]) == [RED]


def test_a_file_dragged_in_and_out_over_a_dialog_leaves_no_overlay(visit, serve):
    page = visit(serve({}))
    page.locator("#health").click()
    page.get_by_role("dialog").evaluate(GIVE_FILE, ["dragover", "a.txt", "a"])
    expect(page.locator("#drop")).to_be_visible()
    page.get_by_role("dialog").evaluate(GIVE_FILE, ["dragleave", "a.txt", "a"])
    expect(page.locator("#drop")).to_be_hidden()


def test_files_past_the_limits_are_refused_by_name_and_the_rest_are_kept(page, model):
    sizes = {"huge": MAX_FILE_BYTES + 1, "empty": 0, "big": 12 * 2**20, "also-big": 12 * 2**20}
    sizes |= {f"small-{number}": 1 for number in range(1, MAX_FILES + 1)}
    for name, size in sizes.items():
        Path(name).write_bytes(b"a" * size)
    expect(page.locator("#message")).to_be_enabled()
    page.locator("#chooser").set_input_files(list(sizes))
    for refusal in ("“huge” is over", "“empty” is empty", "“also-big” does not fit", "“small-20” does not fit"):
        expect(page.locator("#refusal")).to_contain_text(refusal)
    expect(page.locator("#files .file")).to_have_count(MAX_FILES)
    for _ in range(2):
        button(page, "Remove").first.click()
    attach(page, ("song.mp3", "audio/mpeg", b"ID3\x04" + bytes(100)))
    expect(page.locator("#files .file").last).to_have_text("song.mp3")
    send(page, "Listen")
    expect(page.locator("#refusal")).to_contain_text('"song.mp3"')
    expect(page.locator("#message")).to_have_value("Listen")
    expect(page.locator("#files .file")).to_have_count(MAX_FILES - 1)
    assert model.requests == []


def test_it_retries_a_failed_load_and_catches_up_with_turns_and_deletions(visit, api):
    api.ok("/chat", message="First", thread_id="t")
    page = visit(api)
    page.route("**/threads/t?*", lambda route: route.abort())
    page.get_by_role("link", name="First").click()
    expect(page.locator(".notice")).to_contain_text("cannot be reached")
    page.unroute("**/threads/t?*")
    expect(page.locator(".reply")).to_have_text(["First"])
    expect(page.locator(".notice")).to_be_empty()
    api.ok("/chat", message="Second", thread_id="t")
    come_back_to(page)
    expect(page.locator(".reply")).to_have_text(["First", "Second"])
    page.locator("#message").fill("Unsent")
    api.delete("/threads/t")
    come_back_to(page)
    expect(page.locator(".notice")).to_contain_text("was deleted")
    expect(page.locator(".turn, #threads a")).to_have_count(0)
    button(page, "Send").click()
    expect(page.locator(".reply")).to_have_text(["Unsent"])


def test_a_long_thread_opens_at_its_end_and_shows_the_rest_when_asked(visit, serve):
    api = serve({})
    for number in range(32):
        api.ok("/chat", message=f"Turn {number}", thread_id="t")
    page = visit(api, "/#t")
    expect(page.locator(".turn")).to_have_count(30)
    expect(page.locator(".reply").last).to_be_in_viewport()
    send(page, "Turn 32")
    wait_for_the_end(page)
    button(page, "Show earlier messages").click()
    expect(page.locator(".reply")).to_have_text([f"Turn {number}" for number in range(33)])
    expect(page.locator(".reply").nth(2)).to_be_in_viewport()


def test_300_threads_have_dates_names_a_search_and_new_titles(visit, serve):
    api = serve({})
    api.ok("/chat", message="The oldest", thread_id="nightly-report")
    for number in range(299):
        api.server.service.store.save(Thread(new_id(), f"Thread {number}", "ok"), {})
    then, now = datetime(2020, 3, 1, tzinfo=UTC), datetime(2026, 6, 1, 12, tzinfo=UTC)
    with contextlib.closing(sqlite3.connect("home/threads.sqlite")) as database, database:
        change = "UPDATE tooldeck_threads SET updated = CASE title WHEN 'The oldest' THEN ? ELSE ? - rowid END"
        database.execute(change, [then.timestamp(), now.timestamp()])
    page = visit(api, "/health", timezone_id="UTC")
    page.clock.set_fixed_time(now)
    page.goto(api.url)
    links = page.locator("#threads a")
    expect(links).to_have_count(100)
    expect(page.locator("#threads h2").first).to_have_text("Today")
    for count in (200, 300):
        button(page, "Show more").click()
        expect(links).to_have_count(count)
    expect(page.locator("#threads h2").last).to_have_text("March 2020")
    expect(page.locator("#threads time").last).to_have_text("Mar 1")
    page.get_by_placeholder("Find a conversation").focus()
    for key in ("Tab", "End", "ArrowUp"):
        page.keyboard.press(key)
    expect(links.nth(298)).to_be_focused()
    for _ in ("rename", "delete", "show more", "servers"):
        page.keyboard.press("Tab")
    expect(page.locator("#health")).to_be_focused()
    page.get_by_placeholder("Find a conversation").fill("nightly")
    expect(links).to_have_count(1)
    expect(links.locator("code")).to_have_text("nightly-report")
    links.click()
    button(page, "Rename").click()
    page.get_by_label("Title").fill("<i>夜间</i> 100%")
    button(page, "Save").click()
    expect(page.locator("#title")).to_have_text("<i>夜间</i> 100%")
    page.get_by_placeholder("Find a conversation").fill("%")
    expect(links).to_contain_text(["<i>夜间</i> 100%"])
    page.get_by_placeholder("Find a conversation").fill("nowhere")
    expect(page.locator("#threads")).to_have_text("No conversation matches.")


def test_each_user_has_their_own_threads_and_signing_out_leaves_nothing_in_any_tab(visit, shared_api, provider):
    shared_api.ok("/chat", message="Of Bob", user="bob")
    page = visit(shared_api)
    sign_in(page, provider.token("ann"), remember=True)
    expect(page.locator("#account")).to_contain_text("ann")
    send(page, "Of Ann")
    expect(page.locator("#threads a")).to_have_text(["Of Ann"])
    page.locator("#message").fill("A secret draft")
    attach(page, ("secret.txt", "text/plain", b"secret"))
    expect(page.locator("#files .file")).to_have_count(1)
    other = visit(shared_api, "/#" + page.url.partition("#")[2], beside=page)
    expect(other.locator(".said")).to_have_text("Of Ann")
    button(page, "Sign out").click()
    for tab in (page, other):
        expect(tab.get_by_role("dialog")).to_contain_text("Sign in")
        assert "Of Ann" not in tab.content() and "#" not in tab.url
        assert tab.evaluate("localStorage.length + sessionStorage.length") + stored_files(tab) == 0
    sign_in(page, provider.token("bob"))
    expect(page.locator("#threads a")).to_have_text(["Of Bob"])


def test_an_expired_token_asks_again_and_only_its_own_user_gets_the_draft(visit, shared_api, provider):
    def let_it_expire():
        expired = f"Bearer {provider.token('ann', exp=int(time.time()) - 600)}"
        headers = {"content-type": "application/json", "authorization": expired}
        page.route("**/runs", lambda route: route.continue_(headers=headers), times=1)

    page = visit(shared_api)
    sign_in(page, provider.token("ann"))
    let_it_expire()
    send(page, "First")
    expect(page.get_by_role("dialog")).to_contain_text("has expired")
    sign_in(page, provider.token("ann"))
    expect(page.locator(".reply")).to_have_text("First")
    page.get_by_role("link", name="New chat").click()
    let_it_expire()
    send(page, "Meant as Ann")
    sign_in(page, provider.token("bob"))
    expect(page.locator("#account")).to_contain_text("bob")
    expect(page.locator("#message")).to_be_enabled()
    expect(page.locator("#message")).to_be_empty()
    assert shared_api.get("/threads?user=bob").json() == []
    button(page, "Sign out").click()
    sign_in(page, provider.token("ann"))
    expect(page.locator("#message")).to_have_value("Meant as Ann")


@pytest.mark.parametrize("trouble", [FORBID_STORAGE, FILL_STORAGE], ids=["forbidden", "full"])
def test_without_storage_it_signs_in_and_out_and_stores_a_message_once(visit, shared_api, trouble):
    page = visit(shared_api, "/health")
    page.add_init_script(trouble)
    page.goto(shared_api.url)
    sign_in(page, API_KEY, remember=True)
    for name in ("Light or dark", "中文", "English"):
        button(page, name).click()
    attach(page, ("notes.txt", "text/plain", b"notes"))
    expect(page.locator("#files .file")).to_have_count(1)
    page.route("**/runs/*", lambda route: route.abort())  # so that it cannot find the run by itself
    page.route("**/runs", lose_the_answer, times=1)
    with timers_held(page):
        send(page, "Once")
        expect(page.locator("#refusal")).to_contain_text("cannot be reached")
        button(page, "Send").click()
    expect(page.locator(".reply")).to_contain_text("Once")
    assert len(shared_api.get("/threads").json()) == 1
    button(page, "Sign out").click()
    expect(page.get_by_role("dialog")).to_contain_text("Sign in")


def test_signing_in_clears_another_users_tabs(visit, shared_api, provider):
    shared_api.ok("/chat", message="Of Ann", user="ann", thread_id="t")
    of_ann = visit(shared_api, "/#t")
    sign_in(of_ann, provider.token("ann"))
    expect(of_ann.locator(".said")).to_have_text("Of Ann")
    sign_in(visit(shared_api, beside=of_ann), provider.token("bob"))
    expect(of_ann.get_by_role("dialog")).to_contain_text("Sign in")
    assert "Of Ann" not in of_ann.content() and of_ann.evaluate("sessionStorage.length") == 0


def test_a_tab_that_hears_twice_of_a_sign_in_reloads_once(visit, shared_api, provider):
    """A second reload that meets the first can crash Chromium's tab."""
    page = visit(shared_api)
    sign_in(page, provider.token("ann"))
    expect(page.locator("#account")).to_contain_text("ann")
    assert page.evaluate(RELOADS_ON_HEARING_TWICE) == 1


@pytest.fixture(params=["loaded again", "kept whole"])
def tab_opener(request, browser, shared_api):
    """Opens tabs of a browser whose Back loads a page again, or brings it back as it was, as people's browsers do."""
    is_kept = request.param == "kept whole"
    options = {"args": QUIET_FLAGS, "ignore_default_args": ["--disable-back-forward-cache"] * is_kept}
    with contextlib.closing(browser.browser_type.launch(executable_path=chromium_path(), **options)) as launched:
        context = launched.new_context(locale="en-US")

        def open_tab(path="/"):
            tab = context.new_page()
            tab.goto(shared_api.url + path)
            return tab

        yield open_tab


def go_elsewhere(tab, api):
    tab.goto(api.url.replace("127.0.0.1", "localhost") + "/health")


def seen_after_going_back(tab, awaited):
    """Playwright's locators lose track of a page that comes back whole, so this asks Chromium itself."""
    session = tab.context.new_cdp_session(tab)

    def value_of(expression):
        with contextlib.suppress(Error):  # while it is between pages
            return session.send("Runtime.evaluate", {"expression": expression})["result"].get("value")

    value_of("history.back()")
    wait_until(lambda: awaited in (value_of("document.body.hidden ? '' : document.body.innerText") or ""))
    return value_of("document.documentElement.outerHTML + JSON.stringify([sessionStorage, localStorage])")


@pytest.mark.parametrize("meanwhile", ["ann signs out", "bob signs in", "ann signs in again"])
def test_a_tab_that_was_on_another_site_follows_the_browsers_sign_in(tab_opener, shared_api, provider, meanwhile):
    shared_api.ok("/chat", message="Of Ann", user="ann", thread_id="t")
    away, token = tab_opener("/#t"), provider.token("ann", jti="first")
    sign_in(away, token)
    expect(away.locator(".said")).to_have_text("Of Ann")
    go_elsewhere(away, shared_api)
    other, name = tab_opener(), meanwhile.split()[0]
    sign_in(other, provider.token(name))
    expect(other.locator("#account")).to_contain_text(name)
    if meanwhile == "ann signs out":
        button(other, "Sign out").click()
        expect(other.get_by_role("dialog")).to_contain_text("Sign in")
    if meanwhile == "ann signs in again":
        assert token in seen_after_going_back(away, "Of Ann")
    else:
        seen = seen_after_going_back(away, "Sign in")
        assert "Of Ann" not in seen and token not in seen


def test_a_tab_that_hears_nothing_while_it_is_away_looks_for_itself(tab_opener, shared_api, provider):
    """Chromium drops a kept page that is sent a broadcast, so here the sign-in ends without one."""
    shared_api.ok("/chat", message="Of Ann", user="ann", thread_id="t")
    for is_ended in (False, True):
        away = tab_opener("/#t")
        sign_in(away, provider.token("ann"))
        expect(away.locator(".said")).to_have_text("Of Ann")
        go_elsewhere(away, shared_api)
        if is_ended:
            tab_opener("/health").evaluate("localStorage.clear()")
        seen = seen_after_going_back(away, "Sign in" if is_ended else "Of Ann")
        assert ("Of Ann" in seen) == ("tooldeck.key" in seen) == (not is_ended)


def test_no_conversation_is_left_behind_the_dialog_when_a_token_is_refused(visit, shared_api, provider):
    shared_api.ok("/chat", message="Of Ann", user="ann", thread_id="t")
    page = visit(shared_api, "/#t")
    sign_in(page, provider.token("ann"))
    expect(page.locator(".said")).to_have_text("Of Ann")
    page.locator("#message").fill("A draft")
    page.locator(".thread").hover()
    button(page, "Delete").click()
    page.route("**/threads?*", lambda route: route.fulfill(status=401), times=1)
    come_back_to(page)
    expect(page.get_by_role("dialog")).to_contain_text("has expired")
    expect(page.locator("#message")).to_be_hidden()
    assert "Of Ann" not in page.content()
    sign_in(page, provider.token("ann"))
    expect(page.locator(".said")).to_have_text("Of Ann")
    expect(page.locator("#threads a")).to_contain_text(["Of Ann"])
    expect(page.locator("#message")).to_have_value("A draft")


def test_requests_do_not_pile_up_while_it_asks_for_a_token(visit, shared_api):
    page = visit(shared_api)
    sign_in(page, API_KEY)
    expect(page.locator("#threads")).not_to_be_empty()
    page.route("**/threads?*", lambda route: route.fulfill(status=401))
    come_back_to(page)
    expect(page.get_by_role("dialog")).to_contain_text("has expired")
    assert page.evaluate(REQUESTS_ON_COMING_BACK) == []


def test_nothing_is_kept_of_a_refused_run_or_of_a_deleted_threads_draft(visit, api):
    api.ok("/chat", message="Old", thread_id="t")
    page = visit(api, "/#t")
    attach(page, ("song.mp3", "audio/mpeg", b"ID3\x04" + bytes(100)))
    expect(page.locator("#files .file")).to_have_count(1)
    send(page, "Listen")
    expect(page.locator("#refusal")).to_contain_text('"song.mp3"')
    assert [path for path in page.evaluate(REQUESTS_ON_COMING_BACK) if path.startswith("runs")] == []
    page.goto(api.url)
    assert stored_files(page) == 1
    page.locator(".thread").hover()
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.locator("#threads a")).to_have_count(0)
    wait_until(lambda: stored_files(page) + page.evaluate("localStorage.length") == 0)


def test_typing_goes_on_undisturbed_when_a_new_chat_gets_its_thread(page):
    box, browser, held = page.locator("#message"), page.context.new_cdp_session(page), []
    page.route("**/runs", lambda route: held.append(route))
    send(page, "First")
    expect(box).to_be_focused()
    browser.send("Input.imeSetComposition", {"text": "nihao", "selectionStart": 5, "selectionEnd": 5})
    wait_until(lambda: come_back_to(page) or held)
    held[0].continue_()
    expect(page.locator(".reply")).to_have_text("First")
    browser.send("Input.insertText", {"text": "你好"})
    expect(box).to_have_value("你好")


def test_a_message_to_a_deleted_thread_is_not_taken_for_a_lost_connection(visit, api):
    page = visit(api, "/#gone")
    expect(page.locator(".notice")).to_contain_text("was deleted")
    page.route("**/runs", lambda route: None)
    send(page, "Anew")
    expect(page.locator(".working [role=status]")).to_have_text("Working")
