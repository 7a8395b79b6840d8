"""Runs a plan, given as JSON on the command line, with the official Python client, and prints what came back.

A plan is {command or url, chooses?, calls: [{name, arguments, give_up_at?, is_thrown_away?}]}. The client gives up on
a call, as it would at its timeout, once the file `give_up_at` exists. With `is_thrown_away` it must raise an error,
whose text is then the result. Asked whether a write happened, it picks the label that has the words `chooses`, or else
declines. In any other form it says yes to every field.
"""

import asyncio
import json
import os
import sys
from functools import partial

from mcp import Client, StdioServerParameters, types

questions = []


async def fill_in(plan, _context, params):
    questions.append(params.message)
    fields = params.requested_schema["properties"]
    if "outcome" not in fields:
        return types.ElicitResult(action="accept", content=dict.fromkeys(fields, True))
    if "chooses" not in plan:
        return types.ElicitResult(action="decline")
    (label,) = [label for label in fields["outcome"]["enum"] if plan["chooses"] in label]
    return types.ElicitResult(action="accept", content={"outcome": label})


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def make(client, call):
    result = asyncio.ensure_future(client.call_tool(call["name"], call["arguments"]))
    if call.get("is_thrown_away"):
        await asyncio.wait([result])
        assert result.exception(), "the client took the result"
        return str(result.exception())
    while "give_up_at" in call and not result.done():
        if os.path.exists(call["give_up_at"]):
            result.cancel()
            await asyncio.wait([result])
            return None
        await asyncio.sleep(0.02)
    return plain(await result)


async def main(plan):
    command = plan.get("command")
    server = plan.get("url") or StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
    async with Client(server, elicitation_callback=partial(fill_in, plan)) as client:
        tools = plain(await client.list_tools())["tools"]
        results = [await make(client, call) for call in plan["calls"]]
        revision = client.protocol_version
    print(json.dumps({"tools": tools, "results": results, "questions": questions, "revision": revision}))


asyncio.run(main(json.loads(sys.argv[1])))
