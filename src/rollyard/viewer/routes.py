"""What the page asks for. These routes are the page's own, and no part of the public API."""

from dataclasses import asdict, replace
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic_core import to_json

from rollyard.core.errors import UsageError
from rollyard.core.record import Result, Run
from rollyard.rollout.consent import code_to_trust
from rollyard.runs.plan import differences
from rollyard.stats.report import result_json
from rollyard.store.index import ALL, Order, RunCounts, Selection
from rollyard.store.ownership import is_owned
from rollyard.util.json import JsonObject
from rollyard.viewer import trainings, transcript, turns
from rollyard.viewer.cache import ViewerCache

PAGE_ROWS = 50
MOST_COMPARED = 24
_INDEXING_SECONDS = 0.3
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
    store = cache.store
    return as_json(
        {
            "store": str(store.folder),
            "runs": [_heading(cache, *each) for each in store.tallies(skip, PAGE_ROWS, find)],
            "total": store.count_runs(find),
            "trainings": [*islice(trainings.listed(store, find), PAGE_ROWS)],
        }
    )


@router.get("/trainings/{number}")
def training(cache: Cache, number: int) -> Response:
    return as_json(trainings.detail(cache.store, number))


@router.get("/search")
def search(cache: Cache, text: str, run: str = "", skip: Count = 0) -> Response:
    left = cache.store.index_for_search(run or None, _INDEXING_SECONDS)
    found = [*islice(cache.store.indexed_hits(text, run or None), skip, skip + PAGE_ROWS + 1)]
    hits = [each._asdict() for each in found[:PAGE_ROWS]]
    return as_json({"hits": hits, "more": len(found) > PAGE_ROWS, "left": left})


@router.get("/runs/{run_id}")
async def run(cache: Cache, run_id: str) -> Response:
    found, tally = cache.store.run(run_id), cache.store.tally(run_id)
    overview, settled = await cache.overview(found, tally)
    given = asdict(found.settings).items()
    settings = {name: turns.as_text(value, None) for name, value in given if value not in _UNSET}
    summary = {"overview": overview, "settled": settled, "tags": cache.store.tags(run_id)}
    return as_json(_heading(cache, found, tally) | summary | {"settings": settings})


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
    page = {
        "episodes": [*map(result_json, found[:PAGE_ROWS])],
        "next": _as_after(wanted, found[-2]) if len(found) > PAGE_ROWS else None,
        "total": cache.store.count(run_id, replace(wanted, after=None)),
    }
    return as_json(
        page | (_page_before(cache, run_id, wanted, found[0]) if after and found else {})
    )


@router.get("/compare/{run_ids:path}")
async def compare(cache: Cache, run_ids: str) -> Response:
    sides, shown, settled = _sides(cache, run_ids), [], True
    for place, side in enumerate(sides):
        overview, whole = await cache.overview(*side)
        paired, all_paired = await cache.pairing(sides[0], side) if place else (None, True)
        shown.append(_heading(cache, *side) | {"overview": overview, "paired": paired})
        settled &= whole and all_paired
    differing = differences([run for run, _ in sides]).items()
    settings = {name: [turns.as_text(each, None) for each in values] for name, values in differing}
    return as_json({"runs": shown, "settled": settled, "differences": settings})


@router.get("/tasks/{run_ids:path}")
async def tasks(cache: Cache, run_ids: str, skip: Count = 0) -> Response:
    sides = _sides(cache, run_ids)
    table, settled = await cache.tasks(*sides)
    shown = {"runs": [_heading(cache, *side) for side in sides], "settled": settled}
    return as_json(table | shown | {"rows": table["rows"][skip : skip + PAGE_ROWS]})


@router.get("/episode")
def episode(cache: Cache, id: str, agent: str = "") -> Response:
    found = cache.episode(id)
    of_run = cache.store.run(found.result.run_id)
    # A frame shows the whole world, which is no one agent's view.
    frames = "none" if agent else cache.frames_of(of_run)
    more = {
        "frames": frames,
        "env_address": code_to_trust(of_run) or of_run.env_address,
        "returns": found.result.returns,
    }
    return as_json(turns.outline(of_run, cache.episode(id, agent)) | more)


@router.get("/turn")
def turn(cache: Cache, id: str, number: Count, agent: str = "") -> Response:
    return as_json(turns.detail(cache.episode(id, agent), number))


@router.get("/transcript")
def transcript_part(cache: Cache, id: str, first: Count, count: Count, agent: str = "") -> Response:
    return as_json(transcript.part(cache.episode(id, agent), first, min(count, PAGE_ROWS)))


@router.get("/frame")
async def frame(cache: Cache, id: str, number: Count) -> Response:
    png = await cache.frame(id, number)
    return Response(png, 200 if png else 204, media_type="image/png")


@router.post("/runs/{run_id}/trust")
def trust(cache: Cache, run_id: str) -> Response:
    cache.trust(cache.store.run(run_id))
    return as_json({})


def _heading(cache: ViewerCache, run: Run, tally: RunCounts) -> JsonObject:
    """Return what the page shows of a run in a list, or above its report."""
    return asdict(tally) | {
        "id": run.id,
        "env": run.settings.env,
        "policy": run.settings.player,
        "created_at": run.created_at,
        "planned": run.planned,
        "training": "training" in run.settings.policy_settings,
        "spent": run.spent,
        "live": is_owned(cache.store.folder, run.id),
    }


def _page_before(cache: ViewerCache, run_id: str, shown: Selection, first: Result) -> JsonObject:
    """Return how many episodes come before a page, and the `after` of the page that they end."""
    backwards = replace(shown, descending=not shown.descending, after=shown.place(first))
    earlier = cache.store.select(run_id, backwards)
    previous = _as_after(shown, earlier[-1]) if len(earlier) > PAGE_ROWS else ""
    return {
        "before": cache.store.count(run_id, backwards),
        "previous": previous if earlier else None,
    }


def _as_after(selection: Selection, result: Result) -> str:
    return " ".join(map(str, selection.place(result)))


def _sides(cache: ViewerCache, run_ids: str) -> list[tuple[Run, RunCounts]]:
    if len(names := run_ids.strip("/").split("/")) > MOST_COMPARED:
        raise UsageError(f"a page compares at most {MOST_COMPARED} runs. Pick fewer.")
    return [(cache.store.run(each), cache.store.tally(each)) for each in names]


def _bound(text: str, order: Order) -> float:
    """Parse a bound on the sort key. A seed stays an integer, as it may not fit a float."""
    exact = order == "seed" and text.isdecimal() and int(text) <= _MOST
    return int(text) if exact else float(text)
