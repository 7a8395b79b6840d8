"""One file, from the registry, binds in every host."""

import json
import os
import re
from pathlib import Path

import pytest
from user import POLICY, amounts, charge, complaint, loosened, onceguard, push, run, unsigned, write

SCRIPTS = Path(__file__).with_name("hosts")
EXAMPLE = Path(__file__).parents[3] / "examples" / "wasmtime-py"
HOSTS = {
    "python": [os.environ["ONCEGUARD_PYTHON"], "-I", SCRIPTS / "python.py"],
    "javascript": ["node", SCRIPTS / "javascript.mjs"],
    "example": ["env", f"PYTHONPATH={EXAMPLE}", os.environ["EXAMPLE_PYTHON"], "-B", SCRIPTS / "example.py"],
}


@pytest.fixture(params=["plain", "wrapped"])
def pulled(request, team, address):
    wrapper = Path(os.environ["WRAPPERS"]) / "iban.wasm"
    push(team.first if request.param == "plain" else team.seal("checked", POLICY, "--wrap", wrapper), address)
    onceguard("policy", "pull", address, "-o", "pulled.wasm", "--trust", team.pub)
    return Path("pulled.wasm").resolve()


def test_the_sealed_rule_binds_in_the_rust_host(team, pulled, bench):
    proxy = bench.proxy("--guard", pulled, "--trust", team.pub)
    assert ["large-charges" in charge(proxy, amount) for amount in (500, 50)] == [True, False]
    assert amounts(bench) == [50]


@pytest.mark.parametrize("host", HOSTS)
def test_the_sealed_rule_binds_in(host, team, pulled):
    seen = json.loads(run(*HOSTS[host], pulled, team.pub, 500, 50).stdout)
    assert (seen["charged"], ["large-charges" in notice for notice in seen["notices"]]) == ([50], [True])


@pytest.mark.parametrize("host", ["python", "javascript"])
def test_hosts_refuse_the_same_files_and_share_the_revisions_seen(host, team):
    def refusal(component, key=team.pub):
        refused = run(*HOSTS[host], component, key, 5, code=1)
        assert refused.stdout == ""
        return refused.stderr

    onceguard("policy", "keygen", "other")
    assert "not signed" in refusal(write("bare.wasm", unsigned(team.first)))
    assert "signature" in refusal(loosened(team.first))
    assert "not a trusted key" in refusal(team.first, "other.pub")

    assert json.loads(run(*HOSTS[host], team.second, team.pub, 50, 5).stdout)["charged"] == [5]
    assert re.search(r"its revision (is )?1\b.* 2\b", refusal(team.first))
    proxy = ["proxy", "--ledger", "ledger.db", "--trust", team.pub, "--guard", team.first, "--", "true"]
    assert "revision 1 is lower than 2" in complaint(*proxy, code=1)
