"""One HTTP request that may write, whichever client sends it, and how it ended."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

Text = str | bytes
Doubts = list[list[int]]
"""The first and last of each run of statuses that leave open whether a request happened, as the guard gives them."""

_READS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "CONNECT"})
_BOUNDARY = re.compile(r'multipart/.*?;\s*boundary="?([^";]+)', re.IGNORECASE)
_SIGNED = re.compile(r"signature|hmac|sharedkey|[?&]sig=", re.IGNORECASE)


@dataclass(eq=False)
class Exchange:
    method: str
    url: str
    headers: dict[str, str] = field(repr=False)
    digest: bytes | None
    """Of the body. None for a stream, which cannot be looked at without using it up."""
    on_end: Callable[[Exchange], None]
    doubts: Doubts
    added_header: dict[str, str] = field(default_factory=dict)
    key: str | None = None
    is_keyed: bool = False
    """Its key is the write's, or is made from that."""
    repeats: list[Exchange] = field(default_factory=list)
    """The requests in doubt of which it may be a retry."""
    end: int | Literal["unconnected", "silent"] | None = None
    error: BaseException | None = None
    was_made_good: bool = False
    """A retry of it has succeeded."""
    was_abandoned: bool = False
    """The tool cancelled its reading of a success. Only a retry shows that it had not read enough."""

    @staticmethod
    def of(
        method: str,
        url: str,
        pairs: Iterable[tuple[Text, Text]],
        body: object,
        on_end: Callable[[Exchange], None],
        doubts: Doubts,
    ) -> Exchange | None:
        """Gives nothing for a read, or for the export of a span that happened to end inside the tool."""
        if method.upper() in _READS:
            return None
        headers = {_text(name).lower(): _text(value) for name, value in pairs}
        if "OTel-OTLP-Exporter" in headers.get("user-agent", ""):
            return None
        return Exchange(method.upper(), url, headers, _digest(body, headers.get("content-type", "")), on_end, doubts)

    @property
    def name(self) -> str:
        """A digest, since a URL may hold a secret."""
        return _hash(f"{self.method} {self.url.partition('?')[0]}").hex()[:16]

    @property
    def is_idempotent(self) -> bool:
        return self.method in ("PUT", "DELETE")

    @property
    def was_answered(self) -> bool:
        """With a status that says whether it happened."""
        return isinstance(self.end, int) and not any(first <= self.end <= last for first, last in self.doubts)

    @property
    def was_redirected_with_body(self) -> bool:
        return self.end in (307, 308)

    @property
    def has_succeeded(self) -> bool:
        return isinstance(self.end, int) and self.end < 400 and not self.was_redirected_with_body

    @property
    def was_refused(self) -> bool:
        return self.end == "unconnected" or (isinstance(self.end, int) and self.end >= 400 and self.was_answered)

    @property
    def points_to_its_answer(self) -> bool:
        return self.end in (301, 302, 303)

    def may_be(self, other: Exchange) -> bool:
        has_same_body = self.digest == other.digest or None in (self.digest, other.digest)
        return (self.method, self.url) == (other.method, other.url) and has_same_body

    def is_surely(self, other: Exchange) -> bool:
        return self.may_be(other) and None not in (self.digest, other.digest)

    def has_room_for(self, header: str) -> bool:
        """A key that is there may be the program's own, and a signature may cover every header."""
        signs = [*self.headers, self.headers.get("authorization", ""), self.url]
        return header.lower() not in self.headers and not any(map(_SIGNED.search, signs))

    def set_key(self, key_header: tuple[str, str] | None, adds_it: bool) -> None:
        self.key = self.headers.get("idempotency-key")
        if key_header is not None:
            header, key = key_header
            self.added_header = {header: key} if adds_it else {}
            value = key if adds_it else self.headers.get(header.lower(), "")
            self.key, self.is_keyed = value or self.key, key in value

    @contextmanager
    def sending(self, never_connected: Callable[[BaseException], bool]) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._finish("unconnected" if never_connected(error) else "silent", error)
            raise

    def answered(self, status: int) -> None:
        self._finish(status, None)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Clients retry a success whose body breaks off, as they do a silence."""
        try:
            yield
        except GeneratorExit:
            raise
        except Exception as error:
            self.broke_off(error)
            raise
        except BaseException:
            self.was_abandoned = True
            raise

    def broke_off(self, error: BaseException | None) -> None:
        if self.has_succeeded:
            self._finish("silent", error)

    def _finish(self, end: int | Literal["unconnected", "silent"], error: BaseException | None) -> None:
        self.end, self.error = end, error
        self.on_end(self)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="backslashreplace")).digest()


def _digest(body: object, content_type: str) -> bytes | None:
    if body is not None and not isinstance(body, str | bytes | bytearray | memoryview):
        return None
    data = body.encode(errors="backslashreplace") if isinstance(body, str) else bytes(body or b"")
    return hashlib.sha256(without_boundary(data, content_type)).digest()


def without_boundary(body: bytes, content_type: str) -> bytes:
    """A form gets a new boundary each time that it is encoded."""
    boundary = _BOUNDARY.match(content_type)
    return body.replace(f"--{boundary[1].strip()}".encode(), b"--") if boundary else body
