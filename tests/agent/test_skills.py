"""Agent Skills: how they are found, listed and read."""

import json
import os
import random
import re
from pathlib import Path

import pytest
from support.command import tooldeck
from support.model import call, script
from support.servers import lab, lines, raw, write_config

from tooldeck import Agent, ConfigError
from tooldeck.prompts.skills import Skills

HEAD = "name: refunds\ndescription: How to refund an order."


def write_skill(folder="skills/refunds", head=HEAD, body="Ask for the order's number.", files=None):
    for name, text in {"SKILL.md": f"---\n{head}\n---\n{body}\n", **(files or {})}.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(folder)


def link(path, target):
    try:
        Path(path).symlink_to(Path(target).absolute())
    except OSError:
        pytest.skip("links need a privilege here")


def read(**arguments):
    return call("read_skill", **{"name": "refunds", **arguments})


def system_prompt(model):
    return model.requests[-1]["messages"][0]["content"]


def test_a_skill_is_listed_and_then_read_with_its_files(model):
    files = {"references/rates.md": "七天 and 30 days", "scripts/pay.py": "open('ran', 'w')", ".env": "KEY=1"}
    write_skill(files=files)
    reads = [
        read(),
        read(file="references/rates.md"),
        read(file=".\\references\\rates.md"),
        read(file="scripts/pay.py"),
    ]
    with Agent({"mcpServers": {}}, read_only=True) as agent:
        result = agent.run(script(reads))
    assert system_prompt(model).endswith("\n- refunds: How to refund an order.")
    assert [made.result for made in result.tool_calls] == [
        "Ask for the order's number.\n\nFiles in this skill: references/rates.md, scripts/pay.py",
        "七天 and 30 days",
        "七天 and 30 days",
        "open('ran', 'w')",
    ]
    assert ({made.effect for made in result.tool_calls}, result.warnings, Path("ran").exists()) == ({"read"}, [], False)


def test_with_no_skills_a_request_is_unchanged(model):
    config = {"own": raw("read_skill")}

    def request(**options):
        with Agent(config, **options) as agent:
            assert agent.run("Hello").ok
        return json.dumps(model.requests[-1])

    before = request()
    Path("skills/notes").mkdir(parents=True)
    assert request() == before and model.offered() == ["own__read_skill"] and "skill" not in system_prompt(model)
    write_skill()
    assert request(skills=[]) == before != request()


def test_nothing_outside_the_folder_is_read_and_no_refusal_repeats_the_model(model):
    folder = write_skill(files={".env": "SECRET", ".git/config": "SECRET", "logo.png": b"\x89PNG\r\n\0\0\xff"})
    Path("skills/refunds-2").mkdir()
    for path in ("secret.txt", "skills/refunds-2/secret.txt"):
        Path(path).write_text("SECRET", encoding="utf-8")
    link(folder / "out.txt", "secret.txt")
    link(folder / "up", ".")
    link(folder / "loop", folder / "loop")
    if hasattr(os, "mkfifo"):
        os.mkfifo(folder / "pipe")
    files = ["../../secret.txt", "..\\..\\secret.txt", "../refunds-2/secret.txt", str(Path("secret.txt").absolute())]
    files += ["C:\\secret.txt", "C:secret.txt", "\\secret.txt", "SKILL.md:secret", "out.txt", "up/secret.txt", "loop"]
    files += [".env", ".git/config", "pipe", "NUL", "a\0b", "x" * 5000, "~/secret.txt", ".", "logo.png"]
    others = [read(name="../secret"), read(secret="1"), call("read_skill")]
    with Agent({"mcpServers": {}}) as agent:
        made = agent.run(script([*(read(file=file) for file in files), *others])).tool_calls
    assert [it.is_error for it in made] == [True] * (len(files) + len(others))
    assert [it.result for it in made if "secret" in it.result.lower()] == []
    assert made[0].result == 'The skill "refunds" has no such file. Files in this skill: logo.png'


def test_any_path_gives_a_file_of_the_skill_or_a_refusal():
    write_skill(files={"a/b": "inside"})
    for path in ("b", "skills/b"):
        Path(path).write_text("outside", encoding="utf-8")
    skills, chance, texts = Skills.find(None, Path()), random.Random(23), set()
    for _ in range(3000):
        parts = chance.choices(["a", "b", "..", ".", "", "refunds", "C:", " "], k=chance.randint(1, 4))
        try:
            texts.add(skills.read("refunds", chance.choice("/\\").join(parts) or "b"))
        except ConfigError:
            texts.add("refused")
    assert texts == {"inside", "refused"}


def test_a_linked_folder_is_a_skill_and_a_linked_main_file_is_not():
    write_skill("elsewhere")
    Path("skills/other").mkdir(parents=True)
    link("skills/refunds", "elsewhere")
    link("skills/other/SKILL.md", "elsewhere/SKILL.md")
    skills = Skills.find(None, Path())
    assert skills.read("refunds") == "Ask for the order's number."
    assert "Link the whole folder" in skills.warnings[0]


def test_a_long_file_is_paged(model):
    write_skill(files={"long.md": "".join(f"Rule {number}.\n" for number in range(20_000))})
    with Agent({"mcpServers": {}}, context_tokens=8000) as agent:
        page = agent.run(script([read(file="long.md")], "Done"), thread_id="t").tool_calls[0].result
        key = re.search(r"\b[\da-f]{12}\b", page)[0]
        found = agent.run(script([call("read_result", id=key, search="Rule 19999")]), thread_id="t")
    assert "Rule 19999" not in page and "Rule 19999." in found.answer


@pytest.mark.parametrize(
    ("head", "description"),
    [
        ("description: Use when: a refund is due", "Use when: a refund is due"),
        ('description: Say "no": politely,\n  and 退款\nlicense: MIT', 'Say "no": politely, and 退款'),
        ("description: >-\n  Two\n  lines\nmetadata:\n  version: 1.0\nallowed-tools: Bash(git:*) Read", "Two lines"),
        ("name: refunds\ndescription: no", "no"),
        ("argument-hint: [order] [reason]\ndescription: When: due\nglobs: *.py", "When: due"),
        ("allowed-tools:\n- Bash(git: *): x: y\n\n- Read\ndescription: |\n  note: Due", "note: Due"),
        ("description: Due\nmetadata:\n  name: x\n  updated: 2024-13-45", "Due"),
        *((f"description: Due\nat: !!{tag} ''", "Due") for tag in ("timestamp", "bool", "int")),
    ],
)
def test_front_matter_as_people_write_it(head, description):
    write_skill(head=head)
    assert Skills.find("skills", Path()).listing(1000) == f"- refunds: {description}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_file_as_windows_saves_it(encoding):
    text = "---\r\nname: refunds\r\ndescription: 如何为客户的订单办理退款\r\n---\r\n请先询问客户的订单号码。\r\n"
    write_skill(files={"SKILL.md": text.encode(encoding)})
    skills = Skills.find("skills/refunds", Path())
    assert (skills.listing(100), skills.read("refunds")) == (
        "- refunds: 如何为客户的订单办理退款",
        "请先询问客户的订单号码。",
    )


def test_a_broken_skill_is_left_out_with_a_warning(model):
    write_skill()
    write_skill("skills/a", "name: a")
    write_skill("skills/b", "name: [b\ndescription: B")
    write_skill("skills/c", "description: Only by hand\nhint: [a] [b]\ndisable-model-invocation: true")
    write_skill("skills/same")
    write_skill("skills/unnamed", "name: ' '\ndescription: D")
    with Agent({"mcpServers": {}}) as agent:
        first, second, third, fourth = agent.run("Hello").warnings
    assert '"name" must be one line' in fourth
    assert 'has no "description"' in first and "SKILL.md, line 3" in second and 'the same "name"' in third
    assert system_prompt(model).endswith("run them.\n- refunds: How to refund an order.")


@pytest.mark.parametrize(("skills", "error"), [(["skils"], 'no skill in "skils"'), (True, "must list folders")])
def test_a_folder_that_is_named_must_have_a_skill(model, skills, error):
    with pytest.raises(ConfigError, match=error):
        Agent({"mcpServers": {}}, skills=skills)


def test_many_skills_keep_to_the_budget_and_all_are_named():
    for number in range(40):
        write_skill(f"skills/s{number}", f"description: {'word ' * 200}")
    skills = Skills.find(None, Path())
    for tokens in (100, 1000, 3000):
        listing = skills.listing(tokens)
        assert len(listing) <= 4 * tokens and len(re.findall(r"\bs\d+", listing)) == 40


def test_a_run_keeps_its_skills_when_another_process_resumes_it(model, log):
    write_config(lab=lab())
    write_skill("kept/refunds", files={"after.md": "Thank them."})
    task = script([read()], [call("erase", log=log, text="x")], [read(file="after.md")])
    assert tooldeck("run", task, "--skills", "kept", "--thread", "t").returncode == 3
    done = tooldeck("approve", "t", "--json")
    assert (json.loads(done.stdout)["tool_calls"][-1]["result"], lines(log)) == ("Thank them.", ["x"])
    assert len({request["messages"][0]["content"] for request in model.requests}) == 1
