"""conforming_server.py TRANSPORT: the tools, resources and prompts that the conformance suite asks of a server."""

import asyncio
import base64
import sys
import warnings
from typing import Annotated

from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.prompts.base import UserMessage
from pydantic import Field
from serving import serve

warnings.simplefilter("ignore")
server = MCPServer("conforming", version="1", log_level="CRITICAL")
BYTES = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
IMAGE = types.ImageContent(data=BYTES, mime_type="image/png")
QUESTION = [types.SamplingMessage(role="user", content=types.TextContent(text="What is the capital of France?"))]
SAMPLE = types.CreateMessageRequest(params=types.CreateMessageRequestParams(messages=QUESTION, max_tokens=100))


def tool(function):
    return server.tool(description=function.__name__, structured_output=False)(function)


def embedded(uri):
    return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, mime_type="text/plain", text="text"))


def form(field, kind="string"):
    schema = {"type": "object", "properties": {field: {"type": kind}}, "required": [field]}
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=f"{field}?", requested_schema=schema))


def needs(context, state=None, **requests):
    """The result that asks for these inputs, unless the call brings them."""
    if not requests.keys() <= (context.input_responses or {}).keys():
        return types.InputRequiredResult(input_requests=requests, request_state=state)
    return None


async def elicit(context, **properties):
    schema = {"type": "object", "properties": properties}
    answer = await context.session.elicit_form("Please fill in", schema, context.request_id)
    return f"Elicitation completed: action={answer.action}, content={answer.content}"


@tool
def test_simple_text():
    return "This is a simple text response for testing."


@tool
def test_image_content():
    return IMAGE


@tool
def test_audio_content():
    return types.AudioContent(data=BYTES, mime_type="audio/wav")


@tool
def test_embedded_resource():
    return embedded("test://embedded-resource")


@tool
def test_multiple_content_types():
    return ["Multiple content types test:", IMAGE, embedded("test://mixed-content-resource")]


@tool
def test_error_handling():
    return types.CallToolResult(content=[types.TextContent(text="This tool always fails")], is_error=True)


@tool
async def test_tool_with_logging(context: Context):
    for text in "Tool execution started", "Tool processing data", "Tool execution completed":
        await context.info(text)
        await asyncio.sleep(0.05)
    return "logged"


@tool
async def test_logging_tool(context: Context):
    await context.info("only for a client that asked")
    return "logged"


@tool
async def test_tool_with_progress(context: Context):
    for done in 0, 50, 100:
        await context.report_progress(done, 100)
        await asyncio.sleep(0.05)
    return "done"


@tool
async def test_sampling(prompt: str, context: Context):
    answer = await context.session.create_message(QUESTION, max_tokens=100, related_request_id=context.request_id)
    return f"LLM response to {prompt}: {answer.content.text}"


@tool
async def test_elicitation(message: str, context: Context):
    return await elicit(context, username={"type": "string", "description": message}, email={"type": "string"})


@tool
async def test_elicitation_sep1034_defaults(context: Context):
    return await elicit(
        context,
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )


@tool
async def test_elicitation_sep1330_enums(context: Context):
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
    return await elicit(
        context,
        untitledSingle=plain,
        titledSingle={"type": "string", "oneOf": titled},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        untitledMulti={"type": "array", "items": plain},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )


@tool
async def test_reconnection(context: Context):
    await context.close_sse_stream()
    await asyncio.sleep(0.1)
    return "reconnected"


@tool
def test_custom_headers(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
    return region


@tool
def test_missing_capability(context: Context):
    if context.client_capabilities.sampling is None:
        raise MCPError(-32021, "sampling is required", {"requiredCapabilities": {"sampling": {}}})
    return "capable"


@tool
async def test_trigger_tool_change(context: Context):
    await context.notify_tools_changed()
    return "changed"


@tool
async def test_trigger_prompt_change(context: Context):
    await context.notify_prompts_changed()
    return "changed"


@tool
def test_streaming_elicitation(context: Context):
    return needs(context, user_name=form("name")) or "Hello!"


@tool
def test_input_required_result_elicitation(context: Context):
    return needs(context, user_name=form("name")) or "Hello!"


@tool
def test_input_required_result_sampling(context: Context):
    return needs(context, capital_question=SAMPLE) or "Paris"


@tool
def test_input_required_result_list_roots(context: Context):
    return needs(context, client_roots=types.ListRootsRequest()) or "roots"


@tool
def test_input_required_result_request_state(context: Context):
    return needs(context, "ok", confirm=form("ok", "boolean")) or f"state-{context.request_state}"


@tool
def test_input_required_result_tampered_state(context: Context):
    return needs(context, "sealed by the SDK", confirm=form("ok", "boolean")) or "intact"


@tool
def test_input_required_result_multiple_inputs(context: Context):
    roots = types.ListRootsRequest()
    return needs(context, "all", user_name=form("name"), greeting=SAMPLE, client_roots=roots) or "all three"


@tool
def test_input_required_result_multi_round(context: Context):
    if context.request_state is None:
        return needs(context, "1", step1=form("name"))
    return needs(context, "2", step2=form("color")) or "both steps"


@tool
def test_input_required_result_capabilities(context: Context):
    return needs(context, greeting=SAMPLE) or "sampled"


@server.resource("test://static-text", description="text", mime_type="text/plain")
def static_text():
    return "This is the content of the static text resource."


@server.resource("test://static-binary", description="bytes", mime_type="image/png")
def static_binary():
    return base64.b64decode(BYTES)


@server.resource("test://template/{id}/data", description="a template", mime_type="application/json")
def template(id: str):
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


@server.prompt(description="simple")
def test_simple_prompt():
    return "This is a simple prompt for testing."


@server.prompt(description="with arguments")
def test_prompt_with_arguments(arg1: str, arg2: str):
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.prompt(description="with a resource")
def test_prompt_with_embedded_resource(resourceUri: str):
    return [UserMessage(embedded(resourceUri)), UserMessage("Please process the embedded resource above.")]


@server.prompt(description="with an image")
def test_prompt_with_image():
    return [UserMessage(IMAGE), UserMessage("Please analyze the image above.")]


@server.prompt(description="stops for input")
def test_input_required_result_prompt(context: Context):
    return needs(context, user_context=form("context")) or "in context"


@server.completion()
async def complete(_reference, _argument, _context):
    return types.Completion(values=["paris", "park"])


async def accept(_context, _params):
    return types.EmptyResult()


for method, params in {
    "logging/setLevel": types.SetLevelRequestParams,
    "resources/subscribe": types.SubscribeRequestParams,
    "resources/unsubscribe": types.UnsubscribeRequestParams,
}.items():
    server._lowlevel_server.add_request_handler(method, params, accept)

serve(server, sys.argv[1])
