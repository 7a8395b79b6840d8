"""Compares the API's routes and members with their list. docs/stability.md says what that promises."""

import os
import re
from pathlib import Path

from desk import wait_for
from world import ANSWER_LOST, REQUEST_LOST

LIST = Path(__file__).parents[2] / "contract/public-names/console.txt"
KINDS = {bool: "boolean", int: "number", str: "string", list: "list", dict: "object", type(None): "null here"}
# A user's data, or what a certificate has in common with `certify --json`, which json.txt pins.
OPAQUE = re.compile(r".*\.(args|result)|GET certificate\.\w+")


def members(path, value):
    # A write has the same members wherever it is.
    if isinstance(value, dict) and "attempts" in value and path != "write":
        yield f"{path} write"
        yield from members("write", value)
    else:
        yield f"{path} {KINDS[type(value)]}"
        inner = [] if OPAQUE.fullmatch(path) else value
        for element in inner if isinstance(inner, list) else []:
            yield from members(f"{path}[]", element)
        for name, member in inner.items() if isinstance(inner, dict) else []:
            yield from members(f"{path}.{name}", member)


def test_the_routes_and_members_are_those_that_are_pinned(desk, agent, receiver):
    console, found = receiver.console(desk, after="1h"), set()
    agent.call("charge", {"to": "ada", "idempotency_key": "order-1"}, ANSWER_LOST)
    agent.call("add_rows", {"rows": [1, 2]}, ANSWER_LOST)
    agent.call("ship", {"to": "bo"}, ANSWER_LOST)
    agent.call("pay", {"to": "cy"})
    charge, batch, parcel, payment = console.inbox(4)
    receiver.told(1)
    wait_for(lambda: console.get("overview")["tools"])

    def get(route, write=charge, **query):
        found.update(members(f"GET {route}", console.get(route.replace("ID", write["id"]), **query)))
        found.update(f"GET {route} takes {name}" for name in query)

    def post(route, write=charge, **body):
        answer = console.post(route.replace("ID", write["id"]), **body)
        assert answer.status == 200, answer.text
        found.update(members(f"POST {route}", answer.json))
        found.update(f"POST {route} takes {name}" for name in body)

    place = {"server": "shop", "scope": "job"}
    get("status")
    get("writes", concern="unknown", tool="ship", q="bo", offset=0, limit=9, **place)
    get("writes/ID", parcel)
    get("find", key="order-1", tenant="", **place)
    get("certificate", scope="job")
    get("overview", hours=2)
    post("writes/ID/reveal")
    post("hear", key="order-1", tenant="", outcome="applied", result={"id": 1}, record="ch_1", note="n", **place)
    post("writes/ID/resolve", batch, attempt=1, state="unknown", outcome="partly", items=[0], note="n")
    post("writes/ID/resolve", parcel, attempt=1, outcome="not-applied", force=True)
    post("writes/ID/drop", parcel, attempt=1, state="not-applied", note="n")
    post("writes/ID/approve", payment, attempt=0, state="waiting")
    post("writes/ID/reject", payment, attempt=0, state="waiting")
    agent.call("post", {"text": "hello"}, REQUEST_LOST)
    marker = console.get(f"writes/{console.inbox(1, tool='post')[0]['id']}")["marker"]
    get("find", marker=marker)
    post("hear", marker=marker)
    post("halt", scope="other")
    post("halt", scope="job")
    get("halts")
    post("lift", scope="job")
    for write in charge, batch, parcel, payment:
        get("writes/ID", write)
    found.update(members("error", console.post("none").json["error"]))
    found.update(members("GET /healthz", console.request("GET", "/healthz").json))
    found.update(members("notification", receiver.bodies()[0]))
    found.update(re.findall(r"^# TYPE (.*)", console.request("GET", "/metrics").text, re.M))

    typed = {line.rsplit(" ", 1)[0] for line in found}
    found = {line for line in found if line.removesuffix(" null here") not in typed or not line.endswith(" null here")}
    if os.environ.get("REWRITE") == "1":
        LIST.write_text("".join(f"{line}\n" for line in sorted(found)))
    pinned = set(LIST.read_text().splitlines())
    assert not pinned - found, "these are gone, which breaks a promise"
    assert not found - pinned, "these are new, which makes a promise; if that is meant, run this with REWRITE=1"
