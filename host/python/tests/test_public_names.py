"""Every name that a program can reach without an underscore. docs/stability.md says what the list promises."""

import importlib
import inspect
import os
import pkgutil
from pathlib import Path

import onceguard

PINNED = Path(__file__).parents[3] / "tests" / "contract" / "public-names" / "python.txt"
# Their frameworks are in another environment, which checks their names.
APART = ("onceguard.claude_agent_sdk", "onceguard.google_adk")


def parameters(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def members(kind):
    """Its own, less those that only fill in a framework's."""
    own = {*vars(kind), *inspect.get_annotations(kind)}
    if issubclass(kind, Exception):
        own |= vars(kind("")).keys() - vars(kind.__base__("")).keys()
    return [name for name in own if name[0] != "_" and not hasattr(kind.__base__, name)]


def describe(path, value):
    if inspect.isfunction(value):
        yield path + parameters(value)
    elif inspect.isclass(value):
        yield f"{path} < {value.__base__.__name__}"
        if value.__name__.startswith(("Guard", "GateMiddleware", "Job", "KeyTable", "ModelCall")) and not issubclass(
            value, Exception
        ):
            yield path + parameters(value)
        for name in members(value):
            yield from describe(f"{path}.{name}", inspect.getattr_static(value, name, None))
    else:
        yield path


def check_pinned(names, is_theirs):
    """Gives what these modules export. `is_theirs` tells their lines of the list from those of other modules."""
    modules = map(importlib.import_module, names)
    exported = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    found = sorted(line for path, value in exported.items() for line in describe(path, value))
    if os.environ.get("REWRITE") == "1":
        others = [line for line in PINNED.read_text().splitlines() if not is_theirs(line)]
        PINNED.write_text("".join(f"{line}\n" for line in sorted(found + others)))
    assert found == list(filter(is_theirs, PINNED.read_text().splitlines()))
    return exported


def test_the_names_are_those_that_are_pinned():
    adapters = [each.name for each in pkgutil.walk_packages(onceguard.__path__, "onceguard.") if "._" not in each.name]
    here = ["onceguard", *(name for name in adapters if name not in APART)]
    exported = check_pinned(here, is_theirs=lambda line: not line.startswith(APART))

    reachable = {f"onceguard.{name}" for name in vars(onceguard) if name[0] != "_"}
    assert reachable <= {*exported, *adapters}
    assert [name for name in vars(onceguard.Guard(ledger=":memory:")) if name[0] != "_"] == []


def test_a_traceback_gives_the_name_to_import():
    assert onceguard.HeldError.__module__ == "onceguard"
