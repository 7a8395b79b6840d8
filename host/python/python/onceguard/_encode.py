"""Python values as JSON text that is the same in every process."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import enum
import hashlib
import ipaddress
import json
import math
import uuid
from collections.abc import Mapping, Set
from decimal import Decimal
from fractions import Fraction
from json.encoder import encode_basestring
from pathlib import PurePath
from typing import Any

AS_TEXT = (uuid.UUID, PurePath, Fraction, ipaddress.IPv4Address, ipaddress.IPv6Address)


class NoJsonForm(TypeError):
    pass


class Encoded:
    """A value that is written often and never changes."""

    def __init__(self, value: Any) -> None:
        self.text = encode(value)

    @classmethod
    def verbatim(cls, text: str) -> Encoded:
        """For text that is JSON already."""
        encoded = cls(None)
        encoded.text = text
        return encoded


def encode(value: Any) -> str:
    try:
        return _encode(value)
    except RecursionError:
        raise NoJsonForm("it contains itself, or is nested too deeply") from None


def members_of(value: Any) -> dict[str, Any] | None:
    """The members of a value that is written as a JSON object, by their names there."""
    if type(value) is dict or isinstance(value, Mapping):
        members = {_name(key): member for key, member in value.items()}
        if len(members) < len(value):
            raise NoJsonForm("two of its keys are the same as text")
        return members
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_model(type(value)) and not is_root_model(type(value)):
        return dict(value)
    return None


def is_model(kind: Any) -> bool:
    """Whether this is a pydantic model, without importing pydantic."""
    return isinstance(kind, type) and hasattr(kind, "__pydantic_fields__") and hasattr(kind, "model_validate")


def is_root_model(kind: Any) -> bool:
    return bool(getattr(kind, "__pydantic_root_model__", False))


def well_formed(text: str) -> str:
    """Python's strings may hold half of a surrogate pair, as from a file name, and JSON's may not."""
    return text.encode(errors="backslashreplace").decode()


def _text(text: str) -> str:
    return encode_basestring(text if text.isascii() else well_formed(text))


def _name(key: Any) -> str:
    if type(key) is str and key.isascii():
        return key
    text = _encode(key)
    return str(json.loads(text)) if text.startswith('"') else text


def _encode(value: Any) -> str:
    # Most values are of these very types, and the checks below are slow.
    if type(value) is str:
        return _text(value)
    if type(value) is int:
        return str(value)
    if type(value) is dict:
        return _object(value)
    if type(value) is Encoded:
        return value.text
    if isinstance(value, enum.Enum):
        return _encode(value.value)
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, float) and not math.isfinite(value):
        return _text(json.dumps(value))
    if value is None or isinstance(value, int | float):
        return json.dumps(value)
    if isinstance(value, Decimal):
        # A number, so that a policy can compare it. The guard keeps every digit.
        return str(value) if value.is_finite() else _text(str(value))
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_encode, value))}]"
    if isinstance(value, Set):
        return f"[{','.join(sorted(map(_encode, value)))}]"
    return _object(value)


def _object(value: Any) -> str:
    if (members := members_of(value)) is None:
        return _encode(_stand_in(value))
    return "{" + ",".join([f"{_text(name)}:{_encode(member)}" for name, member in members.items()]) + "}"


def _stand_in(value: Any) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, AS_TEXT):
        return str(value)
    if is_root_model(type(value)):
        return value.root
    if hasattr(type(value), "get_secret_value"):
        # Two secrets are two identities, and neither belongs in the ledger.
        return "sha256:" + hashlib.sha256(_encode(value.get_secret_value()).encode()).hexdigest()
    if hasattr(type(value), "unicode_string"):
        return value.unicode_string()
    raise NoJsonForm(f"a `{type(value).__qualname__}` has no JSON form")
