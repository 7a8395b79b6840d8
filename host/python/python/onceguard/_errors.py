"""Exceptions and warnings. Those that the JavaScript package has too have the same names there."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import _native


class OnceguardError(Exception):
    """The base of every exception of this package."""


class PolicyError(OnceguardError):
    """A policy or an option was refused, or its file or a task's cannot be read.

    Each diagnostic has a `message`, and may have `help` and a `place`.
    """

    def __init__(self, message: str, diagnostics: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.diagnostics = list(diagnostics)


class LedgerError(OnceguardError):
    """The ledger cannot be opened, or failed during a review command."""


class ComponentError(OnceguardError):
    """The component is not a guard, is not trusted, or broke down in a review command."""


class CommandError(OnceguardError):
    """A review command was not carried out. `code` says why, such as "not-found" or "invalid"."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class NotSettledError(OnceguardError, TimeoutError):
    """The time to wait for a write's settlement has passed."""


class ToolError(OnceguardError):
    """An error that a tool raised earlier, rebuilt from the ledger. `type` is the name of its class."""

    def __init__(self, message: str, type: str = "") -> None:
        super().__init__(message)
        self.type = type


class NotSentError(OnceguardError):
    """For a tool to raise when it knows that its request never left. If any byte of it may have, raise another."""


class RetryStoppedError(OnceguardError):
    """`onceguard.wire` raises it inside a tool, in place of sending again a request that may have happened."""


class CallError(OnceguardError):
    """A call or an undo did not end in a plain result. Its text is the guard's notice, written for the model.

    The tool's own exception, if there was one, is the `__cause__`. What it returned, if anything, is `result`.
    """

    def __init__(
        self,
        notice: str,
        code: str = "",
        effect: str = "unknown",
        details: dict[str, Any] | None = None,
        result: Any = None,
    ) -> None:
        super().__init__(notice)
        self.notice = notice
        self.code = code
        self.effect = effect
        self.details = details or {}
        self.result = result

    @property
    def write(self) -> str | None:
        """The id of the write that the call met."""
        return self.details.get("write")


class OutcomeUnknownError(CallError):
    """The write may have happened, or may yet happen."""


class HeldError(CallError):
    """The call was not sent, and can go once it is confirmed or an earlier write is settled."""


class ApprovalNeededError(HeldError):
    """A rule wants a person's approval. The question is `details["ask"]`."""


class RefusedError(CallError):
    """The call was turned down: by a rule, a person, the halt switch or a limit."""


class CallFailedError(CallError):
    """The write was not applied or was undone, or this call replays one that ended in an error."""


class GuardFailedError(CallError):
    """The guard or its ledger broke, and nothing more was sent. An earlier attempt may have taken effect."""


class RetryBelowGuardWarning(UserWarning):
    """Something between the guard and a tool retries, and the guard cannot see those attempts."""


_CODES: dict[type[CallError], str] = {
    OutcomeUnknownError: "needs-person needs-release needs-read ask-later unknown pending suspended",
    HeldError: "needs-confirmation blocked",
    ApprovalNeededError: "needs-approval",
    CallFailedError: "not-applied failed undone",
    GuardFailedError: "ledger-error guard-error",
}


def error_class(code: str, effect: str, details: dict[str, Any]) -> type[CallError]:
    """Later guards may add codes. Those go by `in_doubt`, or by the effect where the guard does not say that."""
    for kind, codes in _CODES.items():
        if code in codes.split():
            return kind
    return OutcomeUnknownError if details.get("in_doubt", effect == "unknown") else RefusedError


@contextmanager
def native_errors(of_component: Collection[Path] = ()) -> Iterator[None]:
    """`of_component` are the files of the component and its keys. Any other file is a policy or a task."""
    try:
        yield
    except _native.Failure as failure:
        kind, message, more = failure.args
        if kind == "policy":
            raise PolicyError(message, json.loads(more or "[]")) from None
        if kind == "file" and Path(more) not in of_component:
            raise PolicyError(message, [{"message": message}]) from None
        raise (LedgerError if kind == "ledger" else ComponentError)(message) from None


# The guard of this release has all of these, so the one that refuses them is an earlier one.
_TOO_NEW = re.compile(
    "no command `(sweep|peek|hear)`"
    "|`list` is not valid: unknown field `(flagged|tool|server|states|newer_than|older_than)`"
    "|`show` is not valid: unknown field `(reveal|by)`"
)


def command_error(code: str, notice: str) -> OnceguardError:
    if code == "invalid" and _TOO_NEW.search(notice):
        notice = f"this component is too old for that; seal its policy again with this release ({notice})"
    broken = {"ledger-error": LedgerError, "guard-error": ComponentError}.get(code)
    return broken(notice) if broken else CommandError(notice, code)


# A traceback names a class by its module, and people import what they see there.
for _kind in list(globals().values()):
    if isinstance(_kind, type) and _kind.__module__ == __name__:
        _kind.__module__ = "onceguard"
