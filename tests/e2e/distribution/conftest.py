"""A platform team's releases, made once, and a user's machine for each test."""

import itertools
import os

import pytest
from registries import real_registry
from user import POLICY, STRICTER, onceguard

REPOSITORIES = itertools.count()


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """One for all tests, so that each component is compiled once."""
    os.environ["ONCEGUARD_CACHE"] = str(folder := tmp_path_factory.mktemp("cache"))
    return folder


@pytest.fixture(autouse=True)
def machine(cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONCEGUARD_STATE", str(tmp_path / "state"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))


class Team:
    def __init__(self, folder):
        self.folder, self.key, self.pub = folder, folder / "acme.key", folder / "acme.pub"
        onceguard("policy", "keygen", folder / "acme")
        self.first = self.seal("first", POLICY)
        self.second = self.seal("second", STRICTER, "--revision", "2")

    def seal(self, name, text, *flags):
        policy, sealed = self.folder / f"{name}.toml", self.folder / f"{name}.wasm"
        policy.write_text(text)
        onceguard("policy", "seal", policy, "-o", sealed, "--key", self.key, *flags)
        return sealed


@pytest.fixture(scope="session")
def team(cache, tmp_path_factory):
    return Team(tmp_path_factory.mktemp("team"))


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with real_registry(tmp_path_factory.mktemp("registry")) as host:
        yield host


@pytest.fixture
def address(registry):
    return f"oci://{registry}/acme/guard-{next(REPOSITORIES)}:live"
