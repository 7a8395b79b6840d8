"""Scripted agents make writes through proxies and gates that share one PostgreSQL, while everything fails.

The same run is made with the guard and without it, and both are judged by what the service holds. This fails unless
the guarded run has no duplicate, no lost write and no unfinished one, and the unguarded run has duplicates.
"""

import argparse
import asyncio
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import BinaryIO

from links import HERE, START_S, Link, direct, gated, proxied
from shop import FAULTS, SAMPLE_ORDER, WRITES, Json, Shop

sys.path.insert(0, str(HERE.parent / "postgres"))
from server import Server

# An agent waits twice as long after each silence, or on a starved machine its retries would crowd out all else.
FIRST_PATIENCE_S = 3
# The longer pause leaves the write to a read in the background.
PAUSES_S = [0.5, 0.5, 0.5, 3]
GIVE_UP_S = 600
AGENTS_PER_SCOPE = 2
GATES = 2


class Fleet:
    def __init__(self, size: argparse.Namespace, connect: Callable[[Shop], Awaitable[Link]]) -> None:
        self.size, self.shop, self.connect = size, Shop(size.seed), connect
        self.orders = iter(range(size.writes))
        self.links: list[Link] = []
        self.counts: Counter[str] = Counter()
        self.done = 0

    async def write(self, scope: str, order: int) -> None:
        """Tries until it hears of success, each time through another proxy, as a replay or as a new call."""
        dice, deadline = random.Random(f"{self.size.seed} {order}"), time.monotonic() + GIVE_UP_S
        at, call, patience_s = dice.randrange(len(self.links)), 0, FIRST_PATIENCE_S
        request = {"name": dice.choice(WRITES), "arguments": {"order": order, "note": "tea"}}
        while time.monotonic() < deadline:
            meta = {"threadId": scope, "callId": f"{order}.{call}"}
            result = await self.links[at].ask("tools/call", {**request, "_meta": meta}, patience_s)
            if result and not result.get("isError"):
                return
            self.counts["retries"] += 1
            patience_s *= 1 if result else 2
            at, call = (at + dice.randrange(1, len(self.links))) % len(self.links), call + dice.randrange(2)
            await asyncio.sleep(dice.choice(PAUSES_S))
        print(f"order {order} was given up on: {result}", file=sys.stderr)
        self.counts["unfinished"] += 1

    async def agent(self, number: int) -> None:
        for order in self.orders:
            await self.write(f"scope {number // AGENTS_PER_SCOPE}", order)
            self.done += 1

    async def spread(self, times: int, fault: Callable[[int], Awaitable[None]]) -> None:
        """Faults follow the run's progress, so that a slower machine meets as many."""
        for number in range(times):
            while self.done < self.size.writes * (number + 1) // (times + 2):
                await asyncio.sleep(0.02)
            await fault(number)

    async def kill_one(self, links: list[Link], start: Callable[[Shop], Awaitable[Link]], number: int) -> None:
        at = number % len(links)
        self.counts["crashed"] += links[at].has_ended
        await links[at].kill()
        links[at] = await start(self.shop)
        self.counts["kills"] += 1

    async def prepare(self) -> None:
        self.links = await asyncio.gather(*(self.connect(self.shop) for _ in range(self.size.proxies)))

    def troubles(self) -> list[Awaitable[None]]:
        return [self.spread(self.size.kills, partial(self.kill_one, self.links, self.connect))]

    def processes(self) -> list[Link]:
        return self.links

    async def run(self) -> Counter[str]:
        began = time.monotonic()
        try:
            await self.prepare()
            await asyncio.gather(*self.troubles(), *map(self.agent, range(self.size.agents)))
            await self.shop.settle()
            self.counts["crashed"] += sum(link.has_ended for link in self.processes())
        finally:
            await asyncio.gather(*(link.kill() for link in self.processes()))
        effects = [len(self.shop.effects[order]) for order in range(self.size.writes)]
        self.counts.update(self.shop.faults, writes=len(effects), lost=effects.count(0))
        self.counts.update(
            duplicates=sum(count - 1 for count in effects if count), seconds=round(time.monotonic() - began)
        )
        return self.counts


class GuardedFleet(Fleet):
    def __init__(self, size: argparse.Namespace, database: Server, log: BinaryIO) -> None:
        super().__init__(size, partial(proxied, ledger=database.url(), log=log))
        self.database, self.start_gate = database, partial(gated, ledger=database.url(), log=log)
        self.gates: list[Link] = []
        self.shop.ask_gate = self.ask_gate

    async def ask_gate(self, method: str, params: Json) -> Json | None:
        running = [gate for gate in self.gates if not gate.has_ended]
        return await random.choice(running or self.gates).ask(method, params, START_S)

    async def review(self, *command: str) -> list[Json]:
        process = await asyncio.create_subprocess_exec(
            os.environ["ONCEGUARD"], *command, "--json", "--ledger", self.database.url(), stdout=asyncio.subprocess.PIPE
        )
        return list(map(json.loads, (await process.communicate())[0].splitlines()))

    async def prepare(self) -> None:
        self.gates = await asyncio.gather(*(self.start_gate(self.shop) for _ in range(GATES)))
        await super().prepare()
        sample = {"name": "create_invoice", "arguments": {"order": SAMPLE_ORDER, "note": "a sample"}}
        async with asyncio.timeout(GIVE_UP_S):
            await self.links[0].ask("tools/call", sample, START_S)
            while not await self.review("policy", "learned"):
                await asyncio.sleep(0.5)

    async def restart(self, number: int) -> None:
        await asyncio.to_thread(self.database.order, "stop", ["immediate", "fast"][number % 2])
        await asyncio.to_thread(self.database.order, "start")
        self.counts["restarts"] += 1

    def troubles(self) -> list[Awaitable[None]]:
        kill_gate = partial(self.kill_one, self.gates, self.start_gate)
        gate_kills = self.spread(self.size.kills // 5, kill_gate)
        return [*super().troubles(), gate_kills, self.spread(self.size.restarts, self.restart)]

    def processes(self) -> list[Link]:
        return self.links + self.gates

    async def run(self) -> Counter[str]:
        counts = await super().run()
        # These only show which of the guard's means took part.
        for entry in await self.review("log"):
            counts["background reads"] += entry["decision"] == "sweep"
            counts["presumed resends"] += entry.get("license") == "presumed"
        return counts


async def both_runs(size: argparse.Namespace, log: BinaryIO) -> list[Counter[str]]:
    with Server() as database:
        return await asyncio.gather(GuardedFleet(size, database, log).run(), Fleet(size, direct).run())


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/e2e/fleet/run", description=__doc__)
    defaults = {"writes": 20_000, "proxies": 8, "agents": 128, "kills": 100, "restarts": 10, "seed": 1}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help="default: %(default)s")
    size = parser.parse_args()
    if size.proxies < 2 or size.agents < 1:
        parser.error("a fleet needs two proxies and an agent")
    with tempfile.NamedTemporaryFile(prefix="fleet-", suffix=".log", delete=False) as log:
        guarded, unguarded = asyncio.run(both_runs(size, log))
    print(f"{'':<20}{'guarded':>10}{'unguarded':>10}")
    failures = ["crashed", "unfinished", "lost", "duplicates"]
    means = ["retries", "background reads", "presumed resends"]
    for name in ["writes", *FAULTS, "kills", "restarts", *means, "seconds", *failures]:
        print(f"{name:<20}{guarded[name]:>10}{unguarded[name]:>10}")
    if any(guarded[name] for name in failures) or not unguarded["duplicates"]:
        print(f"FAILED; the proxies' messages are in {log.name}")
        return 1
    os.unlink(log.name)
    return 0


if __name__ == "__main__":
    sys.exit(main())
