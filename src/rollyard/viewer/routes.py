"""What the page asks for. These routes are the page's own, and no part of the public API."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic_core import to_json

from rollyard.core.agent_view import view_of
from rollyard.core.errors import UsageError
from rollyard.core.record import Run
from rollyard.stats.report import result_json
from rollyard.store.index import ALL, Order, RunCounts, Selection
from rollyard.store.training_log import read_plan, read_training
from rollyard.util.json import JsonObject
from rollyard.viewer import turns
from rollyard.viewer.cache import ViewerCache

PAGE_ROWS = 50
_LIVE_SECONDS = 60
"""An unfinished run counts as live for this long after its latest episode."""
_MOST = 2**63 - 1
_UNSET: tuple[object, ...] = (None, "", {})

router = APIRouter(prefix="/api")


async def _cache(request: Request) -> ViewerCache:
    return request.app.state.cache


Cache = Annotated[ViewerCache, Depends(_cache)]
Count = Annotated[int, Query(ge=0, le=_MOST)]


def as_json(value: object, status: int = 200) -> Response:
    body = to_json(value, inf_nan_mode="null")
    return Response(body, status, media_type="application/json")


@router.get("/runs")
def runs(cache: Cache, skip: Count = 0, find: str = "") -> Response:
    found = cache.store.tallies(skip, PAGE_ROWS + 1, find)
    rows = [_heading(run, tally) for run, tally in found[:PAGE_ROWS]]
    more = skip + PAGE_ROWS if len(found) > PAGE_ROWS else None
    trainings = [*islice(_trainings(cache, find), PAGE_ROWS)]
    return as_json(
        {"store": str(cache.store.folder), "runs": rows, "next": more, "trainings": trainings}
    )


@router.get("/trainings/{number}")
def training(cache: Cache, number: int) -> Response:
    if (folder := cache.store.trainings().get(number)) is None:
        raise UsageError(f"there is no training {number}. The list of runs shows them.")
    return as_json(read_training(folder))


@router.get("/runs/{run_id}")
async def run(cache: Cache, run_id: str) -> Response:
    found, tally = cache.store.run(run_id), cache.store.tally(run_id)
    overview, settled = await cache.overview(found, tally)
    given = asdict(found.settings).items()
    settings = {name: turns.as_text(value, None) for name, value in given if value not in _UNSET}
    summary = {"overview": overview, "settled": settled, "tags": cache.store.tags(run_id)}
    return as_json(_heading(found, tally) | summary | {"settings": settings})


@router.get("/runs/{run_id}/episodes")
def episodes(
    cache: Cache,
    run_id: str,
    tag: str = ALL,
    sort: Order = "seed",
    descending: bool = False,
    low: str = "-inf",
    high: str = "inf",
    after: str = "",
) -> Response:
    try:
        value, *place = (after or "0 0 0").split()
        seed, repeat = (min(abs(int(each)), _MOST) for each in place)
        wanted = Selection(
            tag=tag,
            order=sort,
            descending=descending,
            low=_bound(low, sort),
            high=_bound(high, sort),
            after=(_bound(value, sort), seed, repeat) if after else None,
            most=PAGE_ROWS + 1,
        )
    except ValueError:
        raise UsageError("this address has a bound that is not a number. Clear it.") from None
    found = cache.store.select(run_id, wanted)
    more = " ".join(map(str, wanted.place(found[-2]))) if len(found) > PAGE_ROWS else None
    return as_json({"episodes": [*map(result_json, found[:PAGE_ROWS])], "next": more})


@router.get("/compare/{a}/{b}")
async def compare(cache: Cache, a: str, b: str) -> Response:
    sides = [(cache.store.run(each), cache.store.tally(each)) for each in (a, b)]
    paired, settled = await cache.pairing(*sides)
    shown = []
    for side in sides:
        overview, whole = await cache.overview(*side)
        shown.append(_heading(*side) | {"overview": overview})
        settled &= whole
    return as_json({"runs": shown, "paired": paired, "settled": settled})


@router.get("/episode")
def episode(cache: Cache, id: str, agent: str = "") -> Response:
    found = cache.episode(id)
    of_run = cache.store.run(found.result.run_id)
    # A frame shows the whole world, which is no one agent's view.
    frames = "none" if agent else cache.frames_of(of_run)
    more = {"frames": frames, "env_address": of_run.env_address, "returns": found.result.returns}
    return as_json(turns.outline(of_run, view_of(found, agent) if agent else found) | more)


@router.get("/turn")
def turn(cache: Cache, id: str, number: Count, agent: str = "") -> Response:
    found = cache.episode(id)
    return as_json(turns.detail(view_of(found, agent) if agent else found, number))


@router.get("/frame")
async def frame(cache: Cache, id: str, number: Count) -> Response:
    png = await cache.frame(id, number)
    return Response(png, 200 if png else 204, media_type="image/png")


@router.post("/runs/{run_id}/trust")
def trust(cache: Cache, run_id: str) -> Response:
    cache.trust(cache.store.run(run_id))
    return as_json({})


def _trainings(cache: ViewerCache, containing: str) -> Iterator[JsonObject]:
    """Yield the trainings that match the text, less any whose folder was moved or deleted."""
    for number, folder in cache.store.trainings().items():
        with suppress(UsageError):
            recipe = read_plan(folder)["recipe"]
            if containing.lower() in f"{recipe} {folder}".lower():
                yield {"id": number, "recipe": recipe, "folder": str(folder)}


def _heading(run: Run, tally: RunCounts) -> JsonObject:
    """Return what the page shows of a run in a list, or above its report."""
    last = tally.written_at or datetime.fromisoformat(run.created_at).timestamp()
    open_ended = not run.planned or tally.episodes < run.planned
    return asdict(tally) | {
        "id": run.id,
        "env": run.settings.env,
        "policy": run.settings.player,
        "created_at": run.created_at,
        "planned": run.planned,
        "live": open_ended and time.time() - last < _LIVE_SECONDS,
    }


def _bound(text: str, order: Order) -> float:
    """Parse a bound on the sort key. A seed stays an integer, as it may not fit a float."""
    exact = order == "seed" and text.isdecimal() and int(text) <= _MOST
    return int(text) if exact else float(text)
