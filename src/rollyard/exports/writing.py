"""Choosing episodes, and writing them in a format."""

import heapq
import json
import math
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from rollyard.core.agent_view import view_of
from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.model import POLICY
from rollyard.core.record import Episode, Result, Run
from rollyard.core.usage import role_names
from rollyard.exports import tables
from rollyard.exports.atif import trajectory
from rollyard.exports.conversations import conversations
from rollyard.exports.episodes import episode_line
from rollyard.exports.frames import save_gif
from rollyard.exports.tokens import token_samples
from rollyard.stats.intervals import reaches
from rollyard.store.store import Store
from rollyard.util.aio import run_blocking
from rollyard.util.files import expanded, replacing
from rollyard.util.json import JsonObject

Format: TypeAlias = Literal["sft", "tokens", "atif", "jsonl", "csv", "parquet", "gif", "archive"]


def _tokens(episode: Episode, agent: str) -> Iterator[JsonObject]:
    own = episode.result.total_reward if agent == POLICY else None
    about = {"episode_id": episode.result.id, "return": own}
    return (about | sample for sample in token_samples(episode, agent))


def _lines(format: str, run: Run, episode: Episode, role: str) -> Iterator[Iterable[bytes]]:
    """Yield each of the episode's lines, in pieces."""
    if format == "jsonl":
        yield episode_line(episode)
    elif format == "atif":
        if made := trajectory(run, episode, role):
            yield [json.dumps(made).encode(), b"\n"]
    else:
        for line in (conversations if format == "sft" else _tokens)(episode, role):
            yield [json.dumps(line).encode(), b"\n"]


def export(
    subject: str,
    format: Format | str,
    out: str | os.PathLike[str],
    *,
    min_return: float | None = None,
    top: float | None = None,
    achievements: Collection[str] = (),
    agent: str = "policy",
    store: Store | str | None = None,
    trust: bool = False,
) -> int:
    """Write a run or an episode, and return the count of lines, rows or frames.

    The file is replaced whole or not at all. A run's GIF is of its best episode. `trust` lets
    one of an imported run be drawn by code that is not built in.
    """
    if format not in get_args(Format):
        raise UsageError(
            f"there is no format '{format}'. Use one of: {', '.join(get_args(Format))}."
        )
    store = Store.of(store)
    filtered = min_return is not None or top is not None or bool(achievements)
    if format == "archive":
        if filtered or agent != POLICY or "/" in subject:
            raise UsageError("an archive holds a whole run. Name one, and give no filter or agent.")
        with _replacing(expanded(out)) as draft:
            return store.write_archive(subject, draft)
    results = [store.played(subject).result] if "/" in subject else [*store.results(subject)]
    run = store.run(results[0].run_id if results else subject)
    seat = agent if any(agent in each.agents for each in results) else None
    role = POLICY if seat else _role(agent, results, store)
    if seat:
        run, results = run.of(seat), [each.of(seat) for each in results]
    if filtered and role != POLICY:
        raise UsageError(
            f"the {agent} has no return or achievements of its own, and the policy's would choose "
            "its losses. Leave out --min-return, --top and --achievement."
        )
    if filtered or format in ("sft", "tokens"):
        results = passing(run, results, min_return, top, achievements)
    if not results:
        what = "passes the filters. Loosen them" if filtered else "can be exported. See its report"
        raise UsageError(f"no episode of {subject} {what}.")
    with _replacing(expanded(out)) as draft:
        if format == "gif":
            best = max(results, key=_rank_by_return)
            return run_blocking(save_gif(run, store.episode(best.id), draft, trust=trust))
        if format in ("csv", "parquet"):
            write = tables.write_csv if format == "csv" else tables.write_parquet
            write(tables.rows(results, run.achievements), draft)
            return len(results)
        count = 0
        with draft.open("wb") as file:
            for result in results:
                episode = store.episode(result.id, agent=seat)
                if format != "jsonl" and role == POLICY:
                    episode = view_of(episode)
                for line in _lines(format, run, episode, role):
                    file.writelines(line)
                    count += 1
        if not count:
            raise UsageError(f"{subject} has no turn of the kind that the {format} format holds.")
        return count


def _role(agent: str, results: list[Result], store: Store) -> str:
    """Return the role that a user means by that name."""
    if agent == POLICY:
        return agent
    found: dict[str, object] = {}
    for result in results:
        if "unknown" in result.roles or not result.roles:  # Only its trace names them.
            found |= dict.fromkeys(each.role for each in store.episode(result.id).exchanges)
        found |= result.usage_by_role
    found.pop("unknown", None)
    roles = role_names(found) | {role: role for role in found}
    if agent not in roles:
        seats = (name for each in results[:1] for name in each.agents)
        listed = ", ".join(dict.fromkeys((*seats, *role_names(found)))) or "none"
        raise UsageError(f"no model played the role '{agent}'. The roles: {listed}.")
    return roles[agent]


def passing(
    run: Run,
    results: list[Result],
    min_return: float | None,
    top: float | None,
    achievements: Collection[str],
) -> list[Result]:
    """Return the scored results that pass the filters.

    `top` is a share of the scored episodes, taken before the other filters.
    """
    known = {*run.achievements, *(name for each in results for name in each.achievements)}
    if unknown := set(achievements) - known:
        name = next(iter(unknown))
        raise UsageError(f"this run has no achievement '{name}'.{did_you_mean(name, known)}")
    kept = [each for each in results if not each.failure]
    if top is not None:
        if not 0 < top <= 1:
            raise UsageError(f"top is {top}. Give a share above 0 and up to 1, such as 0.25.")
        best = {
            id(each)
            for each in heapq.nlargest(math.ceil(round(top * len(kept), 9)), kept, _rank_by_return)
        }
        kept = [each for each in kept if id(each) in best]
    least, needed = -math.inf if min_return is None else min_return, set(achievements)
    return [r for r in kept if reaches(_rank_by_return(r), least) and needed <= set(r.achievements)]


def _rank_by_return(result: Result) -> float:
    return -math.inf if result.total_reward is None else result.total_reward


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yield a draft that replaces the file, and turn a failure to write into a `UsageError`."""
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file. Name one with --out.")
        with replacing(path.resolve(), unnamed=True) as draft:
            yield draft
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Check --out.") from None
