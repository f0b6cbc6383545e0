"""The task app's routes that play: whole rollouts, and sessions."""

import asyncio
from dataclasses import asdict

from fastapi import APIRouter, Request

from rollyard.core.step import Observation
from rollyard.models.endpoints import endpoint_for
from rollyard.serve.actions import observation_json, read_action
from rollyard.serve.errors import Json, Refusal
from rollyard.serve.policy_choice import model_settings
from rollyard.serve.registry import set_up
from rollyard.serve.routes.parameters import RunId
from rollyard.serve.service import Served, Service, own_url
from rollyard.serve.sessions import Live, ending_json
from rollyard.serve.taskapp.rollouts import roll_out
from rollyard.serve.taskapp.trajectories import rollout_json
from rollyard.taskapp.additions import Additions
from rollyard.taskapp.messages import (
    InitializeRequest,
    RestoreRequest,
    RolloutRequest,
    RolloutResponse,
    SessionRequest,
    StepRequest,
)
from rollyard.util.fairness import wait_in_line
from rollyard.util.json import JsonObject

_LONG_ROLLOUT = 100
"""The reply to one of more ops than this is put together off the event loop."""

router = APIRouter(tags=["task app"])


@router.post("/rollout", responses={200: {"model": RolloutResponse}})
async def rollout(body: RolloutRequest, request: Request, service: Served) -> Json:
    """Play a policy here. A failed rollout is a 502 with its cause, never a reward of zero."""
    played = await roll_out(service, body, service.reach(request))
    await wait_in_line()
    if played.budget.executed > _LONG_ROLLOUT:
        return await asyncio.to_thread(lambda: Json(rollout_json(played)))
    return Json(rollout_json(played))


@router.post("/env/{name}/initialize")
async def initialize(
    name: str, body: InitializeRequest, request: Request, service: Served, run_id: RunId = None
) -> Json:
    """Open a session. An outside agent plays it through `mcp_url` and `chat_url`."""
    setup = set_up(service.offers.find(name), body.env_config)
    reach = service.reach(request)
    model_server = endpoint_for(model_settings(body.policy, reach)[0]) if body.policy else None
    live = service.sessions.open(setup.env, run_id)
    live.model_server = model_server
    seen = await live.start(setup, body.env_config.seed or body.seed or 0)
    assert live.result
    additions = Additions.of(setup.env.spec)
    seeded = body.env_config.seed is not None or body.seed is not None
    address = f"{own_url(request)}/sessions/{live.id}"
    return Json(
        {
            "env_id": live.id,
            "observation": _shown(live, seen),
            "instructions": live.briefing.instructions,
            "tools": [asdict(tool) for tool in live.briefing.tools],
            "mcp_url": f"{address}/mcp",
            "chat_url": f"{address}/v1",
            "ignored_config": setup.ignored,
            "details": additions.details(live.result, setup.env.tasks or (), seeded=seeded),
        }
    )


@router.post("/env/{name}/step")
async def step(name: str, body: StepRequest, service: Served, run_id: RunId = None) -> Json:
    live = _session(service, name, body, run_id)
    outcome = await live.act(decision := read_action(live.briefing, body.action))
    assert live.result
    so_far = {"step_count": live.result.env_steps, "episode_return": live.episode_return}
    added = Additions.of(live.env.spec).step_info(decision.calls, outcome.steps)
    facts = {"reward": outcome.reward, "done": outcome.done, "info": outcome.info | so_far | added}
    facts["observation"] = _shown(live, outcome.last.observation)
    if all(each.refused in ("unknown_tool", "bad_arguments") for each in outcome.steps):
        message = outcome.last.observation.text.removeprefix("Error: ")
        raise Refusal(422, str(outcome.last.refused), message, **facts)
    return Json(facts)


@router.post("/env/{name}/snapshot")
async def snapshot(name: str, body: SessionRequest, service: Served, run_id: RunId = None) -> Json:
    snapshot_id = await _session(service, name, body, run_id).snapshot()
    return Json({"env_id": body.env_id, "snapshot_id": snapshot_id})


@router.post("/env/{name}/restore")
async def restore(name: str, body: RestoreRequest, service: Served, run_id: RunId = None) -> Json:
    live = _session(service, name, body, run_id)
    seen = await live.restore(body.snapshot_id)
    return Json({"env_id": body.env_id, "observation": _shown(live, seen)})


@router.post("/env/{name}/terminate")
async def terminate(name: str, body: SessionRequest, service: Served, run_id: RunId = None) -> Json:
    live = _session(service, name, body, run_id)
    await service.sessions.close(live, "player_stopped")
    return Json({"ok": True, **(ending_json(live.result, live.episode_id) if live.result else {})})


def _shown(live: Live, seen: Observation) -> JsonObject:
    return Additions.of(live.env.spec).observation(observation_json(seen))


def _session(service: Service, name: str, body: SessionRequest, run_id: str | None) -> Live:
    env, live = service.offers.find(name), service.sessions.get(body.env_id, run_id)
    if live.env.spec.name != env.spec.name:
        raise Refusal(404, "unknown_session", f"this session plays {live.env.spec.name}.")
    return live
