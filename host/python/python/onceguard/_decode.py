"""JSON from the guard as Python values: the caller's own objects where they still fit, and otherwise new ones."""

from __future__ import annotations

import base64
import collections.abc
import copy
import dataclasses
import datetime
import enum
import json
import types
import typing
from decimal import Decimal
from typing import Any

from ._encode import AS_TEXT, NoJsonForm, encode, is_model, is_root_model, members_of

MISSING: Any = object()
_TEXT_HINTS = (Any, str, str | None)
_DECODER = json.JSONDecoder(parse_float=Decimal)


def parse(text: str) -> Any:
    """Fractions are kept as `Decimal` until it is known what they are for."""
    return _DECODER.decode(text)


def plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, list):
        return [plain(element) for element in value]
    return float(value) if isinstance(value, Decimal) else value


def hints_of(owner: Any) -> dict[str, Any]:
    """The annotations that can be resolved. One that names a type imported only for checkers spoils no other."""
    try:
        return typing.get_type_hints(owner)
    except (NameError, TypeError, AttributeError):
        hints: dict[str, Any] = {}
        for name, annotation in getattr(owner, "__annotations__", {}).items():
            alone = types.SimpleNamespace(__annotations__={name: annotation})
            try:
                hints |= typing.get_type_hints(alone, getattr(owner, "__globals__", {}))
            except (NameError, TypeError, AttributeError):
                continue
        return hints


def rebuild(sent: Any, own: Any, hint: Any = Any) -> Any:
    """The value to give a tool when the guard sends `sent` and the caller gave `own`, which is never changed."""
    if own is MISSING:
        return decode(sent, hint)
    if _is_written_as(own, sent):
        return own
    members = members_of(own)
    if isinstance(sent, dict) and members is not None:
        return _rebuild_object(sent, own, members, hint)
    if isinstance(sent, list) and type(own) in (list, tuple):
        element_hints = _element_hints(hint, len(sent))
        # A batch that was cut down holds some of the caller's elements, perhaps marked, and in other places.
        by_text = {encode(parse(encode(element))): element for element in own}
        in_place = list(own) if len(own) == len(sent) else [MISSING] * len(sent)
        if own and len({type(element) for element in own}) == 1:
            element_hints = [type(own[0]) if each is Any else each for each in element_hints]
        triples = zip(sent, in_place, element_hints, strict=True)
        return type(own)(rebuild(new, by_text.get(encode(new), old), each) for new, old, each in triples)
    is_rich = not isinstance(own, str | int | float | None) or isinstance(own, enum.Enum)
    return decode(sent, type(own) if hint is Any and is_rich else hint)


def _is_written_as(own: Any, sent: Any) -> bool:
    if type(own) is type(sent) and type(own) in (str, int) and own == sent:
        return True
    try:
        return _same(parse(encode(own)), sent)
    except NoJsonForm:
        return False


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(member, right[name]) for name, member in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _rebuild_object(sent: dict[str, Any], own: Any, members: dict[str, Any], hint: Any) -> Any:
    if isinstance(own, collections.abc.Mapping):
        keys = dict(zip(members, own, strict=True))
        member_hint = (*typing.get_args(hint), Any, Any)[1] if typing.get_origin(hint) is dict else Any
        return {
            keys.get(name, name): rebuild(member, members.get(name, MISSING), member_hint)
            for name, member in sent.items()
        }
    if sent.keys() != members.keys():
        return decode(sent, type(own))
    hints = _field_hints(type(own))
    changed = {name: rebuild(member, members[name], hints.get(name, Any)) for name, member in sent.items()}
    changed = {name: member for name, member in changed.items() if member is not members[name]}
    if is_model(type(own)):
        return own.model_copy(update=changed)
    twin = copy.copy(own)
    for name, member in changed.items():
        object.__setattr__(twin, name, member)
    return twin


def _field_hints(kind: Any) -> dict[str, Any]:
    if is_model(kind):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    return hints_of(kind)


def _element_hints(hint: Any, count: int) -> list[Any]:
    arguments = typing.get_args(hint)
    if typing.get_origin(hint) is tuple and Ellipsis not in arguments and len(arguments) == count:
        return list(arguments)
    is_sequence = arguments and not _is_union(hint)
    return [arguments[0] if is_sequence else Any] * count


def _is_union(hint: Any) -> bool:
    return typing.get_origin(hint) in (typing.Union, types.UnionType)


def decode(value: Any, hint: Any) -> Any:
    """Builds the type that `hint` names. Raises if the JSON cannot be one."""
    if value is None or (type(value) is str and hint in _TEXT_HINTS):
        return value
    if _is_union(hint):
        return _decode_union(value, [each for each in typing.get_args(hint) if each is not type(None)])
    if hasattr(hint, "__supertype__"):
        return decode(value, hint.__supertype__)
    kind = typing.get_origin(hint) or hint
    if not isinstance(kind, type) or kind in (Any, object) or getattr(kind, "_is_protocol", False):
        return plain(value)
    if is_root_model(kind):
        return kind(decode(value, _field_hints(kind)["root"]))
    if isinstance(value, dict):
        return _decode_object(value, kind, hint)
    if isinstance(value, list):
        return _decode_list(value, kind, hint)
    return _decode_scalar(value, kind)


def _decode_union(value: Any, choices: list[Any]) -> Any:
    if type(value) in choices:
        return value if isinstance(value, Decimal) else plain(value)
    for choice in choices[:-1]:
        try:
            return decode(value, choice)
        except (TypeError, ValueError, ArithmeticError):
            continue
    return decode(value, choices[-1])


def _decode_object(value: dict[str, Any], kind: Any, hint: Any) -> Any:
    hints = _field_hints(kind)
    if issubclass(kind, collections.abc.Mapping) and not hints:
        key_hint, member_hint = (*typing.get_args(hint), Any, Any)[:2]
        return {_decode_key(name, key_hint): decode(member, member_hint) for name, member in value.items()}
    members = {name: decode(member, hints.get(name, Any)) for name, member in value.items()}
    if is_model(kind):
        return kind.model_validate(members, by_name=True)
    if dataclasses.is_dataclass(kind):
        derived = {field.name for field in dataclasses.fields(kind) if not field.init}
        return typing.cast(Any, kind)(**{name: member for name, member in members.items() if name not in derived})
    if issubclass(kind, dict):
        return members
    raise TypeError(f"a `{kind.__qualname__}` cannot be built from a JSON object")


def _decode_key(name: str, hint: Any) -> Any:
    return decode(parse(name) if hint in (int, float, bool) else name, hint)


def _decode_list(value: list[Any], kind: Any, hint: Any) -> Any:
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        hints = hints_of(kind)
        names = typing.cast(Any, kind)._fields
        return kind(*(decode(element, hints.get(name, Any)) for name, element in zip(names, value, strict=True)))
    elements = list(map(decode, value, _element_hints(hint, len(value))))
    for built in (list, tuple, set, frozenset):
        if issubclass(built, kind):
            return built(elements)
    raise TypeError(f"a `{kind.__qualname__}` cannot be built from a JSON list")


def _decode_scalar(value: Any, kind: Any) -> Any:
    if issubclass(kind, enum.Enum):
        return kind(plain(value))
    if issubclass(kind, Decimal):
        return kind(value)
    if issubclass(kind, bytes | bytearray):
        return kind(base64.b64decode(value, validate=True))
    if issubclass(kind, datetime.date | datetime.time):
        return kind.fromisoformat(value.replace("Z", "+00:00") if isinstance(value, str) else value)
    if issubclass(kind, datetime.timedelta):
        return kind(seconds=float(value))
    if issubclass(kind, AS_TEXT) or hasattr(kind, "unicode_string"):
        return typing.cast(Any, kind)(value)
    if kind is float:
        return float(value)
    if isinstance(plain(value), kind):
        return plain(value)
    raise TypeError(f"a `{kind.__qualname__}` cannot be built from a JSON `{type(plain(value)).__name__}`")
