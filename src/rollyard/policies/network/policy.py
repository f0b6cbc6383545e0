"""A checkpoint as a policy."""

import copy
import math
import os
from collections.abc import Sequence
from dataclasses import asdict
from random import Random
from typing import Any

import numpy as np
import torch

from rollyard.batch.compiler import kernel
from rollyard.batch.records import Array
from rollyard.core.controls import Senses
from rollyard.core.errors import Fault, UsageError
from rollyard.core.evaluation import BatchPlayer
from rollyard.core.policy import Decision, Player, Policy, Seat
from rollyard.core.step import Call, Step
from rollyard.policies.network.checkpoint import WEIGHTS, Checkpoint
from rollyard.policies.network.layout import ActionSpace
from rollyard.policies.network.single_step import SingleStep
from rollyard.policies.network.weights import network_of
from rollyard.util.json import JsonObject

_LIKELIEST = -1.0


class NetworkPolicy(Policy):
    """A policy that plays a checkpoint's network.

    It holds its weights, as a training that is still going may remove their folder.
    """

    cheap = True
    senses = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        found = Checkpoint.find(path)
        self.name = "/".join(found.folder.parts[-3:])
        self.manifest, self.is_greedy = found.manifest, False
        with torch.random.fork_rng(devices=[]):
            self.network = network_of(found.manifest, found.file(WEIGHTS), found.folder)
        self.network.requires_grad_(False)
        self.single_step = SingleStep(self.network)

    def settings(self) -> JsonObject:
        return {
            "weights": self.manifest.sha256[WEIGHTS][:16],
            "origin": asdict(self.manifest.origin),
        }

    def greedy(self) -> Policy:
        """Return a copy that always takes the likeliest action."""
        twin = copy.copy(self)
        twin.is_greedy = True
        return twin

    async def open(self) -> None:
        # One step is too small to share out, and idle threads would spin on others' cores.
        self._threads = torch.get_num_threads()
        torch.set_num_threads(1)

    async def close(self) -> None:
        torch.set_num_threads(getattr(self, "_threads", torch.get_num_threads()))

    def start(self, seat: Seat) -> Player:
        return _NetworkPlayer(self, seat)

    def __rollyard_batch_player__(self, seeds: Sequence[int]) -> BatchPlayer:
        """Return a player of numbered actions for many episodes, which draws as their seats do."""
        network, rngs = self.network, [*map(Random, seeds)]
        lstm_state = network.blank_memory(len(seeds))

        def choose(observations: Any, mask: Any, rows: Any) -> Any:
            arrays = [torch.tensor(each[rows]) for each in network.layout.arrays(observations)]
            outputs, _, lstm_state[:, rows] = network.step(arrays, lstm_state[:, rows])
            masks = network.layout.mask(mask, ())[None].repeat(len(rows), 0)
            draws = (_LIKELIEST if self.is_greedy else rngs[row].random() for row in rows.tolist())
            return [*map(_chosen, outputs.numpy(), masks, draws)]

        return choose


class _NetworkPlayer:
    """The player of one episode, which holds the LSTM's state."""

    def __init__(self, policy: NetworkPolicy, seat: Seat) -> None:
        self._policy, self._seat = policy, seat
        self._rng, self._noise = Random(seat.seed), np.random.default_rng(seat.seed)
        self._lstm_state = policy.single_step.blank_memory()
        self._checked = False
        for senses in seat.sensed:
            self._choose(senses)

    async def act(self, steps: Sequence[Step]) -> Decision:
        assert self._seat.sense
        senses = await self._seat.sense()
        return Decision((self._choose(senses),))

    def _choose(self, senses: Senses) -> Call:
        """Step the network on an observation, and return the call for its action."""
        network = self._policy.network
        if not self._checked:
            self._check(senses)
        layout, greedy = network.layout, self._policy.is_greedy
        outputs = self._policy.single_step(layout.arrays(senses.observation), self._lstm_state)
        mask = layout.mask(senses.mask, ())
        if not math.isfinite(outputs.sum()):
            raise Fault(
                "policy_error", "the network's output is not finite. Check the observation."
            )
        if not callable(senses.calls):
            draw = _LIKELIEST if greedy else self._rng.random()
            return senses.calls[_chosen(outputs, mask, draw)]
        distribution = network.distribution
        given = torch.tensor(outputs[None]), torch.tensor(mask[None])
        drawn = distribution.mode(*given) if greedy else distribution.sample(*given, self._noise)
        return senses.calls(distribution.for_env(drawn)[0].numpy())

    def _check(self, senses: Senses) -> None:
        """Raise an error if the network was made for other observations or actions."""
        made, calls = self._policy.manifest, senses.calls
        fits = made.layout.fits(senses.observation, None if callable(calls) else len(calls))
        if (space := getattr(calls, "space", None)) is not None:
            fits &= ActionSpace.of(space) == made.layout.action_space
        if not fits:
            options = ", ".join(f"{name}={value}" for name, value in made.options.items())
            raise UsageError(
                f"{self._policy.name} was made for other observations or actions: {made.layout}. "
                f"Play it in {made.env}{f' with {options}' * bool(options)}."
            )
        self._checked = True


@kernel
def _chosen(logits: Array, allowed: Array, draw: float) -> int:
    """Return the action that a draw from 0 to 1 falls on; or for `_LIKELIEST`, that one."""
    best = 0
    for action in range(len(logits)):
        if allowed[action] and (not allowed[best] or logits[action] > logits[best]):
            best = action
    total = 0.0
    for action in range(len(logits)):
        total += math.exp(logits[action] - logits[best]) if allowed[action] else 0.0
    left = draw * total
    for action in range(0 if draw == _LIKELIEST else len(logits)):
        left -= math.exp(logits[action] - logits[best]) if allowed[action] else 0.0
        if left < 0:
            return action
    return best
