"""A checkpoint as a policy."""

import copy
import os
from collections.abc import Sequence
from dataclasses import asdict
from random import Random
from typing import Any

import torch

from rollyard.core.controls import Senses
from rollyard.core.errors import UsageError
from rollyard.core.policy import Decision, Player, Policy, Seat
from rollyard.core.step import Step
from rollyard.policies.network.checkpoint import WEIGHTS, Checkpoint
from rollyard.policies.network.network import logprobs
from rollyard.policies.network.weights import network_of
from rollyard.util.json import JsonObject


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


class _NetworkPlayer:
    """The player of one episode, which holds the LSTM's state."""

    def __init__(self, policy: NetworkPolicy, seat: Seat) -> None:
        self._policy, self._seat = policy, seat
        self._rng = Random(seat.seed)
        self._lstm_state = policy.network.blank_memory(1)
        self._checked = False
        for senses in seat.sensed:
            self._choose(senses)

    async def act(self, steps: Sequence[Step]) -> Decision:
        assert self._seat.sense
        senses = await self._seat.sense()
        return Decision((senses.calls[self._choose(senses)],))

    def _choose(self, senses: Senses) -> int:
        """Step the network on an observation, and return the index of its action."""
        network = self._policy.network
        if not self._checked:
            self._check(senses)
        arrays = [torch.tensor(each[None]) for each in network.layout.arrays(senses.observation)]
        with torch.inference_mode():
            logits, _, self._lstm_state = network.step(arrays, self._lstm_state)
            mask: Any = torch.tensor(True if senses.mask is None else senses.mask, dtype=torch.bool)
            probs = logprobs(logits[0], mask).exp().tolist()
        drawn = self._rng.choices(range(len(probs)), probs)[0]
        return probs.index(max(probs)) if self._policy.is_greedy else drawn

    def _check(self, senses: Senses) -> None:
        """Raise an error if the network was made for other observations or actions."""
        made = self._policy.manifest
        if not made.layout.fits(senses.observation, len(senses.calls)):
            options = ", ".join(f"{name}={value}" for name, value in made.options.items())
            raise UsageError(
                f"{self._policy.name} was made for other observations or actions: {made.layout}. "
                f"Play it in {made.env}{f' with {options}' * bool(options)}."
            )
        self._checked = True
