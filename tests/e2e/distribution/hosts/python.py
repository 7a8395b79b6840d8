"""Usage: python.py GUARD.wasm KEY.pub AMOUNT...  Prints what the service charged, and the refusals."""

import json
import sys

from onceguard import Guard, RefusedError

guard = Guard(ledger="python.db", guard=sys.argv[1], trust=sys.argv[2])
charged, notices = [], []


@guard.tool
def charge(amount):
    charged.append(amount)


with guard.scope("run"):
    for amount in sys.argv[3:]:
        try:
            charge(int(amount))
        except RefusedError as refusal:
            notices.append(refusal.notice)
print(json.dumps({"charged": charged, "notices": notices}))
