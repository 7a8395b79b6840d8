"""Signing in to a hosted server. The browser only notes its link, which the test then follows as a person would."""

import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlsplit

import pytest
from conftest import PATIENCE_S, wait_until
from hosted_server import ISSUER_DOCUMENT, RESOURCE_DOCUMENT, Hosted
from mcp.shared.auth import OAuthClientInformationFull
from starlette.responses import JSONResponse, RedirectResponse, Response
from test_commands import POLICY, order

SECRET = "s3cret+of:the/client"


class Run:
    """One onceguard process, and the MCP client of a proxy."""

    def __init__(self, command, log):
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=file, text=True, cwd=log.parent
            )

    def send(self, method, params, **identity):
        print(json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **identity}), file=self.process.stdin)
        self.process.stdin.flush()
        return self

    def reply(self):
        return json.loads(self.process.stdout.readline())

    def greet(self):
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        return self.send("initialize", hello, id=0)

    def ready(self):
        assert "result" in (reply := self.reply()), reply
        self.send("notifications/initialized", {})
        assert "result" in self.send("tools/list", {}, id=1).reply()
        return self

    def call(self, tool, item):
        """Whether it worked, and all that came back."""
        reply = self.send("tools/call", {"name": tool, "arguments": {"item": item}}, id=time.monotonic_ns()).reply()
        return "result" in reply and not reply["result"].get("isError"), json.dumps(reply)

    def says(self, words):
        wait_until(lambda: words in self.log.read_text())

    def ends(self, code):
        said = self.process.communicate(timeout=PATIENCE_S)[0] + self.log.read_text()
        assert self.process.returncode == code, said
        return said


class User:
    def __init__(self, site, shop):
        self.site, self.shop, self.runs, self.followed = site, shop, [], 0

    def run(self, *command):
        self.runs.append(Run(command, self.site.folder / f"run-{len(self.runs)}"))
        return self.runs[-1]

    def command(self, *words, url=None):
        return self.run(os.environ["ONCEGUARD"], *map(str, words), "--url", url or self.shop.url)

    def proxy(self, *flags):
        quiet = ["--no-learn", "--no-background", "--log-level", "debug"]
        return self.run(*self.site.proxy("--url", self.shop.url, *quiet, *flags))

    def links(self):
        return self.site.links.read_text().splitlines()

    def next_link(self):
        self.followed += 1
        return wait_until(lambda: self.links()[self.followed - 1 :])[0]

    def consent(self):
        link = self.next_link()
        assert visit(link) == (200, "onceguard is signed in. You can close this page.")
        return query_of(link)

    def log_in(self, *flags):
        login = self.command("login", *flags)
        asked = self.consent()
        login.ends(0)
        return asked

    def files(self):
        return list((self.site.folder / "state" / "sign-ins").glob("*.json"))

    def age_the_token(self):
        (file,) = self.files()
        record = json.loads(file.read_text())
        record["tokens"]["renew_at"] = 0
        file.with_suffix(".new").write_text(json.dumps(record))
        file.with_suffix(".new").replace(file)


def visit(url):
    try:
        page = urllib.request.urlopen(url, timeout=PATIENCE_S)
    except urllib.error.HTTPError as error:
        page = error
    with page:
        return page.status, page.read().decode()


def query_of(link):
    return dict(parse_qsl(urlsplit(link).query))


def document(shop, path, **changes):
    """The SDK's own, with changes."""
    shop.pages.pop(path, None)
    members = json.loads(visit(shop.origin + path)[1]) | changes
    return JSONResponse({name: value for name, value in members.items() if value is not None})


@pytest.fixture
def shop():
    shop = Hosted()
    yield shop
    shop.stop()


@pytest.fixture
def user(site, shop):
    site.policy.write_text(POLICY)
    user = User(site, shop)
    yield user
    for run in user.runs:
        run.process.kill()
        run.process.wait()
        print(run.log.read_text())
    for file in [*(run.log for run in user.runs), *site.folder.glob("ledger.db*")]:
        assert not [secret for secret in [SECRET, *shop.accounts.issued] if secret.encode() in file.read_bytes()], file


def test_proxies_with_no_flag_open_one_page_and_keep_the_tokens_for_their_owner(user, shop):
    proxies = [user.proxy().greet(), user.proxy().greet()]
    wait_until(lambda: sum(path == ISSUER_DOCUMENT for path, _, _ in shop.requests) == 2)
    asked = user.consent()
    assert (asked["resource"], asked["scope"], asked["code_challenge_method"]) == (shop.url, "shop", "S256")
    for proxy, item in zip(proxies, ["lamp", "desk"], strict=True):
        assert proxy.ready().call("order", item)[0]
    assert (shop.orders, len(user.links())) == (["lamp", "desk"], 1)
    assert user.links()[0] in "".join(proxy.log.read_text() for proxy in proxies)
    assert [form["resource"] for form in shop.forms("authorization_code")] == [shop.url]
    (wish,) = [json.loads(body) for path, _, body in shop.requests if path == "/register"]
    assert (wish["application_type"], wish["token_endpoint_auth_method"]) == ("native", "none")
    assert {path for path, headers, _ in shop.requests if "authorization" in headers} == {"/mcp"}
    (file,) = user.files()
    record = json.loads(file.read_text())
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777, record["version"]) == (0o600, 0o700, 1)
    assert 3000 < record["tokens"]["renew_at"] / 1000 - time.time() < 3600 - 59

    assert "forgot" in user.command("logout").ends(0)
    assert not proxies[0].call("order", "pen")[0]
    assert (user.files(), shop.orders) == ([], ["lamp", "desk"])
    assert "no sign-in" in user.command("logout").ends(0)


def test_proxies_share_one_refresh_and_a_retry_after_it_is_still_a_retry(user, shop):
    user.log_in()
    proxies = [user.proxy().greet().ready() for _ in range(3)]
    assert not proxies[0].call("order", "lost lamp")[0]
    for turn in 1, 2:
        shop.accounts.access.clear()
        user.age_the_token()
        with ThreadPoolExecutor() as pool:
            calls = [pool.submit(proxy.call, "order", f"pen {turn}{n}") for n, proxy in enumerate(proxies)]
        assert all(call.result()[0] for call in calls)
        assert [form["resource"] for form in shop.forms("refresh_token")] == [shop.url] * turn
    assert not proxies[1].call("order", "lost lamp")[0]
    shop.orders.append("done")
    assert "applied" in user.run(*user.site.command("reconcile", "--url", shop.url)).ends(0)
    assert (shop.sends("lost lamp"), shop.orders.count("lost lamp"), len(shop.orders)) == (1, 1, 8)
    assert len(user.links()) == 1


def test_a_write_that_meets_a_401_is_left_to_the_guard_and_a_listing_goes_again(user, shop):
    user.log_in()
    proxy = user.proxy().greet().ready()
    shop.accounts.access.clear()
    has_worked, said = proxy.call("order", "lamp")
    assert not has_worked and "HTTP 401" in said and "signing in anew" in said, said
    wait_until(lambda: shop.accounts.access)
    assert [write["state"] for write in user.site.writes()] == ["not-applied"]
    assert (shop.sends("lamp"), shop.orders) == (1, [])
    assert proxy.call("order", "lamp")[0]

    shop.accounts.access.clear()
    assert "result" in proxy.send("tools/list", {}, id=2).reply()
    assert (shop.orders, len(shop.forms("refresh_token")), len(user.links())) == (["lamp"], 2, 1)


def test_only_a_refused_refresh_brings_the_browser_back_and_only_for_the_same_account(user, shop):
    user.log_in()
    proxy = user.proxy().greet().ready()
    assert not proxy.call("order", "lost lamp")[0]
    shop.accounts.access.clear()
    shop.pages["/token"] = JSONResponse({"error": "server_error"}, 503)
    assert "cannot renew the token" in proxy.send("ping", {}, id=2).reply()["error"]["message"]
    assert len(user.links()) == 1

    echo = f"{shop.accounts.issued[1]} is revoked"
    shop.pages["/token"] = JSONResponse({"error": "invalid_grant", "error_description": echo}, 400)
    explain = user.command("policy", "explain")
    explain.says("[hidden] is revoked")
    link = user.next_link()
    del shop.pages["/token"]
    shop.accounts.person = "bob"
    assert "another account" in visit(link)[1] and "another account" in explain.ends(3)

    shop.accounts.person = "ann"
    proxy.send("ping", {}, id=3)
    user.consent()
    assert "result" in proxy.reply()
    assert not proxy.call("order", "lost lamp")[0]
    assert (shop.orders, len(shop.accounts.clients)) == (["lost lamp"], 1)

    shop.accounts.person = "bob"
    user.log_in("--account", "bob")
    user.proxy("--account", "bob").greet().ready().call("order", "lost lamp")
    assert shop.orders == ["lost lamp"] * 2
    assert sorted(write["server"].endswith("-bob") for write in user.site.writes()) == [False, True]


def test_a_missing_scope_is_asked_for_once_and_beside_the_others(user, shop):
    user.log_in()
    proxy = user.proxy().greet().ready()
    assert "HTTP 403" in proxy.call("refund", "lamp")[1]
    asked = query_of(user.next_link())
    assert "access_denied" in visit(f"{asked['redirect_uri']}?state={asked['state']}&error=access_denied")[1]
    assert not proxy.call("refund", "lamp")[0]
    proxy.says("to no avail")
    assert len(user.links()) == 2

    proxy = user.proxy().greet().ready()
    assert not proxy.call("refund", "desk")[0]
    assert user.consent()["scope"] == "refunds shop"
    assert (shop.sends("desk"), shop.orders) == (1, [])
    assert proxy.call("refund", "desk")[0]
    assert shop.orders == ["refund desk"]


def test_a_server_that_takes_no_token_gets_one_refresh_and_one_page(user, shop):
    user.log_in()
    shop.pages["/mcp"] = Response(status_code=401)
    proxy = user.proxy().greet()
    user.consent()
    assert "HTTP 401" in proxy.reply()["error"]["message"]
    assert "onceguard login" in proxy.greet().reply()["error"]["message"]
    assert (len(shop.forms("refresh_token")), len(user.links())) == (1, 2)

    proxy = user.proxy().greet()
    user.next_link()
    del shop.pages["/mcp"]
    user.log_in("--oauth-scope", "refunds")
    assert proxy.ready().call("refund", "lamp")[0], "a login ends the wait for a page that nobody has seen"


def test_a_client_that_is_registered_already_stays_with_its_issuer(user, shop, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        redirect = f"http://localhost:{free.getsockname()[1]}/back"
    document_url = "https://client.invalid/onceguard.json"
    for name, secret, proof in [
        ("basic", SECRET, "client_secret_basic"),
        ("post", SECRET, "client_secret_post"),
        (document_url, None, "none"),
    ]:
        shop.accounts.clients[name] = OAuthClientInformationFull(
            client_id=name,
            client_secret=secret,
            token_endpoint_auth_method=proof,
            redirect_uris=[redirect],
            scope="shop",
        )
    client = ["--redirect-url", redirect, "--client-id"]
    assert user.log_in(*client, document_url)["client_id"] != document_url, "this issuer takes no such document"
    changes = {"registration_endpoint": None, "client_id_metadata_document_supported": True}
    shop.pages[ISSUER_DOCUMENT] = document(shop, ISSUER_DOCUMENT, **changes)
    assert "--client-id" in user.command("login").ends(3)
    assert user.log_in(*client, document_url)["client_id"] == document_url
    monkeypatch.setenv("SHOP_SECRET", SECRET)
    user.log_in(*client, "basic", "--client-secret-env", "SHOP_SECRET")
    changes["token_endpoint_auth_methods_supported"] = ["client_secret_post"]
    shop.pages[ISSUER_DOCUMENT] = document(shop, ISSUER_DOCUMENT, **changes)
    file = user.site.folder / "secret"
    file.write_text(f"{SECRET}\r\n", encoding="utf-16")
    user.log_in(*client, "post", "--client-secret-file", file)

    shop.accounts.access.clear()
    assert user.proxy().greet().ready().call("order", "lamp")[0], "a proxy refreshes as that client, with no flag"
    assert user.log_in()["client_id"] == "post"
    other = f"{shop.origin}/other"
    shop.pages[f"{ISSUER_DOCUMENT}/other"] = document(shop, ISSUER_DOCUMENT, issuer=other)
    shop.pages[RESOURCE_DOCUMENT] = document(shop, RESOURCE_DOCUMENT, authorization_servers=[other])
    assert "another authorisation server" in user.command("login").ends(3)
    for flag in "--client-secret-env", "--client-secret-file":
        assert f"bad `{flag}`" in user.command("login", "--client-id", "post", flag, SECRET).ends(2)


def test_metadata_is_found_wherever_the_specification_lets_it_be(user, shop):
    absent, tenant = Response("<p>no such page", 200), f"{shop.origin}/tenant"
    root = {"resource": shop.origin, "authorization_servers": [tenant], "scopes_supported": ["shop", "more"]}
    issuer = document(shop, ISSUER_DOCUMENT, issuer=tenant, scopes_supported=["offline_access"])
    bare = {"/mcp": Response(status_code=401), RESOURCE_DOCUMENT: absent}
    for path in "/.well-known/openid-configuration/tenant", "/tenant/.well-known/openid-configuration":
        shop.pages = bare | {RESOURCE_DOCUMENT.removesuffix("/mcp"): JSONResponse(root), path: issuer}
        asked = user.log_in()
        assert (asked["resource"], asked["scope"]) == (shop.origin, "more offline_access shop")
    shop.pages = bare
    asked = user.log_in()
    assert (asked["resource"], asked.get("scope")) == (shop.url, None), "a server of 2025-03-26 is its own issuer"
    challenge = f'Basic realm="a, b", bearer scope="shop read", resource_metadata="{shop.origin}/named"'
    named = JSONResponse(root | {"authorization_servers": [shop.origin]})
    shop.pages = bare | {"/mcp": Response(None, 401, {"www-authenticate": challenge}), "/named": named}
    assert user.log_in()["scope"] == "read shop"


def test_metadata_that_cannot_be_trusted_opens_no_browser(user, shop):
    for path, changes, cause in [
        (RESOURCE_DOCUMENT, {"resource": f"{shop.origin}/other"}, "another resource"),
        (RESOURCE_DOCUMENT, {"authorization_servers": []}, "names no authorisation server"),
        (ISSUER_DOCUMENT, {"issuer": f"{shop.origin}/other"}, "another issuer"),
        (ISSUER_DOCUMENT, {"code_challenge_methods_supported": None}, "PKCE"),
        (ISSUER_DOCUMENT, {"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        (ISSUER_DOCUMENT, {"authorization_endpoint": user.site.policy.as_uri()}, "no web address"),
        (ISSUER_DOCUMENT, {"token_endpoint": None}, "token_endpoint"),
        (ISSUER_DOCUMENT, {"padding": "x" * (2 << 20)}, "larger than the limit"),
    ]:
        shop.pages = {path: document(shop, path, **changes)}
        assert cause in user.command("login").ends(3)
    assert (user.links(), shop.accounts.clients) == ([], {})


def test_a_code_is_redeemed_only_with_its_state_and_issuer_and_never_at_a_redirect(user, shop):
    promise = document(shop, ISSUER_DOCUMENT, authorization_response_iss_parameter_supported=True)
    for pages, answer, cause in [
        ({}, f"code=c&iss={shop.origin}/", "does not name the authorisation server"),
        ({}, f"error=shown&iss={shop.origin}/other", "does not name the authorisation server"),
        ({ISSUER_DOCUMENT: promise}, "code=c", "does not name the authorisation server"),
        ({ISSUER_DOCUMENT: promise, "/token": RedirectResponse("/on")}, f"code=c&iss={shop.origin}", "HTTP 307"),
    ]:
        assert shop.forms("authorization_code") == []
        shop.pages, login = pages, user.command("login")
        asked = query_of(user.next_link())
        assert visit(f"{asked['redirect_uri']}?state=stray&code=c")[0] == 400
        assert cause in visit(f"{asked['redirect_uri']}?state={asked['state']}&{answer}")[1]
        assert cause in (said := login.ends(3)) and "shown" not in said
    assert "/on" not in [path for path, _, _ in shop.requests] and user.files() == []


def test_a_token_goes_nowhere_but_to_its_server_for_its_user(user, shop, monkeypatch):
    user.log_in()
    with pytest.raises(urllib.error.HTTPError) as refused:
        order(user.site.listen("--url", shop.url).url, "lamp")
    assert refused.value.code == 401 and RESOURCE_DOCUMENT in refused.value.headers["WWW-Authenticate"]
    assert "`--listen`" in user.proxy("--listen", "0", "--account", "ann").ends(2)
    monkeypatch.setenv("SHOP_AUTH", "Bearer mine")
    assert "HTTP 401" in user.command("policy", "explain", "--header-env", "Authorization=SHOP_AUTH").ends(3)
    shop.pages["/other"] = Response(status_code=404)
    user.command("policy", "explain", url=f"{shop.origin}/other").ends(3)

    (file,) = user.files()
    whole = file.read_text()
    for stored, cause in [
        (whole.replace(shop.url, f"{shop.origin}/other"), "for another server"),
        (whole.replace('"version": 1', '"version": 2'), "needs a newer onceguard"),
        (whole[:-9], "is damaged"),
    ]:
        file.write_text(stored)
        assert cause in user.command("policy", "explain").ends(3) and file.read_text() == stored
    assert {headers.get("authorization") for _, headers, _ in shop.requests} == {None, "Bearer mine"}
    assert (len(user.links()), shop.orders) == (1, [])
