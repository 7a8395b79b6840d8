import os
import subprocess
from pathlib import Path

import pytest
from onceguard import Guard

pytest.register_assert_rewrite("world")

# No framework may send a trace anywhere. Child processes inherit this.
os.environ |= {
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


@pytest.fixture
def guard_with(tmp_path):
    """Makes guards that share one ledger."""

    def make(policy="", **options):
        (tmp_path / "policy.toml").write_text(f"version = 1\n{policy}")
        return Guard(policy=tmp_path / "policy.toml", ledger=tmp_path / "ledger.db", **options)

    return make
