"""Contracts that no policy states: those that a server publishes, and those that the guard learns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import _native
from ._driver import log
from ._encode import Encoded, encode

PUBLISHED = "onceguard/contract"
"""The member of a tool's `_meta`."""

# A program may make its tools anew for each run.
_MAX_SURVEYS = 16

Definition = Mapping[str, Any]


class Surveyor:
    """Equal lists of tools are surveyed, and warned of, only once."""

    def __init__(self, guard: _native.Guard, learns: bool) -> None:
        self._learns = learns
        self._survey = functools.lru_cache(_MAX_SURVEYS)(functools.partial(_survey, guard, learns))

    def context(self, tool: Definition, beside: Callable[[], Iterable[Definition]]) -> dict[str, Encoded]:
        """What a call of `tool` carries. `beside` gives its server's tools; of two with one name, the later counts."""
        if not self._learns and "_meta" not in tool:
            return {}
        by_name = {each["name"]: encode(each) for each in [*beside(), tool]}
        offer = self._survey(tuple(by_name.items())).get(tool["name"])
        return {} if offer is None else {"offer": offer}


def _survey(guard: _native.Guard, learns: bool, definitions: tuple[tuple[str, str], ...]) -> dict[str, Encoded]:
    try:
        offers, warnings = guard.survey(definitions, learns)
    except _native.Failure as failure:
        offers, warnings = {}, [f"going on without published or learned contracts: {failure.args[1]}"]
    for warning in warnings:
        log.warning("%s", warning)
    return {tool: Encoded.verbatim(offer) for tool, offer in offers.items()}
