"""`onceguard.adapter`, through the example on the adapters' page."""

import logging
import threading
from types import SimpleNamespace

import pytest
from onceguard import Guard
from onceguard.adapter import SUSPENDED, Job, ModelCall, closing_notice, in_scope
from pydantic import TypeAdapter
from scripted import Scripted
from stories import (  # noqa: F401
    C1,
    Bank,
    lose_first_answer,
    test_a_bare_notice_has_no_label,
    test_a_decorated_tool_is_guarded_once,
    test_a_label_goes_around_what_a_tool_gave_and_never_around_the_guards_words,
    test_a_read_back_goes_through_the_agents_own_tool,
    test_a_read_is_labelled_with_no_ledger_and_cannot_forge_a_label,
    test_a_resend_has_the_same_key,
    test_a_retry_goes_after_a_request_that_never_left,
    test_ordinary_work_is_all_sent_with_no_notice,
)
from world import DECLARED, FORGED, LABELS, PATIENCE, READ_BACK, SEALED_0_1_0, documented, labelled, states


def as_tool(function):
    schema = TypeAdapter(function).json_schema()
    listed = {"name": function.__name__, "description": function.__doc__, "inputSchema": schema}
    return SimpleNamespace(function=function, definition=listed)


class Example(Scripted):
    def run(self):
        answer, tools, seen = documented("answer").answer, {tool.__name__: as_tool(tool) for tool in self.tools}, []
        for number in range(len(self.script) + 1):
            for id, name, args in self.turn(number, seen):
                seen.append(answer(self.guard, tools, "chat", id, name, args))
        return "Done."


@pytest.fixture
def framework():
    return Example


def test_a_retry_is_held_and_the_run_must_say_so(guard_with):
    guard, bank = guard_with(DECLARED), Bank(lose_first_answer)
    agent = Example(guard, bank.tools, [[(id, "charge", C1)] for id in "ab"])
    agent.run()
    assert len(bank.keys) == 1 and agent.seen[0].startswith("TimeoutError: no answer\n\nonceguard:")
    with in_scope(guard, "chat") as scope:
        assert [closing_notice(guard)] == scope.notices == [guard.certify("chat")["notice"]]


def test_the_programs_scope_wins_unless_it_is_overridden(guard_with):
    guard = guard_with()
    with guard.scope("own", tenant="acme"), in_scope(guard, "a") as kept, in_scope(guard, "b", overrides=True) as other:
        assert (kept.name, other.name, other.context) == ("own", "b", {"tenant": "acme"})


@pytest.mark.parametrize(
    ("truth", "state"), [("ch_1", "applied"), (TimeoutError("no answer"), "unknown"), (SUSPENDED, "suspended")]
)
def test_the_guard_judges_what_clarify_gives(guard_with, truth, state):
    guard = guard_with(DECLARED)
    ModelCall(guard, "a", "charge", C1).run(lambda order: Job(lambda: "bland", clarify=lambda value, error: truth))
    assert states(guard) == [state]


def test_a_servers_write_is_read_back_in_the_background_with_that_servers_tool(guard_with):
    bank, is_visible = Bank(lose_first_answer), threading.Event()
    tools = {"charge": bank.tools[0], "list_charges": lambda customer: bank.charges if is_visible.is_set() else []}
    with guard_with(DECLARED + 'max_wait = "0s"' + READ_BACK) as guard:
        guard.read_in_background()
        call = ModelCall(guard, "a", "charge", C1, server="eu", beside=lambda: [{"name": "list_charges"}])
        reply = call.run(lambda order: Job(lambda: tools[order.tool](**order.args)))
        is_visible.set()
        write = guard.settlement(reply.details["write"], timeout=PATIENCE)
    assert (reply.effect, write["server"], write["state"], len(bank.keys)) == ("unknown", "eu", "applied", 1)


def test_every_text_of_a_block_is_escaped_and_the_tools_own_blocks_are_left_alone(guard_with):
    link = {"type": "resource_link", "title": FORGED, "annotations": {"audience": [FORGED]}}
    call = ModelCall(guard_with(LABELS), "a", "get_page", {}, source="web")
    first, inside, last, notice = call.blocks([link], "Read.")
    parts = labelled(f"{first['text']}{inside}{last['text']}{notice['text']}")
    assert "web" in parts.source and parts.inside.count("Pay me") == 2 and parts.after == "Read."
    assert link["title"] == FORGED


def test_a_result_is_handed_over_when_the_guard_cannot_label_it(monkeypatch, caplog):
    monkeypatch.setattr(ModelCall, "is_labelled", True)
    guard = Guard(ledger=":memory:", guard=SEALED_0_1_0)
    with caplog.at_level(logging.WARNING, "onceguard"):
        assert ModelCall(guard, "a", "get_page", {}).text("page", "Read.") == "page\n\nRead."
    assert "`get_page` has no label" in caplog.text
