import asyncio
import json
import sys
from contextlib import asynccontextmanager

import httpx2
import mcp
import openai
import pytest
from mcp.client.streamable_http import streamable_http_client

from rollyard import Call
from tests.model_server import ModelServer, calls, says
from tests.peers import with_peer
from tests.serving import HEADERS, KEY
from tests.support import GUESS, ROOT, comparable, environment, episode_of

MOVES = [["do"] * 12, ["fly"], ["move_left", "place_plant"], ["sleep"] * 3]
CALLS = [{"tool_name": "interact", "arguments": {"actions": each}} for each in MOVES]
CALLS.append({"tool_name": "terminate", "arguments": {}})


@asynccontextmanager
async def mcp_client(url, **headers):
    async with (
        httpx2.AsyncClient(headers=HEADERS | headers, trust_env=False) as http,
        mcp.Client(streamable_http_client(url, http_client=http)) as client,
    ):
        yield client


@pytest.mark.parametrize(("version", "formats"), [("0.2.9", 2), ("0.2.23", 3)])
def test_the_real_task_app_client_does_all_that_it_offers(server, version, formats):
    with ModelServer(calls(("interact", {"actions": ["do"] * 15}))) as model:
        seen = with_peer(f"synth-ai-{version}", "synth_client.py", server.url, KEY, model.url)
    assert seen["health"]["authorized"]
    assert seen["info"]["service"]["task"]["id"] == "crafter"
    assert [info["task"]["id"] for info in seen["task_info"]] == ["crafter"] * 4
    assert seen["step"]["observation"]["player_position"] == [31, 32]
    assert (seen["end"]["ok"], len(seen["rollouts"])) == (True, formats)
    assert seen.get("problems") == ([] if version == "0.2.23" else None)
    for reply in seen["rollouts"].values():
        assert (reply["ops_executed"], reply["trajectories"][0]["length"]) == (6, 3)
        assert reply["metrics"]["outcome_score"] == reply["metrics"]["events_score"] == 1
        assert len(reply["branches"]["decision_rewards"]) == 3
    compact, full = (seen["rollouts"][each]["trace"] for each in ("compact", "full"))
    assert [call["total_tokens"] for call in compact["lm_calls"]] == [15] * 3
    assert compact["events_count"] == len(full["event_history"]) == 6
    assert compact["messages_count"] == len(full["markov_blanket_message_history"])


def test_a_seed_and_its_calls_give_the_same_episode_through_every_door(server):
    local = episode_of("crafter", *(Call(*each.values()) for each in CALLS), seed=11)
    texts = [turn.steps[0].observation.text for turn in local.turns]
    rewards = [turn.reward for turn in local.turns]
    assert (any(rewards), local.result.unusable) == (True, {"bad_arguments": 1})

    server.rollout("crafter", 11, ops=[{"action": each} for each in CALLS], run_id="by-rollout")
    by_run = {"X-Run-Id": "by-session"}
    opened = server.http.post("/env/crafter/initialize", json={"seed": 11}, headers=by_run).json()
    for call in CALLS:
        server.http.post("/env/crafter/step", json={"env_id": opened["env_id"], "action": call})

    async def over_mcp():
        async with mcp_client(f"{server.url}/mcp", **{"X-Run-Id": "by-mcp"}) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names == ["reset", "interact", "terminate"]
            await client.call_tool("reset", {"seed": 11})
            return [await client.call_tool(*each.values()) for each in CALLS]

    results = asyncio.run(over_mcp())
    assert [result.content[0].text for result in results] == texts
    assert [result.structured_content["reward"] for result in results] == rewards
    assert [result.is_error for result in results] == [False, True, False, False, False]
    for run in ("by-rollout", "by-session", "by-mcp"):
        assert comparable(run, server.store) == comparable(local.result.run_id)

    seen = with_peer("openenv", "openenv_client.py", server.url, KEY, 11, json.dumps(CALLS))
    first, *steps = seen["results"]
    assert first["observation"]["text"] == local.opening.text
    assert [(s["observation"]["text"], s["reward"]) for s in steps] == [
        *zip(texts, rewards, strict=True)
    ]
    assert [step["done"] for step in steps] == [False] * 4 + [True]
    assert (len(seen["tools"]), seen["state"]["step_count"]) == (2, 5)
    unnamed = [run for run in server.store.runs() if run.id.startswith("served-crafter")]
    [run] = [run for run in unnamed if run.settings.policy == "outside"]
    assert server.store.episode(f"{run.id}/11").turns == local.turns


def test_the_real_mcp_client_plays_over_stdio(store, tmp_path):
    noisy = tmp_path / "noisy.py"
    noisy.write_text("print('loading')\n" + (ROOT / GUESS).read_text())
    arguments = ["-P", "-m", "rollyard", "serve", str(noisy), "--stdio"]
    command = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=environment())

    async def play():
        async with mcp.Client(mcp.stdio_client(command, errlog=sys.__stderr__)) as client:
            early = await client.call_tool("guess", {"number": 1})
            await client.call_tool("reset", {"seed": 0})
            return early, await client.call_tool("guess", {"number": 50})

    early, won = asyncio.run(play())
    assert (early.is_error, "Reset first" in early.content[0].text) == (True, True)
    assert (won.content[0].text, won.structured_content["done"]) == ("Correct.", True)
    assert store.report(store.runs()[0].id).mean_return == 1


@pytest.mark.parametrize("stream", [False, True])
def test_the_real_openai_package_talks_through_the_proxy(server, provider, stream):
    with openai.OpenAI(base_url=f"{server.url}/proxy/v1", api_key=KEY) as client:
        messages = [{"role": "user", "content": "Hi"}]
        reply = client.chat.completions.create(model="m", messages=messages, stream=stream)
        if stream:
            said = "".join(c.delta.content or "" for chunk in reply for c in chunk.choices)
        else:
            said = reply.choices[0].message.content
    assert said == "Hello."
    assert KEY not in str(provider.headers)


@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_loop_of_openai_and_mcp_leaves_one_whole_episode(server, provider, stream):
    guesses = [calls(("guess", {"number": number})) for number in (10, 90, 50)]
    for number, guess in enumerate(guesses):
        guess["choices"][0]["message"]["tool_calls"][0]["id"] = f"call_{number}"
    provider.answers = [says("Let me think."), *guesses]
    run = {"X-Run-Id": f"outside-{stream}"}
    opened = server.http.post("/env/guess/initialize", json={}, headers=run).json()

    async def ask(model, /, **request):
        if not stream:
            return (await model.chat.completions.create(**request)).choices[0].message
        async with model.chat.completions.stream(**request) as events:
            return (await events.get_final_completion()).choices[0].message

    async def agent():
        model = openai.AsyncOpenAI(base_url=opened["chat_url"], api_key=KEY)
        async with model, mcp_client(opened["mcp_url"]) as env:
            tools = [
                {"type": "function", "function": {"name": t.name, "parameters": t.input_schema}}
                for t in (await env.list_tools()).tools
            ]
            messages = [{"role": "user", "content": opened["observation"]["text"]}]
            while True:
                said = await ask(model, model="m", messages=messages, tools=tools)
                messages.append(said.model_dump(exclude_none=True))
                if not said.tool_calls:
                    messages.append({"role": "user", "content": "Go on."})
                for call in said.tool_calls or ():
                    result = await env.call_tool("guess", json.loads(call.function.arguments))
                    if result.structured_content["done"]:
                        return
                    text = result.content[0].text
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": text})

    asyncio.run(agent())
    [episode] = comparable(run["X-Run-Id"], server.store)
    assert (episode.result.status, episode.result.total_reward) == ("terminated", 1)
    assert [len(turn.exchanges) for turn in episode.turns] == [2, 1, 1]
    assert [exchange.request for exchange in episode.exchanges] == provider.requests
    assert [exchange.response for exchange in episode.exchanges] == [
        says("Let me think."),
        *guesses,
    ]
    assert server.store.run(run["X-Run-Id"]).settings.policy == "outside:m"
