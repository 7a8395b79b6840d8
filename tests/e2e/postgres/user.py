"""What a user of the command does."""

import json
import os
import subprocess

from server import PASSWORD

PATIENCE_S = 120


def run(*command, code=0, stdin="", **variables):
    """Gives all that the command printed, which never holds the password."""
    options = {"input": stdin, "env": {**os.environ, **variables}, "timeout": PATIENCE_S, "text": True}
    ended = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False, **options)
    assert ended.returncode == code, ended.stdout
    assert PASSWORD not in ended.stdout
    return ended.stdout


def onceguard(*arguments, **options):
    return run(os.environ["ONCEGUARD"], *arguments, **options)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def said(result):
    return "\n".join(block["text"] for block in result["content"])


def lose_the_answer(bench, *flags, **meta):
    """A charge is made, and its proxy dies before it hears of that."""
    proxy = bench.proxy(*flags)
    proxy.charge(**meta)
    bench.shop.answer(proxy.server.receive())
    proxy.kill()
