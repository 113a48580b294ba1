import asyncio
import re
import shutil
import signal
import socket
import subprocess
import sys

import httpx
import pytest
from support.either_sdk import as_sent
from support.ipinfo import IPInfo
from support.weather import Weather

from tooldeck.config.locations import bundled

CALCULATOR = [sys.executable, str(bundled() / "servers" / "calculator_server.py")]
CALLS = {
    "calculator": ("calculate", {"expression": "201 * 419"}, "84219"),
    "weather": ("query_weather", {"city": "北京"}, "晴, 21.5°C"),
    "write": ("write_file", {"content": "你好", "path": "问候.txt"}, "问候.txt"),
    "ipinfo": ("fetch_ipinfo", {}, "Beijing"),
}
WRITERS = {"write_file": False, "append_file": False, "replace_file": True}  # whether each is destructive


@pytest.mark.parametrize("transport", ["stdio", "sse", "streamable-http"])
@pytest.mark.parametrize("name", CALLS)
def test_every_server_works_on_every_transport(connect, name, transport, tmp_path):
    tool, arguments, expected = CALLS[name]
    with Weather() as weather, IPInfo() as ipinfo:
        environment = weather.environment | ipinfo.environment | {"TOOLDECK_OUTPUT_DIR": str(tmp_path)}
        with connect(name, environment, transport) as client:
            assert expected in client.text(tool, **arguments)
            tools = client.tools()
    for tool in tools.values():
        assert 0 < len(tool.description) < 100
        assert as_sent(tool.annotations)["readOnlyHint"] is (tool.name not in WRITERS)
        assert as_sent(tool.annotations)["destructiveHint"] is WRITERS.get(tool.name)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_it_listens_on_loopback_refuses_other_host_names_and_stops_quietly():
    command = [*CALCULATOR, "--transport", "http", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            url = server.stderr.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            assert httpx.post(url, json={}, headers={"Host": "other.example"}).status_code == 421
        finally:
            server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.stderr.read()
    assert server.returncode == 0


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        done = subprocess.run([*CALCULATOR, "--transport", "sse", "--port", port], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"cannot listen on 127.0.0.1:{port}" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_server_in_the_docs_works(connect, tmp_path):
    (code,) = re.findall(r"```py\n(.*?)```", (bundled() / "docs" / "servers.md").read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "words_server.py").write_text(code, encoding="utf-8")
    shutil.copy(bundled() / "servers" / "transports.py", tmp_path)
    with connect(tmp_path / "words") as client:
        assert client.text("count_words", text="one two three") == "3"


def test_the_graphrag_servers_tools_take_no_context_from_the_model(import_server):
    tools = asyncio.run(import_server("graphrag").mcp.list_tools())
    assert tools and all("ctx" not in as_sent(tool)["inputSchema"]["properties"] for tool in tools)
