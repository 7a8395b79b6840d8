"""Makes an agent's writes happen once, even when the answer is lost."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from ._native import VERSION as __version__

# Names are loaded on first use, so that the `onceguard` command, which a hook runs for every tool call, starts fast.
if TYPE_CHECKING:
    from ._context import Scope, current_key
    from ._errors import (
        ApprovalNeededError,
        CallError,
        CallFailedError,
        CommandError,
        ComponentError,
        GuardFailedError,
        HeldError,
        LedgerError,
        NotSentError,
        NotSettledError,
        OnceguardError,
        OutcomeUnknownError,
        PolicyError,
        RefusedError,
        RetryBelowGuardWarning,
        RetryStoppedError,
        ToolError,
    )
    from ._guard import Guard
    from ._reply import Reply
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'onceguard' has no attribute {name!r}")
        homes = {"Guard": "._guard", "Reply": "._reply", "Scope": "._context", "current_key": "._context"}
        return globals().setdefault(name, getattr(_import_module(homes.get(name, "._errors"), __name__), name))

    def __dir__() -> list[str]:
        return __all__

    del TYPE_CHECKING


__all__ = [
    "ApprovalNeededError",
    "CallError",
    "CallFailedError",
    "CommandError",
    "ComponentError",
    "Guard",
    "GuardFailedError",
    "HeldError",
    "LedgerError",
    "NotSentError",
    "NotSettledError",
    "OnceguardError",
    "OutcomeUnknownError",
    "PolicyError",
    "RefusedError",
    "Reply",
    "RetryBelowGuardWarning",
    "RetryStoppedError",
    "Scope",
    "ToolError",
    "__version__",
    "current_key",
]
