"""The local model from end to end, with a stand-in for the hub and a tiny model of random weights."""

import hashlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import gguf
import httpx
import ml_dtypes
import numpy as np
import psutil
import pytest
from gguf.vocab import bytes_to_unicode
from huggingface_hub import constants
from safetensors.numpy import save_file
from support import loopback

from tooldeck.errors import ConfigError
from tooldeck.models.local import start_local_model
from tooldeck.models.local.convert import convert
from tooldeck.models.local.process import LocalModel, Weights, usable_cores
from tooldeck.models.local.weights import DEFAULT, FALLBACK, find_weights

QWEN = f"{DEFAULT.repo}/{DEFAULT.name}"
ORIGINALS = ("config.json", "tokenizer.json", "model.safetensors")
WIDTH, HEADS, CONTEXT = 64, 2, 2048
SAY_A = 'root ::= "a"'  # a grammar, since random weights would write broken UTF-8


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A folder shaped like SmolLM2's repository, with its conversion as tiny.gguf."""
    folder = tmp_path_factory.mktemp("tiny")
    words = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *bytes_to_unicode().values(), "ab"]
    vocabulary = {"vocab": {word: number for number, word in enumerate(words)}, "merges": [["a", "b"]]}
    config = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "rms_norm_eps": 1e-5}
    config |= {"num_attention_heads": HEADS, "num_key_value_heads": HEADS, "rope_theta": 10000}
    config |= {"max_position_embeddings": CONTEXT, "bos_token_id": 1, "eos_token_id": 2}
    shapes = {f"layers.0.self_attn.{part}_proj": (WIDTH, WIDTH) for part in "qkvo"}
    shapes |= {f"layers.0.mlp.{part}_proj": (WIDTH, WIDTH) for part in ("gate", "up", "down")}
    shapes |= {f"layers.0.{part}_layernorm": (WIDTH,) for part in ("input", "post_attention")}
    shapes |= {"embed_tokens": (len(words), WIDTH), "norm": (WIDTH,)}
    random = np.random.default_rng(0)
    tensors = {f"model.{name}.weight": random.normal(size=shape) for name, shape in shapes.items()}
    tensors["model.norm.weight"] *= 0  # every token is as likely as any other
    tensors["model.layers.0.self_attn.q_proj.weight"][:] = np.arange(WIDTH)[:, None]  # each row holds its number
    save_file({name: values.astype(ml_dtypes.bfloat16) for name, values in tensors.items()}, folder / ORIGINALS[2])
    (folder / ORIGINALS[0]).write_text(json.dumps(config), encoding="utf-8")
    tokenizer = {"model": vocabulary, "added_tokens": [{"id": number} for number in range(3)]}
    (folder / ORIGINALS[1]).write_text(json.dumps(tokenizer), encoding="utf-8")
    convert(*(folder / name for name in ORIGINALS), folder / "tiny.gguf")
    return folder


class Hub(loopback.LoopbackServer):
    """Serves `files` by "owner/repo/name". Downloads wait while `flowing` is clear."""

    def __init__(self):
        self.files, self.requests, self.flowing = {}, [], threading.Event()
        self.flowing.set()
        super().__init__()
        self.RequestHandlerClass = HubHandler


class HubHandler(loopback._Handler):
    def answer(self):
        name = self.path.removeprefix("/").replace("/resolve/main", "")
        self.server.requests.append((self.command, name))
        data = self.server.files[name].read_bytes() if name in self.server.files else b""
        self.send_response(200 if data else 404)
        self.send_header("x-repo-commit", "1" * 40)
        self.send_header("etag", hashlib.sha256(data).hexdigest())
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        if self.command == "GET":
            self.server.flowing.wait()
            self.wfile.write(data)

    do_GET = do_HEAD = answer


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """huggingface_hub reads its variables on import, so they are set for this process and for new ones."""
    with Hub() as hub:
        home = tmp_path / "hf"
        folders = {"HF_HOME": home, "HF_HUB_CACHE": home / "hub", "HF_ASSETS_CACHE": home / "assets"}
        for name, folder in (folders | {"HF_TOKEN_PATH": home / "token"}).items():
            monkeypatch.setenv(name, str(folder))
            monkeypatch.setattr(constants, name, str(folder))
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", hub.origin)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "ENDPOINT", hub.origin)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.origin + "/{repo_id}/resolve/{revision}/{filename}"
        )
        yield hub
        hub.flowing.set()


@pytest.fixture
def only_smollm(hub, tiny):
    hub.files = {f"{FALLBACK}/{name}": tiny / name for name in ORIGINALS}


def post(model, path, **body):
    url = model.base_url.removesuffix("/v1") + path
    return httpx.post(url, json=body, headers={"Authorization": f"Bearer {model.api_key}"}, timeout=60).json()


def chat(model, text):
    return post(
        model, "/v1/chat/completions", messages=[{"role": "user", "content": text}], max_tokens=1, grammar=SAY_A
    )


def python(code):
    code = f"import sys; from tooldeck.models.local import *; {code}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], encoding="utf-8", start_new_session=True, **pipes)


def test_a_file_is_served_quietly_on_loopback_behind_a_key_until_closed(tiny, tmp_path, capfd):
    shutil.copy(tiny / "tiny.gguf", tmp_path / "小 模型.gguf")
    before = set(psutil.Process().children())
    with closing(start_local_model("小 模型.gguf")) as model:
        (child,) = set(psutil.Process().children()) - before
        assert {port.laddr.ip for port in child.net_connections() if port.status == "LISTEN"} == {"127.0.0.1"}
        assert (model.name, model.context_tokens) == ("小 模型", CONTEXT)
        assert chat(model, "Hello")["choices"][0]["message"]["content"] == "a"
        assert httpx.post(f"{model.base_url}/chat/completions", json={}).status_code == 401
        assert model.api_key not in str([child.cmdline(), child.environ()])
    assert not child.is_running()
    model.close()
    assert capfd.readouterr() == ("", "")


def test_a_prompt_is_read_once(tiny):
    with closing(start_local_model(str(tiny / "tiny.gguf"))) as model:
        first, second = (chat(model, "x" * 300 + ending)["timings"] for ending in "12")
    assert first["cache_n"] == 0
    assert second["cache_n"] >= 300


def test_the_default_is_downloaded_once_with_its_size_stated_first(hub, tiny, capsys, monkeypatch):
    monkeypatch.setattr("tooldeck.progress._LOG_EVERY", -1)
    hub.files[QWEN] = tiny / "tiny.gguf"
    weights = find_weights("")
    size, *progress = capsys.readouterr().err.splitlines()
    assert size.startswith("Downloading Qwen3-4B-Q4_K_M.gguf (0.1 MB)")
    assert progress[-1].endswith("100%")
    assert weights.path.read_bytes() == (tiny / "tiny.gguf").read_bytes()
    hub.requests.clear()
    assert find_weights("") == weights
    assert (hub.requests, capsys.readouterr().err) == ([], "")


def test_thinking_is_off(tiny):
    template = "{{ messages[-1].content }}{{ ' no thoughts' if enable_thinking is false else ' thinking' }}"
    with closing(LocalModel(Weights(tiny / "tiny.gguf", chat_template=template))) as model:
        assert (
            post(model, "/apply-template", messages=[{"role": "user", "content": "Hi"}])["prompt"] == "Hi no thoughts"
        )


def test_the_fallback_is_announced_converted_once_and_gives_way_to_the_default(
    hub, only_smollm, tiny, tmp_path, capsys
):
    weights = find_weights("")
    said = capsys.readouterr().err.splitlines()
    assert "cannot supply Qwen3-4B-Q4_K_M.gguf: 127.0.0.1 answered HTTP 404" in said[0]
    assert said[1].startswith(f"Downloading {FALLBACK} (0.1 MB)")
    assert weights.path.read_bytes() == (tiny / "tiny.gguf").read_bytes()
    assert [file for file in tmp_path.rglob("*") if file.is_file() and file.stat().st_size > 1000] == [weights.path]
    hub.requests.clear()
    assert find_weights("") == weights
    assert hub.requests == []
    assert f"--model local:{QWEN}" in capsys.readouterr().err
    hub.files[QWEN] = tiny / "tiny.gguf"
    assert find_weights(QWEN).path == find_weights("").path


def test_the_fallbacks_prompt_only_grows_so_that_the_cache_holds(only_smollm):
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": "一"}'}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Add."}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "42"},
    ]
    tools = [
        {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}}
    ]
    with closing(start_local_model("")) as model:
        first, second = (post(model, "/apply-template", messages=messages[:n], tools=tools)["prompt"] for n in (2, 4))
    assert all(text in first for text in ("Be brief.", "Adds.", "user\nAdd.<|im_end|>"))
    assert second.startswith(first + '<tool_call>[{"name": "add", "arguments": {"a": "一"}}]</tool_call>')
    assert "42" in second


def test_conversion_pairs_the_rotary_rows(tiny):
    (tensor,) = (each for each in gguf.GGUFReader(tiny / "tiny.gguf").tensors if each.name == "blk.0.attn_q.weight")
    rows = gguf.dequantize(tensor.data, tensor.tensor_type)[:, 0].round().tolist()
    assert rows[:4] + rows[32:36] == [0, 16, 1, 17, 32, 48, 33, 49]


def test_every_part_of_a_split_model_is_fetched(hub, tiny):
    hub.files = {f"some/repo/q4/big-0000{part}-of-00002.gguf": tiny / "tiny.gguf" for part in (1, 2)}
    first = find_weights("some/repo/q4/big-00001-of-00002.gguf").path
    assert first.with_name("big-00002-of-00002.gguf").exists()


def test_two_processes_share_one_download(hub, only_smollm):
    hub.flowing.clear()
    code = "print(start_local_model('').name)"
    with python(code) as first:
        assert any(line.startswith("Downloading") for line in first.stderr)
        with python(code) as second:
            waited = any(line.startswith("Waiting for another") for line in second.stderr)
            hub.flowing.set()
            assert first.stdout.read() == second.stdout.read() == "SmolLM2-1.7B-Instruct-Q8_0\n"
    assert waited
    assert hub.requests.count(("GET", f"{FALLBACK}/model.safetensors")) == 1
    assert {name for _, name in hub.requests} == {QWEN, *hub.files}  # and no telemetry


def test_an_interrupted_conversion_leaves_no_model_and_keeps_the_download(hub, only_smollm, tmp_path):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(gguf, "quantize", interrupt)
        find_weights("")
    assert not list(tmp_path.rglob("*Q8_0*"))
    hub.files.clear()
    assert find_weights("").path.exists()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_the_model_ends_with_its_parent(tiny, ending):
    with python(f"model = start_local_model({str(tiny / 'tiny.gguf')!r}); print(flush=True); input()") as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        # Readable once the process has ended, whether or not anyone has collected it.
        watch = os.pidfd_open(child.pid)
        parent.send_signal(ending)
        parent.wait()
    ended = select.select([watch], [], [], 60)[0]
    os.close(watch)
    assert ended


def test_a_ctrl_c_that_the_parent_handles_spares_the_model(tiny):
    code = (
        f"import os, signal, httpx; model = start_local_model({str(tiny / 'tiny.gguf')!r}); "
        "signal.signal(signal.SIGINT, signal.SIG_IGN); os.killpg(os.getpid(), signal.SIGINT); "
        "print(httpx.get(model.base_url + '/health').status_code)"
    )
    with python(code) as parent:
        assert parent.communicate() == ("200\n", "")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("tinny.gguf", 'There is no file tinny.gguf. Did you mean "tiny.gguf"?'),
        ("Qwen/Qwen3-4B-GGUF", "local:REPO/FILE, such as"),
        ("/no/such/model.gguf", "There is no file"),
        ("./no/such/model.gguf", "There is no file"),
        ("~nobody-at-all/model.gguf", "There is no file"),
        (".", "is a folder"),
        ("config.json", "is not a GGUF file"),
        ("pointer.gguf", "git lfs pull"),
        ("truncated.gguf", "llama.cpp cannot load .*truncated.gguf: .*(corrupted|incomplete)"),
        ("some/repo/absent.gguf", "some/repo/absent.gguf: 127.0.0.1 answered HTTP 404. Check the name"),
    ],
)
def test_mistakes_are_named(tiny, tmp_path, spec, message):
    shutil.copytree(tiny, tmp_path, dirs_exist_ok=True)
    (tmp_path / "pointer.gguf").write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "truncated.gguf").write_bytes((tiny / "tiny.gguf").read_bytes()[:-5000])
    before = psutil.Process().children()
    with pytest.raises(ConfigError, match=message):
        start_local_model(spec)
    assert psutil.Process().children() == before


def test_an_unreachable_hub_is_named_with_the_ways_round_it(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ConfigError, match=r"127.0.0.1 cannot be reached .*HF_ENDPOINT.*local:PATH"):
        start_local_model("")


def test_offline_mode_is_kept(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigError, match="HF_HUB_OFFLINE is set"):
        start_local_model("")
    assert hub.requests == []


@pytest.mark.parametrize("spec", ["", "some/repo/tiny.gguf"])
def test_too_little_disk_space_is_found_before_the_download(hub, only_smollm, tiny, monkeypatch, spec):
    hub.files["some/repo/tiny.gguf"] = tiny / "tiny.gguf"
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    with pytest.raises(ConfigError, match=r"needs 0.\d MB in .* set HF_HOME"):
        start_local_model(spec)
    assert "GET" not in dict(hub.requests)


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "hf").touch()
    with pytest.raises(ConfigError, match=r"Cannot use .*hf.*HF_HOME"):
        start_local_model("")


def test_the_missing_extra_gives_its_install_command():
    with python("sys.modules['xllamacpp'] = sys.modules['gguf'] = None; start_local_model('')") as process:
        assert '[local]"' in process.communicate()[1].splitlines()[-1]


def test_threads_keep_to_a_containers_share(tmp_path):
    quota = tmp_path / "cpu.max"
    quota.write_bytes(b"50000 100000\n")
    assert usable_cores(quota) == 1
    quota.write_bytes(b"max 100000\n")
    assert usable_cores(quota) == usable_cores(tmp_path / "absent") <= os.cpu_count()
