"""The gate around a Starlette app, under a real uvicorn."""

import asyncio
import base64
import hashlib
import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import requests
from gates import reached, serving
from onceguard import Guard
from onceguard.gate import KeyTable
from onceguard.gate.asgi import GateMiddleware
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route, WebSocketRoute
from websockets.sync.client import connect
from world import PATIENCE, states, until

BYTES = bytes(range(256))


class Shop:
    def __init__(self, ledger):
        self.ledger, self.orders = ledger, []
        self.started, self.may_end = threading.Event(), threading.Event()

    def app(self, gated=True, **options):
        names = ["orders", "slow", "large", "broken", "mailed", "ticks"]
        routes = [Route(f"/{name}", getattr(self, f"on_{name}"), methods=["GET", "POST"]) for name in names]
        app = Starlette(routes=[*routes, WebSocketRoute("/echo", self.echo)])
        app.add_exception_handler(Exception, lambda *_: Response("sorry", 500))
        if gated:
            app.add_middleware(GateMiddleware, ledger=self.ledger, **options)
        return app

    async def on_orders(self, request):
        self.orders.append(await request.body())
        response = JSONResponse(len(self.orders), 201, {"location": f"/orders/{len(self.orders)}", "note": "café"})
        response.set_cookie("a")
        response.set_cookie("b")
        return response

    async def on_slow(self, request):
        async def chunks():
            self.started.set()
            await reached(self.may_end)
            self.orders.append("slow")
            yield "made"

        # Starlette cancels a stream when it hears of a disconnect.
        return StreamingResponse(chunks())

    async def on_large(self, request):
        self.orders.append("large")
        return StreamingResponse(BYTES * 4 for _ in range(int(request.query_params["kib"])))

    async def on_broken(self, request):
        self.orders.append("broken")

        def chunks():
            yield "half"
            raise RuntimeError("the password hunter2 is wrong")

        return StreamingResponse(chunks()) if request.query_params else list(chunks())

    async def on_mailed(self, request):
        async def mail():
            await reached(self.may_end)
            self.orders.append("mail")

        self.orders.append("mailed")
        return Response("made", background=BackgroundTask(mail))

    async def on_ticks(self, request):
        async def chunks():
            yield "first\n"
            await reached(self.may_end)

        if request.method == "POST":
            await anext(request.stream())
            self.started.set()
        return StreamingResponse(chunks())

    async def echo(self, websocket):
        await websocket.accept()
        await websocket.send_text(await websocket.receive_text())

    def states(self):
        with Guard(ledger=self.ledger) as guard:
            return states(guard)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "gate.db")


def post(url, key="k1", headers=None, method="POST", **options):
    with requests.Session() as session:
        session.trust_env = False
        headers = {"Idempotency-Key": key, **(headers or {})}
        return session.request(method, url, headers=headers, timeout=PATIENCE, **options)


def begin(url, head):
    """A connection on which the start of a request has been sent."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE)
    connection.sendall(head.replace("\n", " HTTP/1.1\nHost: shop\n", 1).replace("\n", "\r\n").encode())
    return connection


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def test_with_no_gate_a_retry_is_a_second_order(shop):
    with serving(shop.app(gated=False)) as url:
        assert [post(f"{url}/orders", data="tea").json() for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_repeat_gets_the_first_response_from_any_worker(shop, kind, request):
    if kind == "postgres":
        shop.ledger = request.getfixturevalue("postgres")
    with serving(shop.app()) as url, serving(shop.app()) as other:
        first, again = post(f"{url}/orders?a=1", data=BYTES), post(f"{other}/orders?a=1", '"k1"', data=BYTES)
        assert post(f"{url}/orders?a=2", data=BYTES).status_code == 422
        assert post(f"{url}/orders?a=1", data="jam").status_code == 422
        assert shop.orders == [BYTES]
        assert [post(f"{url}/orders?a=1", key, data=BYTES).json() for key in ("k2", None, None)] == [2, 3, 4]
    assert again.headers.pop("idempotent-replayed") == "true"
    del first.headers["date"], again.headers["date"]
    assert (again.status_code, again.content, again.headers) == (201, first.content, first.headers)
    assert again.raw.headers.getlist("set-cookie") == first.raw.headers.getlist("set-cookie")


def test_a_request_is_stored_as_the_command_stores_it(shop):
    with serving(shop.app()) as url:
        form = {"Content-Type": "Multipart/form-data; Boundary=x"}
        post(f"{url}/a%20b?a=%20", "clé".encode(), form, data="--x\r\nx\r\n--x--")
    (write,) = Guard(ledger=shop.ledger).review("list")["writes"]
    digest = hashlib.sha256(b"a=%20\n--\r\nx\r\n----").hexdigest()
    assert json.loads(write["target"]) == {"path": "/a%20b", "digest": digest}
    assert (write["server"], write["scope"]) == ("gate", "key:clé")


def test_a_form_is_the_same_under_a_new_boundary(shop):
    with serving(shop.app()) as url:
        uploads = [post(f"{url}/orders", files={"file": data}) for data in (b"one", b"one", b"two")]
    assert [upload.status_code for upload in uploads] == [201, 201, 422]
    assert len(shop.orders) == 1


def test_a_lookup_tells_of_a_key_and_can_fence_it_also_under_a_mount(shop):
    with serving(Starlette(routes=[Mount("/api", shop.app())])) as url:
        lookup, orders = f"{url}/api/.well-known/onceguard/key", f"{url}/api/orders"
        post(orders)
        assert [post(lookup, key, method="GET").json()["state"] for key in ("k1", "k2")] == ["applied", "absent"]
        assert post(lookup, "k2").json()["state"] == "fenced"
        assert post(orders, "k2").status_code == 410
        assert post(orders, "k3", {"Repeatability-First-Sent": "Mon, 01 Jan 2001 00:00:00 GMT"}).status_code == 412
    assert len(shop.orders) == 1


def test_a_key_may_be_required_of_writes(shop):
    with serving(shop.app(require_key=True)) as url:
        assert [post(f"{url}/orders", key).status_code for key in (None, "", "k" * 256)] == [400] * 3
        assert shop.orders == []
        assert post(f"{url}/orders", None, method="GET").status_code == 201


def noticing_disconnects(app, has_left):
    """Cancels the request when its caller goes, as some servers do."""

    async def outer(scope, receive, send):
        if scope["type"] != "http" or (b"x-leaves", b"yes") not in scope["headers"]:
            return await app(scope, receive, send)
        messages = asyncio.Queue()
        handling = asyncio.create_task(app(scope, messages.get, send))
        while (message := await receive())["type"] != "http.disconnect":
            messages.put_nowait(message)
        messages.put_nowait(message)
        if scope["query_string"] == b"cancel":
            handling.cancel()
        has_left.set()
        return await asyncio.wait([handling])

    return outer


@pytest.mark.parametrize("query", ["", "cancel"])
def test_a_write_is_heard_out_after_its_caller_hangs_up(shop, query):
    has_left, app = threading.Event(), shop.app()
    app.add_middleware(BaseHTTPMiddleware, dispatch=lambda request, call_next: call_next(request))
    with serving(noticing_disconnects(app, has_left)) as url:
        with begin(url, f"POST /slow?{query}\nIdempotency-Key: k1\nX-Leaves: yes\n\n"):
            until(shop.started.is_set)
        until(has_left.is_set)
        assert post(f"{url}/slow?{query}").status_code == 409
        shop.may_end.set()
        until(lambda: shop.states() == ["applied"])
        assert post(f"{url}/slow?{query}").text == "made"
    assert shop.orders == ["slow"]


def test_half_a_request_is_not_run_and_leaves_its_key_free(shop):
    has_left = threading.Event()
    with serving(noticing_disconnects(shop.app(), has_left)) as url:
        begin(url, "POST /orders\nIdempotency-Key: k1\nX-Leaves: yes\nContent-Length: 3\n\nt").close()
        until(has_left.is_set)
        assert post(f"{url}/orders", data="tea").status_code == 201
    assert shop.orders == [b"tea"]


def test_copies_that_arrive_together_make_one_order(shop):
    with serving(shop.app()) as url, ThreadPoolExecutor(16) as pool:
        statuses = set(pool.map(lambda _: post(f"{url}/orders").status_code, range(32)))
    assert {201} <= statuses <= {201, 409}
    assert len(shop.orders) == 1


def test_a_write_goes_on_after_the_timeout_and_is_recorded(shop):
    with serving(shop.app(timeout="1s")) as url:
        assert post(f"{url}/slow").headers["onceguard-state"] in ("running", "unknown")
        shop.may_end.set()
        until(lambda: shop.states() == ["applied"])
        assert post(f"{url}/slow").text == "made"


def test_reads_requests_with_no_key_and_websockets_stream_through(shop):
    with serving(shop.app(max_body_bytes=1)) as url:
        with begin(url, "GET /ticks\nIdempotency-Key: k1\n\n") as connection:
            assert response_on(connection).readline() == b"first\n"
        with begin(url, "POST /ticks\nContent-Length: 100\n\nonly the start") as connection:
            assert response_on(connection).readline() == b"first\n"
        with connect(f"ws{url.removeprefix('http')}/echo", proxy=None) as websocket:
            websocket.send("hello")
            assert websocket.recv(PATIENCE) == "hello"
        shop.may_end.set()
    assert shop.states() == []


@pytest.mark.parametrize("rest", ["Content-Length: 11\n\n", "Transfer-Encoding: chunked\n\nb\nhello world\n"])
def test_a_body_past_the_limit_is_refused_before_it_ends(shop, rest):
    with serving(shop.app(max_body_bytes=10)) as url:
        with begin(url, f"POST /orders\nIdempotency-Key: k1\n{rest}") as connection:
            response = response_on(connection)
            assert (response.status, "10 bytes at most" in json.load(response)["detail"]) == (413, True)
        assert post(f"{url}/orders", data="0123456789").status_code == 201
    assert shop.orders == [b"0123456789"]


# The second fits as bytes, but not in Base64.
@pytest.mark.parametrize(("kib", "is_kept"), [(2, True), (15, False), (17, False), (500, False)])
def test_a_response_past_the_stored_limit_reaches_its_first_caller_whole(shop, kib, is_kept):
    with serving(shop.app(max_result_bytes=16 << 10)) as url:
        first, again = (post(f"{url}/large?kib={kib}") for _ in range(2))
    assert first.content == BYTES * 4 * kib
    assert again.content == first.content if is_kept else again.json()["state"] == "applied"
    assert shop.orders == ["large"]


@pytest.mark.parametrize("is_outermost", [False, True])
@pytest.mark.parametrize("query", ["", "?midway"])
def test_an_exception_is_a_500_that_leaves_the_write_unknown(shop, caplog, query, is_outermost):
    app = GateMiddleware(shop.app(gated=False), ledger=shop.ledger) if is_outermost else shop.app()
    with serving(app) as url:
        first, again = (post(f"{url}/broken{query}") for _ in range(2))
    assert (first.status_code, again.status_code, again.headers["idempotent-replayed"]) == (500, 500, "true")
    assert first.text == ("Internal Server Error" if query and is_outermost else "sorry")
    assert (shop.orders, shop.states()) == (["broken"], ["unknown"])
    assert "hunter2" in caplog.text
    assert "hunter2" not in again.text


def test_a_background_task_does_not_hold_the_record_back(shop):
    with serving(shop.app()) as url:
        assert [post(f"{url}/mailed").text for _ in range(2)] == ["made", "made"]
        assert shop.orders == ["mailed"]
        shop.may_end.set()
        until(lambda: shop.orders == ["mailed", "mail"])


def jwt(subject, serial):
    claims = base64.urlsafe_b64encode(json.dumps({"sub": subject, "jti": serial}).encode()).decode().rstrip("=")
    return {"Authorization": f"Bearer e30.{claims}.signature"}


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ({"X-Api-Key": "secret-1"}, {"X-Api-Key": "secret-2"}, 201),
        ({"Authorization": "a.b.c"}, {"Authorization": "a.W10.c"}, 201),
        (jwt("ann", 1), jwt("bob", 1), 201),
        (jwt("ann", 1), jwt("ann", 2), 403),
        ({"Cookie": "id=secret-1"}, {"Cookie": "id=secret-1; theme=dark"}, 403),
    ],
)
def test_other_credentials_never_get_a_response_and_a_kin_never_repeats_a_write(shop, first, second, status):
    with serving(shop.app()) as url:
        assert [post(f"{url}/orders", headers=first).json() for _ in range(2)] == [1, 1]
        assert post(f"{url}/orders", headers=second).status_code == status
    assert len(shop.orders) == (2 if status == 201 else 1)
    assert not any(b"secret-" in file.read_bytes() for file in shop.ledger.parent.iterdir())


def test_the_program_may_name_the_caller(shop):
    async def caller(scope):
        return {b"ann": 1, b"bob": 2, b"eve": object()}[dict(scope["headers"])[b"user"]]

    with serving(shop.app(caller=caller)) as url:
        users = [{"User": user, "Cookie": f"visit={at}"} for at, user in enumerate(["ann", "ann", "bob", "eve"])]
        assert [post(f"{url}/orders", headers=headers).text for headers in users] == ["1", "1", "2", "sorry"]
        assert post(f"{url}/orders", None).text == "3"


def test_with_a_broken_ledger_no_keyed_write_runs_and_all_else_does(shop):
    gate = GateMiddleware(shop.app(gated=False), ledger=shop.ledger)
    gate._gate.close()
    with serving(gate) as url:
        assert [post(f"{url}/orders", key).status_code for key in ("k1", None)] == [503, 201]
    assert len(shop.orders) == 1


def test_a_recorded_route_needs_its_method():
    with pytest.raises(ValueError, match="a method and a path"):
        GateMiddleware(None, ledger=":memory:", keys=KeyTable("shop.db"), recorded=["/orders"])
