"""How a tool ended, as the guard is told it. These are facts; what they prove is for the guard to say."""

from __future__ import annotations

import errno
from typing import Any, NamedTuple

from ._encode import encode
from ._errors import NotSentError

MAX_CAUSES = 4


class Outcome(NamedTuple):
    kind: str
    value: str
    lossy: bool = False


class Ending(NamedTuple):
    """The tool's own objects."""

    value: Any = None
    error: Exception | None = None
    handled: BaseException | None = None
    """What the caller was already handling, which Python chains to any error that the tool raises."""


def returned(value: Any) -> Outcome:
    try:
        return Outcome("returned", encode(value))
    except Exception:  # The write has happened, so nothing that its result does may hide that.
        return opaque(value)


def opaque(value: Any) -> Outcome:
    return Outcome("returned", encode(f"<{type(value).__qualname__}>"), lossy=True)


def not_sent(message: str) -> Outcome:
    return Outcome("not-sent", encode({"message": message}))


def suspended() -> Outcome:
    return Outcome("suspended", "{}")


def raised(error: BaseException, handled: BaseException | None = None) -> Outcome:
    """A tool often wraps the timeout that it met in an error of its own, so the causes are told too."""
    if isinstance(error, NotSentError):
        return not_sent(_message(error))
    chain = [error]
    while len(chain) <= MAX_CAUSES:
        last = chain[-1]
        cause = last.__cause__ or (None if last.__suppress_context__ else last.__context__)
        if cause is None or cause is handled:
            break
        chain.append(cause)
    causes = [f"Caused by {type(cause).__name__}: {_message(cause)}" for cause in chain[1:]]
    facts = {
        "type": type(error).__name__,
        "message": "\n".join([_message(error), *causes]),
        "code": next((code for code in map(_code, chain) if code is not None), None),
        "status": next(filter(None, map(_status, chain)), None),
    }
    return Outcome("raised", encode({name: fact for name, fact in facts.items() if fact is not None}))


def describe(ending: Ending) -> Outcome:
    return returned(ending.value) if ending.error is None else raised(ending.error, ending.handled)


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except Exception:
        return None


def _code(error: BaseException) -> str | int | None:
    if isinstance(code := _attribute(error, "code"), str | int):
        return code
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        return errno.errorcode[error.errno]
    # The class's own name may not say what it inherits.
    return next((base.__name__ for base in (TimeoutError, ConnectionError) if isinstance(error, base)), None)


def _status(error: BaseException) -> int | None:
    owners = (error, _attribute(error, "response"))
    found = (_attribute(owner, name) for owner in owners for name in ("status_code", "status", "http_status"))
    return next((status for status in found if isinstance(status, int) and 100 <= status < 600), None)
