"""Behaviour cloning, from a scripted player's episodes or from stored ones."""

import heapq
import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch

from rollyard.batch.records import Array
from rollyard.core.errors import UsageError, first_of
from rollyard.core.record import Episode, Result
from rollyard.core.spec import EnvSpec
from rollyard.policies.find import find_policy
from rollyard.policies.network.distributions import logprobs
from rollyard.policies.network.network import Network
from rollyard.runs.distribute import distribute
from rollyard.runs.worker import Job
from rollyard.store.store import Store
from rollyard.store.stored_episode import StoredEpisode
from rollyard.train.rl.evaluation import is_held_out
from rollyard.train.rl.ppo import optimizer_step
from rollyard.train.rl.recipe import Cloning, Recipe
from rollyard.train.rl.vec_env import VecEnv, controls_of
from rollyard.util.aio import run_blocking
from rollyard.util.machine import cores


@dataclass(frozen=True, slots=True)
class Demonstrations:
    """The observations and actions to imitate.

    Arrays are [step, episode]. `real` is false after an episode's end.
    """

    arrays: list[Array]
    masks: Array
    actions: Array
    real: Array


def demonstrations_for(
    cloning: Cloning, spec: EnvSpec, omit: Collection[str], seeds: list[int], store: Store
) -> Demonstrations:
    """Return demonstrations from a scripted player, or from a stored run's best episodes."""
    if cloning.run is None:
        as_played = EnvSpec.of(spec.address or spec.cls, {**spec.options, **cloning.options})
        return _replayed(spec, omit, _played(cloning.player, as_played, seeds))
    settings = store.run(cloning.run).settings
    if settings.env != spec.name:
        raise UsageError(
            f"run '{cloning.run}' is of {settings.env}. Clone from one of {spec.name}."
        )
    scored = (r for r in store.results(cloning.run) if not (r.failure or is_held_out(r.seed)))
    best = heapq.nlargest(cloning.episodes, scored, key=lambda result: result.total_reward or 0.0)
    # The calls are the run's, but they are seen as this recipe's network would see them.
    shaping = controls_of(spec).options.keys() - {"actions", "action_set"}
    seeing = {name: spec.options[name] for name in spec.options.keys() & shaping}
    as_played = EnvSpec.of(spec.address, settings.options | seeing)
    return _replayed(as_played, omit, [store.episode(result.id) for result in best])


def _played(player: str, spec: EnvSpec, seeds: list[int]) -> list[Episode]:
    """Return the player's episode on each seed."""
    found: dict[int, Episode] = {}

    async def on_result(played: StoredEpisode) -> None:
        if failure := played.result.failure:
            raise UsageError(f"the player to clone failed: {failure.message}")
        found[played.result.seed] = played.episode()

    pending_results = (Result(run_id="cloning", seed=seed) for seed in seeds)
    try:
        run_blocking(
            distribute(
                Job(spec, find_policy(player, spec, {})), pending_results, 2 * cores(), on_result
            )
        )
    except BaseExceptionGroup as errors:
        raise first_of(errors) from None
    return [found[seed] for seed in seeds]


def _replayed(spec: EnvSpec, omit: Collection[str], episodes: list[Episode]) -> Demonstrations:
    """Return what a network would have seen, by replaying the actions in the Gymnasium view."""
    actions_of, scripts = controls_of(spec).actions_of, []
    for episode in episodes:
        played = (
            pair for t in episode.turns for pair in zip(t.decision.calls, t.steps, strict=False)
        )
        scripts.append(
            [a for call, s in played if s.env_steps for a in actions_of(call)[: s.env_steps]]
        )
    if not any(scripts):
        raise UsageError("there is no scored episode with an action to clone. Name another run.")
    actions = np.zeros((max(map(len, scripts)), len(scripts)), np.int64)
    real = np.arange(len(actions))[:, None] < [*map(len, scripts)]
    actions.T[real.T] = np.concatenate(scripts)
    vec_env, seen, earned = VecEnv(spec, len(episodes), omit), [], np.zeros(len(episodes))
    vec_env.reset([episode.result.seed for episode in episodes])
    for step, row in enumerate(actions):
        seen.append([each.copy() for each in (vec_env.mask, *vec_env.arrays)])
        earned += vec_env.step(row).rewards * real[step]
    vec_env.close()
    for episode, total in zip(episodes, earned, strict=True):
        if not math.isclose(total, sum(turn.reward for turn in episode.turns), abs_tol=1e-3):
            raise UsageError(
                f"{episode.result.id} does not replay with this recipe's options. Clone from a "
                "newer run, and change only options that shape observations."
            )
    masks, *arrays = map(np.stack, zip(*seen, strict=True))
    allowed = np.take_along_axis(masks, actions[..., None], 2)[..., 0]
    return Demonstrations(arrays, masks, actions, real & allowed)


def clone_once(
    network: Network,
    optimiser: torch.optim.Optimizer,
    demonstrations: Demonstrations,
    recipe: Recipe,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Train for one epoch, and return the loss and the accuracy.

    Episodes are read from their start, and the LSTM's state is carried from chunk to chunk.
    """
    device, count = network.value_scale.device, demonstrations.real.shape[1]
    totals = torch.zeros(2, device=device)
    for group in np.array_split(rng.permutation(count), -(-count * recipe.chunk // recipe.batch)):
        lstm_state = network.blank_memory(len(group))
        for first in range(0, len(demonstrations.real), recipe.chunk):
            tables = (
                demonstrations.real,
                demonstrations.actions,
                demonstrations.masks,
                *demonstrations.arrays,
            )
            real, actions, masks, *arrays = (
                torch.tensor(
                    each[first : first + recipe.chunk].take(group, 1), device=device
                ).flatten(0, 1)
                for each in tables
            )
            if not real.any():
                continue
            logits, _, lstm_state = network(
                arrays, lstm_state, [len(group)] * (len(real) // len(group))
            )
            all_logprobs = logprobs(logits, masks)
            nll = -all_logprobs.gather(1, actions[:, None])[:, 0][real]
            optimizer_step(network, optimiser, nll.sum() / real.numel(), recipe.max_norm)
            totals += torch.stack(
                (nll.detach().sum(), (all_logprobs.argmax(1) == actions)[real].sum())
            )
    loss, accuracy = (totals / int(demonstrations.real.sum())).tolist()
    return {"loss": loss, "accuracy": accuracy}
