"""Times a durable write from Python: onceguard and two other libraries, each on its own SQLite file, by turns."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from once import Once
from onceguard import Guard
from proxy import build
from sakrit import ArgClass, EffectDecl, Sakrit, SqliteLedger

ROUNDS = 9
WRITES_A_ROUND = 1024
NOTE = "tea for two. " * 12
POLICY = Path(__file__).with_name("policy.toml")

charges: list[str] = []


def charge(customer: str, amount: int, note: str, idempotency_key: str | None = None) -> dict[str, str]:
    charges.append(customer)
    return {"id": "ch_1", "status": "succeeded"}


def writers(folder: Path) -> dict[str, Callable[[list[str]], None]]:
    guard = Guard(policy=POLICY, ledger=folder / "onceguard.db")
    guarded = guard.tool(charge)
    once = Once(str(folder / "once.db"))
    once_only = once.tool(charge)
    sakrit = Sakrit(SqliteLedger(str(folder / "sakrit.db")), secret=b"only a benchmark's secret")
    classes = {"customer": ArgClass.IDENTITY, "amount": ArgClass.IDENTITY, "note": ArgClass.CONTENT}
    declared = EffectDecl("charge", classes)

    def with_onceguard(customers: list[str]) -> None:
        with guard.scope("bench"):
            for customer in customers:
                guarded(customer, 500, NOTE)

    def with_agent_once(customers: list[str]) -> None:
        with once.scope("bench"):
            for customer in customers:
                once_only(customer, 500, NOTE)

    def with_sakrit(customers: list[str]) -> None:
        for customer in customers:
            sakrit.guard(declared, charge, kwargs={"customer": customer, "amount": 500, "note": NOTE}, key=customer)

    return {"onceguard": with_onceguard, "agent-once": with_agent_once, "sakrit": with_sakrit}


def median_us(folder: Path) -> dict[str, float]:
    libraries, numbers = writers(folder), itertools.count()
    samples: dict[str, list[float]] = {name: [] for name in libraries}
    for _, (name, write) in itertools.product(range(ROUNDS), libraries.items()):
        customers = [f"cus_{next(numbers)}" for _ in range(WRITES_A_ROUND)]
        charges.clear()
        began = time.perf_counter()
        write(customers)
        samples[name].append((time.perf_counter() - began) * 1e6 / WRITES_A_ROUND)
        assert charges == customers, f"{name} did not make each write once"
    return {name: statistics.median(times) for name, times in samples.items()}


def median_us_with_slow_flushes(folder: Path) -> dict[str, float]:
    environment = {**os.environ, "LD_PRELOAD": str(build(folder, "slow_flush"))}
    return dict(json.loads(subprocess.check_output([sys.executable, "-B", __file__, folder], env=environment)))


if __name__ == "__main__":
    print(json.dumps(median_us(Path(sys.argv[1]))))
