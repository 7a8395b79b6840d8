"""Retry layers below the guard, whose attempts it would never see."""

from __future__ import annotations

import warnings
from collections.abc import Awaitable, Callable
from typing import Any

from ._errors import RetryBelowGuardWarning

MAX_WRAPPERS = 32


def warn(what: str, remedy: str) -> None:
    warnings.warn(f"{what}, below onceguard. {remedy}", RetryBelowGuardWarning, stacklevel=2)


def warn_if_it_retries(name: str, function: Any) -> None:
    """Knows the decorators of tenacity by what they leave on a function."""
    for _ in range(MAX_WRAPPERS):
        if hasattr(function, "retry_with"):
            remedy = "If it is a write, each retry can repeat it. Put the retry above the guard, or remove it."
            return warn(f"`{name}` retries by itself", remedy)
        function = getattr(function, "__wrapped__", None)
    return None


class Once:
    """Stands next to a tool for one request. A layer between that tries again gets the first attempt's ending."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.has_begun = False
        self._values: list[Any] = []
        self.error: Exception | None = None

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._begin():
            try:
                self._values.append(function(*args, **kwargs))
            except Exception as error:
                self.error = error
        return self._ending()

    async def arun(self, function: Callable[..., Awaitable[Any]], /, *args: Any, **kwargs: Any) -> Any:
        if self._begin():
            try:
                self._values.append(await function(*args, **kwargs))
            except Exception as error:
                self.error = error
        return self._ending()

    def _begin(self) -> bool:
        is_first, self.has_begun = not self.has_begun, True
        if not is_first:
            warn(f"something retried `{self._name}`", "That retry was not sent. Put the retry above the guard.")
        return is_first

    def _ending(self) -> Any:
        if self._values:
            return self._values[0]
        raise self.error or TimeoutError(f"the first attempt at `{self._name}` has not answered")
