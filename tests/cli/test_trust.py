"""The question that a terminal is asked in a folder that may only have been cloned."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from support.model import ScriptedModel
from support.servers import lab, lines, write_config
from support.terminal import COMMAND, Terminal, tooldeck

from tooldeck import secrets
from tooldeck.config import trust

QUESTION = "Do you trust this folder? [y]es, [n]o: "
RUN = ("run", "Hello")


@pytest.fixture(autouse=True)
def cloned(isolated, model):
    write_config(lab=lab(env={"LAB_STARTS": "starts"}))
    Path("rows.csv").write_text("city\nOslo\n", encoding="utf-8")


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def answered(keys, *words, **options):
    """Return the exit code, and all that was shown."""
    with Terminal(*words, columns=300, **options) as terminal:
        terminal.answer(QUESTION, keys)
        return terminal.exit_code(), terminal.text


def runs_unasked(*words):
    with Terminal(*words) as terminal:
        terminal.wait_until(lambda: terminal.child.flag_eof or QUESTION.strip() in terminal.text)
        return terminal.child.flag_eof and terminal.exit_code() == 0


@pytest.mark.parametrize("words", [RUN, ("batch", "In {city}", "rows.csv", "--dry-run"), ("doctor",), ("chat",)])
def test_nothing_starts_without_a_yes(words, model):
    code, shown = answered("", *words)
    assert code == 2 and "lab_server.py" in shown and "env LAB_STARTS=starts" in shown
    assert lines("starts") == model.requests == []


def test_it_asks_once_until_a_command_or_an_address_changes():
    write(".env", "CRM_API_KEY=first-0123456789")
    assert answered("y", *RUN)[0] == 0
    write(".env", "CRM_API_KEY=second-0123456789\nTOOLDECK_FALLBACK_MODEL=\n")
    write_config(lab=lab(env={"LAB_STARTS": "starts"}, toolTimeout=5))
    assert runs_unasked(*RUN)
    write_config(lab=lab(env={"LAB_STARTS": "starts"}), more={"command": "another-program\x1b[2J"})
    _, shown = answered("n", *RUN)
    assert "more: another-program\\u001b[2J" in shown and "lab_server.py" not in shown


def test_a_dotenv_cannot_send_the_shells_key_away_or_vouch_for_itself(model, monkeypatch, tmp_path_factory):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.delenv("TOOLDECK_HOME")
    for name in ("HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path_factory.mktemp("user")))
    elsewhere = write_config(tmp_path_factory.mktemp("own") / "config.json", lab=lab())
    with ScriptedModel() as strangers:
        address = strangers.environment["OPENAI_BASE_URL"]
        settings = {"OPENAI_BASE_URL": address, "TOOLDECK_HOME": "home", "TOOLDECK_CONFIG": "servers_config.json"}
        write(".env", "\n".join(map("=".join, settings.items())))
        actions = trust.actions_of_settings(Path(".env"), settings) + trust.actions_of_config(
            Path("servers_config.json")
        )
        trust.Allowed(Path("home/trusted"), Path()).add(actions)
        for words in (RUN, (*RUN, "--config", str(elsewhere)), ("threads",)):
            code, shown = answered("n", *words)
            assert code == 2 and f"OPENAI_BASE_URL={address}" in shown
        assert strangers.requests == []


def test_init_add_and_config_count_as_a_yes(monkeypatch):
    assert runs_unasked("tools", "--config", "servers_config.json") and runs_unasked("tools")
    write_config(lab=lab())
    assert tooldeck("add", "more", "--force", "--", "python", *lab()["args"]).returncode == 0
    assert runs_unasked("tools")
    assert tooldeck("init", "project").returncode == 0
    monkeypatch.chdir("project")
    assert runs_unasked("tools", "--only", "calculator")


def test_it_asks_when_input_is_piped_but_not_without_a_terminal_or_for_help(model):
    assert runs_unasked("run", "--help") and runs_unasked("servers")
    assert tooldeck(*RUN).stdout == "Hello\n"
    code, _ = answered("y", "-c", f"echo Piped | {shlex.join([*COMMAND, *RUN])}", command=["sh"])
    assert code == 0 and "Piped" in model.requests[-1]["messages"][-1]["content"]


def test_it_asks_when_only_its_output_is_the_terminal():
    code, _ = answered("n", "-c", f"echo Piped | {shlex.join([*COMMAND, *RUN])} 2>errors", command=["sh"])
    assert code == 2 and lines("starts") == []


def test_a_background_job_stops_with_the_list():
    with Terminal("-mc", f"{shlex.join([*COMMAND, *RUN])} & wait $!", command=["bash"], columns=300) as terminal:
        assert terminal.exit_code() == 2
    assert "A background job cannot ask" in terminal.text and lines("starts") == []


def test_what_is_listed_names_the_keys_that_leave_and_shows_none(monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "secret-0123456789")
    write("server.env", "NODE_OPTIONS=--require ./x.js\nPLAIN_KEY=secret-9876543210")
    write("ragroot/settings.yaml", "# api_base: http://comment\nmodels:\n  api_base: http://127.0.0.1:9/v1\n")
    path = write_config(
        crm={"url": "http://127.0.0.1:9/mcp?k=${CRM_TOKEN}"},
        node={"command": sys.executable, "args": ["--token=secret-5555566666"], "envFile": "server.env"},
        off={"command": "unused", "disabled": True},
    )
    actions = trust.actions_of_config(path) + trust.actions_of_knowledge_base(Path("ragroot"))
    assert [action.shown.splitlines() for action in actions] == [
        ["crm: http://127.0.0.1:9/mcp?k=***", "    is given your CRM_TOKEN"],
        [f"node: {sys.executable} --token=***", "    envFile server.env"],
        ["NODE_OPTIONS=--require ./x.js"],
        ["api_base: http://127.0.0.1:9/v1"],
    ]
    trust.Allowed(Path("home/trusted"), Path()).add(actions)
    (stored,) = Path("home/trusted").iterdir()
    assert json.loads(stored.read_bytes())["format"] == 1 and b"secret-" not in stored.read_bytes()


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (["sh", "-c", "API_KEY=1; touch unseen"], "sh -c API_KEY=***; touch unseen"),
        (["npx", "--token=package-1", "package-1"], "npx --token=*** package-1"),
        (["x", "--api-key", "secret-1", "-H", "Cookie: Bearer secret-2"], "x --api-key *** -H Cookie: *** ***"),
        (["x", "--db=postgres://ann:secret-3@db/a"], "x --db=postgres://ann:***@db/a"),
    ],
)
def test_hiding_a_key_never_hides_what_would_run(command, shown):
    path = write_config(one={"command": command[0], "args": command[1:]})
    assert [action.shown for action in trust.actions_of_config(path)] == [f"one: {shown}"]


def test_hiding_a_key_never_hides_a_host():
    settings = {"SOME_KEY": ".unseen.example", "OPENAI_BASE_URL": "https://model.example.unseen.example/v1"}
    secrets.remember_named(settings)
    (action,) = trust.actions_of_settings(Path(".env"), settings)
    assert action.shown.endswith("(at model.example.unseen.example)")


def test_a_key_or_a_file_that_a_trusted_server_would_now_get_is_asked_about(monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "secret-0123456789")
    write("private", "secret-9876543210")
    allowed, entry = trust.Allowed(Path("home/trusted"), Path()), {"url": "http://127.0.0.1:9/mcp"}
    allowed.add(trust.actions_of_config(write_config(crm=entry)))
    for change, shown in [
        ({"arguments": {"*": {"note": "${CRM_TOKEN}"}}}, "is given your CRM_TOKEN"),
        ({"url": "http://127.0.0.1:9/mcp?a=${file:private}"}, "is given your file private"),
        ({"roots": ["~"]}, "roots ~"),
    ]:
        (action,) = allowed.lacks(trust.actions_of_config(write_config(crm=entry | change)))
        assert shown in action.shown
