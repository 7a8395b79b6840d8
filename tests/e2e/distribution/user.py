"""What a user types, and what the team's policies say."""

import hashlib
import json
import os
import subprocess
from pathlib import Path

POLICY = """version = 1

[[rule]]
name = "large-charges"
when = "tool == 'charge' && args.amount > 100"
then = "deny"
"""
STRICTER = POLICY.replace("100", "10")
SIGNATURE_BYTES = 127


def run(*command, code=0, **options):
    ran = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=600, check=False, **options)
    assert ran.returncode == code, ran.stdout + ran.stderr
    return ran


def onceguard(*arguments, **options):
    return run(os.environ["ONCEGUARD"], *arguments, **options)


def complaint(*arguments, code):
    """The error line and the help line of a command that prints nothing else."""
    ran = onceguard(*arguments, code=code)
    *_, error, advice = ran.stderr.splitlines()
    assert (ran.stdout, error[:7], advice[:6]) == ("", "error: ", "help: "), ran.stderr
    return ran.stderr


def inspect(component, *flags, code=0):
    return json.loads(onceguard("policy", "inspect", component, "--json", *flags, code=code).stdout)


def push(component, address):
    return onceguard("policy", "push", component, address).stdout.strip()


def unsigned(component):
    return component.read_bytes()[:-SIGNATURE_BYTES]


def write(name, content):
    Path(name).write_bytes(content)
    return Path(name).resolve()


def loosened(component):
    """The same file, but for one digit of its policy."""
    return write("loosened.wasm", component.read_bytes().replace(b"args.amount > 100", b"args.amount > 900"))


def signed_by_openssl(name, content, key, revision):
    """Follows docs/internals/formats.md, with none of our code."""
    run("openssl", "pkey", "-in", key, "-pubout", "-outform", "DER", "-out", "signer.der")
    signer = Path("signer.der").read_bytes()[-32:]
    covered = content + b"\x00\x7d\x13onceguard-signature\x01" + signer + revision.to_bytes(8, "little")
    message = write("message", b"onceguard-signed-component-v1\0" + hashlib.sha256(covered).digest())
    run("openssl", "pkeyutl", "-sign", "-rawin", "-inkey", key, "-in", message, "-out", "signature")
    return write(name, covered + Path("signature").read_bytes())


def charge(proxy, amount, note="tea"):
    """The text that the agent gets."""
    proxy.ask("tools/call", {"name": "charge", "arguments": {"amount": amount, "note": note}})
    return " ".join(block["text"] for block in proxy.result()["content"])


def amounts(bench):
    return [made["amount"] for made in bench.shop.charges]
