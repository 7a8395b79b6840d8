"""A bad link for HTTP, and a scripted caller that tries over it until it has an answer."""

import http.client
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor

from conftest import PATIENCE_S
from faults import Faults

CALLERS = 4
LONGEST_DELAY_S = 0.1


def send(port, method, path, body, headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    connection.request(method, path, body, headers)
    return connection


def receive(connection):
    try:
        response = connection.getresponse()
        return response.status, response.getheaders(), response.read()
    finally:
        connection.close()


def begin(port, name, path="/orders", headers=None):
    """Sends a write whose key is its name."""
    headers = {"Content-Type": "application/json", "Idempotency-Key": name, **(headers or {})}
    return send(port, "POST", path, json.dumps({"title": name}), headers)


def post(port, name):
    status, _, body = receive(begin(port, name))
    return status, json.loads(body)


class Link:
    def __init__(self):
        self.faults, self.background, self.late, self.very_late = Faults(), ThreadPoolExecutor(64), [], []

    def carry(self, name, send_copy):
        """Gives nothing if the connection breaks, or the caller would have timed out."""
        fault, length = self.faults.draw(name)
        if fault == "late request":
            self.late.append(self.background.submit(self.arrive_late, send_copy, length * LONGEST_DELAY_S))
        elif fault == "very late request":
            self.very_late.append(send_copy)
        elif fault == "lost answer":
            receive(send_copy())
        elif fault == "late answer":
            # The caller hangs up while the service may still be working.
            connection = send_copy()
            time.sleep(length * LONGEST_DELAY_S / 10)
            connection.close()
        elif fault == "doubled":
            return [receive(copy) for copy in (send_copy(), send_copy())][length < 0.5]
        elif fault is None:
            return receive(send_copy())
        return None

    def arrive_late(self, send_copy, delay_s):
        time.sleep(delay_s)
        receive(send_copy())

    def flush(self):
        """Delivers what is still held back. Gives the bodies of the answers to the very late requests."""
        with self.background:
            for late in self.late:
                late.result()
        self.faults.assert_each_was_met()
        return [receive(send_copy())[2].decode() for send_copy in self.very_late]


def write_all(ports, names, **request):
    """Each copy of a write goes to the next port. Gives the answers, once every request has arrived."""
    link = Link()

    def write(name):
        deadline, turns = time.monotonic() + PATIENCE_S, itertools.cycle(ports)
        while (answer := link.carry(name, lambda: begin(next(turns), name, **request))) is None or answer[0] == 409:
            assert time.monotonic() < deadline, f"{name} never got its answer"
            time.sleep(0.02 if answer else 0)
        status, _, body = answer
        assert status == 201 and json.loads(body)["title"] == name, answer
        return json.loads(body)

    with ThreadPoolExecutor(CALLERS) as callers:
        answers = list(callers.map(write, names))
    link.flush()
    return answers
