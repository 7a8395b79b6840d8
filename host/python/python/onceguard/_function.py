"""A Python function as a tool: its signature is its schema, and its docstring its description."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from typing import Any

from . import _outcome
from ._decode import MISSING, decode, hints_of, plain, rebuild
from ._driver import Job
from ._encode import Encoded, NoJsonForm, encode
from ._outcome import Ending, Outcome

_JSON_TYPES: dict[Any, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}


class FunctionTool:
    def __init__(self, function: Callable[..., Any], name: str | None, ignore: Collection[str]) -> None:
        self.function = function
        self.name: str = name or getattr(function, "__name__", "")
        if not self.name.isprintable() or self.name in ("", "<lambda>"):
            raise TypeError(f"{function!r} has no name to be a tool under; give one with `name=`")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"`{self.name}` is a generator, so its call does not make the write; return a list")
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.signature = inspect.signature(function)
        self.ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)
        if unknown := sorted(self.ignored - self.signature.parameters.keys()):
            raise TypeError(f"`{self.name}` has no parameter `{unknown[0]}` to ignore")
        parameters = self.signature.parameters.values()
        # `Signature.bind` is slow, and most calls need none of its cases.
        self._is_plain = all(each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in parameters)
        self._defaults = {each.name: each.default for each in parameters}
        self._required = {each.name for each in parameters if each.default is Parameter.empty}
        self._positional = [each.name for each in parameters if each.kind is Parameter.POSITIONAL_OR_KEYWORD]

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        """Read at the first call, when every name in them is defined."""
        return hints_of(inspect.unwrap(self.function))

    @functools.cached_property
    def definition(self) -> dict[str, Any]:
        parameters = [each for each in self.signature.parameters.values() if each.name not in self.ignored]
        named = [each for each in parameters if each.kind is not Parameter.VAR_KEYWORD]
        properties: dict[str, Any] = {each.name: {} for each in named}
        for each in named:
            hint = self.hints.get(each.name)
            if each.kind is not Parameter.VAR_POSITIONAL and isinstance(hint, type) and hint in _JSON_TYPES:
                properties[each.name]["type"] = _JSON_TYPES[hint]
        required = [each for each in named if each.name in self._required and each.kind is not each.VAR_POSITIONAL]
        schema = {
            "type": "object",
            "properties": properties,
            "required": [each.name for each in required],
            "additionalProperties": len(named) < len(parameters),
        }
        function = self.function
        while isinstance(function, functools.partial) and "__doc__" not in vars(function):
            function = function.func
        return {"name": self.name, "description": inspect.getdoc(function) or "", "inputSchema": schema}

    @functools.cached_property
    def context(self) -> dict[str, Encoded]:
        return {"definition": Encoded(self.definition)}

    def name_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The same for every way of writing one call: by position or by name, with a default given or left out."""
        given = dict(zip(self._positional, args, strict=False), **kwargs)
        if len(given) < len(args) + len(kwargs) or not self._plainly_takes(given):
            bound = self.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            given = bound.arguments
        named: dict[str, Any] = {}
        for name, default in self._defaults.items():
            value = given.get(name, default)
            if not self._is_plain and self.signature.parameters[name].kind is Parameter.VAR_KEYWORD:
                named |= value
            elif value is not default or _is_worth_telling(value):
                named[name] = value
        return named

    def _plainly_takes(self, named: Mapping[str, Any]) -> bool:
        return self._is_plain and self._required <= named.keys() <= self._defaults.keys()

    def encode_arguments(self, named: Mapping[str, Any]) -> str:
        members = []
        for name, value in named.items():
            try:
                if name not in self.ignored:
                    members.append(f"{encode(name)}:{encode(value)}")
            except NoJsonForm as error:
                raise TypeError(
                    f"`{self.name}` was not called, because of its argument `{name}`: {error}. If that argument does "
                    f'not tell one write from another, use `@guard.tool(ignore=["{name}"])`'
                ) from None
        return "{" + ",".join(members) + "}"

    def job(self, sent: Mapping[str, Any], own: Mapping[str, Any], unseen: Mapping[str, Any]) -> Job:
        """`own` has the caller's objects for `sent`, and `unseen` those that the guard was not told of."""
        named = {name: value for name, value in unseen.items() if name in self.ignored}
        return self.job_with(named | self.rebuild_arguments(sent, own))

    def rebuild_arguments(self, sent: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
        parameters = self.signature.parameters
        named = {}
        for name, value in sent.items():
            is_one_value = name in parameters and parameters[name].kind is not Parameter.VAR_POSITIONAL
            try:
                named[name] = rebuild(value, own.get(name, MISSING), self.hints.get(name, Any) if is_one_value else Any)
            except Exception as error:
                raise TypeError(f"the argument `{name}` of `{self.name}` cannot be rebuilt: {error}") from error
        return named

    def job_with(self, named: Mapping[str, Any]) -> Job:
        args, kwargs = self.spread(named)
        run = functools.partial(self.function, *args, **kwargs)
        return Job(run, True) if self.is_async else Job(functools.partial(self._run_to_end, run), False, _describe)

    def spread(self, named: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The reverse of `name_arguments`. Raises if the function could not be called so."""
        kwargs, args = dict(named), []
        if self._plainly_takes(named):
            return tuple([kwargs.pop(name) for name in self._positional if name in self._required]), kwargs
        parameters = self.signature.parameters.values()
        has_varargs = any(each.kind is Parameter.VAR_POSITIONAL for each in parameters)
        for each in parameters:
            if each.kind is Parameter.VAR_POSITIONAL:
                args.extend(kwargs.pop(each.name, ()))
            elif each.kind is Parameter.POSITIONAL_ONLY or (
                each.kind is Parameter.POSITIONAL_OR_KEYWORD and (has_varargs or each.default is Parameter.empty)
            ):
                if each.name not in kwargs and each.default is Parameter.empty:
                    raise TypeError(f"`{self.name}` needs the argument `{each.name}`")
                args.append(kwargs.pop(each.name, each.default))
        self.signature.bind(*args, **kwargs)
        return tuple(args), kwargs

    def _run_to_end(self, run: Callable[[], Any]) -> Any:
        result = run()
        if inspect.iscoroutine(result):
            result.close()
            raise _NeverAwaited(f"`{self.name}` returned a coroutine; make it, or its decorator, an `async def`")
        return result

    def read_recorded(self, value: Any) -> Any:
        """A read-back, or another host, may have recorded something that is not of the annotated type."""
        try:
            return decode(value, self.hints.get("return", Any))
        except Exception:
            return plain(value)


class _NeverAwaited(TypeError):
    pass


def _describe(ending: Ending) -> Outcome:
    never_ran = isinstance(ending.error, _NeverAwaited)
    return _outcome.not_sent(str(ending.error)) if never_ran else _outcome.describe(ending)


def _is_worth_telling(default: Any) -> bool:
    """None and sentinels mean "not given", which is how another host would send the same call."""
    try:
        return default is not None and encode(default) != "null"
    except NoJsonForm:
        return False
