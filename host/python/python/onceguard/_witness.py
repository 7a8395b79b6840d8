"""What becomes of one attempt's key and HTTP requests inside its tool. The guard judges what this reports."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from . import _native
from ._errors import RetryStoppedError
from ._exchange import Exchange, Text


class Witness:
    def __init__(self, request: _native.Request, run_hook: Callable[[Callable[[], None]], None]) -> None:
        """`run_hook` runs a function that may wait for the ledger, at once or soon."""
        self._request, self._run_hook = request, run_hook
        # Reentrant, since the garbage collector may end an abandoned request at any moment.
        self._lock = threading.RLock()
        self._is_closed = False
        self._process = os.getpid()
        self.streams: dict[object, Exchange] = {}
        """The bodies of responses, for a client whose own objects have no room for their exchange."""
        self._exchanges: list[Exchange] = []
        self._doubted: list[Exchange] = []
        self._unkeyed: set[Exchange] = set()
        self._tool_has_key = False
        self._has_added_key = False
        self._key_holders: list[Exchange] = []
        self._redirected: Exchange | None = None
        self._told: tuple[bool, str | None] = (False, None)

    @cached_property
    def _envelope(self) -> dict[str, Any]:
        return dict(json.loads(self._request.envelope))

    @cached_property
    def _key_header(self) -> tuple[str, str] | None:
        return next(iter(self._envelope.get("headers", {}).items()), None)

    @property
    def is_watching(self) -> bool:
        """A task that the tool left running keeps its context, and so does a fork. Neither is part of the attempt."""
        return not self._is_closed and "watch" in self._envelope and self._process == os.getpid()

    def take_key(self) -> str | None:
        with self._lock:
            self._tool_has_key = True
            self._tell_of_key()
        return self._envelope.get("key")

    def begin(self, method: str, url: str, headers: Iterable[tuple[Text, Text]], body: object) -> Exchange | None:
        """Gives nothing for a request that is not watched, and raises for one that must not go."""
        exchange = Exchange.of(method, url, headers, body, self._ended, self._envelope["watch"]["doubts"])
        if exchange is None:
            return self._follow_redirect() if method.upper() == "GET" else None
        with self._lock:
            self._redirected = None
            for earlier in self._exchanges:
                if earlier.was_abandoned and exchange.may_be(earlier):
                    earlier.broke_off(None)
            adds_key = self._may_add_key(exchange)
            exchange.set_key(self._key_header, adds_key)
            exchange.repeats = [earlier for earlier in self._doubted if exchange.may_be(earlier)]
            for earlier in exchange.repeats:
                if not self._may_repeat(earlier, exchange):
                    got = f"got HTTP {earlier.end}" if isinstance(earlier.end, int) else "got no answer"
                    message = f"a {method} request {got} and may have happened, so it was not sent again"
                    raise RetryStoppedError(message) from earlier.error
            self._exchanges.append(exchange)
            if adds_key:
                self._has_added_key = True
                # A resend may begin with a request that the first attempt did not need, such as one for a token.
                if self._envelope["watch"].get("key_request") in (None, exchange.name):
                    self._key_holders.append(exchange)
            elif exchange.is_keyed:
                self._tool_has_key = True
            else:
                self._unkeyed.add(exchange)
            self._tell_of_key()
        return exchange

    def close(self) -> None:
        """The tool has ended. The guard need hear no more if every request got a plain answer and no key was added."""
        with self._lock:
            self._is_closed = True
            standing = [exchange for exchange in self._exchanges if not exchange.was_made_good]
            every_end = [exchange.end or "silent" for exchange in standing]
            ends = list(reversed(dict.fromkeys(reversed(every_end))))
            if self._has_added_key and not self._tool_has_key:
                key_end = (self._key_holders[-1].end or "silent") if self._key_holders else "unmade"
                self._report(ends=ends, key_end=key_end)
            elif not all(exchange.was_answered for exchange in standing):
                self._report(ends=ends)

    def _follow_redirect(self) -> Exchange | None:
        """The read that fetches a write's answer. If it fails, a program retries the write."""
        with self._lock:
            write, self._redirected = self._redirected, None
        if write is None:
            return None

        def ended(read: Exchange) -> None:
            if read.points_to_its_answer or read.was_redirected_with_body:
                self._redirected = write
            elif not read.was_answered:
                write.broke_off(read.error)

        return Exchange("GET", "", {}, None, ended, write.doubts)

    def _may_add_key(self, exchange: Exchange) -> bool:
        """Under one key a service makes only one write, so the key goes on one request and on its retries."""
        if self._key_header is None or self._tool_has_key or not exchange.has_room_for(self._key_header[0]):
            return False
        arrived = [it for it in self._key_holders if it.end != "unconnected" and not it.was_redirected_with_body]
        if not arrived:
            return True
        holder = arrived[-1]
        return holder.end is not None and not holder.has_succeeded and exchange.is_surely(holder)

    def _may_repeat(self, earlier: Exchange, again: Exchange) -> bool:
        retries = self._envelope["watch"]["retries"]
        has_same_key = again.key is not None and again.key == earlier.key
        # A client that makes a key of its own knows that its service honours it.
        return again.is_idempotent or retries == "any" or (has_same_key and (retries == "keyed" or not again.is_keyed))

    def _ended(self, exchange: Exchange) -> None:
        with self._lock:
            if exchange.end == "unconnected":
                self._unkeyed.discard(exchange)
            elif exchange.has_succeeded:
                if exchange.points_to_its_answer:
                    self._redirected = exchange
                for earlier in exchange.repeats:
                    earlier.was_made_good = True
                self._doubted = [earlier for earlier in self._doubted if not earlier.was_made_good]
            elif not exchange.was_answered:
                self._doubted.append(exchange)
            self._tell_of_key()

    def _tell_of_key(self) -> None:
        """At once, since the process may die before the tool ends."""
        if not self.is_watching or self._key_header is None:
            return
        is_sent = (self._tool_has_key or self._has_added_key) and not self._unkeyed
        facts = (is_sent, next((it.name for it in reversed(self._key_holders) if not it.was_refused), None))
        if facts != self._told:
            self._told = facts
            self._report()
            if is_sent:
                self._run_hook(self._request.record_witnessed)
            else:
                # A request is about to leave without the key, and must not overtake this news.
                self._request.record_witnessed()

    def _report(self, **more: object) -> None:
        is_sent, name = self._told
        facts = {"number": self._request.number, "key_sent": is_sent, "key_request": name, **more}
        self._request.witness(json.dumps({"command": "witness", **facts}))
