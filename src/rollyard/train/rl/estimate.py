"""Estimating how long a training would take, from a few seconds of each of its parts."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TypeVar

from rollyard.train.rl.evaluation import evaluate_network
from rollyard.train.rl.learner import Learner
from rollyard.train.rl.training import Training
from rollyard.util.json import JsonObject
from rollyard.util.machine import cores

T = TypeVar("T")

_SECONDS_A_STAGE = 2.0
_EVALUATED_STEPS = 50
_LONGEST_EXPECTED = 1500
"""An evaluation lasts as long as its longest episode. A far limit is seldom reached."""
_EPISODES_SAMPLED = 16


def estimate(training: Training, price_per_hour: float | None = None) -> JsonObject:
    """Return the projected time and cost of a training, with the seconds of each part."""
    seconds: defaultdict[str, float] = defaultdict(float)
    layouts: dict[str, None] = {}
    for arm in dict.fromkeys(trial.arm for trial in training.members):
        members = [trial for trial in training.members if trial.arm == arm]
        learner = training.learner(members[0])
        layouts[str(learner.network.layout)] = None
        with closing(learner):
            for part, each in _parts(learner).items():
                seconds[part] += each * len(members)
    total, steps = sum(seconds.values()), sum(m.recipe.planned_steps for m in training.members)
    return {
        "networks": len(training.members),
        "observations": [*layouts],
        "steps": steps,
        "seconds": dict(seconds),
        "steps_per_second": steps / total,
        "hours": total / 3600,
        "cost": None if price_per_hour is None else total / 3600 * price_per_hour,
    }


def _parts(learner: Learner) -> dict[str, float]:
    """Return the projected seconds of each part of one trial."""
    seconds: defaultdict[str, float] = defaultdict(float)
    if cloning := learner.cloning:
        sampled = min(cloning.episodes, _EPISODES_SAMPLED)
        learner.cloning = cloning.model_copy(update={"episodes": sampled})
        demonstrations, playing = _timed(learner.demonstrations)
        learner.clone(demonstrations)
        epoch = _timed(lambda: learner.clone(demonstrations))[1]
        # A few episodes are over before any other core has joined in; many are shared out.
        workers = cores() if playing * cloning.episodes / sampled > 5 > playing else 1
        seconds["cloning"] = (
            (playing / workers + epoch * cloning.epochs) * cloning.episodes / sampled
        )
    for stage, (resolved, spec) in enumerate(
        zip(learner.resolved_stages, learner.specs, strict=True)
    ):
        splits: list[JsonObject] = []
        while (
            resolved.updates and sum(sum(each.values()) for each in splits[1:]) < _SECONDS_A_STAGE
        ):
            learner.progress.updates = 0
            splits.append(learner.update(stage)["split"])
        for split in splits[1:]:  # The first loads kernels, and sizes buffers.
            for part, each in split.items():
                seconds[part] += each * resolved.updates / len(splits[1:])
        longest = min(spec.build().max_turns, _LONGEST_EXPECTED)
        start, brief = (
            _timed(partial(evaluate_network, learner.network, spec, learner.recipe, longest=n))[1]
            for n in (1, 1 + _EVALUATED_STEPS)
        )
        whole = start + max(brief - start, 0) * longest / _EVALUATED_STEPS
        # Each is played sampled and greedily, bar the first, whose episodes are also short.
        seconds["evaluation"] += whole * (
            2 * bool(resolved.updates) + (stage == 0) * (0.5 + 2 * bool(cloning))
        )
    return seconds


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    """Return a call's result and its duration in seconds."""
    began = time.perf_counter()
    return work(), time.perf_counter() - began
