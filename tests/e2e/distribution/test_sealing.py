"""keygen, seal and inspect, and `--trust` with a file."""

import json
import os
from pathlib import Path

import pytest
from user import (
    POLICY,
    amounts,
    charge,
    complaint,
    inspect,
    loosened,
    onceguard,
    run,
    signed_by_openssl,
    unsigned,
    write,
)


def test_a_key_is_private_standard_unprinted_and_never_overwritten():
    made = onceguard("policy", "keygen", "v1.2")
    secret = Path("v1.2.key").read_text()
    assert Path("v1.2.key").stat().st_mode & 0o777 == 0o600
    assert run("openssl", "pkey", "-in", "v1.2.key", "-pubout").stdout == Path("v1.2.pub").read_text()
    assert secret.splitlines()[1] not in made.stdout + made.stderr

    Path("v1.2.pub").unlink()
    assert "`v1.2.key` exists already" in complaint("policy", "keygen", "v1.2", code=1)
    assert (os.listdir(), Path("v1.2.key").read_text()) == (["v1.2.key"], secret)


def test_sealing_is_deterministic_needs_no_tool_and_follows_the_documented_format(team):
    write("renamed.toml", POLICY.encode("utf-16"))
    onceguard("policy", "seal", "renamed.toml", "-o", "again.wasm", "--key", team.key, env={**os.environ, "PATH": ""})
    assert Path("again.wasm").read_bytes() == team.first.read_bytes()
    assert signed_by_openssl("theirs.wasm", unsigned(team.second), team.key, 2).read_bytes() == team.second.read_bytes()


def test_a_refused_seal_leaves_every_file_as_it_was(team):
    files = {
        "out.wasm": b"\0asm the last release",
        "good.toml": POLICY.encode(),
        "typo.toml": POLICY.replace("then", "thne").encode(),
        "huge.toml": (POLICY + "#" * (256 << 10)).encode(),
        "copy.key": team.key.read_bytes(),
    }
    for name, content in files.items():
        write(name, content)
    seal = ["policy", "seal"]
    assert "typo.toml:6:1" in onceguard(*seal, "typo.toml", "-o", "out.wasm", code=1).stderr
    assert "at most 262144" in complaint(*seal, "huge.toml", "-o", "out.wasm", code=1)
    assert "it is a public key" in complaint(*seal, "good.toml", "-o", "out.wasm", "--key", team.pub, code=3)
    assert "not WebAssembly, so it was left" in complaint(
        *seal, "good.toml", "-o", "copy.key", "--key", team.key, code=3
    )
    assert "--key" in onceguard(*seal, "good.toml", "-o", "out.wasm", "--revision", "3", code=2).stderr
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == files


def test_inspect_says_whether_a_trusted_key_was_checked(team):
    report = inspect(team.first)
    assert (report["trust"], report["policy"], report["revision"], report["built_in"]) == (
        "not-checked",
        POLICY,
        1,
        True,
    )
    assert sorted(report["imports"]) == ["onceguard:guard/ledger@0.1.0", "onceguard:guard/types@0.1.0"]
    assert inspect(team.first, "--trust", team.pub) == {**report, "trust": "trusted"}
    shown = onceguard("policy", "inspect", team.first).stdout
    assert all(text in shown for text in ["NOT CHECKED", report["signer"], '    name = "large-charges"'])

    changed = inspect(loosened(team.first), code=1)
    assert (changed["trust"], changed["signer"], "changed" in changed["reason"]) == ("refused", None, True)
    bare = inspect(write("bare.wasm", unsigned(team.first)), "--trust", team.pub, code=1)
    assert (bare["trust"], bare["reason"], bare["policy"]) == ("refused", "it is not signed", POLICY)
    assert "not WebAssembly" in complaint("policy", "inspect", team.key, code=1)


def test_inspect_compiles_nothing_and_shows_escapes_as_text(team):
    sly = write("sly.wasm", unsigned(team.first).replace(b"large-charges", b"\x1b[2J\ntrust: y"))
    shown = onceguard("policy", "inspect", sly, env={**os.environ, "ONCEGUARD_CACHE": "cache"}).stdout
    assert "\\u001b[2J\n    trust: y" in shown
    assert os.listdir() == ["sly.wasm"]


def test_no_later_policy_or_option_loosens_the_sealed_rule(team, bench):
    flags = ["--guard", team.first, "--trust", team.pub]
    assert (
        "cannot run in shadow"
        in onceguard(*bench.command("proxy", "--shadow", *flags)[1:], "--", "true", code=3).stderr
    )
    for attempt in ['[[tool]]\nname = "charge"\neffect = "read"', POLICY.replace("100", "900").partition("\n")[2]]:
        write("later.toml", f"version = 1\n{attempt}".encode())
        assert "sealed policy" in onceguard("policy", "check", "later.toml", *flags, code=1).stderr

    bench.policy.write_text('version = 1\n[defaults]\neffect = "idempotent"\n')
    proxy = bench.proxy(*flags)
    assert "large-charges" in charge(proxy, 500)
    charge(proxy, 50)
    assert amounts(bench) == [50]


@pytest.mark.parametrize("case", ["built-in", "unsigned", "changed", "stranger", "older"])
def test_the_proxy_does_not_start_its_server_under_an_untrusted_component(team, case):
    run("openssl", "genpkey", "-algorithm", "ed25519", "-out", "stranger.key")
    component, reason = {
        "built-in": (None, "not signed"),
        "unsigned": (write("bare.wasm", unsigned(team.first)), "not signed"),
        "changed": (loosened(team.first), "it was changed"),
        "stranger": (signed_by_openssl("theirs.wasm", unsigned(team.first), "stranger.key", 9), "not a trusted key"),
        "older": (team.first, "revision 1 is lower than 2"),
    }[case]
    proxy = ["proxy", "--ledger", "ledger.db", "--trust", team.pub]
    onceguard(*proxy, "--guard", team.second, "--", "touch", "trusted", input="")
    assert reason in complaint(*proxy, *(["--guard", component] if component else []), "--", "touch", "started", code=1)
    assert (Path("trusted").exists(), Path("started").exists()) == (True, False)


def test_a_running_proxy_verifies_a_changed_file(team, bench):
    live = write("live.wasm", team.first.read_bytes())
    proxy = bench.proxy("--guard", live, "--trust", team.pub)
    loosened(team.first).replace(live)
    bench.wait_for_stderr("kept the last good policy: the component is not trusted")
    charge(proxy, 500)
    charge(proxy, 50)
    write("next.wasm", team.second.read_bytes()).replace(live)
    bench.wait_for_stderr("took up")
    charge(proxy, 60)
    assert amounts(bench) == [50]


def test_any_of_several_keys_will_do(team):
    onceguard("policy", "keygen", "next")
    assert inspect(team.first, "--trust", "next.pub", "--trust", team.pub)["trust"] == "trusted"
    assert inspect(team.first, "--trust", "next.pub", code=1)["trust"] == "refused"
    said = complaint("policy", "inspect", team.first, "--trust", team.pub, "--trust", "next.key", code=3)
    assert "it is a private key" in said
    assert Path("next.key").read_text().splitlines()[1] not in said + json.dumps(inspect(team.first))
