"""push, pull and `--guard oci://`."""

import base64
import hashlib
import json
import os
import socket
import urllib.request
from pathlib import Path

import pytest
from registries import real_registry, scripted_registry
from user import amounts, charge, complaint, inspect, loosened, onceguard, push, run, signed_by_openssl, unsigned, write

PASSWORD = "correct-horse"
HTPASSWD = "ci:$2b$04$mtPbBkDicg5Ep3AOk/K/2u9yq3haK8e48mY6RfCJ6DS/DIgOHK7Fq\n"
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
CONFIG_TYPE = "application/vnd.wasm.config.v0+json"


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def sign_in(host, password):
    auth = base64.b64encode(f"ci:{password}".encode()).decode()
    Path("config.json").write_text(json.dumps({"auths": {host: {"auth": auth}}}))


def start(address, *flags, code=0):
    """Starts a proxy, and gives its warnings and errors."""
    ran = onceguard("proxy", "--ledger", "start.db", "--guard", address, *flags, "--", "cat", input="", code=code)
    return ran.stderr.partition("onceguard: guarding")[0]


def test_a_push_has_the_layout_of_a_wasm_artifact_and_its_digest_pins_it(team, registry, address):
    pinned = push(team.first, address)
    base = f"http://{registry}/v2/{address.split('/', 3)[3].removesuffix(':live')}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Accept", MANIFEST_TYPE)]
    raw = opener.open(f"{base}/manifests/live").read()
    manifest, component = json.loads(raw), team.first.read_bytes()
    config = json.load(opener.open(f"{base}/blobs/{manifest['config']['digest']}"))
    assert pinned == f"{address.removesuffix(':live')}@{digest(raw)}"
    assert manifest["layers"] == [
        {"mediaType": "application/wasm", "digest": digest(component), "size": len(component)}
    ]
    assert (manifest["config"]["mediaType"], config["architecture"], config["os"]) == (CONFIG_TYPE, "wasm", "wasip2")
    assert config["layerDigests"] == [digest(component)]
    assert "onceguard:guard/hooks@0.1.0" in config["component"]["exports"]

    push(team.second, address)
    assert (inspect(pinned)["revision"], inspect(address)["revision"]) == (1, 2)


def test_what_is_not_a_sound_guard_is_not_pushed_and_what_is_not_trusted_is_not_saved(team, address):
    assert "not WebAssembly" in complaint("policy", "push", team.key, address, code=1)
    assert "it was changed" in complaint("policy", "push", loosened(team.first), address, code=1)
    assert "no such component" in complaint("policy", "pull", address, "-o", "out.wasm", code=3)
    push(write("bare.wasm", unsigned(team.first)), address)
    assert "not signed" in complaint("policy", "pull", address, "-o", "out.wasm", "--trust", team.pub, code=1)
    assert not Path("out.wasm").exists()


def test_docker_credentials_are_used_and_never_shown(team, tmp_path, monkeypatch):
    auth = {"htpasswd": {"realm": "tests", "path": str(write("htpasswd", HTPASSWD.encode()))}}
    with real_registry(tmp_path, auth=auth) as host:
        address = f"oci://{host}/guard:1"
        pull = ["policy", "pull", address, "-o", "out.wasm"]
        assert f"docker login {host}" in complaint("policy", "push", team.first, address, code=3)
        sign_in(host, PASSWORD)
        push(team.first, address)
        sign_in(host, f"{PASSWORD}-no")
        said = complaint(*pull, code=3)
        assert "credentials were refused" in said

        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        Path("config.json").write_text('{"credsStore": "test"}')
        script = f"#!/bin/sh\ncat >/dev/null\necho '{json.dumps({'Username': 'ci', 'Secret': PASSWORD})}'\n"
        write("docker-credential-test", f"{script}exit 1".encode()).chmod(0o700)
        said += complaint(*pull, code=3)
        write("docker-credential-test", script.encode())
        pulled = onceguard(*pull)
        said += complaint("policy", "pull", f"oci://ci:{PASSWORD}@{host}/guard:1", "-o", "out.wasm", code=2)
    assert Path("out.wasm").read_bytes() == team.first.read_bytes()
    assert PASSWORD not in said + pulled.stdout + pulled.stderr


def test_a_certificate_is_checked(team, tmp_path, monkeypatch):
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "tls.key", "-out", "tls.crt", *subject)
    with real_registry(tmp_path, tls={"certificate": "tls.crt", "key": "tls.key"}) as host:
        assert "certificate" in complaint("policy", "push", team.first, f"oci://{host}/guard:1", code=3)
        monkeypatch.setenv("SSL_CERT_FILE", "tls.crt")
        assert inspect(push(team.first, f"oci://{host}/guard:1"))["revision"] == 1


def test_plain_http_leaves_this_machine_only_when_asked(team, address, monkeypatch):
    with scripted_registry(lambda _: (503, {}, b"")) as (http_proxy, asked):
        for name in "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY":
            monkeypatch.setenv(name, f"http://{http_proxy}")
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        push(team.first, address)
        assert asked == []
        complaint("policy", "inspect", "oci://registry.invalid/guard:1", code=3)
        assert asked == ["CONNECT registry.invalid:443"]
        complaint("policy", "inspect", "oci://registry.invalid/guard:1", "--plain-http", code=3)
        assert asked[1] == "GET http://registry.invalid/v2/"


def serving(blob, **changes):
    """A registry that wants a bearer token, and whose manifest describes `blob` but for the changes."""
    layer = {"mediaType": "application/wasm", "digest": digest(blob), "size": len(blob), **changes}
    config = {"mediaType": CONFIG_TYPE, "digest": digest(b"{}"), "size": 2}
    manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": [layer]})

    def answer(request):
        if request.path.startswith("/token"):
            return 200, {}, b'{"token": "let-in"}'
        if request.headers["Authorization"] != "Bearer let-in":
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{request.headers["Host"]}/token"'}, b""
        return 200, {}, manifest.encode() if "/manifests/" in request.path else blob

    return answer


@pytest.mark.parametrize(
    ("changes", "reference", "reason", "downloads"),
    [
        ({"size": 1 << 40}, ":1", "over 64 MiB", False),
        ({"mediaType": "application/vnd.oci.image.layer.v1.tar"}, ":1", "not a Wasm artifact", False),
        ({"digest": "sha256:not-hex"}, ":1", "no SHA-256 digest", False),
        ({}, f"@{digest(b'another manifest')}", "does not match its digest", False),
        ({"size": 5}, ":1", "more than the manifest says", True),
        ({"digest": digest(b"another blob")}, ":1", "does not match its digest", True),
    ],
)
def test_a_wrong_answer_is_refused(changes, reference, reason, downloads):
    with scripted_registry(serving(b"\0asm and so on", **changes)) as (host, asked):
        assert reason in complaint("policy", "pull", f"oci://{host}/guard{reference}", "-o", "out.wasm", code=3)
    assert (any("/blobs/" in line for line in asked), os.listdir()) == (downloads, [])


def test_an_offline_start_uses_the_last_good_copy_and_verifies_it_again(team, tmp_path, cache, bench):
    trust = ["--trust", team.pub]
    with real_registry(tmp_path) as host:
        address = f"oci://{host}/guard:live"
        pinned = push(team.first, address)
        assert start(address, *trust) == start(pinned, *trust) == ""
        push(write("bare.wasm", unsigned(team.second)), address)
        assert "using the cached copy" in start(address, *trust)

    proxy = bench.proxy("--guard", address, *trust)
    charge(proxy, 500)
    charge(proxy, 50)
    assert amounts(bench) == [50]
    assert start(pinned, *trust) == ""
    assert "cannot be reached" in start(f"oci://{host}/never-pulled", code=3)

    onceguard("policy", "keygen", "other")
    assert "not a trusted key" in start(address, "--trust", "other.pub", code=3)
    entry = cache / "pulled-v1" / digest(pinned.encode()).replace(":", "-")
    entry.write_bytes(loosened(entry).read_bytes())
    assert "cannot be reached" in start(pinned, code=3)
    start(team.second, *trust)
    assert "lower than 2" in start(address, *trust, code=3)


def test_a_silent_registry_does_not_keep_a_guard_from_starting(team):
    with scripted_registry(serving(team.first.read_bytes())) as (host, _):
        assert start(f"oci://{host}/guard:1") == ""
    with socket.create_server(("127.0.0.1", int(host.split(":")[1]))):
        assert "timed out" in start(f"oci://{host}/guard:1")


def test_a_running_proxy_takes_up_a_newer_revision_and_keeps_the_last_good_one(team, address, bench):
    push(team.first, address)
    bench.policy.write_text('version = 1\n[[tool]]\nname = "charge"\ntimeout = "5s"\n')
    proxy = bench.proxy("--guard", address, "--trust", team.pub, "--refresh", "1s")
    charge(proxy, 50)
    proxy.charge(7)
    bench.shop.answer(proxy.server.receive())
    proxy.result()

    damaged = unsigned(team.first).replace(b'then = "deny"', b'then = "dney"')
    damaged = signed_by_openssl("damaged.wasm", damaged, team.key, 3)
    # This compiles it, which on a busy machine takes longer than the bench waits.
    assert "dney" in onceguard("policy", "check", bench.policy, "--guard", damaged, code=1).stderr
    push(damaged, address)
    bench.wait_for_stderr("dney")
    charge(proxy, 60)
    push(team.second, address)
    bench.wait_for_stderr("took up")
    charge(proxy, 70)
    push(team.first, address)
    bench.wait_for_stderr("revision 1 is lower than 2")
    charge(proxy, 80)
    # The write whose answer was lost is still open, so its retry is held.
    charge(proxy, 7)
    charge(proxy, 8)
    assert amounts(bench) == [50, 7, 60, 8]


def test_the_installed_hook_follows_the_registry_without_asking_at_every_call(team, cache):
    with scripted_registry(lambda request: answers[-1](request)) as (host, asked):
        answers = [serving(team.first.read_bytes())]
        address = f"oci://{host}/guard:live"
        write("my key.pub", team.pub.read_bytes())
        flags = ["--guard", address, "--trust", "my key.pub", "--refresh", "1h", "--ledger", "ledger.db"]
        onceguard("hook", "install", "--settings", "settings.json", *flags)
        command = json.loads(Path("settings.json").read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"]

        def hook(amount, code=0):
            call = {"tool_name": "mcp__shop__charge", "tool_input": {"amount": amount}, "tool_use_id": f"t{amount}"}
            event = json.dumps({"hook_event_name": "PreToolUse", "session_id": "s", **call})
            return run("sh", "-c", command, input=event, cwd="/", code=code).stdout

        answers.append(serving(team.second.read_bytes()))
        asked.clear()
        assert ("large-charges" in hook(500), "deny" in hook(50), asked) == (True, False, [])
        entry = cache / "pulled-v1" / digest(address.encode()).replace(":", "-")
        os.utime(entry, (0, 0))
        assert "large-charges" in hook(60)

        answers.append(serving(team.first.read_bytes()))
        entry.unlink()
        # The exit code on which Claude Code blocks the call.
        hook(5, code=2)


def test_checking_a_newer_revision_does_not_shut_out_the_running_one(team, address):
    push(team.second, address)
    onceguard("policy", "check", write("later.toml", b"version = 1\n"), "--guard", address, "--trust", team.pub)
    start(team.first, "--trust", team.pub)
