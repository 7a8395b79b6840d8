"""`onceguard.wire` under real clients. Effects are counted at the service."""

import asyncio
import contextlib
import io
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import httpcore
import httpcore2
import httpx
import pytest
import requests
import stripe
import urllib3
from http_service import (
    CLIENTS,
    Service,
    closed_port,
    twice,
    with_aiohttp,
    with_async_httpx,
    with_boto3,
    with_httpx,
    with_requests,
    with_slack,
    with_stripe,
    with_urllib,
    with_urllib3_retry,
)
from onceguard import OutcomeUnknownError, RetryStoppedError, current_key, wire
from opentelemetry.instrumentation.aiohttp_client import AioHttpClientInstrumentor
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.instrumentation.requests import RequestsInstrumentor
from opentelemetry.instrumentation.urllib import URLLibInstrumentor
from opentelemetry.instrumentation.urllib3 import URLLib3Instrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from world import DECLARED, PATIENCE, states

HEADER = DECLARED + 'key = { header = "Idempotency-Key", ttl = "24h" }\n'
STRIPE = 'use = ["stripe"]'

WRAPPED = [
    (urllib.request.AbstractHTTPHandler, "do_open"),
    (urllib3.HTTPConnectionPool, "_make_request"),
    (aiohttp.ClientSession, "_request"),
    *((aiohttp.StreamReader, name) for name in ("read", "readany", "readchunk", "readuntil")),
    *((module.ConnectionPool, "handle_request") for module in (httpcore, httpcore2)),
    *((module.AsyncConnectionPool, "handle_async_request") for module in (httpcore, httpcore2)),
]


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path):
    """Each test starts without `wire`, no client asks any other address, and none sleeps before a retry."""
    for owner, name in WRAPPED:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    monkeypatch.setattr(wire, "_installed", set())
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setattr(time, "sleep", lambda _: None)


@pytest.fixture
def service():
    with Service() as service:
        yield service
        service.shutdown()


def call(guard, work, scope="chat", name="charge"):
    with guard.scope(scope):
        return guard.tool(lambda: work(), name=name)()


def shows_the_duplicate_and_stops_it(guard, service, fault, work):
    service.reset(fault)
    call(guard, work, "without")
    assert (len(service.effects), guard.certify("without")["verdict"]) == (2, "complete")

    wire.install()
    service.reset(fault)
    for _ in ("the call", "its retry"):
        with pytest.raises(OutcomeUnknownError):
            call(guard, work)
    assert (len(service.effects), guard.certify("chat")["verdict"]) == (1, "unresolved")


@pytest.mark.parametrize(
    ("sdk", "fault"),
    [
        *((with_boto3, fault) for fault in ("drop", "cut", 500)),
        (with_slack, "drop"),
        *((with_urllib3_retry, fault) for fault in ("drop", "cut", 502)),
    ],
)
def test_a_clients_own_retry_is_stopped(guard_with, service, sdk, fault):
    shows_the_duplicate_and_stops_it(guard_with(DECLARED), service, fault, lambda: sdk(service.url))


@pytest.mark.parametrize("fault", ["drop", "cut", 502])
@pytest.mark.parametrize("post", CLIENTS)
def test_a_retry_around_a_client_is_stopped(guard_with, service, post, fault):
    shows_the_duplicate_and_stops_it(guard_with(DECLARED), service, fault, lambda: twice(post, service.url))


@pytest.mark.parametrize(
    "post",
    [
        lambda url: requests.post(url, files={"report": b"one"}),
        lambda url: requests.post(url, io.BytesIO(b"one")),
    ],
    ids=["a form with a new boundary", "a stream"],
)
def test_a_retry_is_known_whatever_its_body(guard_with, service, post):
    shows_the_duplicate_and_stops_it(guard_with(DECLARED), service, "drop", lambda: twice(post, service.url).ok)


@pytest.mark.parametrize("post", CLIENTS)
def test_a_write_is_in_doubt_until_its_redirect_is_followed(guard_with, service, post):
    wire.install()
    guard = guard_with(DECLARED)
    service.reset(303, 200, 303, 200)
    call(guard, lambda: [post(service.url), post(service.url)], "followed")
    assert (len(service.effects), states(guard)) == (2, ["applied"])

    service.reset(303, 502)
    with pytest.raises(OutcomeUnknownError):
        call(guard, lambda: twice(post, service.url))
    assert len(service.effects) == 1


@pytest.mark.parametrize("pieces", [aiter, aiohttp.StreamReader.iter_any, aiohttp.StreamReader.iter_chunks])
def test_a_body_that_is_read_in_pieces_is_heard_to_break_off(guard_with, service, pieces):
    async def post():
        async with aiohttp.ClientSession() as session, session.post(service.url) as response:
            return len([piece async for piece in pieces(response.content)])

    shows_the_duplicate_and_stops_it(guard_with(DECLARED), service, "cut", lambda: twice(lambda: asyncio.run(post())))


def test_a_body_that_the_tool_stops_reading_is_in_doubt_only_if_it_retries(guard_with, service):
    async def post():
        async with httpx.AsyncClient(verify=False) as client, client.stream("POST", service.url) as response:
            pieces = response.aiter_raw()
            await anext(pieces)
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(anext(pieces), 0.01)

    wire.install()
    guard = guard_with(DECLARED)
    service.reset("stall")
    call(guard, lambda: asyncio.run(post()), "once")
    assert states(guard) == ["applied"]

    service.reset("stall", "stall")
    with pytest.raises(OutcomeUnknownError):
        call(guard, lambda: [asyncio.run(post()), asyncio.run(post())])
    assert len(service.effects) == 1


def test_the_tool_is_told_why_and_the_url_is_kept_out_of_it(guard_with, service):
    wire.install()
    service.reset(502)
    with pytest.raises(OutcomeUnknownError) as unknown:
        call(guard_with(DECLARED), lambda: twice(with_httpx, f"{service.url}/secret"))
    assert isinstance(unknown.value.__cause__, RetryStoppedError)
    assert str(unknown.value.__cause__) == "a POST request got HTTP 502 and may have happened, so it was not sent again"


@pytest.mark.parametrize("policy", [DECLARED, HEADER])
@pytest.mark.parametrize("post", CLIENTS)
def test_requests_that_the_tool_means_all_go(guard_with, service, post, policy):
    wire.install()
    guard = guard_with(policy)
    call(guard, lambda: [post(service.url, body) for body in (b"one", b"one", b"two")])
    assert ([body for _, body in service.effects], states(guard)) == ([b"one", b"one", b"two"], ["applied"])

    def goes_on():
        with contextlib.suppress(Exception):
            post(service.url, b"one")
        post(service.url, b"two")

    service.reset("drop")
    call(guard, goes_on, "second")
    assert ([body for _, body in service.effects], guard.certify("second")["verdict"]) == (
        [b"one", b"two"],
        "unresolved",
    )


@pytest.mark.parametrize(
    ("policy", "fault", "work"),
    [
        (DECLARED, 429, with_urllib3_retry),
        (DECLARED, "drop", lambda url: twice(requests.put, url).ok),
        (DECLARED, "drop", lambda url: twice(requests.get, url).ok),
        (DECLARED.replace('"write"', '"idempotent"'), "drop", with_urllib3_retry),
    ],
    ids=["after a refusal", "of a PUT", "of a GET", "of an idempotent tool"],
)
def test_a_harmless_retry_goes(guard_with, service, policy, fault, work):
    wire.install()
    service.reset(fault)
    guard = guard_with(policy)
    call(guard, lambda: work(service.url))
    assert (len(service.headers), states(guard)) == (2, ["applied"])


def test_it_acts_only_while_a_guarded_write_runs(guard_with, service):
    wire.install()
    wire.install()
    guard, shadow = guard_with(HEADER), guard_with(HEADER, shadow=True)
    read = guard.tool(lambda: with_urllib3_retry(service.url), name="get_charge")
    for work in (
        lambda: with_urllib3_retry(service.url),
        read,
        lambda: call(shadow, lambda: with_urllib3_retry(service.url)),
    ):
        service.reset("drop")
        work()
        assert service.keys == [None, None]

    async def leaves_a_task():
        async def later():
            await ended.wait()
            await asyncio.to_thread(with_urllib3_retry, service.url)

        async def charge():
            tasks.append(asyncio.create_task(later()))

        ended, tasks = asyncio.Event(), []
        await guard.tool(charge)()
        ended.set()
        await tasks[0]

    service.reset("drop")
    asyncio.run(leaves_a_task())
    assert service.keys == [None, None]


@pytest.mark.parametrize("post", CLIENTS)
def test_the_key_goes_in_its_header_and_licenses_a_resend(guard_with, service, post):
    wire.install()
    service.reset("drop", "drop")
    guard = guard_with(HEADER)
    assert call(guard, lambda: twice(post, service.url))["ok"]
    [write] = guard.review("list")["writes"]
    assert (service.keys, len(service.effects), write["attempts"]) == ([write["key"]] * 3, 1, 2)


def test_async_writes_side_by_side_each_have_their_own_key(guard_with, service):
    wire.install()
    service.reset("drop", "drop", "drop")
    guard = guard_with(HEADER)

    async def main():
        async with httpx.AsyncClient(verify=False) as client:

            @guard.tool
            async def charge(customer):
                return (await client.post(service.url, content=customer)).json()

            await asyncio.gather(*map(charge, ["ann", "bob", "eve"]))

    asyncio.run(main())
    assert (sorted(body for _, body in service.effects), states(guard)) == ([b"ann", b"bob", b"eve"], ["applied"] * 3)


def test_the_key_follows_a_redirect_and_passes_a_request_that_only_the_resend_makes(guard_with, service):
    wire.install()
    service.reset(307, "drop")

    def charge():
        if service.effects:
            with_requests(f"{service.url}/token")
        return with_requests(service.url)

    service.faults += [200, 307]
    assert call(guard_with(HEADER), charge)["ok"]
    assert (len(service.headers), service.effects) == (5, [("/moved", b"one")])


def test_a_resend_that_gives_the_key_to_other_requests_is_not_certified(guard_with, service):
    def order():
        if not service.effects:
            with_requests(f"{service.url}/customers")
        return with_requests(f"{service.url}/orders")

    wire.install()
    service.reset("drop")
    service.lenient = True
    guard = guard_with(HEADER)
    with contextlib.suppress(OutcomeUnknownError):
        call(guard, order)
    assert (service.effects, len(service.keys), states(guard)) == ([("/customers", b"one")], 2, ["unknown"])


def test_a_request_that_never_left_has_no_claim_on_the_key(guard_with, service):
    wire.install()
    guard = guard_with(HEADER)
    with closed_port() as held, pytest.raises(requests.ConnectionError):
        call(guard, lambda: with_requests(f"http://127.0.0.1:{held.getsockname()[1]}"))
    call(guard, lambda: [with_requests(service.url, body) for body in (b"one", b"two")])
    assert (len(service.effects), guard.certify("chat")["verdict"]) == (2, "complete")


def test_a_key_on_a_request_that_succeeded_licenses_no_resend_of_a_write_that_was_not_seen(guard_with, service):
    def charge():
        with_requests(f"{service.url}/token")
        with ThreadPoolExecutor() as threads:
            return threads.submit(with_requests, service.url).result()

    wire.install()
    service.reset(200, "drop")
    with pytest.raises(OutcomeUnknownError):
        call(guard_with(HEADER), charge)
    assert len(service.effects) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_forks_of_a_tool_do_not_share_its_key(guard_with, service):
    def charge():
        for body in (b"one", b"two"):
            child = multiprocessing.get_context("fork").Process(target=with_urllib, args=[service.url, body])
            child.start()
            child.join(PATIENCE)

    wire.install()
    call(guard_with(HEADER), charge)
    assert [body for _, body in service.effects] == [b"one", b"two"]


def test_a_request_that_the_program_keeps_does_not_keep_the_key(guard_with, service):
    wire.install()
    guard, request = guard_with(HEADER), urllib.request.Request(service.url, b"one")
    for scope in ("first", "second"):
        call(guard, lambda: with_urllib(request), scope)
    assert len(service.effects) == 2


@pytest.mark.parametrize(
    "work",
    [with_boto3, lambda url: current_key() and with_requests(url)],
    ids=["the request is signed", "the tool reads the key and does not send it"],
)
def test_a_key_that_did_not_leave_licenses_no_resend(guard_with, service, work):
    wire.install()
    service.reset("drop")
    with pytest.raises(OutcomeUnknownError):
        call(guard_with(HEADER), lambda: work(service.url))
    assert service.keys == [None]


@pytest.mark.parametrize("is_installed", [False, True])
def test_stripe_is_sent_a_refund_again_only_under_one_key(guard_with, service, is_installed):
    if is_installed:
        wire.install()
    guard = guard_with(STRIPE)
    service.reset("drop")
    with pytest.raises(OutcomeUnknownError):
        call(guard, lambda: with_stripe(service.url), "unread", "stripe_refund")
    assert len(service.effects) == 1

    for scope, options in [("read", lambda: {"idempotency_key": current_key()}), ("its own", lambda: {"retries": 1})]:
        service.reset("drop")
        assert call(guard, lambda made=options: with_stripe(service.url, **made()), scope, "stripe_refund") == "re_1"
        assert (len(service.headers), len(service.effects), guard.certify(scope)["verdict"]) == (2, 1, "complete")


def test_a_retry_around_stripe_has_a_new_key_and_is_stopped(guard_with, service):
    shows_the_duplicate_and_stops_it(guard_with(DECLARED), service, "drop", lambda: twice(with_stripe, service.url))


def test_a_failure_that_is_swallowed_after_the_contracts_timeout_is_heard(guard_with, service):
    def swallows():
        with contextlib.suppress(Exception):
            with_requests(service.url)

    wire.install()
    guard, release = guard_with(DECLARED + 'timeout = "50ms"\nmax_wait = "1ms"'), threading.Event()
    service.reset(lambda: release.wait(PATIENCE))
    with pytest.raises(OutcomeUnknownError):
        call(guard, swallows)
    tools = [thread for thread in threading.enumerate() if thread.name == "onceguard charge"]
    release.set()
    assert tools
    for thread in tools:
        thread.join(PATIENCE)
    assert (len(service.effects), states(guard)) == (1, ["unknown"])


KILLED = """
import sys, urllib.request, onceguard, onceguard.wire
folder, url, way = sys.argv[1:]
if way == "wire":
    onceguard.wire.install()
guard = onceguard.Guard(f"{folder}/policy.toml", f"{folder}/ledger.db")

@guard.tool
def charge():
    headers = {"Idempotency-Key": onceguard.current_key()} if way == "read" else {}
    urllib.request.urlopen(urllib.request.Request(url, b"one", headers))

with guard.scope("chat"):
    charge()
"""


@pytest.mark.parametrize(("way", "state"), [("read", "applied"), ("wire", "applied"), ("unread", "unknown")])
def test_after_a_crash_only_a_key_that_was_taken_licenses_a_resend(guard_with, service, tmp_path, way, state):
    guard = guard_with(HEADER + 'max_wait = "1ms"')
    command = [sys.executable, "-c", KILLED, tmp_path, service.url, way]
    service.reset(lambda: first.kill())
    first = subprocess.Popen(command)
    assert first.wait(PATIENCE) < 0
    subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False)
    assert (len(service.effects), states(guard)) == (1, [state])


@pytest.mark.parametrize("post", [*CLIENTS, with_boto3, with_slack, with_stripe])
def test_a_refused_connection_lets_a_retry_go(guard_with, service, post):
    guard = guard_with(DECLARED)
    with closed_port() as held:
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(Exception, match=r"(?i)connect"):
            call(guard, lambda: post(url), "without")
        wire.install()
        with pytest.raises(Exception, match=r"(?i)connect"):
            call(guard, lambda: post(url))
    assert [guard.review("list", scope=scope)["writes"][0]["state"] for scope in ("without", "chat")] == [
        "unknown",
        "failed",
    ]
    call(guard, lambda: post(service.url))
    assert len(service.effects) == 1


@pytest.mark.parametrize("fault", ["drop", 502])
@pytest.mark.parametrize("post", CLIENTS)
def test_a_failure_that_the_tool_swallows_is_heard(guard_with, service, post, fault):
    def swallows():
        with contextlib.suppress(Exception):
            post(service.url)
        return "queued"

    guard = guard_with(DECLARED)
    service.reset(fault)
    assert (call(guard, swallows, "without"), guard.certify("without")["verdict"]) == ("queued", "complete")

    wire.install()
    service.reset(fault)
    assert (call(guard, swallows), guard.certify("chat")["verdict"]) == ("queued", "unresolved")
    with pytest.raises(OutcomeUnknownError):
        call(guard, swallows)
    assert len(service.effects) == 1


@pytest.mark.parametrize("wire_is_first", [False, True])
@pytest.mark.parametrize(
    ("instrumentor", "post"),
    [
        (URLLibInstrumentor, with_urllib),
        (URLLib3Instrumentor, with_requests),
        (RequestsInstrumentor, with_requests),
        (HTTPXClientInstrumentor, with_httpx),
        (HTTPXClientInstrumentor, with_async_httpx),
        (AioHttpClientInstrumentor, with_aiohttp),
    ],
)
def test_it_lives_beside_opentelemetry(guard_with, service, monkeypatch, instrumentor, post, wire_is_first):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    spans, provider, guard = InMemorySpanExporter(), TracerProvider(), guard_with(HEADER)
    provider.add_span_processor(SimpleSpanProcessor(spans))
    steps = [wire.install, lambda: instrumentor().instrument(tracer_provider=provider)]
    try:
        for step in steps if wire_is_first else reversed(steps):
            step()
        service.reset("drop")
        call(guard, lambda: twice(post, service.url), "traced")
        assert (len(service.effects), len(spans.get_finished_spans())) == (1, 2)
        assert all(headers["traceparent"] for headers in service.headers)
    finally:
        instrumentor().uninstrument()
    service.reset("drop")
    call(guard, lambda: twice(post, service.url), "untraced")
    assert (len(service.effects), len(spans.get_finished_spans())) == (1, 2)


def test_the_export_of_a_span_is_no_part_of_the_write(guard_with, service):
    def charge():
        requests.post(f"{service.url}/v1/traces", headers={"User-Agent": "OTel-OTLP-Exporter-Python/1.45.2"})
        with_requests(service.url)

    wire.install()
    service.reset(502)
    guard = guard_with(HEADER)
    call(guard, charge)
    [write] = guard.review("list")["writes"]
    assert (service.keys, write["state"]) == ([None, write["key"]], "applied")
