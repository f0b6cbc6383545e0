"""Evaluating a network on held-out seeds."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from rollyard.core.record import Estimate, Result
from rollyard.core.spec import EnvSpec
from rollyard.policies.network.network import Network
from rollyard.stats.intervals import Mean, nearly
from rollyard.stats.run_metrics import run_metrics
from rollyard.train.rl.collector import Collector
from rollyard.train.rl.vec_env import VecEnv, last_info

_HELD_OUT = range(1_200_000_000, 1_200_065_536)
"""Training draws its seeds from above 2**32."""


class Evaluation(NamedTuple):
    """A network's metrics. `rates` names those that were 0 or 1 in every episode."""

    metrics: dict[str, Estimate]
    rates: list[str]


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
    network: Network, spec: EnvSpec, episodes: int, longest: int = 0
) -> Evaluation:
    """Return the metrics of one sampled episode on each held-out seed.

    An episode is truncated where `eval` would, or after `longest` steps.
    """
    collector, rng = Collector(network, VecEnv(spec, episodes)), np.random.default_rng(0)
    collector.vec_env.reset([*_HELD_OUT[:episodes]])
    going, results = np.ones(episodes, np.bool_), []
    for _ in range(longest or spec.build().max_turns):
        outcome = collector.step(rng)[-1]
        ended = outcome.terminated | outcome.truncated
        for world in (ended & going).nonzero()[0].tolist():
            info, result = last_info(outcome, world), _result(collector, world)
            result.metrics |= collector.vec_env.controls.metrics(
                info, bool(outcome.terminated[world])
            )
            result.achievements = [
                a for a in spec.cls.achievements if info.get("achievements", {}).get(a)
            ]
            results.append(result)
        going &= ~ended
        if not going.any():
            break
    results += [_result(collector, world) for world in going.nonzero()[0].tolist()]
    collector.vec_env.close()
    return _summary(spec, results)


def _summary(spec: EnvSpec, results: list[Result]) -> Evaluation:
    """Return the mean of each of the episodes' metrics, and the environment's run metrics."""
    means: defaultdict[str, Mean] = defaultdict(Mean)
    not_rates = set()
    for result in sorted(results, key=lambda each: each.seed):
        for name, value in result.metrics.items():
            means[name].add([float(value)])
            if not (nearly(value, 0) or nearly(value, 1)):
                not_rates.add(name)
    metrics = {name: estimate for name, mean in means.items() if (estimate := mean.estimate())}
    of_run = run_metrics(spec.cls, results)
    return Evaluation(metrics | of_run, sorted(metrics.keys() - not_rates - of_run.keys()))


def _result(collector: Collector, world: int) -> Result:
    """Return the result so far of the episode in one environment of the batch."""
    metrics = {"return": collector.returns[world], "length": collector.lengths[world]}
    return Result(run_id="", seed=world, metrics=metrics)
