"""How a guard was made, in the words of the `onceguard` command, which can then stand in for it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Setup:
    """Its paths are absolute, since the program may change its folder."""

    flags: Sequence[str]
    ledger: str | None = field(repr=False)
    """It may hold a password, so it is no flag: any user can read those."""

    @staticmethod
    def of(
        policies: Sequence[Path],
        ledger: str | None,
        component: Path | None,
        keys: Sequence[Path],
        options: Mapping[str, object],
    ) -> Setup:
        files = {"policy": policies, "guard": [component] if component else [], "trust": keys}
        flags = [f"--{flag}={path.absolute()}" for flag, paths in files.items() for path in paths]
        given = {name: value for name, value in options.items() if value is not None}
        flags += [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]
        is_file = ledger and ledger != ":memory:" and "://" not in ledger
        return Setup(flags, os.path.abspath(ledger) if ledger and is_file else ledger)
