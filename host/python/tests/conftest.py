import os
import subprocess
from pathlib import Path

import pytest
from onceguard import Guard

pytest.register_assert_rewrite("gates", "stories", "world")

# Their frameworks are in environments of their own, where tests/suites/45-python-adapters names each file.
collect_ignore = ["apart"]

# No framework may send a trace anywhere. Child processes inherit this.
os.environ |= {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


@pytest.fixture(scope="session")
def story_guard():
    """The component that answers as a driver story says."""
    build = Path(__file__).parents[3] / "guest/build"
    return subprocess.check_output([build, "--wrapper", "story-guard"], text=True).strip()


@pytest.fixture(scope="session")
def postgres_server():
    script = Path(__file__).parents[3] / "tests/support/postgres-server"
    with subprocess.Popen([script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        port, _ = server.stdout.readline().split()
        yield f"postgres://ledger:hunter2@127.0.0.1:{port}/postgres?sslmode=disable"


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database. It is the same one each time, since a new one is hundreds of files."""
    import psycopg  # Not every environment has it.

    with psycopg.connect(postgres_server) as connection:
        own = "SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)'"
        for (schema,) in connection.execute(own).fetchall():
            connection.execute(f"DROP SCHEMA {schema} CASCADE")
        connection.execute("CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC")
    return postgres_server


@pytest.fixture
def guard_with(tmp_path):
    """Makes guards that share one ledger."""

    def make(policy="", **options):
        (tmp_path / "policy.toml").write_text(f"version = 1\n{policy}")
        return Guard(policy=tmp_path / "policy.toml", ledger=tmp_path / "ledger.db", **options)

    return make
