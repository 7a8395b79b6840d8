"""drop_answer.py TOOL FLAG COMMAND...

Relays MCP to COMMAND, but loses the answer to the first call of TOOL. It creates the file FLAG at that moment, so a
client can give up on the call without a guess at how long the server takes.
"""

import json
import subprocess
import sys
import threading
from pathlib import Path

tool, flag, *command = sys.argv[1:]
server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
calls = []


def relay_requests():
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if message.get("method") == "tools/call" and message["params"]["name"] == tool:
            calls.append(message["id"])
        server.stdin.write(line)
        server.stdin.flush()
    server.stdin.close()


threading.Thread(target=relay_requests, daemon=True).start()
for line in server.stdout:
    message = json.loads(line)
    if "method" not in message and calls[:1] == [message.get("id")]:
        Path(flag).touch()
    else:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
sys.exit(server.wait())
