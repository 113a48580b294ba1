"""Files through the command line, nodes, HTTP and batches."""

import json
import random
import re
from pathlib import Path
from typing import TypedDict

import openai
import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy
from PIL import Image
from support.batches import records, running, workers, write_rows
from support.command import tooldeck
from support.loopback import LoopbackServer, Reply
from support.media import BLUE, GREEN, RED, camera, colours_in, encoded, image, pdf, pictures_in, saved, word
from support.model import call, error, script, text_of
from support.servers import lines, wait_until, write_config
from support.web import serving

from tooldeck import Agent, ConfigError, RunError
from tooldeck.cli.terminal.editor import _StoredMessages

BATCH = ("batch", "Describe it", "tables/rows.csv", "--file-column", "photo", "-o", "out.jsonl")


def large_image():
    return saved(Image.frombytes("RGB", (1500, 1200), random.Random(1).randbytes(3 * 1500 * 1200)))


def data_url(data):
    return f"data:image/png;base64,{encoded(data)}"


def saved_files(stderr):
    return [Path(path) for path in re.findall(r"Saved the attachment from \w+: (.+)", stderr)]


class State(TypedDict, total=False):
    photo: object
    answer: str


def graph_of(node, **options):
    return StateGraph(State).add_node("look", node, **options).add_edge(START, "look").compile()


def test_run_takes_files_and_a_piped_image_and_saves_attachments(model):
    write_config(camera=camera(shot=image(GREEN)))
    Path("report").write_bytes(pdf("Kestrel"))
    Path("piped").write_bytes(large_image())
    with Path("piped").open("rb") as piped:
        done = tooldeck("run", script([call("shot")], "Seen."), "--file", "report", "--thread", "t", stdin=piped)
    assert (done.returncode, done.stdout) == (0, "Seen.\n")
    assert "Kestrel" in text_of(model.requests[0]["messages"][-1]["content"])
    assert len(pictures_in(model.requests[0])) == 1 and colours_in(model.requests[1])[-1] == GREEN
    (path,) = saved_files(done.stderr)
    assert (path.suffix, path.read_bytes()) == (".png", image(GREEN))
    assert saved_files(tooldeck("call", "shot").stderr) == [path]
    shown = tooldeck("threads", "show", "t").stdout
    assert "[File: report]" in shown and "[File: piped input]" in shown and "Kestrel" not in shown


def test_chat_sends_a_file_with_the_next_message_only(model):
    write_config(camera=camera())
    Path("a.png").write_bytes(image(RED))
    Path("my b.png").write_bytes(image(BLUE))
    done = tooldeck("chat", "-f", "a.png", input="One\n/file gone.png\n/file 'my b.png'\nTwo\nThree\n")
    assert "Cannot read gone.png" in done.stderr
    assert [colours_in(body["messages"][-1]) for body in model.requests] == [[RED], [BLUE], []]


def test_chat_recalls_a_messages_words_without_its_files(model):
    with Agent({}) as agent:
        agent.run("What is it?", files=[image(), b"Notes"], thread_id="t")
        assert list(_StoredMessages(agent.store.of(None)).load_history_strings()) == ["What is it?"]


@pytest.mark.parametrize("files", ["{photo}", ["{photo}"], lambda state: state["photo"]])
def test_a_node_takes_files_from_the_state(files, model):
    Path("a.png").write_bytes(image(BLUE))
    with Agent({}) as agent:
        graph = graph_of(agent.as_node("Look", files=files))
        for photo in (image(RED), ["a.png", ("b", image(GREEN))], None):
            assert graph.invoke({"photo": photo})["answer"].startswith("Look")
    assert [colours_in(body) for body in model.requests] == [[RED], [BLUE, GREEN], []]


def test_a_node_names_a_key_that_its_state_lacks(model):
    with Agent({}) as agent, pytest.raises(ConfigError, match='Did you mean "photo"'):
        graph_of(agent.as_node("Look", files="{foto}")).invoke({"photo": image()})


def test_a_retried_node_with_a_long_file_repeats_no_call(model, lab_box, monkeypatch):
    log, handle, failures = str(Path("calls.txt").absolute()), model.handle, [error(401, "Not now")]
    monkeypatch.setattr(model, "handle", lambda asked: failures.pop() if failures and lines(log) else handle(asked))
    with Agent(lab_box, context_tokens=20_000) as agent:
        node = agent.as_node(lambda state: script([call("record", log=log, text="once")]), files="{photo}")
        graph = graph_of(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False, retry_on=RunError))
        assert graph.invoke({"photo": b"Long. " * 20_000})["answer"] == "recorded once"
    assert lines(log) == ["once"] and not failures


def test_http_takes_uploads(model):
    Path("a.png").write_bytes(image(BLUE))
    with serving({}) as api:
        uploads = [{"name": "a.docx", "data": encoded(word("Osprey"))}, {"data": data_url(image(RED))}]
        assert "Osprey" in api.ok("/chat", message="Look", files=uploads, thread_id="t")["answer"]
        assert api.get("/threads/t").json()["messages"][0]["content"] == "Look\n[File: a.docx]\n[File: file 2]"
        assert api.all_events("/run/stream", files=[{"data": encoded(large_image())}])[-1]["result"]["status"] == "ok"
        assert tooldeck("run", "Look", "--file", "a.png", "--url", api.url).returncode == 0
        assert api.post("/run", json={"files": [{"data": "A" * 33 * 1024**2}]}).status_code == 413
    assert [len(pictures_in(body)) for body in model.requests] == [1, 1, 1] and colours_in(model.requests[2]) == [BLUE]


def test_http_opens_no_path_and_fetches_no_url(model):
    class Site(LoopbackServer):
        visits = 0

        def handle(self, request):
            self.visits += 1
            return Reply("private")

    path = Path("private.txt").absolute()
    path.write_text("private", encoding="utf-8")
    with serving({}) as api, Site() as site:
        for place in (str(path), path.as_uri(), site.origin):
            assert api.post("/run", json={"task": "Read", "files": [place]}).status_code == 422
            assert "never opened" in api.post("/run", json={"task": "Read", "files": [{"data": place}]}).text
            part = {"type": "image_url", "image_url": {"url": place}}
            refused = api.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": [part]}]})
            assert refused.status_code == 400 and "never opened" in refused.text
        assert "private\n" not in api.ok("/run", files=[{"name": str(path), "data": encoded(b"mine")}])["answer"]
        scan = api.post("/run", json={"files": [{"data": encoded(pdf(None))}]})
    assert (site.visits, len(model.requests), scan.status_code) == (0, 1, 400) and "run OCR" in scan.text


def test_v1_takes_image_and_file_parts_in_any_turn(model):
    def shown(data):
        return {"type": "image_url", "image_url": {"url": data_url(data), "detail": "auto"}}

    report = {"type": "file", "file": {"filename": "r.pdf", "file_data": data_url(pdf("Kestrel"))}}
    messages = [
        {"role": "user", "content": [shown(image(RED)), shown(image()[:60])]},
        {"role": "assistant", "content": "Red."},
        {"role": "user", "content": [{"type": "text", "text": "And these?"}, shown(image(BLUE)), report]},
    ]
    with serving({}) as api, openai.OpenAI(base_url=f"{api.url}/v1", api_key="unused") as client:
        answer = client.chat.completions.create(model="tooldeck", messages=messages).choices[0].message.content
    assert answer.startswith("And these?") and "Kestrel" in answer
    assert colours_in(model.requests) == [RED, BLUE] and "not a readable image" in json.dumps(model.requests)


def test_a_batch_in_python_takes_a_column_of_files(model):
    rows = [{"Photo": image(RED)}, {"Photo": [image(GREEN), image(BLUE)]}, {"Photo": "gone.png"}, {"Photo": ""}]
    with Agent({}) as agent:
        results = agent.batch("Describe it", rows, file_column="photo", concurrency=1)
    assert [result.error_code for result in results] == [None, None, "bad_setup", None]
    assert [colours_in(body) for body in model.requests] == [[RED], [GREEN, BLUE], []]


@pytest.fixture
def table():
    write_config(camera=camera())
    Path("tables").mkdir()
    for name, data in {"a.png": image(RED), "b.png": image(GREEN), "scan.pdf": pdf(None)}.items():
        Path("tables", name).write_bytes(data)
    write_rows([{"photo": "a.png"}, {"photo": "a.png\nb.png"}, {"photo": "scan.pdf"}], "tables/rows.csv")


def test_a_batch_reads_files_beside_its_table_and_notices_when_one_changes(model, table):
    assert tooldeck(*BATCH, "-j", 1).returncode == 1
    assert [colours_in(body) for body in model.requests] == [[RED], [RED, GREEN]] and "OCR" in records()[2]["error"]
    Path("tables/b.png").write_bytes(image(BLUE))
    tooldeck(*BATCH, "--redo-changed")
    assert [colours_in(body) for body in model.requests[2:]] == [[RED, BLUE]]
    Path("tables/b.png").unlink()
    refused = tooldeck(*BATCH)
    assert refused.returncode == 2 and re.search(r"rows.csv, line \d: Cannot read .*b.png", refused.stderr)


def test_workers_are_sent_the_files_and_not_their_paths(model, table, postgres):
    with running(*BATCH, "--queue") as submitter:
        wait_until(lambda: "queued" in submitter.said())
    Path("tables").rename("moved")
    with workers(1):
        wait_until(lambda: len(model.requests) == 2)
        Path("moved").rename("tables")
        tooldeck(*BATCH, "--queue")
    assert sorted(map(colours_in, model.requests)) == [[RED], [RED, GREEN]]
    assert [record["status"] for record in records()] == ["ok", "ok", "error"]


@pytest.mark.parametrize("thread_id", [None, "t"])
def test_a_long_file_and_a_long_result_can_be_read_after_a_pause_by_another_agent(thread_id, model, lab_box):
    model.steps = [[call("echo", text="page ", times=9000)], [call("erase", log="")]]
    with Agent(lab_box, context_tokens=16_000) as agent:
        paused = agent.run("Read", files=[("a.txt", b"filler " * 20_000 + b"777 EUR")], thread_id=thread_id)
    file_id, result_id = re.findall(r'with id \\"(\w+)', json.dumps(model.requests[-1]["messages"]))
    model.steps.append(
        [call("read_result", id=file_id, search="EUR"), call("read_result", id=result_id, offset=44_995)]
    )
    with Agent(lab_box, context_tokens=16_000) as agent:
        *_, in_file, in_result = agent.resume(paused.thread_id).tool_calls
    assert in_file.result.endswith("777 EUR") and in_result.result == "page "
