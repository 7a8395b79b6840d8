"""Contracts and waits that the tests share."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[3]
PATIENCE = 60
SEALED_0_1_0 = ROOT / "tests/contract/fixtures/0.1.0/sealed.wasm"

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


@contextmanager
def ledger_down(folder):
    """From another process, since two copies of SQLite in one would release each other's locks."""

    def rename(old, new):
        program = f"import sqlite3; sqlite3.connect('ledger.db', 60).execute('ALTER TABLE {old} RENAME TO {new}')"
        subprocess.run([sys.executable, "-c", program], cwd=folder, check=True)

    rename("kv", "away")
    yield
    rename("away", "kv")


def states(guard):
    return [write["state"] for write in guard.review("list")["writes"]]
