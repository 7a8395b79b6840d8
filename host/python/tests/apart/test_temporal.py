"""The recipe for a Temporal activity, on a real server that retries it."""

import asyncio
import os
import socket
import subprocess
import uuid
from datetime import timedelta

import pytest
from onceguard import NotSentError
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from world import DECLARED, DENIES_IF_DESCRIBED, PATIENCE, READ_BACK, documented, until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}", "--log-level=error"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.mktemp("home"))}

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            until(is_listening)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@workflow.defn
class Order:
    @workflow.run
    async def run(self, times: int, seconds: int) -> list:
        retry = RetryPolicy(initial_interval=timedelta(milliseconds=50), backoff_coefficient=1)
        limits = {"start_to_close_timeout": timedelta(seconds=seconds), "retry_policy": retry}
        return [await workflow.execute_activity("pay", **limits) for _ in range(times)]


class Shop:
    """`fault` runs once the first charge is made, and `after` once an attempt's call has returned."""

    def __init__(self, guard, fault=None, after=None):
        self.charges, self.attempts = [], []

        async def charge(customer: str, amount: int, note: str = "") -> dict:
            """Charges a card."""
            self.charges.append({"id": f"ch_{len(self.charges) + 1}", "note": note})
            if fault and len(self.charges) == 1:
                raise fault
            return self.charges[-1]

        async def list_charges(customer: str) -> list:
            return self.charges

        @activity.defn
        async def pay() -> str:
            self.attempts.append(activity.info().attempt)
            args = {"customer": "c1", "amount": 500}
            try:
                made = await (documented("call_once").call_once(guard, "charge", args) if guard else charge(**args))
            finally:
                if after:
                    await after(self)
            return made["id"]

        self.pay = pay
        for tool in (charge, list_charges) if guard else ():
            guard.tool(tool)

    def run(self, server, times=1, seconds=PATIENCE):
        async def main():
            client, name = await Client.connect(server), str(uuid.uuid4())
            parts = {"workflows": [Order], "activities": [self.pay], "workflow_runner": UnsandboxedWorkflowRunner()}
            async with Worker(client, task_queue=name, **parts):
                limit = timedelta(seconds=PATIENCE)
                return await client.execute_workflow(
                    Order.run, args=[times, seconds], id=name, task_queue=name, run_timeout=limit
                )

        return asyncio.run(main())


def test_an_answer_that_is_lost_is_read_back(server, guard_with):
    assert Shop(None, TimeoutError("no answer")).run(server) == ["ch_2"]
    shop = Shop(guard_with(DECLARED + READ_BACK), TimeoutError("no answer"))
    assert shop.run(server) == ["ch_1"] and len(shop.charges) == 1


def test_an_activity_that_times_out_after_its_write_is_replayed_and_the_next_is_sent(server, guard_with):
    async def hang_once(shop):
        if len(shop.attempts) == 1:
            await asyncio.Event().wait()

    assert Shop(None, after=hang_once).run(server, seconds=5) == ["ch_2"]
    shop = Shop(guard_with(DECLARED + 'repeat = "allow"'), after=hang_once)
    assert shop.run(server, times=2, seconds=5) == ["ch_1", "ch_2"] and len(shop.charges) == 2 and 2 in shop.attempts


def test_an_unknown_write_is_retried_unsent_until_a_person_settles_it(server, guard_with):
    guard, sent_before = guard_with(DECLARED), []

    async def resolve_at_third(shop):
        if len(shop.attempts) >= 3 and not sent_before:
            sent_before.append(len(shop.charges))
            (write,) = guard.review("list")["writes"]
            guard.review("resolve", id=write["id"], outcome="not-applied", by="ann", force=True)

    shop = Shop(guard, TimeoutError("no answer"), resolve_at_third)
    assert shop.run(server) == ["ch_2"] and sent_before == [1]


def test_a_write_that_never_left_is_sent_by_the_retry(server, guard_with):
    shop = Shop(guard_with(DECLARED), NotSentError("no connection"))
    assert shop.run(server) == ["ch_2"]


def test_a_refusal_is_not_retried(server, guard_with):
    shop = Shop(guard_with(DENIES_IF_DESCRIBED))
    with pytest.raises(WorkflowFailureError) as failure:
        shop.run(server)
    assert failure.value.cause.cause.type == "RefusedError" and shop.charges == []
