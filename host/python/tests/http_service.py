"""An HTTP service on loopback that misbehaves on cue, and the real clients that tests point at it."""

import asyncio
import json
import socket
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import boto3
import httpx
import httpx2
import requests
import slack_sdk
import stripe
import urllib3
from botocore.config import Config

ANSWER = json.dumps({"ok": True, "id": "re_1", "object": "refund", "MessageId": "m1"}).encode()


class Service(ThreadingHTTPServer):
    """`faults` has one for each request in turn. After "drop", "cut" or a 5xx the write has happened.

    It honours `Idempotency-Key`, and refuses a key that it has seen with another request, unless it is `lenient`.
    """

    lenient = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def reset(self, *faults):
        self.faults, self.effects, self.headers, self.known = list(faults), [], [], {}

    @property
    def keys(self):
        return [headers["Idempotency-Key"] for headers in self.headers]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service, key = self.server, self.headers["Idempotency-Key"]
        write = (self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)))
        service.headers.append(self.headers)
        fault = service.faults.pop(0) if service.faults else 200
        if self.path == "/token" or (self.command, self.path) == ("GET", "/moved") or fault in (307, 429):
            pass
        elif key not in service.known:
            service.effects.append(write)
            service.known |= {key: write} if key else {}
        elif service.known[key] != write and not service.lenient:
            fault = 422
        if callable(fault):
            fault()
        elif fault != "drop":
            is_short = fault in ("cut", "stall")
            self.send_response(200 if is_short else fault)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(ANSWER)))
            self.send_header("Location", "/moved")
            self.end_headers()
            self.wfile.write(ANSWER[:5] if is_short else ANSWER)
            if fault == "stall":
                self.rfile.read()

    do_PUT = do_GET = do_POST

    def log_message(self, *_):
        pass


def closed_port():
    """Gives a socket that holds a port and refuses every connection."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


def with_urllib(url, body=b"one"):
    with urllib.request.urlopen(url, body) as response:
        return json.loads(response.read())


def with_requests(url, body=b"one"):
    response = requests.post(url, body)
    response.raise_for_status()
    return response.json()


def with_httpx(url, body=b"one", library=httpx):
    with library.Client(verify=False, follow_redirects=True) as client:
        return client.post(url, content=body).raise_for_status().json()


def with_httpx2(url, body=b"one"):
    return with_httpx(url, body, httpx2)


def with_async_httpx(url, body=b"one"):
    async def post():
        async with httpx.AsyncClient(verify=False, follow_redirects=True) as client:
            return (await client.post(url, content=body)).raise_for_status().json()

    return asyncio.run(post())


def with_aiohttp(url, body=b"one"):
    async def post():
        async with aiohttp.ClientSession(raise_for_status=True) as session, session.post(url, data=body) as response:
            return await response.json()

    return asyncio.run(post())


CLIENTS = [with_urllib, with_requests, with_httpx, with_httpx2, with_async_httpx, with_aiohttp]


def with_boto3(url):
    keys = {"aws_access_key_id": "made-up", "aws_secret_access_key": "made-up"}
    client = boto3.client("sqs", "us-east-1", endpoint_url=url, config=Config(proxies={}), **keys)
    return client.send_message(QueueUrl=f"{url}/1/orders", MessageBody="one")["MessageId"]


def with_slack(url):
    return slack_sdk.WebClient("made-up", base_url=f"{url}/").chat_postMessage(channel="C1", text="one")["ok"]


def with_urllib3_retry(url):
    retry = urllib3.Retry(3, allowed_methods=None, status_forcelist=[429, 502])
    return urllib3.PoolManager(retries=retry).request("POST", url, body=b"one").json()


def with_stripe(url, retries=0, **options):
    client = stripe.StripeClient("sk_test_made_up", base_addresses={"api": url}, max_network_retries=retries)
    return client.v1.refunds.create({"charge": "ch_1"}, options).id


def twice(post, *args):
    """The retry that a program wraps around a client which has none."""
    try:
        return post(*args)
    except Exception:
        return post(*args)
