from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.model import call
from support.servers import raw, write_config

import tooldeck
from tooldeck import ConfigError
from tooldeck.prompts.template import Template

GREETING = """---
description: 问候
questions: ["How do I greet a customer?", 怎么问候客户]
variables:
  name:
  code: 007
  polite: no
---
你好 {name}, {code} {polite}. Reply as {"a": {"b": 1}} with {{name}}.
"""
FILLED = '你好 Li, 007 no. Reply as {"a": {"b": 1}} with {name}.'


def save(text, name="greeting", encoding="utf-8"):
    path = Path(f"prompts/{name}.md")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    return path


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_file_in_any_encoding(encoding):
    template = Template.read(save(GREETING, encoding=encoding))
    assert (template.description, template.fill({"name": "Li"})) == ("问候", FILLED)


@given(st.text("{}ab\\1"), st.text("{}ab"))
def test_values_are_inserted_once_as_text(a, b):
    assert (
        Template("{a} | {金额(元)} | {first name}").fill({"a": a, "金额(元)": b, "first name": 0}) == f"{a} | {b} | 0"
    )


@given(
    st.lists(
        st.sampled_from(["variables:", "  a: 1", "  - b", "output: [", "servers: {a: b}", "? x", "\t", "a", "1: 2"])
    )
)
def test_any_front_matter_reads_or_is_explained(tmp_path_factory, matter):
    path = tmp_path_factory.getbasetemp() / "any.md"
    path.write_text("\n".join(["---", *matter, "---", "body"]), encoding="utf-8")
    try:
        assert Template.read(path).text == "body"
    except ConfigError as error:
        assert "any.md" in str(error)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("---\ndescription: a\nquestions: a: b\n---\nx", "line 3"),
        ("---\nvariabels: [a]\n---\nx", 'Did you mean "variables"'),
        ("---\ndescription: a\nx", "never closed"),
        ("---\na: &a [1]\nb: *a\n---\nx", "no aliases"),
        ("---\ndescription: a\n---\n", "has no text"),
    ],
)
def test_mistakes(text, words):
    with pytest.raises(ConfigError, match=words):
        Template.read(save(text))


@pytest.mark.parametrize("wanted", ["greeting", "prompts/greeting.md", "greet this customer", "问候一下客户"])
def test_found_by_name_path_or_question(wanted, model):
    save(GREETING)
    assert tooldeck.run("Thanks", {}, template=wanted, variables={"name": "Li"}).answer == f"{FILLED}\n\nThanks"


@pytest.mark.parametrize(("line", "code"), [("code: R-12", None), ("codes: [1]", None), ('code: "False"', False)])
def test_a_key_called_code_may_be_the_user_s_own(line, code):
    Path("t.md").write_text(f"---\n{line}\n---\nHi", encoding="utf-8")
    assert Template.read(Path("t.md")).code is code


def test_a_mistyped_name_is_never_guessed(model):
    save(GREETING)
    with pytest.raises(ConfigError, match='Did you mean "greeting"'):
        tooldeck.run(config={}, template="greting")
    with pytest.raises(ConfigError, match='"greeting" needs a value for: name'):
        tooldeck.run(config={}, template="greeting")
    assert model.requests == []


def test_a_task_is_a_template_only_with_variables(model):
    assert tooldeck.run("{a}", {}).answer == "{a}"
    assert tooldeck.run("{a}", {}, variables={"a": ["北"]}).answer == '["北"]'


def test_a_templates_output_schema(model):
    model.steps = [[call("final_answer", city="Oslo", celsius=3, conditions="snow")]]
    result = tooldeck.run(config={"weather": raw("t")}, template="weather-data", variables={"city": "Oslo"})
    assert result.output == {"city": "Oslo", "celsius": 3, "conditions": "snow"}


def test_the_system_prompt(model):
    def system(*config, **options):
        tooldeck.run("hi", *config, **options)
        return model.requests[-1]["messages"][0]["content"]

    save("Mine.", "system")
    assert "language the user wrote in" in system({}) and "own knowledge" in system({})
    assert system(write_config(s=raw("t"))).startswith("Mine.")
    assert system({}, prompt="Be {terse}.").startswith("Be {terse}.")
    with pytest.raises(ConfigError, match=r"Cannot read gone\.md"):
        system({}, prompt="gone.md")


@pytest.mark.parametrize(
    ("task", "prompt", "start"),
    [
        ("请计算 356 乘以 742。", None, "你是"),
        ("What does 谢谢 mean in English?", None, "You are"),
        ("Summarise this: 贾宝玉是荣国府的嫡孙，与林黛玉青梅竹马。", None, "You are"),
        ("東京の天気を教えて", None, "You are"),
        ("Who is 林黛玉?", None, "You are"),
        ("Weather in 乌鲁木齐?", None, "You are"),
        ("Translate 今天天气很好", None, "You are"),
        ("Python 怎么读取文件？", None, "你是"),
        ("请总结 https://example.com/a/very/long/path/to/some/page.html", None, "你是"),
        ("1. 计算 3+4\n2. 保存", None, "你是"),
        ("请计算 356 乘以 742。", "Be terse.", "Be terse."),
    ],
)
def test_the_default_system_prompt_is_in_the_tasks_language(task, prompt, start, model):
    tooldeck.run(task, {}, prompt=prompt)
    assert model.requests[0]["messages"][0]["content"].startswith(start)


def test_a_reply_with_no_words_keeps_the_conversation_s_language(model):
    with tooldeck.Agent({}) as agent:
        for task in ("给我三个选项", "2", "In English, please"):
            agent.run(task, thread_id="t")
    assert [body["messages"][0]["content"][:2] for body in model.requests] == ["你是", "你是", "Yo"]
