"""The official clients, through each pair of transports, against a server on the official Python SDK."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PROXY_SUITE = Path(__file__).parent.parent / "proxy"
CLIENTS = {
    "python": [sys.executable, PROXY_SUITE / "python_client.py"],
    "typescript-1": ["node", PROXY_SUITE / "typescript_client.mjs", "1"],
    "typescript-2": ["node", PROXY_SUITE / "typescript_client.mjs", "2"],
}
POLICY = """version = 1
[[tool]]
name = "order"
effect = "write"
[tool.read_back]
tool = "list_orders"
args = "{}"
matches = "result.json.result.filter(item, item == args.item)"
returns = "'ordered'"
[[rule]]
name = "gifts"
when = "tool == 'order' && args.item.startsWith('gift')"
then = "ask"
"""


@pytest.mark.parametrize(
    ("client", "transport"), [("python", "http"), ("typescript-1", "http"), ("typescript-2", "stateless")]
)
def test_a_retry_succeeds_and_each_order_is_placed_once(site, client, transport):
    orders = site.folder / "orders"
    site.policy.write_text(POLICY)
    url = site.start(*site.script("order_server.py", transport, orders)).url
    ways = {
        "stdio-http": lambda: {"command": site.proxy("--url", url)},
        "http-http": lambda: {"url": site.listen("--url", url).url},
        "http-stdio": lambda: {"url": site.listen("--", *site.stdio_server("order_server.py", orders)).url},
    }
    for way, start in ways.items():
        items = [f"slow-{way}", f"slow-{way}", f"lost-{way}", f"gift-{way}"]
        calls = [{"name": "order", "arguments": {"item": item}} for item in items]
        calls[0]["give_up_at"] = str(site.folder / items[0])
        plan = json.dumps({**start(), "calls": calls})
        said = json.loads(
            subprocess.run([*CLIENTS[client], plan], stdout=subprocess.PIPE, check=True, timeout=300).stdout
        )

        assert [line for line in orders.read_text().splitlines() if line.endswith(way)] == items[1:], said
        # On a busy machine the first call may end before the client gives up, and the second is then a held repeat.
        for result in said["results"][2 if said["results"][0] else 1 :]:
            assert (result.get("isError", False), result["structuredContent"]) == (False, {"result": "ordered"}), way
        assert len(said["questions"]) == 1, way
        assert said["tools"][-1]["name"].startswith("onceguard_")


@pytest.mark.parametrize("client", CLIENTS)
def test_a_person_releases_a_write_in_the_client(site, client):
    orders = site.folder / "orders"
    site.policy.write_text('version = 1\n[[tool]]\nname = "order"\neffect = "write"\nmax_wait = "50ms"\n')
    server = ["--", *site.stdio_server("order_server.py", orders)]
    # Every such order is placed and then fails, so a person who says that it was not gets it twice.
    for item, listens, chooses, times, failures in [
        ("lost lamp", False, {"chooses": "It happened"}, 1, [False]),
        ("lost chair", True, {"chooses": "did not"}, 2, [True]),
        ("lost pen", False, {}, 1, [True, True]),
    ]:
        site.ledger = site.folder / f"{item}.db"
        way = {"url": site.listen(*server).url} if listens else {"command": site.proxy(*server)}
        calls = [{"name": "order", "arguments": {"item": item}}] * len(failures)
        plan = json.dumps({**way, **chooses, "calls": calls})
        said = json.loads(subprocess.check_output([*CLIENTS[client], plan], timeout=300))
        assert orders.read_text().splitlines().count(item) == times, said
        assert [result.get("isError", False) for result in said["results"]] == failures, said
        assert len(said["questions"]) == 1, said
        assert client != "python" or said["revision"] == "2026-07-28"
