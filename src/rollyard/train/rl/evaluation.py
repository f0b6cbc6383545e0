"""Evaluating a network on held-out seeds."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import torch

from rollyard.core.env import Env
from rollyard.core.record import Estimate, Result
from rollyard.core.spec import EnvSpec
from rollyard.policies.network.network import Network
from rollyard.stats.intervals import Mean, nearly
from rollyard.stats.run_metrics import run_metrics
from rollyard.train.rl.collector import as_tensors
from rollyard.train.rl.recipe import Recipe
from rollyard.train.rl.vec_env import VecEnv
from rollyard.util.json import JsonObject

_HELD_OUT = range(1_200_000_000, 1_200_065_536)
"""Training draws its seeds from above 2**32."""


class Evaluation(NamedTuple):
    """A network's metrics. `rates` names those that were 0 or 1 in every episode."""

    metrics: dict[str, Estimate]
    rates: list[str]

    @property
    def figures(self) -> JsonObject:
        """The metrics as JSON."""
        return {name: asdict(estimate) for name, estimate in self.metrics.items()}


def is_held_out(seed: int) -> bool:
    """Return whether a seed is reserved for evaluation."""
    return seed in _HELD_OUT


def training_seeds(rng: np.random.Generator, count: int) -> list[int]:
    """Return seeds that are not held out.

    They are consecutive, so that an environment that takes its kinds in turn gives each its share.
    """
    first = int(rng.integers(2**32, 2**62))
    return [*range(first, first + count)]


def evaluate_network(
    network: Network,
    spec: EnvSpec,
    recipe: Recipe,
    *,
    greedy: bool = False,
    longest: int = 0,
) -> Evaluation:
    """Return the metrics of one episode on each held-out seed.

    An episode is truncated where `eval` would, or after `longest` steps.
    """
    count = recipe.eval_episodes
    with closing(VecEnv(spec, count, recipe.omit)) as vec_env:
        vec_env.reset([*_HELD_OUT[:count]])
        results = [*_play(network, vec_env, greedy, longest or spec.build().max_turns)]
    return summary(spec.cls, results)


@torch.no_grad()
def _play(network: Network, vec_env: VecEnv, greedy: bool, steps: int) -> Iterator[Result]:
    """Yield the result of each environment's first episode.

    After that, an environment's last outputs are kept, so that the network need not be run on it.
    """
    distribution, rng = network.distribution, np.random.default_rng(0)
    going, returns = np.arange(vec_env.count), np.zeros(vec_env.count)
    lstm_state = network.blank_memory(vec_env.count)
    outputs = lstm_state.new_zeros(vec_env.count, network.layout.actions)
    for length in range(1, steps + 1):
        seen = [vec_env.mask, *(each[going] for each in vec_env.arrays)]
        mask, *arrays = as_tensors(seen, lstm_state.device)
        outputs[going], _, lstm_state = network.step(arrays, lstm_state)
        actions = (
            distribution.mode(outputs, mask) if greedy else distribution.sample(outputs, mask, rng)
        )
        outcome = vec_env.step(distribution.for_env(actions).cpu().numpy())
        returns += outcome.rewards
        ended = (outcome.terminated | outcome.truncated)[going] | (length == steps)
        for world in going[ended].tolist():
            metrics = {"return": returns[world], "length": length}
            result = Result(run_id="", seed=world, metrics=metrics)
            if ending := outcome.endings.get(world):
                died = bool(outcome.terminated[world])
                result.metrics |= vec_env.controls.metrics(ending.info, died)
                counts = ending.info.get("achievements", {})
                result.achievements = [a for a in vec_env.spec.cls.achievements if counts.get(a)]
            yield result
        if ended.all():
            return
        going, lstm_state = going[~ended], lstm_state[:, torch.from_numpy(~ended)]


def summary(cls: type[Env], results: list[Result]) -> Evaluation:
    """Return the mean of each of the episodes' metrics, and the environment's run metrics."""
    means: defaultdict[str, Mean] = defaultdict(Mean)
    not_rates = set()
    for result in sorted(results, key=lambda each: each.seed):
        for name, value in result.metrics.items():
            means[name].add([float(value)])
            if not (nearly(value, 0) or nearly(value, 1)):
                not_rates.add(name)
    metrics = {name: estimate for name, mean in means.items() if (estimate := mean.estimate())}
    of_run = run_metrics(cls, results)
    return Evaluation(metrics | of_run, sorted(metrics.keys() - not_rates - of_run.keys()))
