"""PPO's steps a second with two workers and with one, in a slow Python environment."""

import statistics
import tempfile
from pathlib import Path

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

import rollyard

ROUNDS = 3


class SlowPole(CartPoleEnv):
    """CartPole, with about five milliseconds of plain Python in each step."""

    def step(self, action):
        sum(each * each for each in range(100_000))
        return super().step(action)


if "SlowPole-v0" not in gymnasium.registry:
    gymnasium.register("SlowPole-v0", SlowPole, max_episode_steps=50)


def rate(workers: int) -> float:
    """Return the steps a second of whole updates, after the first."""
    events: list[dict] = []
    settings = {"workers": workers, "rollout": 32, "steps": 3 * 512, "eval_episodes": 2}
    with tempfile.TemporaryDirectory() as folder:
        name, out = f"gym:{Path(__file__).stem}:SlowPole-v0", Path(folder, "out")
        rollyard.train_network(name, settings, out=out, store=folder, on_event=events.append)
    first, *_, last = (each for each in events if each["event"] == "update")
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


def main() -> None:
    rounds = [(rate(1), rate(2)) for _ in range(ROUNDS)]
    one, two = map(statistics.median, zip(*rounds, strict=True))
    print(f"one worker: {one:,.0f} steps/s; two: {two:,.0f}; {two / one:.2f}× (at least 1.7)")


if __name__ == "__main__":
    main()
