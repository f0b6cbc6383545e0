"""A batch of environments that is shared out among processes, for a slow Python environment."""

import os
import pickle
import subprocess
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from itertools import pairwise
from typing import IO, Any

import cloudpickle
import numpy as np

from rollyard.batch.records import Array
from rollyard.core.errors import Fault, RollyardError, UsageError
from rollyard.core.spec import EnvSpec
from rollyard.train.rl.vec_env import Batch, VecEnv, VecStep

_CLOSING_SECONDS = 2


def training_batch(spec: EnvSpec, count: int, omit: Collection[str], workers: int) -> Batch:
    """Return the batch that PPO plays, in that many processes, this one included."""
    if min(workers, count) == 1:
        return VecEnv(spec, count, omit, for_training=True)
    return SharedBatch(spec, count, omit, min(workers, count))


class SharedBatch:
    """A `Batch` whose first share is in this process, and each other in a worker."""

    arrays: list[Array]
    mask: Array

    def __init__(self, spec: EnvSpec, count: int, omit: Collection[str], workers: int) -> None:
        self.count = count
        bounds = (count * number // workers for number in range(workers + 1))
        self._shares = [slice(*each) for each in pairwise(bounds)]
        self._prefixes = [f"share.{number}.of.{workers}." for number in range(workers)]
        first, *rest = (each.stop - each.start for each in self._shares)
        with ExitStack() as stack:
            self._workers = [stack.enter_context(closing(_Worker(spec, n, omit))) for n in rest]
            self._own = stack.enter_context(closing(VecEnv(spec, first, omit, for_training=True)))
            try:
                for worker in self._workers:
                    worker.receive()
            except UsageError as error:
                raise UsageError(
                    f"a worker cannot make {spec.name}: {error} It must be able to import it, as "
                    "from gym:MODULE:ID. Or set workers=1."
                ) from None
            self._stack = stack.pop_all()

    def reset(self, seeds: list[int]) -> None:
        self._call("reset", ((seeds[share],) for share in self._shares))

    def step(self, actions: Array) -> VecStep:
        steps: list[VecStep] = self._call("step", ((actions[share],) for share in self._shares))
        endings = {
            share.start + world: ending
            for share, step in zip(self._shares, steps, strict=True)
            for world, ending in step.endings.items()
        }
        rewards, terminated, truncated, idle = map(np.concatenate, [*zip(*steps, strict=True)][:4])
        return VecStep(rewards, terminated, truncated, idle, endings)

    def state(self) -> dict[str, Array]:
        states = zip(self._prefixes, self._call("state", [()] * len(self._shares)), strict=True)
        return {prefix + name: each for prefix, state in states for name, each in state.items()}

    def restore(self, state: Mapping[str, Array]) -> bool:
        states = (
            ({k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)},)
            for prefix in self._prefixes
        )
        return all(self._call("restore", states))

    def close(self) -> None:
        self._stack.close()

    def _call(self, method: str, arguments: Iterable[tuple[object, ...]]) -> list[Any]:
        """Call a method of every share at once, and return the results in order."""
        own, *others = arguments
        for worker, given in zip(self._workers, others, strict=True):
            worker.send((method, given))
        answers = [_answer(self._own, method, own), *(each.receive() for each in self._workers)]
        results, arrays, masks = zip(*answers, strict=True)
        self.arrays = [np.concatenate(part) for part in zip(*arrays, strict=True)]
        self.mask = np.concatenate(masks)
        return [*results]


class _Worker:
    """A process that holds a `VecEnv`. It ends when its input does, so it outlives no trainer."""

    def __init__(self, spec: EnvSpec, count: int, omit: Collection[str]) -> None:
        self._name = spec.name
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C is the trainer's to handle.
        )
        self.send(cloudpickle.dumps((spec, count, omit)))

    def send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # `receive` tells of it.
            _send(self._process.stdin, message)

    def receive(self) -> Any:
        try:
            answer, error = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise Fault(
                "crash",
                f"a worker of {self._name} ended with status {self._process.wait()}. "
                "The same command goes on from the last checkpoint.",
            ) from None
        if error:
            raise UsageError(error)
        return answer

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired, ValueError):
            self._process.communicate(timeout=_CLOSING_SECONDS)
        self._process.kill()
        self._process.wait()


def _answer(vec_env: VecEnv, method: str, arguments: tuple[object, ...]) -> tuple[Any, Any, Any]:
    return getattr(vec_env, method)(*arguments), vec_env.arrays, vec_env.mask


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the environment prints must stay out of the answers.
    vec_env = None
    try:
        vec_env = VecEnv(*pickle.loads(pickle.load(requests)), for_training=True)
        _send(answers, (None, None))
        while True:
            _send(answers, (_answer(vec_env, *pickle.load(requests)), None))
    except RollyardError as error:
        _send(answers, (None, str(error)))
    finally:
        if vec_env:
            vec_env.close()


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        _serve()
