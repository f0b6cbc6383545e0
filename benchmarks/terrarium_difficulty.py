"""Survival over 1,200 steps on each profile, of the teacher and of simple baselines.

Prints a Markdown table. The repeated action and the cycle's dwell are the best for that profile.
With --network, a checkpoint for primitive actions and memory_steps=1 also plays.
"""

import argparse
from collections.abc import Callable, Iterator
from itertools import permutations
from typing import Any

import gymnasium
import numpy as np

import rollyard.gym
from rollyard.envs.terrarium.engine.profiles import USUAL
from rollyard.envs.terrarium.engine.rules import Intent, Move
from rollyard.envs.terrarium.views import taught

STEPS = 1200
DWELLS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 25, 33, 40, 50, 67, 100, 200)
CYCLED = {
    "motor": (Intent.SEEK_FOOD, Intent.SEEK_WATER, Intent.REST),
    "primitive": (Move.EAT, Move.DRINK, Move.REST),
}
Policy = Callable[[Any, int], Any]


def survival(envs: Any, policy: Policy) -> np.ndarray:
    """By profile. World `i` plays seed `i`, and seeds take the profiles in turn."""
    envs.reset(seed=0)
    alive = np.ones(envs.num_envs, bool)
    for step in range(STEPS):
        alive &= ~envs.step(np.broadcast_to(policy(envs, step), envs.num_envs))[2]
        if not alive.any():
            break
    return alive.reshape(-1, len(USUAL)).mean(0)


def rates(actions: str, episodes: int, dwells: tuple[int, ...] = DWELLS) -> dict[str, np.ndarray]:
    envs = gymnasium.make_vec("rollyard/Terrarium-v0", episodes * len(USUAL), actions=actions)
    allowed = envs.reset(seed=0)[1]["action_mask"][0].nonzero()[0]
    rng = np.random.default_rng(0)

    def cycles() -> Iterator[Policy]:
        for order in [*permutations(CYCLED[actions])][:2]:
            for dwell in dwells:
                yield lambda envs, step, order=order, dwell=dwell: order[step // dwell % 3]

    return {
        "teacher": survival(envs, lambda envs, step: envs.teacher()),
        "two rules": survival(envs, lambda envs, step: taught(envs._worlds, two_rules=True)),
        "random": survival(envs, lambda envs, step: rng.choice(allowed, envs.num_envs)),
        "one action": np.max([survival(envs, lambda *_, a=a: a) for a in allowed], 0),
        "blind cycle": np.max([survival(envs, cycle) for cycle in cycles()], 0),
    }


def network_rates(checkpoint: str, episodes: int) -> np.ndarray:
    """Return a checkpoint's survival by profile, with sampled actions."""
    import torch

    options = {"actions": "primitive", "memory_steps": 1}
    envs = gymnasium.make_vec("rollyard/Terrarium-v0", episodes * len(USUAL), **options)
    network = rollyard.load_network(checkpoint).requires_grad_(False)
    state = network.initial_state(envs.num_envs)
    torch.manual_seed(0)

    def policy(envs: Any, step: int) -> Any:
        nonlocal state
        _, logits, _, state = network(envs._worlds.look().observations, state)
        return torch.distributions.Categorical(logits=logits).sample().numpy()

    return survival(envs, policy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, default=100, help="for each profile")
    parser.add_argument("--network", metavar="CHECKPOINT")
    episodes, network = (given := parser.parse_args()).episodes, given.network
    motor, primitive = rates("motor", episodes), rates("primitive", episodes)
    trained = {"network": network_rates(network, episodes)} if network else {}
    columns = [*motor, *trained]
    print(f"| profile | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for at, name in enumerate(USUAL):
        cells = [f"{motor[policy][at]:.0%} / {primitive[policy][at]:.0%}" for policy in motor]
        cells += [f"{each[at]:.0%}" for each in trained.values()]
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
