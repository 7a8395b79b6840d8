"""An unmodified Gitea, which knows no keys, over a bad link."""

import pytest
from e2e.packs import gitea_server
from faults import names
from http_link import write_all


@pytest.fixture(scope="module")
def gitea():
    with gitea_server.running() as gitea:
        yield gitea


def file_issues(gitea, repository, port, titles):
    """Gives the issues as their callers were told of them, and as Gitea has them."""
    repo = gitea.repository(repository)
    path = f"/api/v1/repos/{repo['owner']}/{repository}/issues"
    told = write_all([port], titles, path=path, headers={"Authorization": gitea.authorization})
    return [sorted((it["title"], it["number"]) for it in issues) for issues in (told, gitea.all(repo, "issues"))]


def test_with_no_gate_issues_are_filed_twice(gitea):
    told, filed = file_issues(gitea, "bare", gitea.port, names(40))
    assert len(filed) > len(told) == 40


def test_behind_a_gate_each_of_500_issues_is_filed_once(gitea, http_gate):
    _, port = http_gate(f"http://127.0.0.1:{gitea.port}")
    told, filed = file_issues(gitea, "gated", port, names(500))
    assert filed == told and len(filed) == 500
