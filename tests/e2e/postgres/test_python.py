"""The Python package. Each program runs in the environment that has it, and its service is a file of lines."""

import os
from pathlib import Path

from server import PASSWORD
from user import json_lines, onceguard, run

START = """
import asyncio, multiprocessing, os, onceguard
open("policy.toml", "w").write('version = 1\\n[[tool]]\\nname = "charge"\\neffect = "write"\\nmax_wait = "100ms"')
guard = onceguard.Guard("policy.toml", os.environ.get("URL"))

@guard.tool
def charge(customer):
    with open("charges", "a") as charges:
        charges.write(customer + "\\n")
    if customer == "unlucky":
        raise TimeoutError("timed out")

@guard.tool
def list_charges():
    return "read"

def attempt(customer):
    try:
        charge(customer)
    except onceguard.OnceguardError as error:
        print(type(error).__name__, error, repr(error), repr(guard), error.__cause__)
"""


def python(program, code=0, **variables):
    return run(os.environ["ONCEGUARD_PYTHON"], "-I", "-c", START + program, code=code, **variables)


def charges():
    return sorted(Path("charges").read_text().split()) if Path("charges").exists() else []


def test_a_second_program_and_the_command_meet_the_first_ones_unknown_write(url):
    assert python("attempt('unlucky')", URL=url).startswith("OutcomeUnknownError")
    assert python("attempt('unlucky')", ONCEGUARD_LEDGER=url).startswith("OutcomeUnknownError")
    assert charges() == ["unlucky"]
    assert [write["state"] for write in json_lines(onceguard("list", "--json", "--ledger", url))] == ["unknown"]


def test_forked_workers_share_the_ledger_and_leave_their_parents_connection_alone(url, server, database):
    program = """
def work(worker):
    for number in range(10):
        charge(f"{worker}-{number}")
    attempt("parent")
    globals().clear()

charge("parent")
workers = [multiprocessing.get_context("fork").Process(target=work, args=[name]) for name in "abc"]
for worker in workers:
    worker.start()
for number in range(10):
    charge(f"p-{number}")
for worker in workers:
    worker.join()
    assert worker.exitcode == 0
charge("last")
"""
    assert python(program, URL=url).count("HeldError onceguard") == 3
    assert charges() == sorted(["parent", "last", *(f"{name}-{number}" for name in "abcp" for number in range(10))])
    sessions = f"SELECT sessions FROM pg_stat_database WHERE datname = '{database}'"
    assert int(server.order("sql postgres", sessions)) <= 4


def test_while_the_database_is_down_a_guard_starts_and_only_reads_go(url, server):
    server.order("stop", "fast")
    try:
        printed = python("attempt('ann'); print(list_charges())", URL=url)
    finally:
        server.order("start")
    assert "GuardFailedError" in printed
    assert "is out of reach" in printed
    assert (printed.split()[-1], charges()) == ("read", [])


def test_a_wrong_password_is_a_ledger_error(url):
    printed = python("", code=1, URL=url.replace(PASSWORD, PASSWORD * 2))
    assert "LedgerError" in printed
    assert "password authentication failed" in printed
