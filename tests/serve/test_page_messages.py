"""Every message that the page can know of is in its language."""

import re
from typing import get_args

import pytest
from mcp.server.fastmcp import Context, FastMCP
from playwright.sync_api import expect
from support.media import encoded, pdf
from support.model import call, error, script
from support.programs import write_program
from support.servers import raw, write_config
from support.web_browser import attach, button, send

from tooldeck import Agent
from tooldeck.agent.result import ErrorCode, ToolCall
from tooldeck.agent.turn_items import CallItem, with_questions
from tooldeck.codes import Code
from tooldeck.serve import questions

CHINESE = re.compile("[\u4e00-\u9fff]")
MISSING = {"command": "no-such-program"}


def test_each_code_has_a_chinese_sentence(visit, serve):
    sentences = visit(serve({})).evaluate("async () => (await import('/static/messages.js')).MESSAGES")
    fallbacks = {name for name in sentences if name.isdigit()} | {"error", "warning", "reason", "server"}
    assert sentences.keys() - fallbacks == {*get_args(Code), *get_args(ErrorCode)}
    assert all(map(CHINESE.search, sentences.values()))


def test_errors_warnings_and_refusals_are_in_chinese_with_the_original_beneath(visit, serve, model):
    page = visit(serve(write_config(good=raw("ping"), bad=MISSING)), locale="zh-CN")
    attach(page, ("合同.pdf", "application/pdf", pdf("Secret", password="pw")))
    expect(page.locator("#files .file")).to_have_count(1)
    send(page, "读一下")
    expect(page.locator("#refusal .translation")).to_have_text("“合同.pdf”设有密码。请另存一份没有密码的。")
    expect(page.locator("#refusal .original")).to_contain_text("has a password")
    button(page, "移除").click()
    model.replies.append(error(400, "No such model"))
    button(page, "发送").click()
    for _ in ("live", "stored"):
        expect(page.locator(".failure .translation")).to_contain_text("调用模型失败")
        expect(page.locator(".failure .original")).to_contain_text("No such model")
        expect(page.locator(".warning .translation")).to_contain_text("服务器“bad”不可用")
        expect(page.locator(".warning .original")).to_contain_text("no-such-program")
        page.reload()
    page.locator(".failure").wait_for()
    button(page, "English").click()
    assert not CHINESE.search(page.locator(".notes").inner_text())


ERASES = "await erase(log=LEDGER, text='a')"
ADDS = "await add(a=1, b=2)"
GAVE_A_LIST = '# [results.lab__add]\n# "$" = {kinds = ["list"]}'
# A program, its front matter, what the person does at its pause, and words of the Chinese and of the original.
HAND_OVERS = {
    "asked": ("hand_over('Too hard')", "", None, "没有做完", "Too hard"),
    "failed": ("await fail()", "", None, "运行出错", "it broke"),
    "changed": (f"# /// tooldeck\n{GAVE_A_LIST}\n# ///\n{ADDS}", "", None, "与编译程序时的不一样", "is unlike those"),
    "unlisted": (f"# /// tooldeck\n# writes = []\n# ///\n{ERASES}", "", None, "没有声明这项写入", "not among"),
    "edited": (ERASES, "", "edit", "被修改过", "was edited"),
    "denied": (ERASES, "", "deny", "“erase”的调用被拒绝", "denied this call"),
    "output": (ADDS, "output: {type: object, required: [n]}", None, "不符合所要求的格式", "does not fit"),
    "check": (ADDS, "must_call: [record]", None, "没有通过", "refused by the task's check"),
}


@pytest.mark.parametrize("case", HAND_OVERS)
def test_why_a_program_handed_over_is_in_chinese_with_the_original_beneath(visit, api, case):
    source, matter, decision, chinese, original = HAND_OVERS[case]
    write_program(source, text="Do it.", matter=matter)
    result = api.ok("/run", template="job", thread_id="t")
    for made in result["pending"]:
        edit = {"approved": True, "arguments": made["arguments"] | {"text": "b"}}
        api.ok("/resume", thread_id="t", approve={made["id"]: decision == "edit" and edit})
    warning = visit(api, "/#t", locale="zh-CN").locator(".warning")
    expect(warning.locator(".translation")).to_contain_text(chinese)
    expect(warning.locator(".original")).to_contain_text(original)


def test_a_refusal_and_a_turn_have_codes_and_a_result_has_plain_text(serve, model):
    config = write_config(good=raw("ping"), bad=MISSING)
    api = serve(config)
    refusal = api.post(
        "/chat", json={"message": "Go", "files": [{"name": "a.bin", "data": encoded(bytes(100))}]}
    ).json()
    assert (refusal["code"], refusal["subject"]) == ("file_unsupported", "a.bin")
    assert api.get("/threads/none").json()["code"] == "no_such_thread"
    result = api.ok("/chat", message="Go")
    [warning] = result["warnings"]
    assert api.thread(result)["turns"][0]["notices"] == [
        {"text": warning, "code": "server_unavailable", "subject": "bad"}
    ]
    with Agent(config) as agent:
        assert [type(text) for text in agent.run("Go").warnings] == [str]


def test_a_bad_value_is_named_by_its_label_and_an_expired_form_says_so(visit, serve, monkeypatch):
    desk = FastMCP("desk", log_level="ERROR")

    @desk.tool()
    async def book(ctx: Context) -> str:
        properties = {
            "pin": {"type": "string", "title": "取件码", "minLength": 4},
            "age": {"type": "integer", "title": "年龄", "minimum": 18},
        }
        return (await ctx.session.elicit("请填写", {"type": "object", "properties": properties})).action

    page = visit(serve(desk), locale="zh-CN")
    send(page, script([call("book")], [call("book")], "好"))
    form = page.locator(".question").first
    for label, wrong, needed, right in (
        ("年龄", "3", "不能小于 18。", "20"),
        ("取件码", "1", "至少需要 4 个字符。", "1234"),
    ):
        form.get_by_label(label).fill(wrong)
        button(form, "提交").click()
        expect(form.get_by_role("alert")).to_have_text(f"“{label}”{needed}")
        expect(form.get_by_label(label)).to_be_focused()
        form.get_by_label(label).fill(right)
    monkeypatch.setattr(questions, "PATIENCE_SECONDS", 0)
    button(form, "提交").click()
    expect(page.locator(".question .note")).to_have_text(["已回答。", "未及时回答，问题已失效。"])


def test_a_question_that_format_2_stored_as_timed_out_has_expired():
    made = CallItem(call_id="c", call=ToolCall(server="desk", tool="book", arguments={}), state="done")
    stored = {"question": {"id": "q"}, "state": "declined", "reason": "timeout", "after": "c"}
    assert with_questions([made], [stored], is_running=False)[-1].reason == "expired"
