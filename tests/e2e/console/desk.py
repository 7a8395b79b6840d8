"""One ledger, with the real binary's consoles, proxies and commands on it."""

import http.client
import json
import os
import re
import subprocess
import time
from typing import Any, NamedTuple
from urllib.parse import urlencode

from world import POLICY, Agent

PATIENCE_S = 60


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class Answer(NamedTuple):
    status: int
    headers: Any
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def error(self):
        return self.status, self.json["error"]["code"]


class Console:
    def __init__(self, command, env, output):
        self.output_file = output
        with output.open("w") as file:
            self.process = subprocess.Popen(command, stdout=file, stderr=file, env=env)

    def wait_until_it_listens(self):
        wait_for(lambda: "listens at" in self.output or self.process.poll() is not None)
        assert self.process.poll() is None, self.output
        self.port = int(re.search(r"listens at http://127.0.0.1:(\d+)/", self.output)[1])
        self.url, self.token = f"http://127.0.0.1:{self.port}/", None
        # It has printed everything by the time that it answers.
        self.request("GET", "/healthz")
        if links := re.findall(r"http\S+#token=(\w+)", self.output):
            self.token, self.read_token = links
        return self

    def wait_until_loaded(self):
        wait_for(lambda: self.request("GET", "/healthz").json == {"status": "ok"})
        return self

    @property
    def output(self):
        return self.output_file.read_text()

    def request(self, method, path, body=None, token=..., headers=()):
        token = self.token if token is ... else token
        usual = {"content-type": "application/json"} | ({"authorization": f"Bearer {token}"} if token else {})
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, usual | dict(headers))
        with connection.getresponse() as response:
            return Answer(response.status, response.headers, response.read().decode())

    def get(self, path, **query):
        answer = self.request("GET", f"/api/{path}?{urlencode(query)}")
        assert answer.status == 200, answer.text
        return answer.json

    def post(self, path, **body):
        return self.request("POST", f"/api/{path}", body)

    def inbox(self, total, **query):
        """Waits until that many writes fit."""
        return wait_for(lambda: (it := self.get("writes", limit=1000, **query))["total"] == total and it)["writes"]

    def decide(self, write, decision, **members):
        return self.post(f"writes/{write['id']}/{decision}", **{"attempt": write["attempts"], **members})

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0

    def close(self):
        self.process.kill()
        self.process.wait()


class Desk:
    def __init__(self, folder, ledger=None, binary=None):
        self.folder, self.ledger, self.started = folder, ledger or folder / "ledger.db", []
        self.binary, self.policy = binary or os.environ["ONCEGUARD"], folder / "policy.toml"
        self.policy.write_text(POLICY)
        self.env = {"USER": "ann", "HOME": str(folder), "ONCEGUARD_CACHE": os.environ["ONCEGUARD_CACHE"]}

    def command(self, name, *arguments):
        return [self.binary, name, "--ledger", self.ledger, *arguments]

    def run(self, *arguments, **env):
        command = self.command(*arguments)
        return subprocess.run(command, capture_output=True, text=True, env=self.env | env, timeout=PATIENCE_S)

    def log(self, *decisions):
        lines = map(json.loads, self.run("log", "--json").stdout.splitlines())
        return [line for line in lines if line["decision"] in decisions]

    def agent(self, server="shop"):
        self.started.append(Agent(self.command("proxy", "--policy", self.policy), server, self.env))
        return self.started[-1]

    def start(self, command, **env):
        self.started.append(Console(command, self.env | env, self.folder / f"console-{len(self.started)}.log"))
        return self.started[-1].wait_until_it_listens()

    def console(self, *flags, **env):
        return self.start(self.command("console", "--listen", "0", *flags), **env).wait_until_loaded()

    def demo(self):
        return self.start([self.binary, "demo", "--console"]).wait_until_loaded()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.close()
