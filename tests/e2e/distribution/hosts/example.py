"""Usage: example.py GUARD.wasm IGNORED AMOUNT...  This host knows the WIT and nothing of signatures."""

import json
import sqlite3
import sys

from wasmtime.component import Component

from host import ENGINE, Guard, Record

guard = Guard(Component.from_file(ENGINE, sys.argv[1]), sqlite3.connect("example.db"), {})
charged, notices = [], []


def charge(request):
    charged.append(json.loads(request.args)["amount"])
    return "returned", "{}"


for amount in sys.argv[3:]:
    call = Record(scope="run", id=amount, server="", tool="charge", args=f'{{"amount": {amount}}}', context="{}")
    with guard.call(call, charge) as (_, notice):
        notices += [notice] if notice else []
print(json.dumps({"charged": charged, "notices": notices}))
