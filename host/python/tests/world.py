"""Contracts and waits that the tests share."""

import time
from pathlib import Path

ROOT = Path(__file__).parents[3]
PATIENCE = 60

DECLARED = """
[[tool]]
name = "charge"
effect = "write"
"""

KEYED = DECLARED + 'key = { arg = "idempotency_key", ttl = "24h" }\nmax_wait = "60s"\n'

READ_BACK = """
marker = { arg = "note" }

[tool.read_back]
tool = "list_charges"
args = "{'customer': args.customer}"
matches = "result.json.filter(c, c.note.contains(marker))"
complete = "true"
returns = "match"
"""

DENIES_IF_DESCRIBED = """
[[rule]]
name = "described"
when = "tool == 'charge' && context.definition.description == 'Charges a card.'"
then = "deny"
"""

ASK = """
[[rule]]
name = "large"
when = "tool == 'charge' && args.amount > 100"
then = "ask"
"""


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def states(guard):
    return [write["state"] for write in guard.review("list")["writes"]]
