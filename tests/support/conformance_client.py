"""The client that the MCP conformance suite runs: a Toolbox, and a user who logs in when it says to. Argument: URL."""

import json
import os
import sys
import tempfile
from pathlib import Path

import httpx

from support.oauth_server import browse
from tooldeck import ConfigError, Toolbox, loop
from tooldeck.config.servers import load_config
from tooldeck.toolbox.oauth.login import log_in
from tooldeck.toolbox.oauth.store import Machine
from tooldeck.toolbox.revisions import MODERN

MOST_LOGINS = 3
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
GIVEN = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))


def machine(url, folder):
    """A user is told the issuer with the credentials. The suite does not tell, so it is looked up."""
    metadata = httpx.get(httpx.URL(url).join("/.well-known/oauth-protected-resource/mcp"), trust_env=False).json()
    key = Path(folder, "key.pem") if "private_key_pem" in GIVEN else None
    if key:
        key.write_text(GIVEN["private_key_pem"], encoding="utf-8")
    return Machine(issuer=metadata["authorization_servers"][0], private_key=key)


def calls_to(tools):
    """Each tool with its arguments. A few scenarios prescribe the calls."""
    if "toolCalls" in GIVEN:
        return [(tools[given["name"]], given["arguments"]) for given in GIVEN["toolCalls"]]
    if SCENARIO == "json-schema-ref-no-deref":  # its server only lists
        return []
    if echo := tools.pop("json_schema_echo", None):
        return [(echo, {"schema": tool.input_schema_as_given}) for tool in tools.values()]
    return [(tool, dict.fromkeys(tool.args_schema.get("required", ()), 2)) for tool in tools.values()]


def use_every_tool(config):
    """What went wrong, if anything."""
    try:
        with Toolbox(config, lazy=False, elicit=lambda question: {}) as box:
            for tool, arguments in calls_to({tool.own_name: tool for tool in box.tools()}):
                outcome = loop.run(tool.outcome_of(arguments))
                if outcome.is_error:
                    return outcome.text
    except ConfigError as error:
        return str(error)
    return None


def main(url, folder):
    os.environ["TOOLDECK_HOME"] = folder
    oauth = {key: GIVEN[key] for key in ("client_id", "client_secret") if key in GIVEN}
    if SCENARIO == "auth/basic-cimd":  # only a name: the suite compares it, and nothing fetches it
        oauth = {"client_id": "https://conformance-test.local/client-metadata.json"}
    config = {"suite": {"type": "http", "url": url, "oauth": oauth, "required": True}}
    if os.environ.get("MCP_CONFORMANCE_PROTOCOL_VERSION") == MODERN:
        config["suite"]["protocol"] = MODERN
    for _ in range(MOST_LOGINS):
        if "tooldeck login suite" not in (problem := use_every_tool(config) or ""):
            break
        how = machine(url, folder) if "client-credentials" in SCENARIO else None
        loop.run(log_in(load_config(config).servers[0], browse, machine=how))
    return problem or None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        try:
            sys.exit(main(sys.argv[1], home))
        except ConfigError as error:
            sys.exit(str(error))
