"""The guard's last word on a call."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from ._errors import error_class


@dataclass(frozen=True)
class Reply:
    """What to tell the model: the `result` or the `error`, and beside it the `notice` if there is one."""

    code: str
    """Why, such as "ok", "recovered" or "needs-person"; or "pass" for a read."""
    effect: str
    """What is known of the write: "applied", "not-applied" or "unknown"."""
    result: Any
    error: Exception | None
    notice: str | None
    details: dict[str, Any]
    recorded: bool
    """The result or the error comes from the ledger, and is not the object that the tool gave."""
    is_error: bool

    @property
    def _own_error(self) -> Exception | None:
        """The error, if it is to be raised as it is, and not inside a `CallError`."""
        return self.error if self.notice is None or (self.details.get("as_is") and not self.recorded) else None

    def unwrap(self) -> Any:
        """Gives the result, or raises as a decorated tool would."""
        if not self.is_error:
            return self.result
        if self._own_error is not None:
            raise self._own_error
        notice = self.notice or json.dumps(self.details)
        kind = error_class(self.code, self.effect, self.details)
        raise kind(notice, self.code, self.effect, self.details, self.result) from self.error
