"""Measures each speed target beside what it is compared with, and prints a table. Exits with 1 if one is missed."""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gate as gates
import hook_start
import inbox
import proxy
import python_write
from e2e.postgres.server import PASSWORD, Server

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))


class Row(NamedTuple):
    work: str
    measured: str
    target: str = "none"
    holds: bool | None = None


@functools.cache
def built(*cargo_flags: str) -> Path:
    """The program that these flags end by naming."""
    command = ["cargo", "build", "--quiet", "--locked", "--release", "--message-format=json", *cargo_flags]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT, text=True).splitlines())
    programs = {it["target"]["name"]: it["executable"] for it in messages if it.get("executable")}
    return Path(programs[cargo_flags[-1]])


def onceguard() -> Path:
    return built("--workspace", "--bin", "onceguard")


def host(*words: object) -> Any:
    return json.loads(subprocess.check_output([built("--workspace", "--bench", "speed"), *map(str, words)]))


def at_most(work: str, ours: float, theirs: float, unit: str, times: float) -> Row:
    measured = f"{ours:,.0f} against {theirs:,.0f} {unit}: {ours / theirs:.2f} times"
    return Row(work, measured, f"at most {times:g}", ours <= theirs * times)


def python(folder: Path) -> Iterator[Row]:
    us = python_write.median_us(folder)
    for peer, times in ("agent-once", 0.95), ("sakrit", 0.65):
        yield at_most(f"A durable write from Python, against {peer}", us["onceguard"], us[peer], "µs", times)


def cloud(folder: Path) -> Iterator[Row]:
    us = python_write.median_us_with_slow_flushes(folder)
    ours, peer = us.pop("onceguard"), min(us, key=us.__getitem__)
    yield at_most(f"A write from Python with each flush 2 ms slower, against {peer}", ours, us[peer], "µs", 0.6)


def durable(folder: Path) -> Iterator[Row]:
    got = host("durable", folder)
    yield Row("Flushes in a durable write", f"{got['flushes']:g}", "1", got["flushes"] == 1)
    measured = f"{got['write_us']:,.0f} against {got['commit_us']:,.0f} µs"
    yield Row("A durable write from Rust, against one flushed commit", measured)
    yield Row("Bytes stored for a write", f"{got['bytes']:,.0f}", "at most 3,500", got["bytes"] <= 3500)
    measured = f"{got['read_transactions']}; its hook takes {got['read_us']:.1f} µs"
    yield Row("Ledger accesses in a read", measured, "0", got["read_transactions"] == 0)


def postgres(_: Path) -> Iterator[Row]:
    with Server() as server:
        trips = host("round-trips", f"ledger:{PASSWORD}", server.port)
    yield Row("Round trips to PostgreSQL in a write", f"{trips:g}", "at most 6", trips <= 6)


def hooks(_: Path) -> Iterator[Row]:
    native = built("--manifest-path", "guest/Cargo.toml", "--example", "native_hooks")
    rounds = [(host("hooks"), float(subprocess.check_output([native]))) for _ in range(31)]
    in_component, natively = map(statistics.median, zip(*rounds, strict=True))
    yield Row("The hooks in the component, against a native build", f"{in_component:.0f} against {natively:.0f} µs")


def read(folder: Path) -> Iterator[Row]:
    us = proxy.read_round_trip(onceguard(), folder)
    yield at_most("A read through the proxy, against a relay", us["proxy"], us["relay"], "µs", 1.5)


def writers(folder: Path) -> Iterator[Row]:
    one, many = map(host("writers", folder).get, ("one", "many"))
    measured = f"{many:,.0f} against {one:,.0f} a second: {many / one:.2f} times"
    yield Row("64 writers, against one", measured, "at least 2", many >= 2 * one)


def scale(folder: Path) -> Iterator[Row]:
    got = host("scale", folder, 1_000_000)
    (small, large), size = got["ledger_us"], f"{got['bytes_a_write'] / 1000:.1f} GB"
    yield at_most(f"A ledger of a million writes ({size}), against a tenth", large, small, "µs", 1.3)
    small, large = got["scope_us"]
    yield at_most("A scope of 100,000 writes, against a tenth", large, small, "µs", 1.3)


def arguments(folder: Path) -> Iterator[Row]:
    rounds = [[host("arguments", folder, size) for size in (10**7, 10**6)] for _ in range(9)]
    for what, member, unit in [("time", "ms", "ms"), ("memory", "mb", "MB")]:
        large, small = (statistics.median(run[member] for run in runs) for runs in zip(*rounds, strict=True))
        yield at_most(f"Arguments of 10 MB against 1 MB: {what}", large, small, unit, 12)


def memory(folder: Path) -> Iterator[Row]:
    mb = proxy.memory(onceguard(), folder, 200_000)
    measured = f"{mb[0]:.0f} MB after a tenth, {mb[-1]:.0f} MB at the end"
    holds = max(mb) < 60 and mb[-1] <= 1.1 * mb[0]
    yield Row("The proxy's memory over 200,000 calls", measured, "under 60 MB, and within 10%", holds)


def hook(folder: Path) -> Iterator[Row]:
    ms = hook_start.median_ms(onceguard(), folder)
    slowest, budget = max(ms.values()), max(10 * ms["--version"], 25)
    measured = f"{slowest:.1f} ms; `--version` takes {ms['--version']:.1f}"
    yield Row("The slowest warm start of `onceguard hook`", measured, f"at most {budget:.0f} ms", slowest <= budget)


def start(folder: Path) -> Iterator[Row]:
    ms = hook_start.first_ms(onceguard(), folder)
    yield Row("The first start, with no compile cache", f"{ms:.0f} ms", "under 1,000 ms", ms < 1000)


def console(folder: Path) -> Iterator[Row]:
    for ledger, measure in ("SQLite", inbox.on_sqlite), ("PostgreSQL", inbox.on_postgres):
        got = measure(onceguard(), folder)
        for work, ms in [
            (f"The console's listing of its inbox, with a million writes and 10,000 open, on {ledger}", got.listing_ms),
            ("That inbox shown in Chromium, from another of its pages", got.opening_ms),
            ("The same from a blank tab", got.in_blank_tab_ms),
        ]:
            yield Row(work, f"{ms:.0f} ms", "under 300 ms", ms < 300)
        yield Row("From the console's start until that inbox is whole", f"{got.loaded_s:.0f} s")
        measured = f"{got.write_beside_ms:.0f} against {got.write_alone_ms:.0f} ms"
        holds = got.write_beside_ms <= got.write_alone_ms + 50
        yield Row("The 99th percentile of a write meanwhile, against no console", measured, "at most 50 ms more", holds)


def gate(folder: Path) -> Iterator[Row]:
    def added(us: dict[str, float], peer: str) -> str:
        ours, theirs = us["gate"] - us["direct"], us[peer] - us["direct"]
        return f"{ours:,.0f} against {theirs:,.0f} µs, on top of {us['direct']:,.0f} µs direct"

    one = {name: speed.median_us for name, speed in gates.over_http(onceguard(), folder, 1).items()}
    yield Row("What the HTTP gate adds to a keyed write, against nginx", added(one, "nginx"))
    many = {name: speed.writes_a_second for name, speed in gates.over_http(onceguard(), folder, 64).items()}
    measured = f"{many['gate']:,.0f} against {many['nginx']:,.0f} a second; {many['direct']:,.0f} direct"
    yield Row("64 callers through the HTTP gate, against nginx", measured)
    measured = added(gates.over_stdio(onceguard(), folder), "relay")
    yield Row("What the MCP gate adds to a keyed write, against a relay", measured)


Part = Callable[[Path], Iterator[Row]]
PARTS: list[Part] = [python, cloud, durable, postgres, hooks, read, writers, scale, arguments, memory, hook, start]
PARTS += [gate, console]


def main() -> int:
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(parts))
    names = parser.parse_args().rows or list(parts)
    if unknown := [name for name in names if name not in parts]:
        parser.error(f"there is no row `{unknown[0]}`; choose from {', '.join(parts)}")
    host("optimise")
    print("| Work | Measured | Target | |\n|---|---|---|---|")
    missed = False
    for name in names:
        # Not in the system's temporary folder, which may be in memory, where a flush costs nothing.
        with tempfile.TemporaryDirectory(dir=TARGET) as folder:
            for row in parts[name](Path(folder)):
                verdict = {True: "holds", False: "missed", None: ""}[row.holds]
                print(f"| {row.work} | {row.measured} | {row.target} | {verdict} |", flush=True)
                missed |= row.holds is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
