"""Agents in the real SDKs: `python with_sdks.py`. The seed picks one, and whether it streams."""

import asyncio
import json
import os
import sys

import mcp

MODEL = os.environ["ROLLYARD_MODEL"]


async def chat(env, tools, prompt, stream):
    import openai

    api, messages = openai.AsyncOpenAI().chat.completions, [{"role": "user", "content": prompt}]
    functions = [
        {"type": "function", "function": {"name": each.name, "parameters": each.input_schema}}
        for each in tools
    ]
    while True:
        request = {"model": MODEL, "messages": messages, "tools": functions}
        if stream:
            async with api.stream(**request) as events:
                reply = await events.get_final_completion()
        else:
            reply = await api.create(**request)
        said = reply.choices[0].message
        if not said.tool_calls:
            return said.content
        made = [(each.id, each.function.name, each.function.arguments) for each in said.tool_calls]
        calls = [
            {"id": number, "type": "function", "function": {"name": name, "arguments": given}}
            for number, name, given in made
        ]
        messages.append({"role": "assistant", "content": said.content, "tool_calls": calls})
        for number, name, given in made:
            text = (await env.call_tool(name, json.loads(given))).content[0].text
            messages.append({"role": "tool", "tool_call_id": number, "content": text})


async def responses(env, tools, prompt, stream):
    import openai

    api, news, previous = openai.AsyncOpenAI().responses, prompt, {}
    functions = [
        {"type": "function", "name": each.name, "parameters": each.input_schema, "strict": False}
        for each in tools
    ]
    while True:
        request = {"model": MODEL, "input": news, "tools": functions, **previous}
        if stream:
            async with api.stream(**request) as events:
                reply = await events.get_final_response()
        else:
            reply = await api.create(**request)
        news, previous = [], {"previous_response_id": reply.id}
        for call in (each for each in reply.output if each.type == "function_call"):
            text = (await env.call_tool(call.name, json.loads(call.arguments))).content[0].text
            news.append({"type": "function_call_output", "call_id": call.call_id, "output": text})
        if not news:
            return reply.output_text


async def messages(env, tools, prompt, stream):
    import anthropic

    api, said = anthropic.AsyncAnthropic().messages, [{"role": "user", "content": prompt}]
    listed = [{"name": each.name, "input_schema": each.input_schema} for each in tools]
    while True:
        request = {"model": MODEL, "system": "Be brief.", "messages": said, "tools": listed}
        assert (await api.count_tokens(**request)).input_tokens > 0
        if stream:
            async with api.stream(**request, max_tokens=24) as events:
                reply = await events.get_final_message()
        else:
            reply = await api.create(**request, max_tokens=24)
        results = []
        for call in (each for each in reply.content if each.type == "tool_use"):
            text = (await env.call_tool(call.name, call.input)).content[0].text
            results.append({"type": "tool_result", "tool_use_id": call.id, "content": text})
        if not results:
            return "".join(each.text for each in reply.content if each.type == "text")
        said += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results},
        ]


async def framework(env, tools, prompt, stream):
    import agents
    from agents.mcp import MCPServerStreamableHttp

    agents.set_tracing_disabled(True)
    async with MCPServerStreamableHttp({"url": os.environ["ROLLYARD_MCP_URL"]}) as server:
        agent = agents.Agent("player", instructions="Be brief.", model=MODEL, mcp_servers=[server])
        if not stream:
            return (await agents.Runner.run(agent, prompt)).final_output
        async for _ in (run := agents.Runner.run_streamed(agent, prompt)).stream_events():
            pass
        return run.final_output


async def main():
    which, stream = divmod(int(os.environ["ROLLYARD_SEED"]), 2)
    async with mcp.Client(os.environ["ROLLYARD_MCP_URL"]) as env:
        tools = (await env.list_tools()).tools
        play = (chat, responses, messages, framework)[which]
        print(await play(env, tools, sys.stdin.read(), stream))


asyncio.run(main())
