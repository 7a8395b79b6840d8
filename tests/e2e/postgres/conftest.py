import os

import pytest
from server import Server


@pytest.fixture(scope="session")
def server():
    with Server("-c", "fsync=off") as server:
        yield server


@pytest.fixture
def database(server):
    return server.new_database()


@pytest.fixture
def url(server, database):
    """With a timeout that a busy machine does not reach."""
    return server.url(database) + "?connect_timeout=60"


@pytest.fixture(autouse=True)
def _no_settings_of_the_user(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PG") or name == "ONCEGUARD_LEDGER"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))
    monkeypatch.chdir(tmp_path)
