"""The time that Pendulum-v1 takes to reach a return of -200, beside Stable-Baselines3's PPO.

That has the tuned settings of RL Baselines3 Zoo. Each has one thread, which is the faster for
networks this small. After every update, the likeliest actions play 100 episodes, off the clock.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from rollyard import Store
from rollyard.policies.network.portable import PortableNetwork
from rollyard.train.rl.learner import Learner
from rollyard.train.rl.recipe_loader import members_of

NAME, GOAL, MOST_STEPS = "Pendulum-v1", -200, 200_000
RECIPE = str(Path(__file__).parents[1] / "examples" / "pendulum.toml")
ZOO: dict[str, Any] = {"n_steps": 1024, "gae_lambda": 0.95, "gamma": 0.9, "n_epochs": 10}
ZOO |= {"ent_coef": 0.0, "learning_rate": 1e-3, "clip_range": 0.2}
ZOO |= {"use_sde": True, "sde_sample_freq": 4}

Updates = Iterator[tuple[int, Callable[[Any], Any]]]
"""After each update, the steps so far and the greedy policy."""


def ours(seed: int) -> Updates:
    [trial] = members_of(RECIPE, {"seeds": seed})
    learner = Learner(trial, torch.device("cpu"), Store(tempfile.gettempdir()))
    module = PortableNetwork(learner.network)
    while learner.steps < trial.recipe.planned_steps:
        learner.update(0)
        yield learner.steps, lambda seen: module(seen, module.initial_state(len(seen)))[0].numpy()


def theirs(seed: int) -> Updates:
    model = PPO("MlpPolicy", make_vec_env(NAME, 4, seed), seed=seed, device="cpu", **ZOO)
    while model.num_timesteps < MOST_STEPS:
        model.learn(4 * ZOO["n_steps"], reset_num_timesteps=False)
        yield model.num_timesteps, lambda seen: model.predict(seen, deterministic=True)[0]


def time_to_goal(updates: Updates) -> tuple[float, int]:
    """Return the seconds and the steps to the goal. The seconds are infinite if it is missed."""
    envs, seconds, began = gymnasium.make_vec(NAME, 100), 0.0, time.perf_counter()
    for steps, act in updates:
        seconds += time.perf_counter() - began
        seen, returns = envs.reset(seed=10**6)[0], np.zeros(envs.num_envs)
        with torch.no_grad():
            for _ in range(200):
                seen, rewards, *_ = envs.step(act(seen))
                returns += rewards
        if returns.mean() >= GOAL:
            return seconds, steps
        began = time.perf_counter()
    return float("inf"), steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    seeds = parser.parse_args().seeds
    torch.set_num_threads(1)
    next(ours(0))  # The first optimiser imports much of PyTorch, which either would pay for.
    rounds = []
    for seed in range(seeds):
        (we, our_steps), (they, their_steps) = map(time_to_goal, (ours(seed), theirs(seed)))
        print(f"ours {we:.1f} s, {our_steps:,} steps; theirs {they:.1f} s, {their_steps:,} steps")
        rounds.append((we, they))
    we, they = map(statistics.median, zip(*rounds, strict=True))
    print(f"median: ours {we:.1f} s, Stable-Baselines3 {they:.1f} s, {they / we:.1f}× as fast")


if __name__ == "__main__":
    main()
