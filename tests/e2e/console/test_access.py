"""Who gets in, and what is kept out."""

import socket
from pathlib import Path

import pytest
from world import ANSWER_LOST

FIXTURES = Path(__file__).parents[2] / "contract/fixtures/0.1.0"
TOKEN, OTHER = "a" * 20, "b" * 40
READS = ["status", "writes", "writes/ID", "find?key=k", "certificate?scope=job", "overview", "halts"]
ACTIONS = [f"writes/ID/{it}" for it in ["resolve", "drop", "approve", "reject", "reveal"]] + ["hear", "halt", "lift"]


def test_every_route_needs_a_token_and_every_action_one_that_may_decide(desk, agent, console):
    agent.call("send", {"to": "ada"}, ANSWER_LOST)
    [write] = console.inbox(1)
    for method, routes in ("GET", READS), ("POST", ACTIONS):
        for path in (f"/api/{route}".replace("ID", write["id"]) for route in routes):
            body = {} if method == "POST" else None
            for token in None, console.token[:-1], console.token + "0":
                answer = console.request(method, path, body, token)
                assert (answer.error, answer.headers["www-authenticate"]) == ((401, "unauthorized"), "Bearer"), path
            as_reader = console.request(method, path, body, console.read_token)
            assert as_reader.error == (403, "read-only") if method == "POST" else as_reader.status in (200, 404), path
    assert console.request("GET", f"/api/writes?token={console.token}", token=None).status == 401
    assert console.request("GET", "/api/status", token=None, headers={"x-forwarded-user": "bo"}).status == 401
    assert desk.log("resolve", "halt", "lift", "reveal") == []


def test_other_sites_are_kept_out(desk, agent):
    console = desk.console("--public-url", "https://ops.example/guard")
    assert "https://ops.example/guard/#token=" in console.output
    here = f"127.0.0.1:{console.port}"
    for host, origin, status in [
        (here, None, 200),
        (here, f"http://{here}", 200),
        (f"localhost:{console.port}", f"http://localhost:{console.port}", 200),
        ("ops.example", "https://ops.example", 200),
        (here, "https://ops.example", 200),
        ("ops.example", "http://ops.example", 403),
        ("rebound.example", None, 403),
        ("rebound.example", "http://rebound.example", 403),
        ("rebound.example@127.0.0.1", None, 403),
        (here, "https://other.example", 403),
        (here, "http://127.0.0.1:1", 403),
        (here, "null", 403),
    ]:
        headers = {"host": host} | ({"origin": origin} if origin else {})
        assert console.request("POST", "/api/lift", {}, headers=headers).status == status, (host, origin)
        assert console.request("GET", "/", headers=headers).status == status, (host, origin)
    assert len(desk.log("lift")) == 5
    assert console.request("POST", "/api/halt", {}, headers={"content-type": "text/plain"}).status == 415
    assert agent.call("send", {"to": "ada"})


def test_every_answer_has_the_content_policy_and_none_is_shared(console):
    for path in "/", "/script/main.js", "/api/writes", "/api/none", "/../Cargo.toml":
        headers = console.request("GET", path).headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert (headers["cache-control"], headers["x-content-type-options"]) == ("no-store", "nosniff")
        assert "access-control-allow-origin" not in headers
    assert console.request("GET", "/../Cargo.toml").error == (404, "no-route")


def raw_status(console, head, body=b""):
    with socket.create_connection(("127.0.0.1", console.port)) as line:
        line.sendall("\r\n".join([*head, "host: localhost", "content-type: application/json", "", ""]).encode() + body)
        return int(line.recv(12).split()[1])


def test_a_large_body_is_refused_before_it_has_ended(console):
    head = ["POST /api/hear HTTP/1.1", f"authorization: Bearer {console.token}"]
    assert raw_status(console, [*head, f"content-length: {10**12}"]) == 413
    assert raw_status(console, [*head, "transfer-encoding: chunked"], b"ffffff\r\n" + b" " * (2**21 + 1)) == 413


def test_fixed_tokens_are_not_printed_and_name_their_users(desk, agent):
    tokens = desk.folder / "tokens"
    tokens.write_text(f"# The night shift\r\n\r\ndecide {OTHER} Bo Lind\r  read\t{'c' * 20}  wall\r\n", "utf-8-sig")
    console = desk.console("--tokens", tokens, "--log-level", "debug", ONCEGUARD_CONSOLE_TOKEN=TOKEN + "\n")
    statuses = [console.request("POST", "/api/lift", {}, token).status for token in (TOKEN, OTHER, "c" * 20)]
    assert statuses == [200, 200, 403]
    assert console.request("POST", "/api/lift", {"by": "ann"}, OTHER).error == (400, "invalid")
    assert [line["actor"] for line in desk.log("lift")] == ["ann", "Bo Lind"]
    console.stop()
    assert console.output == f"The console listens at {console.url}\n"


def test_behind_a_gateway_the_header_names_the_user(desk, agent):
    console = desk.console("--user-header", "X-Forwarded-User", "--decider", "zoë")
    assert "#token" not in console.output

    def lift(name):
        return console.request("POST", "/api/lift", {}, "the-gateways-own", {"x-forwarded-user": name.encode()}).status

    assert [lift(name) for name in ("zoë", "bo", "", "x" * 201)] == [200, 403, 401, 401]
    assert raw_status(console, ["GET /api/status HTTP/1.1", "x-forwarded-user: zoë", "x-forwarded-user: bo"]) == 401
    assert [line["actor"] for line in desk.log("lift")] == ["zoë"]


@pytest.mark.parametrize(
    ("flags", "env", "code", "cause"),
    [
        ([], {"ONCEGUARD_CONSOLE_TOKEN": "hunter2"}, 2, "at least 20 characters"),
        (["--tokens", "TOKENS"], {}, 2, "line 2: it is not `read` or `decide`"),
        (["--notify", "hooks.example/hunter2"], {}, 2, "starts with `https://`"),
        (["--notify", "http://127.0.0.1/hunter2"], {}, 2, "needs a secret"),
        (["--notify", "http://127.0.0.1/"], {"ONCEGUARD_NOTIFY_SECRET": "hunter2!"}, 2, "base64"),
        (["--decider", "bo"], {}, 2, "--user-header"),
        ([], {}, 3, "there is no ledger"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_is_quoted(desk, flags, env, code, cause):
    (tokens := desk.folder / "tokens").write_text(f"read {TOKEN} bo\nhunter2hunter2hunter2 decide al\n")
    ran = desk.run("console", "--listen", "0", *[tokens if flag == "TOKENS" else flag for flag in flags], **env)
    assert (ran.returncode, ran.stdout) == (code, "")
    assert cause in ran.stderr and "hunter2" not in ran.stderr


def test_a_guard_sealed_by_the_first_release_is_named_as_too_old(desk, agent):
    ran = desk.run("console", "--listen", "0", "--guard", FIXTURES / "sealed.wasm")
    assert ran.returncode == 3 and "older than the console" in ran.stderr


def test_only_the_files_that_the_page_names_by_their_edition_may_be_kept(console):
    script = console.request("GET", "/").text.split('<script type="module" src="')[1].split('"')[0]
    edition = script.split("/")[0]
    assert "immutable" in console.request("GET", f"/{script}").headers["cache-control"]
    for path in f"/{edition}/", f"/{edition}/api/writes", "/another/script/main.js":
        answer = console.request("GET", path)
        assert (answer.status, answer.headers["cache-control"]) == (404, "no-store")
