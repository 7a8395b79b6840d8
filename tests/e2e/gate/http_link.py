"""A scripted caller that tries until it has an answer, and its bad link to one or more ports."""

import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor

from conftest import PATIENCE_S
from faults import Faults

CALLERS = 4
LONGEST_DELAY_S = 0.1


def begin(port, name, path="/orders", headers=None):
    """Sends a write whose key is its name."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    headers = {"Content-Type": "application/json", "Idempotency-Key": name, **(headers or {})}
    connection.request("POST", path, json.dumps({"title": name}), headers)
    return connection


def finish(connection):
    try:
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()


def post(port, name):
    return finish(begin(port, name))


class Link:
    def __init__(self, ports, **request):
        self.ports, self.request, self.faults = ports, request, Faults()
        self.background, self.pending, self.very_late = ThreadPoolExecutor(64), [], []

    def begin(self, name, turn):
        return begin(self.ports[turn % len(self.ports)], name, **self.request)

    def arrive(self, name, turn, delay_s):
        time.sleep(delay_s)
        return finish(self.begin(name, turn))

    def carry(self, name, turn):
        """Gives nothing if the caller would have timed out."""
        fault, length = self.faults.draw(name)
        if fault == "late request":
            self.pending.append(self.background.submit(self.arrive, name, turn, length * LONGEST_DELAY_S))
        elif fault == "very late request":
            self.very_late.append((name, turn))
        elif fault == "lost answer":
            self.arrive(name, turn, 0)
        elif fault == "late answer":
            # The caller hangs up while the service may still be working.
            connection = self.begin(name, turn)
            time.sleep(length * LONGEST_DELAY_S / 10)
            connection.close()
        elif fault == "doubled":
            copies = [self.begin(name, turn), self.begin(name, turn + 1)]
            return [finish(copy) for copy in copies][length < 0.5]
        elif fault is None:
            return self.arrive(name, turn, 0)
        return None

    def write(self, name):
        deadline, turn = time.monotonic() + PATIENCE_S, 0
        while (answer := self.carry(name, turn)) is None or answer[0] == 409:
            assert time.monotonic() < deadline, f"{name} never got its answer"
            time.sleep(0.02 if answer else 0)
            turn += 1
        assert answer[0] == 201 and answer[1]["title"] == name, answer
        return answer[1]

    def write_all(self, names):
        """Gives the answers, once every request that was held back has arrived."""
        with ThreadPoolExecutor(CALLERS) as callers:
            answers = list(callers.map(self.write, names))
        with self.background:
            for name, turn in self.very_late:
                self.arrive(name, turn, 0)
            for late in self.pending:
                late.result()
        self.faults.assert_each_was_met()
        return answers
