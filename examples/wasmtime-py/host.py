"""A whole onceguard host on wasmtime-py and SQLite. docs/internals/write-a-host.md walks through it."""

import json
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import wasmtime
from wasmtime.component import Component, Linker

Record = SimpleNamespace  # Any object with the right attributes is a WIT record.
Outcome = tuple[str, str]  # Its kind, such as "returned" or "raised", and its JSON.

config = wasmtime.Config()
config.consume_fuel = True
ENGINE = wasmtime.Engine(config)
FUEL_PER_HOOK, MEMORY_BYTES = 20_000_000_000, 512 << 20
FAULTS = (sqlite3.Error, wasmtime.WasmtimeError, wasmtime.Trap)
NOT_SENT = ("not-sent", '{"message":"it was not sent"}')
SCHEMA = """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS rows (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS events (event TEXT NOT NULL);"""
SCAN = "SELECT key, value FROM rows WHERE key >= ? AND key < ? || char(127) AND key > ? ORDER BY key LIMIT ?"


def now() -> int:
    return time.time_ns() // 1_000_000


class Guard:
    """One instance of the component. Give each thread its own."""

    def __init__(self, component: Component, db: sqlite3.Connection, policies: dict[str, str], options: str = "{}"):
        self.component, self.db, self.options = component, db, options
        self.policies = [Record(name=name, text=text) for name, text in policies.items()]
        db.executescript(SCHEMA)
        self.linker = Linker(ENGINE)
        with self.linker.root() as root, root.add_instance("onceguard:guard/ledger@0.1.0") as ledger:
            ledger.add_func("get", self.get)
            ledger.add_func("scan", lambda _, start, after, limit: self.sql(SCAN, start, start, after or "", limit))
            ledger.add_func("put", self.put)
            ledger.add_func("log", lambda _, event: self.sql("INSERT INTO events VALUES (?)", event) or None)
            ledger.add_func("require-flush", lambda _: None)  # `synchronous = FULL` flushes every commit.
        self.start()

    def start(self) -> None:
        self.store = wasmtime.Store(ENGINE)
        self.store.set_limits(memory_size=MEMORY_BYTES)
        self.store.set_fuel(FUEL_PER_HOOK)
        self.instance = self.linker.instantiate(self.store, self.component)
        configured = self.export("configure", self.policies, self.options)
        if configured.tag == "err":
            raise ValueError(f"the guard refused its policy or options: {configured.payload}")
        self.settings = json.loads(configured.payload)

    def sql(self, statement: str, *values: object) -> list[Any]:
        if not self.db.in_transaction:
            self.db.execute("BEGIN IMMEDIATE")
        return self.db.execute(statement, values).fetchall()

    def get(self, _: object, key: str) -> str | None:
        return next((value for (value,) in self.sql("SELECT value FROM rows WHERE key = ?", key)), None)

    def put(self, _: object, key: str, value: str | None) -> None:
        self.sql("DELETE FROM rows WHERE key = ?", key)
        if value is not None:
            self.sql("INSERT INTO rows VALUES (?, ?)", key, value)

    def export(self, name: str, *args: object) -> Any:
        interface = f"onceguard:guard/{'review' if name == 'run' else 'hooks'}@0.1.0"
        index = self.component.get_export_index(name, self.component.get_export_index(interface))
        function = index and self.instance.get_func(self.store, index)
        if not function:
            raise ValueError(f"the component has no `{name}` in `{interface}`")
        self.store.set_fuel(FUEL_PER_HOOK)
        return function(self.store, *args)

    def hook(self, name: str, *args: object) -> Any:
        """Runs one hook as one transaction, which is committed before anyone sees the step."""
        try:
            with self.db:
                return self.export(name, *args)
        except FAULTS:
            self.start()
            raise

    @contextmanager
    def call(self, call: Record, run: Callable[[Any], Outcome]) -> Iterator[tuple[Outcome | None, str | None]]:
        """Gives the result and the notice, to be handed to the agent inside the `with` block.

        `run` makes a request once, and raises `OSError` if the tool is silent.
        """
        ticket = Ticket(self, run)
        try:
            try:
                reply = ticket.drive(call)
            except FAULTS:
                # Nothing more is sent, and no result is withheld. The ledger may hold a reply that nobody saw.
                value = json.loads(ticket.heard[1]) if ticket.heard else None
                is_marked = isinstance(value, dict) and value.get("isError") is True
                is_success = ticket.heard and ticket.heard[0] == "returned" and not is_marked
                yield ticket.heard, None if is_success else self.settings["fallback"]
                return
            if reply is None:
                yield run(call), None
                return
            body = reply.body
            recorded = (body.payload.kind, body.payload.value) if body.tag == "recorded" else None
            yield ticket.latest if body.tag == "as-returned" else recorded, reply.notice
            ticket.delivered = True
        finally:
            ticket.finish()


class Ticket:
    """One arrival of a call."""

    def __init__(self, guard: Guard, run: Callable[[Any], Outcome]):
        self.guard, self.run, self.id = guard, run, str(uuid.uuid4())
        self.passed = self.delivered = False
        self.step: Any = None
        # What the agent's latest request gave, and the last answer that any of them had from the tool.
        self.latest: Outcome | None = None
        self.heard: Outcome | None = None
        # The hook that says how the request of the current `send` has fared so far.
        self.report: tuple[Any, ...] = ()

    def hook(self, name: str, *args: object) -> Any:
        return self.guard.hook(name, self.id, *args, now())

    def drive(self, call: Record) -> Any:
        """Gives the reply, or None if the call is to be run as it is."""
        self.step = self.hook("before-call", call)
        self.passed = self.step.tag == "pass"
        if self.passed:
            return None
        while self.step.tag != "reply":
            if self.step.tag == "send":
                self.send(self.step.payload)
                self.step, self.report = self.hook(*self.report), ()
            elif self.step.tag == "wait":
                time.sleep(max(0, self.step.payload - now()) / 1000)
                self.step = self.hook("resume")
            else:
                raise wasmtime.WasmtimeError("only `before-call` may answer `pass`")
        return self.step.payload

    def send(self, request: Any) -> None:
        outcome: Outcome | None = NOT_SENT
        if now() <= getattr(request, "send-by"):
            outcome, self.report = None, ("on-timeout", request.number, "timed-out")
            with suppress(OSError):
                outcome = self.run(request)
        if outcome:
            self.report = after_result(request, outcome)
        if getattr(request, "for-agent"):
            self.latest = outcome
            self.heard = outcome if outcome and outcome[0] != "not-sent" else self.heard

    def finish(self) -> None:
        """A call that ends at a `send` still owes the guard its report. That comes last, so it leads to no resend."""
        if self.step and not self.passed:
            with suppress(*FAULTS):
                self.hook("finish", self.delivered)
        if self.step and self.step.tag == "send":
            with suppress(*FAULTS):
                self.hook(*self.report or after_result(self.step.payload, NOT_SENT))


def after_result(request: Any, outcome: Outcome) -> tuple[Any, ...]:
    return "after-result", request.number, Record(kind=outcome[0], value=outcome[1], lossy=False)
