"""Plays calls with the real OpenEnv client: URL KEY SEED CALLS."""

import asyncio
import json
import sys

from openenv.core import GenericEnvClient


async def main(url, key, seed, calls):
    async with GenericEnvClient(url, headers={"X-API-Key": key}) as env:
        results = [await env.reset(seed=int(seed))]
        tools = (await env.step({"type": "list_tools"})).observation["tools"]
        for call in json.loads(calls):
            results.append(await env.step({"type": "call_tool", **call}))
        state = await env.state()
    print(json.dumps({"tools": tools, "state": state, "results": [vars(each) for each in results]}))


asyncio.run(main(*sys.argv[1:]))
