"""Plays `guess` with OpenEnv's real `MCPToolClient`: URL KEY."""

import asyncio
import json
import sys

from openenv.core import MCPToolClient
from openenv.core.env_server.mcp_types import CallToolAction


async def main(url, key):
    async with MCPToolClient(url, headers={"X-API-Key": key}) as env:
        seen = {"tools": [tool.name for tool in await env.list_tools()]}
        seen["before_reset"] = await env.call_tool("guess", number=0)
        await env.reset(seed=0)
        seen["called"] = await env.call_tool("guess", number=10)
        try:
            await env.call_tool("guess", number="many")
        except RuntimeError as error:
            seen["refused"] = str(error)
        last = await env.step(CallToolAction(tool_name="guess", arguments={"number": 50}))
        seen["last"] = [last.observation.result, last.reward, last.done]
        seen["steps"] = (await env.state()).step_count
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
