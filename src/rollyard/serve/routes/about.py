"""The task app's read-only routes: health, task descriptions and metrics."""

from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import PlainTextResponse

from rollyard.core.seeds import Seeds
from rollyard.core.version import __version__
from rollyard.serve.errors import ApiError
from rollyard.serve.responses import Json
from rollyard.serve.routes.parameters import EnvName
from rollyard.serve.service import Served
from rollyard.serve.taskapp.task_info import action_names, task_info
from rollyard.taskapp.messages import Seed

MOST_SEEDS = 1000

router = APIRouter(tags=["task app"])


@router.get("/")
@router.head("/", include_in_schema=False)
async def root() -> Json:
    return Json({"ok": True, "status": "ok", "service": "rollyard"})


@router.get("/health")
@router.get("/health/rollout")
async def health(request: Request, service: Served) -> Json:
    """Answers whatever the key, and says whether it is right and whether episodes can be kept."""
    authorized = service.keys.admit(request.scope)
    if error := service.recorder.error:
        state = {"ok": False, "healthy": False, "status": "unhealthy", "authorized": authorized}
        return Json(state | ({"error": error} if authorized else {}))
    return Json({"ok": True, "healthy": True, "status": "healthy", "authorized": authorized})


@router.get("/test_auth")
@router.post("/done")
async def ok() -> Json:
    return Json({"ok": True})


@router.get("/info")
async def info(service: Served, env_name: EnvName = None) -> Json:
    about = task_info(service, service.registry.find(env_name, or_first=True))
    shared = ("dataset", "inference", "capabilities", "limits", "environments")
    return Json(
        {"service": {"task": about["task"], "version": __version__}, "rubrics": about["rubric"]}
        | {key: about[key] for key in shared}
    )


@router.get("/task_info")
async def tasks(
    service: Served,
    seed: Annotated[list[Seed], Query(default_factory=list)],
    seeds: Annotated[list[str], Query(default_factory=list, description="Such as 1,5 or 0-9.")],
    env_name: EnvName = None,
) -> Json:
    """One TaskInfo; or, for several seeds, a list."""
    env = service.registry.find(env_name, or_first=True)
    listed = [Seeds.of(each, most=MOST_SEEDS) for each in seeds[: MOST_SEEDS + 1]]
    if len(seed) + sum(map(len, listed)) > MOST_SEEDS:
        raise ApiError(422, "too_many_seeds", f"ask about at most {MOST_SEEDS} seeds at once.")
    found = [task_info(service, env, each) for each in chain(seed, *listed)]
    if not found:
        about = task_info(service, env)
        return Json(about | {"taskset": about["dataset"]})
    return Json(found if len(found) > 1 else found[0])


@router.get("/actions")
async def actions(service: Served, env_name: EnvName = None) -> Json:
    return Json({"actions": action_names(service.registry.find(env_name, or_first=True))})


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: Served) -> PlainTextResponse:
    text = service.metrics.text(service.gauges())
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
