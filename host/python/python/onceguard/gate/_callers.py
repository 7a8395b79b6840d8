"""Whose a key is, as the `tenant` and `kin` of a call's context. Both are digests, so no credential is stored."""

from __future__ import annotations

import base64
import hashlib
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

Caller = Callable[[Any], str | int | Awaitable[str | int | None] | None]
Headers = Iterable[tuple[bytes, bytes]]

_CREDENTIALS = ("api-key", "authorization", "x-api-key")


def header(headers: Headers, name: str) -> str | None:
    """A value that is given twice counts once, since a gateway may add it again."""
    values = dict.fromkeys(value for given, value in headers if given.lower() == name.encode())
    return b", ".join(values).decode(errors="backslashreplace") if values else None


async def named(caller: Caller | None, request: object) -> dict[str, str] | None:
    """What the program's own function says, if it says anything."""
    name = caller(request) if caller else None
    if inspect.isawaitable(name):
        name = await name
    if name is None or name == "":
        return None
    # The text of another object may differ from one request to the next, and each retry would be a new write.
    if not isinstance(name, str | int):
        raise TypeError(f"`caller` must give a string, an integer or None, not a `{type(name).__qualname__}`")
    return {"tenant": _digest("caller", str(name))}


def of_verified(token: str, client: str, claims: Mapping[str, Any]) -> dict[str, str]:
    if subject := _subject(claims):
        return {"tenant": _digest("user", subject)}
    # One client may act for many people, so a token that names nobody is no proof that two callers are one.
    return {"tenant": _digest("token", token), "kin": _digest(_subject_of_jwt(token) or _compact("client", client))}


def of_headers(headers: Headers) -> dict[str, str]:
    given = {name: value for name in _CREDENTIALS if (value := header(headers, name)) is not None}
    if not given:
        return {}
    tenant = _digest(*(part for pair in given.items() for part in pair))
    subject = _subject_of_jwt(given.get("authorization", ""))
    return {"tenant": tenant} if subject is None else {"tenant": tenant, "kin": _digest(subject)}


def of_cookies(headers: Headers) -> dict[str, str]:
    """Cookies change from one request to the next, so any two may be one person's."""
    cookie = header(headers, "cookie")
    return {} if cookie is None else {"tenant": _digest("cookie", cookie), "kin": "cookie"}


def _subject(claims: Mapping[str, Any]) -> str | None:
    return None if claims.get("sub") in (None, "") else _compact("subject", claims.get("iss"), claims["sub"])


def _subject_of_jwt(token: str) -> str | None:
    """Whom a JSON Web Token says that it is for. Nothing proves it, which is why it is only ever the kin."""
    try:
        return _subject(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    except (LookupError, ValueError, AttributeError, RecursionError):
        return None


def _compact(*parts: object) -> str:
    return json.dumps(parts, separators=(",", ":"), ensure_ascii=False)


def _digest(*parts: str) -> str:
    """As the `onceguard` command makes it, so that both can serve one ledger."""
    return hashlib.sha256("\n".join(["onceguard caller", *parts]).encode(errors="backslashreplace")).hexdigest()[:32]
