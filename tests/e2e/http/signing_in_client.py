"""signing_in_client.py URL: the client that the conformance suite starts for each scenario of authorisation.

It lists and calls a tool through the proxy, in the scenario's revision. Whether that went as it should is for the suite
to say, since in some scenarios it must fail.
"""

import json
import os
import subprocess
import sys
import tempfile

# The suite only compares it. Nothing is fetched from there.
METADATA_DOCUMENT = "https://conformance-test.local/client-metadata.json"


def talk(proxy, revision):
    def send(message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=proxy.stdin, flush=True)

    def ask(method, **params):
        send({"id": 1, "method": method, "params": params})
        return json.loads(proxy.stdout.readline())

    client, meta = {"name": "test", "version": "1"}, {}
    if revision < "2026":
        if "error" in ask("initialize", protocolVersion=revision, capabilities={}, clientInfo=client):
            return
        send({"method": "notifications/initialized"})
    else:
        members = {"protocolVersion": revision, "clientCapabilities": {}, "clientInfo": client}
        meta = {"_meta": {f"io.modelcontextprotocol/{name}": value for name, value in members.items()}}
    if "error" in ask("tools/list", **meta):
        return
    if "signing in anew" in json.dumps(ask("tools/call", name="test-tool", arguments={}, **meta)):
        # The proxy leaves it to the agent to call again.
        lines = (line for line in proxy.stderr if "signed in to" in line or "cannot sign in" in line)
        next(lines), next(lines)
        ask("tools/call", name="test-tool", arguments={}, **meta)


if not os.environ["MCP_CONFORMANCE_SCENARIO"].startswith("auth/"):
    sys.exit()

with tempfile.TemporaryDirectory() as state:
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    os.environ |= {"ONCEGUARD_STATE": state, "CLIENT_SECRET": given.get("client_secret", "")}
    onceguard, url = os.environ["ONCEGUARD"], ["--url", sys.argv[1]]
    if "client_id" in given:
        client = ["--client-id", given["client_id"], "--client-secret-env", "CLIENT_SECRET"]
        subprocess.run([onceguard, "login", *url, *client], check=True)
    elif os.environ["MCP_CONFORMANCE_SCENARIO"].endswith("cimd"):
        subprocess.run([onceguard, "login", *url, "--client-id", METADATA_DOCUMENT], check=True)
    command = [onceguard, "proxy", "--ledger", f"{state}/ledger.db", *url]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as proxy:
        talk(proxy, os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"])
        sys.stderr.write(proxy.communicate()[1])
