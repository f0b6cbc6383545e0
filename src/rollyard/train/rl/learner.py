"""One network's training: cloning, then each stage of PPO, a step at a time."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields

import numpy as np
import torch

from rollyard.core.errors import RollyardError, UsageError
from rollyard.core.options import recordable
from rollyard.core.spec import EnvSpec
from rollyard.policies.network.checkpoint import WEIGHTS, Checkpoint, Origin, Shape
from rollyard.policies.network.lstm import spread_time_scales
from rollyard.policies.network.network import Network
from rollyard.policies.network.threads import torch_threads
from rollyard.policies.network.weights import network_of
from rollyard.store.store import Store
from rollyard.train.rl.cloning import Demonstrations, clone_once, demonstrations_for
from rollyard.train.rl.collector import Collector
from rollyard.train.rl.episode_log import logged
from rollyard.train.rl.evaluation import evaluate_network, training_seeds
from rollyard.train.rl.muon import Muon
from rollyard.train.rl.novelty import Novelty
from rollyard.train.rl.ppo import learn
from rollyard.train.rl.recipe_loader import Trial
from rollyard.train.rl.vec_env import VecEnv
from rollyard.train.rl.workers import training_batch
from rollyard.util.json import JsonObject

_WEIGHTS, _DEMONSTRATIONS, _EPOCH, _WORLDS, _UPDATE = range(5)


class NotFinite(RollyardError):
    """Training has diverged."""


@dataclass(slots=True)
class Progress:
    """The counts of what a trial has done.

    Every random generator is made afresh from the seed and these counts, so they are its state.
    `appraised` names the evaluations that are done.
    """

    epochs: int = 0
    updates: int = 0
    appraised: list[str] = field(default_factory=list)
    seconds: float = 0.0
    events: int = 0
    """The bytes of the events file that lead up to here."""


class Learner:
    """The network, optimiser and environments of one trial, and the loop that trains it."""

    def __init__(
        self, trial: Trial, device: torch.device, store: Store, parent: Checkpoint | None = None
    ) -> None:
        self.trial, self.recipe, self._store = trial, trial.recipe, store
        self.resolved_stages = [*self.recipe.resolved_stages()]
        self.specs = [
            EnvSpec.of(self.recipe.env, resolved.options) for resolved in self.resolved_stages
        ]
        self.progress, self.stage = Progress(), 0
        self.inherited = parent.manifest.origin if parent else Origin()
        self.cloning = None if parent else self.recipe.cloning
        if not (self.cloning or self.recipe.planned_steps):
            raise UsageError("--from skips cloning, so with no steps nothing is learnt. Set steps.")
        self.network = self._first_network(parent).to(device)
        layout = self.network.layout
        if layout.action_space and (self.cloning or self.recipe.rare_action_bonus):
            off = "cloning=false" if self.cloning else "rare_action_bonus=0"
            raise UsageError(
                f"{off.partition('=')[0]} needs Discrete actions that start at 0. Set {off}."
            )
        self.novelty = Novelty(layout, self.recipe) if self.recipe.novelty else None
        self.optimiser = self.new_optimiser()
        self.collector: Collector | None = None

    @property
    def steps(self) -> int:
        """Return the number of environment steps that PPO has taken."""
        return self.progress.updates * self.recipe.envs * self.recipe.rollout

    @property
    def origin(self) -> Origin:
        """Return what has gone into the weights, with only the options that a recipe set."""
        before, begun = self.inherited, self.resolved_stages[: self.stage + 1]
        options = (
            recordable({name: spec.options[name] for name in resolved.options})
            for resolved, spec in zip(begun, self.specs, strict=False)
        )
        cloned = before.cloned or self.progress.epochs > 0
        return Origin(before.steps + self.steps, cloned, (*before.options, *options))

    def new_optimiser(self) -> torch.optim.Optimizer:
        if self.recipe.optimizer == "muon":
            return Muon(self.network, eps=1e-5)
        return torch.optim.Adam(self.network.parameters(), eps=1e-5, fused=True)

    def events(self) -> Iterator[JsonObject]:
        """Do the rest of the training, and yield an event for each epoch, update and evaluation.

        At each event, the state is whole and can be saved.
        """
        yield from self._evaluate("start")
        if self.cloning:
            demonstrations = (
                self.demonstrations() if self.progress.epochs < self.cloning.epochs else None
            )
            while demonstrations and self.progress.epochs < self.cloning.epochs:
                yield self.clone(demonstrations)
            yield from self._evaluate("cloning")
        done = 0
        for stage, resolved in enumerate(self.resolved_stages):
            done += resolved.updates
            if resolved.updates and stage >= self.stage:
                while self.progress.updates < done:
                    yield self.update(stage)
                yield from self._evaluate(f"stage {stage + 1}")

    def demonstrations(self) -> Demonstrations:
        """Return the demonstrations to clone, checked against the network's inputs and actions."""
        assert self.cloning
        seeds = training_seeds(self._rng(_DEMONSTRATIONS), self.cloning.episodes)
        demonstrations = demonstrations_for(
            self.cloning, self.specs[0], self.recipe.omit, seeds, self._store
        )
        seen = [each.shape[2:] for each in (*demonstrations.arrays, demonstrations.masks)]
        layout = self.network.layout
        if seen != [*(part.shape for part in layout.parts), (layout.actions,)]:
            raise UsageError(
                f"run '{self.cloning.run}' has other observations or actions than {layout}. "
                "Match its options."
            )
        return demonstrations

    def clone(self, demonstrations: Demonstrations) -> JsonObject:
        """Run one epoch of behaviour cloning, and return its event."""
        assert self.cloning
        done = self.progress.epochs / self.cloning.epochs
        self._set_rate(self.cloning.rate * (1 - self.cloning.anneal * done))
        rng = self._rng(_EPOCH, self.progress.epochs)
        metrics = clone_once(self.network, self.optimiser, demonstrations, self.recipe, rng)
        self.progress.epochs += 1
        if self.progress.epochs == self.cloning.epochs:
            self.optimiser = self.new_optimiser()
        return self._finite({"event": "cloning", "epoch": self.progress.epochs} | metrics)

    def enter(self, stage: int) -> Collector:
        """Start a stage with new environments, and return its collector."""
        self.close()
        recipe = self.recipe
        batch = training_batch(self.specs[stage], recipe.envs, recipe.omit, recipe.workers)
        self.stage, self.collector = stage, Collector(self.network, batch, self.novelty)
        batch.reset(training_seeds(self._rng(_WORLDS, self.progress.updates), recipe.envs))
        return self.collector

    def close(self) -> None:
        """Close the environments, and end their workers."""
        if self.collector:
            self.collector.vec_env.close()
        self.collector = None

    def update(self, stage: int) -> JsonObject:
        """Collect a rollout, run PPO on it, and return the update's event."""
        collector = self.collector if self.collector and stage == self.stage else self.enter(stage)
        recipe, resolved, updates = self.recipe, self.resolved_stages[stage], self.progress.updates
        rate = resolved.rate * (1 - recipe.anneal * self.steps / recipe.planned_steps)
        self._set_rate(rate)
        rng, began, collector.env_seconds = self._rng(_UPDATE, updates), time.perf_counter(), 0.0
        # Idle threads would spin on the workers' cores.
        with torch_threads(1 if recipe.workers > 1 else None):
            rollout = collector.roll_out(recipe.rollout, rng)
        acted, first = time.perf_counter(), not (updates or self.inherited.steps)
        losses = learn(
            self.network, self.optimiser, rollout, recipe, resolved.entropy, rng, first=first
        )
        self.progress.updates += 1
        event = {
            "event": "update",
            "stage": stage + 1,
            "rate": rate,
            "episodes": len(rollout.episodes),
        }
        if rollout.episodes:
            ended = [(each.total_reward, each.length) for each in rollout.episodes]
            event["return"], event["length"] = np.mean(ended, 0).tolist()
        if recipe.log_episodes:
            event["ended"] = [logged(self.specs[stage].cls, each) for each in rollout.episodes]
        event["split"] = {
            "environment": collector.env_seconds,
            "acting": acted - began - collector.env_seconds,
            "learning": time.perf_counter() - acted,
        }
        return self._finite(event | losses._asdict())

    def _evaluate(self, after: str) -> Iterator[JsonObject]:
        """Yield the event of the evaluation named `after`, unless it has been done."""
        if after not in self.progress.appraised:
            played = self.network, self.specs[self.stage], self.recipe
            sampled = evaluate_network(*played)
            event: JsonObject = {"event": "evaluation", "after": after, "figures": sampled.figures}
            if self.progress.appraised:
                event["greedy"] = evaluate_network(*played, greedy=True).figures
            else:
                event["observations"] = str(self.network.layout)
            self.progress.appraised.append(after)
            yield event | {"rates": sampled.rates}

    def _first_network(self, parent: Checkpoint | None) -> Network:
        """Return a new network or the parent's, after checking that it fits every stage."""
        recipe, vec_envs = self.recipe, [VecEnv(spec, 1, self.recipe.omit) for spec in self.specs]
        layout = vec_envs[0].layout
        shape = Shape(**{each.name: getattr(recipe, each.name) for each in fields(Shape)})
        for number, vec_env in enumerate(vec_envs, 1):
            vec_env.close()
            if vec_env.layout != layout:
                raise UsageError(
                    f"stage {number} has {vec_env.layout}, and the first {layout}. "
                    "One network serves them all, so give them the same."
                )
        sides = [min(part.shape[:2]) for part in layout.parts if part.kind == "pixels"]
        if recipe.patch > min(sides, default=0):
            raise UsageError(
                f"a patch of {recipe.patch} pixels does not fit in {layout}. Lower patch."
            )
        self.options = [recordable(vec_env.controls.options) for vec_env in vec_envs]
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self._rng(_WEIGHTS).integers(2**63))
            if parent is None:
                network = Network(layout, shape)
                if network.lstm is not None and recipe.lstm_horizon:
                    spread_time_scales(network.lstm, recipe.lstm_horizon)
                return network
            made = parent.manifest
            if made.layout != layout:
                raise UsageError(
                    f"{parent.folder} was made for {made.layout}, and this recipe has {layout}. "
                    f"Use a recipe for {made.env} with {made.options or 'its options'}."
                )
            if made.shape != shape:
                sets = " ".join(f"--set {name}={size}" for name, size in asdict(made.shape).items())
                raise UsageError(f"{parent.folder} is a network of another size. Add: {sets}")
            return network_of(made, parent.file(WEIGHTS), parent.folder)

    def _rng(self, purpose: int, count: int = 0) -> np.random.Generator:
        """Return the random generator for one purpose, at one count of epochs or updates."""
        return np.random.default_rng([self.trial.seed, self.inherited.steps, purpose, count])

    def _set_rate(self, rate: float) -> None:
        self.optimiser.param_groups[0]["lr"] = rate

    def _finite(self, event: JsonObject) -> JsonObject:
        """Return the event, or raise `NotFinite` if a metric or a weight has diverged."""
        weights = torch.nn.utils.get_total_norm(self.network.parameters()).item()
        metrics = {name: value for name, value in event.items() if isinstance(value, float)}
        for name, value in (metrics | {"size of the weights": weights}).items():
            if not math.isfinite(value):
                raise NotFinite(f"the {name.replace('_', ' ')} is {value} at step {self.steps:,}")
        return event
