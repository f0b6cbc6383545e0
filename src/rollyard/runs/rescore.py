"""Scoring a stored run by a rubric. The result is a new run, so the old one stays as it was."""

import hashlib
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rollyard.core.errors import UsageError, complaints
from rollyard.core.model import JUDGE
from rollyard.core.record import Result, Run
from rollyard.core.registry import run_file
from rollyard.core.rubric import Criterion, Rubric
from rollyard.rollout.scoring import Scorer
from rollyard.runs.executor import map_concurrent
from rollyard.runs.plan import WAITING_PARALLEL, RunDraft
from rollyard.runs.worker import OnResult
from rollyard.store.store import Store
from rollyard.store.stored_episode import StoredEpisode
from rollyard.util.files import expanded
from rollyard.util.text import read_text


def load_rubric(name: str) -> tuple[Rubric, str]:
    """Return the rubric in `FILE.toml` or `FILE.py[:NAME]`, and a hash of its file."""
    file, _, wanted = name.rpartition(":") if ".py:" in name else (name, "", "")
    path = expanded(file).resolve()
    text = read_text(path)
    digest = hashlib.sha256(f"{wanted}:{text}".encode()).hexdigest()[:16]
    if path.suffix.lower() != ".py":
        return _from_toml(path, text), digest
    members = vars(run_file(path))
    found = {key: getattr(value, "rubric", value) for key, value in members.items()}
    rubrics = {key: value for key, value in found.items() if isinstance(value, Rubric)}
    choices = {id(each): each for key, each in rubrics.items() if wanted in ("", key)}
    if len(choices) != 1:
        listed = ", ".join(rubrics) or "none"
        raise UsageError(f"name one Rubric of {path}, as {path.name}:NAME. It has: {listed}.")
    return next(iter(choices.values())), digest


def _from_toml(path: Path, text: str) -> Rubric:
    form = 'Write each as [[criteria]], with name = "..." and test = "...".'
    try:
        table = tomllib.loads(text)
        rows = TypeAdapter(list[dict[str, object]]).validate_python(table.pop("criteria", []))
        known = Criterion.__dataclass_fields__.keys()
        if unknown := [*table, *(key for row in rows for key in row.keys() - known)]:
            raise UsageError(f"{path} has an unknown key '{unknown[0]}'. {form}")
        return Rubric(*TypeAdapter(list[Criterion]).validate_python(rows))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Mend it.") from None
    except ValidationError as error:
        raise UsageError(f"{path} has a bad criterion: {complaints(error)}. {form}") from None


@dataclass
class StoredExecutor:
    """An executor that plays nothing, and hands another run's episodes to the scorer."""

    store: Store
    source: Run
    scorer: Scorer
    rubric_hash: str
    main_role: str = JUDGE

    async def open(self) -> RunDraft:
        scoring = self.scorer.settings() | {"of": self.source.id, "hash": self.rubric_hash}
        settings = replace(self.source.settings, scoring=scoring)
        keys = [(each.seed, each.repeat) for each in self.store.results(self.source.id)]
        run = replace(self.source, settings=settings, wall_seconds=0.0, metrics={}, evaluation=())
        run = replace(run, prices={}, spent=0.0)
        return RunDraft(run, None, WAITING_PARALLEL, None, self.scorer, keys)

    async def execute(self, todo: Iterator[Result], parallel: int, on_result: OnResult) -> None:
        await map_concurrent(self._fetch, todo, parallel, on_result)

    async def close(self) -> None:
        pass

    async def _fetch(self, pending: Result) -> StoredEpisode:
        played = self.store.played(replace(pending, run_id=self.source.id).id)
        played.result.run_id = pending.run_id
        return played
