"""A real Gitea on loopback, with one user."""

import base64
import contextlib
import http.client
import json
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PATIENCE_S = 180
USER, PASSWORD = "ada", "only-for-this-test"
CONFIG = """
RUN_USER = {user}
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DOMAIN = 127.0.0.1
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[indexer]
ISSUE_INDEXER_TYPE = db
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Error
"""


class Gitea:
    def __init__(self, port):
        self.port = port
        self.authorization = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()

    def request(self, method, path, body):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        try:
            headers = {"Authorization": self.authorization, "Content-Type": "application/json"}
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def api(self, path, body=None):
        status, answer = self.request("POST" if body else "GET", f"/api/v1{path}", body and json.dumps(body))
        assert status < 300, answer
        return json.loads(answer)

    def repository(self, name):
        self.api("/user/repos", {"name": name, "auto_init": True, "default_branch": "main"})
        return {"owner": USER, "repo": name}

    def all(self, repo, what):
        records = []
        for page in range(1, 100):
            if not (more := self.api(f"/repos/{USER}/{repo['repo']}/{what}?state=all&limit=50&page={page}")):
                break
            records += more
        return records


@contextlib.contextmanager
def running():
    # Gitea refuses to run as root, and another user may not be able to enter pytest's folders or the tools'.
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as probe:
        port, is_root = probe.getsockname()[1], os.getuid() == 0
        probe.close()
        user = "nobody" if is_root else pwd.getpwuid(os.getuid()).pw_name
        program = shutil.copy(shutil.which("gitea"), folder)
        Path(folder, "app.ini").write_text(CONFIG.format(user=user, folder=folder, port=port))
        for path in [folder, f"{folder}/app.ini"] if is_root else []:
            shutil.chown(path, user)
        env = {"HOME": folder, "USER": user, "PATH": os.defpath}
        place = {"cwd": folder, "env": env, "user": user if is_root else None}
        command = [program, "--config", f"{folder}/app.ini"]
        account = ["--username", USER, "--password", PASSWORD, "--email", "ada@example.invalid"]
        subprocess.run([*command, "migrate"], check=True, **place)
        subprocess.run([*command, "admin", "user", "create", *account], check=True, **place)
        process = subprocess.Popen([*command, "web"], **place)
        try:
            gitea, deadline = Gitea(port), time.monotonic() + PATIENCE_S
            while True:
                try:
                    token = gitea.api(f"/users/{USER}/tokens", {"name": "test", "scopes": ["all"]})["sha1"]
                    break
                except ConnectionError:
                    assert process.poll() is None, "Gitea has ended"
                    assert time.monotonic() < deadline, "Gitea never listened"
                    time.sleep(0.2)
            gitea.authorization = f"token {token}"
            yield gitea
        finally:
            process.kill()
            process.wait()
