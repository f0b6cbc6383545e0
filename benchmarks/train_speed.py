"""The trainer against sb3-contrib's RecurrentPPO and against the bare arithmetic, in one run.

Both train on Terrarium with `pure_reward_full`'s LSTM size, epochs, rollout, batch and other
settings, in its first stage. RecurrentPPO keeps its default of separate LSTMs for actor and critic.
"""

import argparse
import statistics
import tempfile
import time

import gymnasium
import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.vec_env import DummyVecEnv

import rollyard.gym  # noqa: F401
from rollyard import Store
from rollyard.stats.intervals import paired
from rollyard.train.rl.learner import Learner
from rollyard.train.rl.recipe_loader import members_of
from rollyard.util.machine import cores

NAME = "rollyard/Terrarium-v0"


def bare(recipe, seconds=4.0):
    """Steps a second of an LSTM of the same sizes alone, forwards and backwards each epoch."""
    lstm = torch.nn.LSTM(recipe.width, recipe.lstm)
    inputs = torch.randn(
        recipe.chunk, recipe.batch // recipe.chunk, recipe.width, requires_grad=True
    )
    times = []
    while sum(times) < seconds:
        began = time.perf_counter()
        lstm(inputs)[0].sum().backward()
        times.append(time.perf_counter() - began)
    return recipe.batch / recipe.epochs / np.mean(times[1:])


def ours(member, updates):
    learner = Learner(member, torch.device("cpu"), Store(tempfile.gettempdir()))
    learner.enter(0)
    began = time.perf_counter()
    for _ in range(updates):
        learner.update(0)
    rate, network = learner.steps / (time.perf_counter() - began), learner.network

    @torch.no_grad()
    def act(seen, lstm_state):
        lstm_state = network.blank_memory(len(seen)) if lstm_state is None else lstm_state
        logits, _, lstm_state = network.step([torch.tensor(seen)], lstm_state)
        return torch.distributions.Categorical(logits=logits).sample().numpy(), lstm_state

    return rate, act


def theirs(recipe, options, updates):
    model = RecurrentPPO(
        "MlpLstmPolicy",
        DummyVecEnv([lambda: gymnasium.make(NAME, **options)] * recipe.envs),
        learning_rate=recipe.rate,
        n_steps=recipe.rollout,
        batch_size=recipe.batch,
        n_epochs=recipe.epochs,
        gamma=recipe.gamma,
        gae_lambda=recipe.gae_lambda,
        ent_coef=recipe.entropy,
        policy_kwargs={"lstm_hidden_size": recipe.lstm},
        device="cpu",
        seed=0,
    )
    began = time.perf_counter()
    model.learn(updates * recipe.envs * recipe.rollout)
    return model.num_timesteps / (time.perf_counter() - began), model.predict


def returns(act, options, episodes=400):
    envs = gymnasium.make_vec(NAME, episodes, threads=1, **options)
    seen, lstm_state = envs.reset(seed=10**6)[0], None
    totals, going = np.zeros(episodes), np.ones(episodes, bool)
    while going.any():
        actions, lstm_state = act(seen, lstm_state)
        seen, rewards, terminated, truncated, _ = envs.step(actions)
        totals += rewards * going
        going &= ~(terminated | truncated)
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--updates", type=int, default=2, help="of 16,384 steps each")
    updates = parser.parse_args().updates
    torch.set_num_threads(cores())
    [member] = members_of("pure_reward_full", {})
    recipe = member.recipe
    options = next(recipe.resolved_stages()).options

    ours(member, 1)  # Loads the kernels.
    # Ours and the arithmetic take turns on both sides of the peer, as the machine's pace drifts.
    rounds = [(bare(recipe), *ours(member, updates)) for _ in range(2)]
    peer, peer_act = theirs(recipe, options, updates)
    rounds += [(bare(recipe), *ours(member, updates)) for _ in range(2)]
    arithmetic, rate = (statistics.harmonic_mean(each[at] for each in rounds) for at in (0, 1))
    act = rounds[0][2]
    print(f"ours: {rate:,.0f} steps/s")
    print(f"RecurrentPPO: {peer:,.0f} steps/s, {rate / peer:.1f}× (at least 30)")
    print(f"bare arithmetic: {arithmetic:,.0f} steps/s, {rate / arithmetic:.0%} (at least 60%)")
    a, b = returns(peer_act, options), returns(act, options)
    gap, steps = paired([*zip(a, b, strict=True)]), updates * recipe.envs * recipe.rollout
    print(f"return after {steps:,} steps: theirs {a.mean():.2f}, ours {b.mean():.2f}")
    print(f"ours less theirs: {gap.value:.2f} ({gap.ci95[0]:.2f} to {gap.ci95[1]:.2f})")


if __name__ == "__main__":
    main()
