"""The task app's routes that play: whole rollouts, and sessions."""

import asyncio
from dataclasses import asdict

from fastapi import APIRouter, Request, Response

from rollyard.core.step import Observation
from rollyard.models.endpoints import endpoint_for
from rollyard.serve.actions import observation_json, read_action, read_turn
from rollyard.serve.errors import ApiError
from rollyard.serve.gateway import SessionGateway
from rollyard.serve.policy_choice import CALLERS_FLAGS, model_settings
from rollyard.serve.registry import configure
from rollyard.serve.responses import Json, streamed_json
from rollyard.serve.routes.parameters import RunId
from rollyard.serve.service import Served, Service, own_url
from rollyard.serve.sessions import ClientSession, ending_json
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
    TurnRequest,
)
from rollyard.util.fairness import yield_to_loop
from rollyard.util.json import JsonObject

_LONG_ROLLOUT = 100
"""The reply to one of more ops than this is put together off the event loop."""
_STEP_FIELDS = ("reward", "done", "truncated", "parts", "achievements", "env_steps", "refused")

router = APIRouter(tags=["task app"])


@router.post("/rollout", responses={200: {"model": RolloutResponse}})
async def rollout(body: RolloutRequest, request: Request, service: Served) -> Response:
    """Play a policy here. A failed rollout is a 502 with its cause, never a reward of zero."""
    played = await roll_out(service, body, service.context(request))
    await yield_to_loop()
    if played.budget.executed > _LONG_ROLLOUT:
        reply = await asyncio.to_thread(rollout_json, played)
        if body.record.return_trace and body.record.trace_format != "compact":
            return streamed_json(reply)
        return await asyncio.to_thread(Json, reply)
    return Json(rollout_json(played))


@router.post("/env/{name}/initialize")
async def initialize(
    name: str, body: InitializeRequest, request: Request, service: Served, run_id: RunId = None
) -> Json:
    """Open a session. An outside agent plays it through `mcp_url` and `chat_url`."""
    episode_config = configure(service.registry.find(name), body.env_config)
    context = service.context(request)
    gateway = None
    if body.policy:
        settings, _ = model_settings(body.policy, context)
        model = settings.model if body.policy.model else None
        gateway = SessionGateway(endpoint_for(settings, CALLERS_FLAGS), settings.api, model)
    client_session = service.sessions.open(episode_config.env, run_id)
    client_session.gateway = gateway
    seen = await client_session.start(episode_config, body.env_config.seed or body.seed or 0)
    assert client_session.result
    additions = Additions.of(episode_config.env.spec)
    seeded = body.env_config.seed is not None or body.seed is not None
    address = f"{own_url(request)}/sessions/{client_session.id}"
    return Json(
        {
            "env_id": client_session.id,
            "observation": _shown(client_session, seen),
            "instructions": client_session.briefing.instructions,
            "tools": [asdict(tool) for tool in client_session.briefing.tools],
            **_ended_at_once(client_session),
            "mcp_url": f"{address}/mcp",
            "chat_url": f"{address}/v1",
            "ignored_config": episode_config.ignored,
            "details": additions.details(
                client_session.result, episode_config.env.tasks or (), seeded=seeded
            ),
        }
    )


@router.post("/env/{name}/step")
async def step(name: str, body: StepRequest, service: Served, run_id: RunId = None) -> Json:
    client_session = _session(service, name, body, run_id)
    outcome = await client_session.act(
        decision := read_action(client_session.briefing, body.action)
    )
    assert client_session.result
    so_far = {
        "step_count": client_session.result.env_steps,
        "episode_return": client_session.episode_return,
    }
    added = Additions.of(client_session.env.spec).step_info(decision.calls, outcome.steps)
    facts = {"reward": outcome.reward, "done": outcome.done, "info": outcome.info | so_far | added}
    facts["observation"] = _shown(client_session, outcome.last.observation)
    if all(each.refused in ("unknown_tool", "bad_arguments") for each in outcome.steps):
        message = outcome.last.observation.text.removeprefix("Error: ")
        raise ApiError(422, str(outcome.last.refused), message, **facts)
    return Json(facts)


@router.post("/env/{name}/turn")
async def turn(name: str, body: TurnRequest, service: Served, run_id: RunId = None) -> Json:
    """Play a model's whole reply as one turn, and return a step for each of its calls."""
    client_session = _session(service, name, body, run_id)
    outcome = await client_session.act(read_turn(client_session.briefing, body))
    steps = [
        {"observation": _shown(client_session, step.observation)}
        | {field: getattr(step, field) for field in _STEP_FIELDS}
        for step in outcome.steps
    ]
    facts = {"reward": outcome.reward, "done": outcome.done, "info": outcome.info}
    return Json({"steps": steps, **facts})


@router.post("/env/{name}/snapshot")
async def snapshot(name: str, body: SessionRequest, service: Served, run_id: RunId = None) -> Json:
    snapshot_id = await _session(service, name, body, run_id).snapshot()
    return Json({"env_id": body.env_id, "snapshot_id": snapshot_id})


@router.post("/env/{name}/restore")
async def restore(name: str, body: RestoreRequest, service: Served, run_id: RunId = None) -> Json:
    client_session = _session(service, name, body, run_id)
    seen = await client_session.restore(body.snapshot_id)
    return Json({"env_id": body.env_id, "observation": _shown(client_session, seen)})


@router.post("/env/{name}/terminate")
async def terminate(name: str, body: SessionRequest, service: Served, run_id: RunId = None) -> Json:
    client_session = _session(service, name, body, run_id)
    await service.sessions.close(client_session, "player_stopped")
    return Json(
        {
            "ok": True,
            **(
                ending_json(client_session.result, client_session.episode_id)
                if client_session.result
                else {}
            ),
        }
    )


def _shown(client_session: ClientSession, seen: Observation) -> JsonObject:
    return Additions.of(client_session.env.spec).observation(observation_json(seen))


def _session(
    service: Service, name: str, body: SessionRequest, run_id: str | None
) -> ClientSession:
    env, client_session = service.registry.find(name), service.sessions.get(body.env_id, run_id)
    if client_session.env.spec.name != env.spec.name:
        raise ApiError(
            404, "unknown_session", f"this session plays {client_session.env.spec.name}."
        )
    return client_session


def _ended_at_once(client_session: ClientSession) -> JsonObject:
    """Return how a game ended, if other seats ended it before the caller's first move."""
    result = client_session.result
    if not (result and result.ending):
        return {}
    return {"done": True, **ending_json(result, client_session.episode_id)}
