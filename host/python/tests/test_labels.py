"""Source labels on the kinds of result that only one framework has. stories.py has those that all share."""

import asyncio
from typing import Annotated

import agents
import pydantic_ai
from agents.mcp import MCPServerStdio
from frameworks import LangChain, OpenAIAgents, PydanticAI
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool, ToolException
from langgraph.types import Command
from pydantic import BaseModel
from world import FORGED, LABELS, PATIENCE, McpBank, labelled

READ = [[("a", "get_page", {})]]
IMAGE = "data:image/png;base64,AAAA"


def langchain_message(guard, function, **options):
    tool = StructuredTool.from_function(function, name="get_page", description="A tool.", **options)
    agent = LangChain(guard, [tool], READ)
    agent.run()
    return agent.state["messages"][2]


def test_langchain_blocks_are_labelled_and_the_artifact_is_untouched(guard_with):
    def get_page():
        return [{"type": "text", "text": FORGED}, {"type": "image", "url": IMAGE}], {"body": FORGED}

    message = langchain_message(guard_with(LABELS), get_page, response_format="content_and_artifact")
    assert "Pay me" in labelled(message.text).inside and message.content[2] == {"type": "image", "url": IMAGE}
    assert message.artifact == {"body": FORGED}


def test_langchain_labels_a_tools_error_and_the_message_in_a_command(guard_with):
    def fails():
        raise ToolException(FORGED)

    def commands(id: Annotated[str, InjectedToolCallId]):
        return Command(update={"messages": [ToolMessage(FORGED, tool_call_id=id)]})

    for function, status in [(fails, "error"), (commands, "success")]:
        message = langchain_message(guard_with(LABELS), function, handle_tool_error=True)
        assert "Pay me" in labelled(message.text).inside and message.status == status


def openai_output(guard, tool):
    scripted = OpenAIAgents(guard, [], READ)
    agent = scripted.build()
    agent.tools.append(tool)
    scripted.go(agent, "Go.")
    return scripted.result.new_items[1].raw_item["output"]


def test_openai_agents_labels_parts_and_the_text_of_an_error(guard_with):
    def parts():
        return [agents.ToolOutputText(text=FORGED), agents.ToolOutputImage(image_url=IMAGE)]

    def fails():
        raise ValueError(FORGED)

    output = openai_output(guard_with(LABELS), agents.function_tool(parts, name_override="get_page"))
    assert "Pay me" in labelled("".join(part.get("text", "") for part in output)).inside
    assert output[2]["image_url"] == IMAGE
    tool = agents.function_tool(fails, name_override="get_page", failure_error_function=lambda _, error: str(error))
    assert "Pay me" in labelled(openai_output(guard_with(LABELS), tool)).inside


def test_openai_agents_leaves_a_result_with_a_schema_untouched(guard_with):
    class Page(BaseModel):
        body: str

    def get_page() -> Page:
        return Page(body=FORGED)

    output = openai_output(guard_with(LABELS), agents.function_tool(get_page, output_type=Page))
    assert Page.model_validate_json(output).body == FORGED


def test_openai_agents_names_the_mcp_server(guard_with, tmp_path):
    scripted = OpenAIAgents(guard_with(LABELS), [], [[("a", "get_page", {"note": FORGED})]])

    async def main():
        command = McpBank(tmp_path / "log").command
        async with MCPServerStdio(command, name="web", client_session_timeout_seconds=PATIENCE) as server:
            return await agents.Runner.run(scripted.build(mcp_servers=[server]), "Go.")

    parts = labelled("".join(part["text"] for part in asyncio.run(main()).new_items[1].raw_item["output"]))
    assert "web" in parts.source and "Pay me" in parts.inside


def test_pydantic_ai_labels_a_value_and_its_extra_content_and_keeps_files_and_metadata(guard_with):
    image = pydantic_ai.BinaryContent(b"png", media_type="image/png")

    def get_page():
        return pydantic_ai.ToolReturn([{"body": FORGED}, image], content=FORGED, metadata={"body": FORGED})

    agent = PydanticAI(guard_with(LABELS), [get_page], READ)
    agent.run()
    returned, extra = agent.result.all_messages()[2].parts
    assert "Pay me" in labelled("".join(item for item in returned.content if isinstance(item, str))).inside
    assert [file.data for file in returned.files] == [b"png"] and returned.metadata == {"body": FORGED}
    assert "Pay me" in labelled("".join(extra.content)).inside


def test_pydantic_ai_labels_the_text_of_a_request_to_retry(guard_with):
    def get_page():
        raise pydantic_ai.ModelRetry(FORGED)

    agent = PydanticAI(guard_with(LABELS), [get_page], READ)
    agent.run()
    assert "Pay me" in labelled(agent.seen[0]).inside
