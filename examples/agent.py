"""An agent in OpenAI's SDK. Run it with: rollyard eval ENV --program 'python agent.py' ..."""

import asyncio
import json
import os
import sys

import mcp
import openai


async def main():
    model = openai.AsyncOpenAI()
    messages = [{"role": "user", "content": sys.stdin.read()}]
    async with mcp.Client(os.environ["ROLLYARD_MCP_URL"]) as env:
        tools = [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.input_schema,
                },
            }
            for tool in (await env.list_tools()).tools
        ]
        while True:
            reply = await model.chat.completions.create(
                model=os.environ["ROLLYARD_MODEL"], messages=messages, tools=tools
            )
            messages.append(said := reply.choices[0].message)
            if not said.tool_calls:
                return print(said.content)
            for call in said.tool_calls:
                arguments = json.loads(call.function.arguments)
                result = await env.call_tool(call.function.name, arguments)
                if result.structured_content["done"]:
                    return None
                text = result.content[0].text
                messages.append({"role": "tool", "tool_call_id": call.id, "content": text})


asyncio.run(main())
