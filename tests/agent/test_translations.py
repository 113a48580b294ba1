"""Templates' titles, labels and translations."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import tooldeck
from support.programs import write_program
from support.servers import raw, write_config

from tooldeck import Agent, ConfigError
from tooldeck.batch.plan import template_digest
from tooldeck.config.locations import bundled
from tooldeck.programs.program import Header
from tooldeck.prompts.template import Template
from tooldeck.search.phrasing import han, is_chinese

GREET = """---
title: Greet
variables: {who: , how: Hello}
labels: {who: Name, how: Greeting}
read_only: true
translations:
  zh:
    title: 问候
    questions: [怎么问候客户]
    variables: {how: 你好}
    labels: {who: 姓名}
    text: |
      请对{who}说“{how}”。
  no:
    title: Hils
---
Say "{how}" to {who}.
"""


def save(text=GREET, path="prompts/greet.md"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
    return Path(path)


def test_a_translation_replaces_the_words_that_it_has_and_keeps_the_rest():
    template = Template.read(save())
    chinese, norwegian = template.in_language("zh_CN"), template.in_language("no")
    assert (chinese.name, chinese.title, chinese.read_only) == ("greet@zh", "问候", True)
    assert chinese.labels == {"who": "姓名", "how": "Greeting"}
    assert list(chinese.variables.items()) == [("who", None), ("how", "你好")]
    assert (norwegian.title, norwegian.fill({"who": "Ola"})) == ("Hils", 'Say "Hello" to Ola.')
    assert template.in_language("fr") is template


def test_a_language_with_no_region_takes_the_first_translation_that_has_one(model):
    matter = "{questions: [问候客户], translations: {zh_CN: {text: 你好}, zh-TW: {text: 您好}}}"
    template = Template.read(save(f"---\n{matter}\n---\nHello"))
    texts = [template.in_language(language).text for language in ("zh", "zh-TW", "zh-HK", "z", "")]
    assert texts == ["你好", "您好", "Hello", "Hello", "Hello"]
    with Agent({}) as agent:
        assert agent.run(template="问候客户").answer == "你好"


def test_the_name_or_the_question_chooses_the_language_and_the_values_never_do(model):
    save()
    save(path="jobs/mine.md")
    with Agent({}) as agent:
        for wanted in ("greet@zh", "greet@zh-CN", "jobs/mine.md@zh", Path("jobs/mine.md@zh"), "问候一下客户"):
            assert agent.run(template=wanted, variables={"who": "小红"}).answer == "请对小红说“你好”。"
            assert model.requests[-1]["messages"][0]["content"].startswith("你是")
        assert agent.run(template="greet", variables={"who": "小红"}).answer == 'Say "Hello" to 小红.'
        assert [row.answer for row in agent.batch("greet@zh", [{"who": "甲", "how": ""}])] == ["请对甲说“你好”。"]
        agent.run("Hi", prompt="legal-assistant@zh")
        assert model.requests[-1]["messages"][0]["content"].startswith("你是一名法律助手")
        save("A file of that very name", "prompts/greet@zh.md")
        assert agent.run(template="greet@zh").answer == "A file of that very name"


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ("greet@fr", 'no translation "fr". Use one of: greet, greet@zh, greet@no'),
        ("gret@zh", 'Did you mean "greet"'),
        ("greet@zh", "模板“greet@zh”缺少这些值：who。"),
        ("weather-data@zh", "模板“天气数据”需要服务器“weather”：尚未设置 NO_SUCH_KEY。"),
        ("weather-data", 'needs the server "weather": NO_SUCH_KEY is not set'),
        ("calculate@zh", "配置中没有启用这个服务器"),
    ],
)
def test_why_one_does_not_run_is_said_in_its_language(wanted, words, model):
    save()
    config = {"weather": raw("t", entry={"env": {"KEY": "${NO_SUCH_KEY}"}})}
    with Agent(config) as agent, pytest.raises(ConfigError, match=words):
        agent.run(template=wanted, variables={"city": "北京", "problem": "1+1"})


@pytest.mark.parametrize(
    ("translations", "words"),
    [
        ("{zh: 你好}", "keys indented below it"),
        ("{中文: {title: 甲}}", 'such as `zh:`.* Mend "中文"'),
        ("{zh: {titel: 甲}}", 'Did you mean "title"'),
        ("{zh: {only: [a]}}", '"only" cannot be translated'),
        ("{zh: {text: '你好{谁}'}}", 'no variable "谁"'),
        ("{zh: {labels: {whom: 谁}}}", 'Did you mean "who"'),
        ("{zh: {variables: [who]}}", "`name: text`"),
        ("{zh: {text: 你好}}", "leaves out {who}"),
        ("{zh: {text: {who}}}", "in quotes"),
    ],
)
def test_mistakes(translations, words):
    with pytest.raises(ConfigError, match=words):
        Template.read(save(f"---\ntranslations: {translations}\n---\nHello {{who}}"))


def test_a_field_of_an_undeclared_value_cannot_be_left_out_either():
    with pytest.raises(ConfigError, match=r"leaves out \{ticket.id\}"):
        Template.read(save("---\ntranslations: {zh: {text: '关闭{工单.id}'}}\n---\nClose {ticket.id}"))


def test_another_program_s_keys_of_the_same_names_are_passed_over():
    template = Template.read(save("---\ntitle: [a]\nlabels: [bug]\ntranslations: [de]\nlabel: x\n---\nHello"))
    assert (template.title, template.labels, template.versions) == ("", {}, [template])


_KEYS = st.sampled_from(["zh", "title", "text", "labels", "variables", "questions", "who", "translations"])
_ANYTHING = st.recursive(
    st.sampled_from(["", None, 1, "{who}", "甲"]), lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner)
)


@given(st.dictionaries(_KEYS, _ANYTHING))
def test_any_translation_reads_or_is_explained(tmp_path_factory, written):
    matter = json.dumps({"translations": {"zh": written}})
    path = save(f"---\n{matter}\n---\n{{who}}", tmp_path_factory.getbasetemp() / "any.md")
    try:
        assert Template.read(path).in_language("zh").fill({"who": "Ann"}).startswith("Ann")
    except ConfigError as error:
        assert 'any.md, translation "zh"' in str(error)


def test_a_translation_shares_a_program_that_was_compiled_before_it():
    header = Header.of(Template("Handle {name}."), [])
    write_program(f'{header}\nrow["name"]', matter="{title: Job, translations: {zh: {text: '处理{name}'}}}")
    with Agent({}) as agent:
        results = [agent.run(template=wanted, variables={"name": "Ann"}) for wanted in ("job", "job@zh")]
    assert [(result.answer, result.ran_by, result.warnings) for result in results] == [("Ann", "program", [])] * 2


@pytest.mark.parametrize(
    ("name", "in_records", "in_programs"),
    [
        ("ask-documents", "d43205568a7642aa457a", "5501b66e1313"),
        ("calculate", "1dc8275f2f5048ef3234", "b8d31649240a"),
        ("trip", "3b68497c3badda6ffb6d", "0bc38017add6"),
        ("weather-data", "85878b1b7b9cd20f4bde", "e271d8dfea20"),
        ("weather-report", "efe80809bf01aac12db5", "31c38c346273"),
    ],
)
def test_the_bundled_templates_are_still_the_same_work(name, in_records, in_programs):
    template = Template.read(bundled() / "prompts" / f"{name}.md")
    assert (template_digest(template, None, None), Header.of(template, []).template) == (in_records, in_programs)


def test_every_bundled_template_is_whole_in_chinese():
    paths = [path for path in (bundled() / "prompts").glob("*.md") if path.stem != "system"]
    assert paths
    for chinese in (Template.read(path).in_language("zh") for path in paths):
        labels = [chinese.labels[name] for name in chinese.variables]
        defaults = [value for value in chinese.defaults.values() if value and not value.isdecimal()]
        assert all(map(han, [chinese.title, chinese.description, *chinese.questions, *labels, *defaults]))
        assert is_chinese(chinese.text)


def test_the_command_line(model):
    save()
    write_config(s=raw("t"))
    assert "(greet@zh 问候)" in tooldeck("prompts").stdout
    assert "请对{who}说" in tooldeck("prompts", "greet@zh").stdout
    assert tooldeck("run", "-t", "greet@zh", "--var", "who=小红").stdout.strip() == "请对小红说“你好”。"
