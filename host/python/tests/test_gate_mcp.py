"""The gate in servers of the official SDK and of FastMCP, called over real HTTP by the SDK's client."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import anyio
import fastmcp
import mcp_types
import pytest
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier
from gates import call, connected, look_up, reached, serving, text_of
from mcp import Client, StdioServerParameters
from mcp.server import mcpserver
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError, UrlElicitationRequiredError
from onceguard import Guard, PolicyError
from onceguard.gate import KeyTable
from onceguard.gate.fastmcp import add_gate
from onceguard.gate.mcp import GateMiddleware
from world import PATIENCE, states, until

TEA = {"item": "tea", "idempotency_key": "k1"}
eras = pytest.mark.parametrize("mode", ["auto", "legacy"])


class Shop:
    def __init__(self, is_fastmcp, ledger):
        self.is_fastmcp, self.ledger = is_fastmcp, ledger
        self.orders = []
        self.started, self.may_end, self.was_cancelled = threading.Event(), threading.Event(), threading.Event()

    def server(self, gated=True, settings=None, **options):
        if self.is_fastmcp:
            server = fastmcp.FastMCP("shop", mask_error_details=True, **settings or {})
            if gated:
                add_gate(server, ledger=self.ledger, **options)
            self.add_tools(server, fastmcp.Context, fastmcp.exceptions.ToolError)
        else:
            server = mcpserver.MCPServer("shop", middleware=[GateMiddleware(ledger=self.ledger, **options)] * gated)
            self.add_tools(server, mcpserver.Context, mcpserver.exceptions.ToolError)
        return server

    def app(self, **options):
        server = self.server(**options)
        return server.http_app() if self.is_fastmcp else server.streamable_http_app()

    def add_tools(self, server, Context, ToolError):
        @server.tool()
        def create_order(item: str) -> int:
            self.orders.append(item)
            return len(self.orders)

        @server.tool(annotations=mcp_types.ToolAnnotations(read_only_hint=True))
        def list_orders() -> list[str]:
            return self.orders

        @server.tool()
        async def create_slowly(item: str, ctx: Context) -> int:
            self.started.set()
            try:
                await reached(self.may_end)
            except asyncio.CancelledError:
                self.was_cancelled.set()
                raise
            await ctx.report_progress(1, 2)
            self.orders.append(item)
            return len(self.orders)

        @server.tool()
        def create_badly(how: str) -> int:
            self.orders.append(how)
            raise {
                "declined": ToolError("Your card was declined"),
                "protocol": MCPError(-32602, "Invalid params: no such size", {"sizes": [1, 2]}),
                "crash": RuntimeError("the password hunter2 is wrong"),
            }[how]

        @server.tool()
        async def create_if_agreed(item: str, ctx: Context) -> str | mcp_types.InputRequiredResult:
            question = {"message": "Sure?", "requested_schema": {"type": "object", "properties": {}}}
            if ctx.request_context.protocol_version < "2026-07-28":
                await ctx.session.elicit_form(**question, related_request_id=ctx.request_id)
            elif not ctx.input_responses:
                request = mcp_types.ElicitRequest(params=mcp_types.ElicitRequestFormParams(**question))
                return mcp_types.InputRequiredResult(input_requests={"sure": request}, request_state="asked")
            self.orders.append(item)
            return "agreed"

    def states(self):
        with Guard(ledger=self.ledger) as guard:
            return states(guard)


@pytest.fixture(params=["sdk", "fastmcp"])
def shop(request, tmp_path):
    return Shop(request.param == "fastmcp", tmp_path / "gate.db")


def listed(url):
    async def run():
        async with connected(url) as client:
            pages = [await client.list_tools()]
            while pages[-1].next_cursor:
                pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
            return [tool for page in pages for tool in page.tools]

    return asyncio.run(run())


def test_with_no_gate_a_retry_is_a_second_order(shop):
    with serving(shop.app(gated=False)) as url:
        for _ in range(2):
            call(url, "create_order", {"item": "tea"}, {"onceguard/idempotency-key": "k1"})
    assert shop.orders == ["tea", "tea"]


@eras
def test_the_key_alone_says_which_write_a_call_is(shop, mode):
    with serving(shop.app()) as url:

        def order(args, meta=None):
            return text_of(call(url, "create_order", args, meta, mode=mode))

        assert [order(TEA), order(TEA), order({"item": "tea"}, {"onceguard/idempotency-key": "k1"})] == ["1"] * 3
        assert order({**TEA, "item": "jam"}).startswith("onceguard gate (conflict):")
        assert shop.orders == ["tea"]
        others = [{**TEA, "idempotency_key": "k2"}, {"item": "tea"}, {"item": "tea"}, {**TEA, "idempotency_key": None}]
        assert list(map(order, others)) == ["2", "3", "4", "5"]
        assert look_up(url, "k1") == {"key": "k1", "state": "applied", "result": {"result": 1}}
        assert look_up(url, "k9", fence=True)["state"] == "fenced"
        assert order({**TEA, "idempotency_key": "k9"}).startswith("onceguard gate (fenced):")
    with serving(shop.app()) as url:
        assert call(url, "create_order", TEA, mode=mode).structured_content == {"result": 1}
    assert len(shop.orders) == 5


def test_writes_are_listed_with_a_key_and_a_contract_and_reads_as_they_were(shop):
    with serving(shop.app(gated=False)) as plain, serving(shop.app(retention="2d")) as url:
        before = {tool.name: tool for tool in listed(plain)}
        listed(url)
        after = {tool.name: tool for tool in listed(url)}
        # A listing that changed the server's own schema would make the argument the tool's.
        assert text_of(call(url, "create_order", TEA)) == "1"
    assert list(after) == [*before, "onceguard_lookup"]
    assert after["list_orders"] == before["list_orders"]
    assert list(after["create_order"].input_schema["properties"]) == ["item", "idempotency_key"]
    contract = after["create_order"].meta.pop("onceguard/contract")
    assert contract["key"]["ttl"] == "172800s"
    assert after["create_order"].meta == (before["create_order"].meta or {})


def test_a_tool_on_a_later_page_or_a_mounted_server_is_gated(tmp_path):
    shop = Shop(True, tmp_path / "gate.db")
    server = shop.server(settings={"list_page_size": 2})
    server.mount(shop.server(gated=False), namespace="inner")
    with pytest.raises(ValueError, match="has a gate already"):
        add_gate(server, ledger=shop.ledger)
    with serving(server.http_app()) as url:
        assert [text_of(call(url, "inner_create_order", TEA)) for _ in range(2)] == ["1", "1"]
        assert [tool.name for tool in listed(url)].count("onceguard_lookup") == 1


async def abandon(url, shop, args, mode):
    async with connected(url, mode=mode) as client:
        calling = asyncio.create_task(client.call_tool("create_slowly", args, progress_callback=ignore))
        await reached(shop.started)
        calling.cancel()
        await asyncio.wait([calling])


async def ignore(*_):
    pass


@eras
def test_a_call_with_no_key_is_cancelled_as_ever_and_one_with_a_key_is_heard_out(shop, mode):
    cancelled = threading.Event()

    async def notice_cancellation(ctx, call_next):
        if (ctx.params or {}).get("name") != "create_slowly":
            return await call_next(ctx)

        async def watch():
            try:
                await anyio.sleep_forever()
            finally:
                cancelled.set()

        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            result = await call_next(ctx)
            group.cancel_scope.cancel()
        return result

    server = shop.server()
    (server._mcp_server if shop.is_fastmcp else server).middleware.insert(0, notice_cancellation)
    with serving(server.http_app() if shop.is_fastmcp else server.streamable_http_app()) as url:
        asyncio.run(abandon(url, shop, {"item": "jam"}, mode))
        until(lambda: shop.was_cancelled.is_set() and cancelled.is_set())
        for event in (shop.started, shop.was_cancelled, cancelled):
            event.clear()

        asyncio.run(abandon(url, shop, TEA, mode))
        until(cancelled.is_set)
        assert look_up(url, "k1")["state"] == "running"
        shop.may_end.set()
        until(lambda: shop.states() == ["applied"])
        assert text_of(call(url, "create_slowly", TEA, mode=mode)) == "1"
    assert shop.orders == ["tea"]


def test_a_server_on_stdio_finishes_a_write_before_it_exits(tmp_path):
    program = """if True:
        import anyio, asyncio
        from mcp.server.mcpserver import MCPServer
        from onceguard.gate.mcp import GateMiddleware

        input_ended = asyncio.Event()

        async def notice_the_end(ctx, call_next):
            async def watch():
                try:
                    await anyio.sleep_forever()
                finally:
                    input_ended.set()
            if ctx.method != "tools/call":
                return await call_next(ctx)
            async with anyio.create_task_group() as group:
                group.start_soon(watch)
                return await call_next(ctx)

        server = MCPServer("shop", middleware=[notice_the_end, GateMiddleware(ledger="gate.db")])

        @server.tool()
        async def create_order(item: str) -> None:
            open("started", "w").close()
            await input_ended.wait()
            await asyncio.sleep(0.2)
            open(item, "w").close()

        server.run()
    """
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "create_order", "arguments": TEA}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **pipes) as server:
        print(*(json.dumps({"jsonrpc": "2.0", **each}) for each in messages), sep="\n", file=server.stdin, flush=True)
        until((tmp_path / "started").exists)
        server.communicate(timeout=PATIENCE)
    assert (tmp_path / "tea").exists()
    assert states(Guard(ledger=tmp_path / "gate.db")) == ["applied"]


def test_copies_that_arrive_together_make_one_order(shop):
    async def run(url):
        async with connected(url) as client:
            calls = [asyncio.create_task(client.call_tool("create_slowly", TEA)) for _ in range(8)]
            await reached(shop.started)
            shop.may_end.set()
            return await asyncio.gather(*calls)

    policy = shop.ledger.with_name("policy.toml")
    policy.write_text('version = 1\ndefaults.max_wait = "50s"')
    with serving(shop.app(policy=policy)) as url:
        assert list(map(text_of, asyncio.run(run(url)))) == ["1"] * 8
    assert shop.orders == ["tea"]


def test_a_write_goes_on_after_the_timeout_and_is_recorded(shop):
    with serving(shop.app(timeout="1s")) as url:
        assert text_of(call(url, "create_slowly", TEA)).startswith("onceguard gate (")
        shop.may_end.set()
        until(lambda: shop.states() == ["applied"])
        assert text_of(call(url, "create_slowly", TEA)) == "1"


def seen(answer):
    return answer.error if isinstance(answer, MCPError) else (answer.is_error, answer.content)


@pytest.mark.parametrize("how", ["declined", "protocol", "crash"])
def test_an_error_reaches_its_caller_as_with_no_gate_and_a_repeat_learns_no_more(shop, how):
    with serving(shop.app(gated=False)) as plain, serving(shop.app()) as url:
        expected = seen(call(plain, "create_badly", {"how": how}))
        first, again = (call(url, "create_badly", {"how": how, "idempotency_key": "k1"}) for _ in range(2))
    assert seen(first) == expected
    # An error that is masked does not say whether the order was made.
    if how == "crash" or (how == "protocol" and shop.is_fastmcp):
        assert text_of(again).startswith("onceguard gate (unknown):")
    else:
        assert seen(again) == expected
    assert shop.orders == [how, how]
    assert not any(b"hunter2" in file.read_bytes() for file in shop.ledger.parent.iterdir())


@eras
def test_a_tool_that_asks_for_input_still_works(shop, mode):
    questions = []

    async def agree(context, params):
        questions.append(params.message)
        return mcp_types.ElicitResult(action="accept", content={})

    with serving(shop.app()) as url:
        for _ in range(2):
            assert text_of(call(url, "create_if_agreed", TEA, mode=mode, elicitation_callback=agree)) == "agreed"
    assert (questions, shop.orders) == (["Sure?"], ["tea"])


def low_level(tmp_path, on_call_tool, **options):
    async def on_list_tools(ctx, params):
        return mcp_types.ListToolsResult(tools=[mcp_types.Tool(name="create_order", input_schema={"type": "object"})])

    server = Server("shop", on_list_tools=on_list_tools, on_call_tool=on_call_tool)
    server.middleware.append(GateMiddleware(ledger=tmp_path / "gate.db", **options))
    return server.streamable_http_app()


def test_a_low_level_server_that_sends_its_user_to_a_page_takes_the_key_again(tmp_path):
    received = []

    async def on_call_tool(ctx, params):
        received.append(params.arguments)
        if len(received) == 1:
            page = mcp_types.ElicitRequestURLParams(message="Log in", url="http://127.0.0.1/", elicitation_id="e1")
            raise UrlElicitationRequiredError([page])
        return mcp_types.CallToolResult(content=[mcp_types.TextContent(type="text", text="made")])

    args = {"count": 2**70, "price": 0.1, "note": "ß\0'; --"}
    with serving(low_level(tmp_path, on_call_tool)) as url:
        first, *later = (call(url, "create_order", {**args, "idempotency_key": "k1"}, mode="legacy") for _ in range(3))
    assert (first.code, list(map(text_of, later))) == (mcp_types.URL_ELICITATION_REQUIRED, ["made", "made"])
    assert received == [args, args]


def test_a_read_back_of_the_policy_settles_an_error(shop):
    policy = shop.ledger.with_name("policy.toml")
    policy.write_text("""version = 1
        [[tool]]
        name = "create_badly"
        effect = "write"
        [tool.read_back]
        tool = "list_orders"
        args = "{}"
        matches = "(type(result.json) == list ? result.json : result.json.result).filter(order, order == args.how)"
        complete = "true"
        returns = "7"
    """)
    with serving(shop.app(policy=policy)) as url:
        call(url, "create_badly", {"how": "crash", "idempotency_key": "k1"})
        assert look_up(url, "k1")["state"] == "applied"


def test_the_limits_hold_only_for_a_call_with_a_key(shop):
    with serving(shop.app(max_message_bytes=10_000)) as url:
        large = {"item": "tea" * 10_000}
        assert text_of(call(url, "create_order", {**TEA, **large})).startswith("onceguard gate (refused):")
        assert text_of(call(url, "create_order", large)) == "1"


def test_a_key_may_be_required_of_writes(shop):
    with serving(shop.app(require_key=True)) as url:
        assert "it needs an `idempotency_key`" in text_of(call(url, "create_order", {"item": "tea"}))
        assert not call(url, "list_orders", {}).is_error
    assert shop.orders == []


def order_as(url, **headers):
    return text_of(call(url, "create_order", TEA, headers=headers))


def test_a_key_belongs_to_its_credentials_or_to_whom_the_program_names(shop):
    with serving(shop.app()) as url:
        assert [order_as(url, authorization=f"Bearer {name}-secret") for name in ("ann", "bob", "ann")] == list("121")
    with serving(shop.app(caller=lambda ctx: ctx.request.headers["team"])) as url:
        callers = [("a", "red"), ("b", "red"), ("a", "blue")]
        assert [order_as(url, authorization=token, team=team) for token, team in callers] == list("334")
    assert not any(b"-secret" in file.read_bytes() for file in shop.ledger.parent.iterdir())


def test_a_verified_user_keeps_a_key_across_tokens_but_the_users_of_one_client_share_none(tmp_path):
    shop = Shop(True, tmp_path / "gate.db")
    users = {"old": {"sub": "ann"}, "new": {"sub": "ann"}, "bob": {"sub": "bob"}, "one": {}, "two": {}}
    auth = StaticTokenVerifier({token: {"client_id": "app", **claims} for token, claims in users.items()})
    with serving(shop.app(settings={"auth": auth})) as url:
        *answers, last = (order_as(url, authorization=f"Bearer {token}") for token in users)
    assert answers == ["1", "1", "2", "3"]
    assert "was used with other credentials" in last


def test_with_a_broken_ledger_no_keyed_write_runs_and_all_else_does(tmp_path):
    shop = Shop(False, tmp_path / "gate.db")
    server = shop.server()
    server.middleware[-1]._gate.close()
    with serving(server.streamable_http_app()) as url:
        assert text_of(call(url, "create_order", TEA)).startswith("onceguard gate (unavailable):")
        assert text_of(call(url, "create_order", {"item": "jam"})) == "1"


def losing_the_first_answer(app):
    link = SimpleNamespace(has_lost=False)

    async def lossy(scope, receive, send):
        if link.has_lost or (b"mcp-name", b"create_order") not in scope.get("headers", ()):
            return await app(scope, receive, send)
        link.has_lost = True
        await app(scope, receive, ignore)
        await send({"type": "http.response.start", "status": 504, "headers": []})
        return await send({"type": "http.response.body"})

    return lossy, link


@pytest.mark.parametrize("gated", [False, True])
def test_the_proxy_with_no_policy_recovers_a_lost_answer_only_from_a_gated_server(shop, gated):
    program, *start = [os.environ["ONCEGUARD"]] if "ONCEGUARD" in os.environ else [sys.executable, "-m", "onceguard"]

    async def run(url):
        args = [*start, "proxy", "--ledger", str(shop.ledger.with_name("client.db")), "--url", f"{url}/mcp"]
        async with Client(StdioServerParameters(command=program, args=args, env=dict(os.environ))) as client:
            await client.list_tools()
            return await asyncio.gather(client.call_tool("create_order", {"item": "tea"}), return_exceptions=True)

    app, link = losing_the_first_answer(shop.app(gated=gated))
    with serving(app) as url:
        (result,) = asyncio.run(run(url))
    assert link.has_lost
    if gated:
        assert (result.is_error, result.structured_content) == (False, {"result": 1})
    else:
        assert "look for this write" in result.message
    assert shop.orders == ["tea"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"retension": "1d"}, TypeError, "no option `retension`"),
        ({"retention": "soon"}, PolicyError, "`soon` is not a duration"),
        ({"recorded": ["create_order"]}, ValueError, "go together"),
        ({"keys": KeyTable("shop.db")}, ValueError, "go together"),
        ({"keys": KeyTable("shop.db"), "recorded": "create_order"}, TypeError, "a list of names"),
    ],
)
def test_a_wrong_option_is_named(options, error, words):
    with pytest.raises(error, match=words):
        GateMiddleware(ledger=":memory:", **options)


@pytest.mark.parametrize(
    ("module", "absent"), [("asgi", "mcp anyio starlette fastmcp psycopg"), ("mcp", "fastmcp psycopg")]
)
def test_one_gate_needs_no_package_of_anothers(module, absent):
    program = f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); import onceguard.gate.{module}"
    subprocess.run([sys.executable, "-c", program], check=True)
