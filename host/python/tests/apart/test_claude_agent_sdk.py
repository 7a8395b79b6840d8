"""The Claude Agent SDK. Each run starts Claude Code, so only the shared stories that tell something new are here."""

import asyncio
import threading

import pytest
from claude import ClaudeAgent, as_tool
from claude_agent_sdk import ClaudeAgentOptions, HookMatcher, SdkMcpTool, create_sdk_mcp_server
from onceguard import Guard
from onceguard.claude_agent_sdk import guard_options
from stories import (  # noqa: F401
    C1,
    Bank,
    charges,
    lose_first_answer,
    test_a_bare_notice_has_no_label,
    test_a_label_goes_around_what_a_tool_gave_and_never_around_the_guards_words,
    test_a_model_that_gives_every_call_one_id,
    test_a_read_back_goes_through_the_agents_own_tool,
    test_a_read_is_labelled_with_no_ledger_and_cannot_forge_a_label,
    test_a_resend_has_the_same_key,
    test_a_retry_goes_after_a_request_that_never_left,
    test_the_agent_releases_a_write_with_the_guards_tool,
)
from world import ASK, DECLARED, FORGED, LABELS, PATIENCE, READ_BACK, McpBank, labelled, states, until


@pytest.fixture
def framework():
    return ClaudeAgent


def test_a_timeout_with_no_message_is_not_taken_for_a_plain_error(guard_with):
    def time_out(count):
        if count == 1:
            raise TimeoutError

    for guard, effects in [(None, 2), (guard_with(), 1)]:
        bank = Bank(time_out)
        agent = ClaudeAgent(guard, bank.tools, charges("a", "b"))
        agent.run()
        assert len(bank.keys) == effects
    assert [write["scope"] for write in guard.review("list")["writes"]] == [agent.session]
    # The turn was kept going once, with the certificate's notice.
    assert agent.turns == 4 and guard.certify(agent.session)["notice"][:60] in agent.heard


def test_claude_codes_own_timeout(guard_with):
    def play(guard):
        release = threading.Event()
        bank = Bank(lambda count: count == 1 and release.wait(PATIENCE))
        script = [*charges("a"), lambda seen: release.set() or [("b", "charge", C1)]]
        agent = ClaudeAgent(guard, bank.tools, script)
        agent.run(env={"MCP_TOOL_TIMEOUT": "5000"})
        assert "timed out" in agent.seen[0]
        return len(bank.keys), agent.seen[1]

    assert play(None)[0] == 2
    effects, retry = play(guard_with(DECLARED + READ_BACK))
    assert effects == 1 and "ch_1" in retry


def test_a_write_that_was_interrupted_is_found_when_the_session_is_resumed(guard_with):
    guard, release = guard_with(DECLARED + READ_BACK), threading.Event()
    bank = Bank(lambda count: release.wait(PATIENCE))

    async def interrupt(client):
        await asyncio.to_thread(until, lambda: bank.charges)
        await client.interrupt()
        await asyncio.to_thread(until, lambda: states(guard) == ["unknown"])
        release.set()

    agent = ClaudeAgent(guard, bank.tools, charges("a"))
    agent.run(during=interrupt)
    agent.script = charges("b")
    assert agent.run(resume=agent.session) == "Done."
    assert len(bank.keys) == 1 and "ch_1" in agent.seen[-1]


def test_a_rules_ask_goes_to_can_use_tool_and_the_users_hooks_are_kept(guard_with):
    guard, bank, hooked = guard_with(DECLARED + ASK), Bank(), []

    async def before(event, *_):
        hooked.append(event["tool_use_id"])
        return {}

    def refuse_next(seen):
        agent.approves = False
        return [("b", "charge", C1 | {"amount": 900})]

    agent = ClaudeAgent(guard, bank.tools, [*charges("a"), refuse_next])
    agent.run(hooks={"PreToolUse": [HookMatcher(hooks=[before])]})
    assert len(agent.questions) == 2 and hooked == ["a", "b"]
    assert len(bank.keys) == 1 and sorted(states(guard)) == ["applied", "rejected"]


def test_with_nobody_to_ask_a_write_waits_and_a_disallowed_tool_reads_nothing_back(guard_with):
    guard, bank = guard_with(DECLARED + 'max_wait = "100ms"' + READ_BACK + ASK), Bank(lose_first_answer)
    script = [
        *charges("a"),
        [("b", "charge", C1 | {"customer": "c2", "amount": 5})],
        [("c", "onceguard", {"action": "status"})],
    ]
    agent = ClaudeAgent(guard, bank.tools, script)
    agent.run(can_use_tool=None, allowed_tools=["mcp__bank__charge"], disallowed_tools=["mcp__bank__list_charges"])
    assert len(bank.keys) == 1 and sorted(states(guard)) == ["unknown", "waiting"]
    assert "unknown" in agent.seen[2], "the guard's own tool needs no permission"


def test_an_error_result_is_judged_and_labelled(guard_with):
    sent = []

    async def charge(args):
        sent.append(args)
        return {"content": [{"type": "text", "text": f"502 Bad Gateway {FORGED}"}], "is_error": True}

    tool = SdkMcpTool("charge", "Charges.", {"customer": str, "amount": int}, charge)
    agent = ClaudeAgent(guard_with(LABELS + DECLARED), [tool], charges("a", "b"))
    agent.run()
    shown = labelled(agent.seen[0])
    assert len(sent) == 1 and "502" in shown.inside and "is unknown" in shown.after


def test_a_server_in_another_process_is_watched_by_the_hook_in_the_programs_scope(guard_with, tmp_path):
    bare = McpBank(tmp_path / "bare.log")
    ClaudeAgent(None, [], charges("a", "b")).run({"bank": bare.command})
    assert bare.effects == 2

    guard, bank = guard_with(LABELS + DECLARED + READ_BACK), McpBank(tmp_path / "guarded.log")
    reads = [[("c", "list_charges", {"customer": "c1"})], *charges("d"), [("e", "get_page", {"note": FORGED})]]
    agent = ClaudeAgent(guard, [], [*charges("a", "b"), *reads])
    with guard.scope("order-1"):
        assert agent.run({"bank": bank.command}) == "Done."
    assert bank.effects == 1 and "list_charges" in agent.seen[1] and "was applied" in agent.seen[3]
    assert [(write["scope"], write["state"]) for write in guard.review("list")["writes"]] == [("order-1", "applied")]
    assert "bank" in labelled(agent.seen[2]).source and "Pay me" in labelled(agent.seen[4]).inside


def test_a_second_server_with_a_tool_of_the_same_name_is_not_taken_for_the_first(guard_with):
    guard, banks = guard_with(DECLARED), {"eu": Bank(lose_first_answer), "us": Bank(lose_first_answer)}
    servers = {name: create_sdk_mcp_server(name, tools=[as_tool(bank.tools[0])]) for name, bank in banks.items()}
    script = [[(f"{name}{turn}", f"mcp__{name}__charge", C1)] for name in banks for turn in (1, 2)]
    ClaudeAgent(guard, [], script).run(servers)
    assert [len(bank.keys) for bank in banks.values()] == [1, 1]
    assert sorted(write["server"] for write in guard.review("list")["writes"]) == ["eu", "us"]


@pytest.mark.parametrize(("shadow", "effects"), [(False, 0), (True, 1)])
def test_a_hook_that_breaks_blocks_the_call_unless_it_is_in_shadow(guard_with, tmp_path, shadow, effects):
    guard, bank = guard_with(DECLARED, shadow=shadow), McpBank(tmp_path / "log")
    (tmp_path / "policy.toml").write_text("version = ")
    agent = ClaudeAgent(guard, [], charges("a"))
    agent.run({"bank": bank.command})
    assert bank.effects == effects and ("policy.toml" in agent.seen[0]) != shadow


def test_options_that_cannot_be_guarded_are_refused(guard_with):
    options = ClaudeAgentOptions(mcp_servers={"bank": create_sdk_mcp_server("bank", tools=[as_tool(Bank().tools[0])])})
    with pytest.raises(ValueError, match="ledger in memory"):
        guard_options(Guard(ledger=":memory:"), options)
    with pytest.raises(ValueError, match="guarded already"):
        guard_options(guard_with(), guard_options(guard_with(), options))
    assert list(options.mcp_servers) == ["bank"] and options.hooks is None
