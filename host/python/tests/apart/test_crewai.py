"""The recipe for CrewAI, in a real crew with a scripted model."""

import json

import pytest
from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import tool
from stories import C1, Bank, lose_first_answer
from world import DECLARED, KEYED, LABELS, READ_BACK, documented, labelled

pytestmark = pytest.mark.filterwarnings("ignore:A function callback cannot be saved")


@pytest.fixture(params=["native", "text"])
def run(request):
    """CrewAI runs tools in one way for a model that has function calls, and in another for one that has none."""

    def run(guard, bank, calls):
        pending, seen = list(calls), []

        class Model(BaseLLM):
            def supports_function_calling(self):
                return request.param == "native"

            def call(self, messages, *_, **__):
                seen[:] = [str(message["content"]) for message in messages]
                if not pending:
                    return "Done." if request.param == "native" else "Thought: I know.\nFinal Answer: Done."
                name, args = pending.pop(0)
                if request.param == "native":
                    return [{"id": f"call_{len(pending)}", "function": {"name": name, "arguments": json.dumps(args)}}]
                return f"Thought: I act.\nAction: {name}\nAction Input: {json.dumps(args)}"

        for function in bank.tools:
            function.__doc__ = "A tool."
        tools = list(map(tool, bank.tools))
        tools = documented("guard_tools").guard_tools(guard, "order-1", tools) if guard else tools
        agent = Agent(role="Clerk", goal="Bill.", backstory="None.", llm=Model(model="scripted"), tools=tools)
        crew = Crew(agents=[agent], tasks=[Task(description="Go.", expected_output="A word.", agent=agent)], cache=True)
        assert crew.kickoff().raw == "Done."
        return "\n".join(seen)

    return run


def test_a_lost_answer_is_not_charged_again(run, guard_with):
    for guard, effects in [(None, 2), (guard_with(DECLARED), 1)]:
        bank = Bank(lose_first_answer)
        seen = run(guard, bank, [("charge", C1)] * 2)
        assert len(bank.charges) == effects
    assert "is unknown" in seen


def test_a_lost_answer_is_read_back_and_labelled(run, guard_with):
    bank = Bank(lose_first_answer)
    seen = run(guard_with(LABELS + DECLARED + READ_BACK), bank, [("charge", C1)])
    parts = labelled(seen[seen.index("⟦") :])
    assert len(bank.charges) == 1 and "ch_1" in parts.inside and "read-back" in parts.after


def test_a_resend_has_the_same_key(run, guard_with):
    bank = Bank(lose_first_answer)
    run(guard_with(KEYED), bank, [("charge", C1)])
    assert len(bank.keys) == 2 and len(bank.charges) == 1


def test_a_read_after_a_write_is_not_answered_from_the_cache(run, guard_with):
    read = ("list_charges", {"customer": "c1"})
    assert run(guard_with(DECLARED), Bank(), [read, ("charge", C1), read]).count("ch_1") == 2
