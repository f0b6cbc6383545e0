"""A model in this process. One thread owns it, and answers waiting requests in batches."""

from __future__ import annotations

import asyncio
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from queue import SimpleQueue
from typing import TYPE_CHECKING, TypeVar

from rollyard.core.errors import Fault, UsageError, missing_extra
from rollyard.core.model import Exchange
from rollyard.models.settings import ModelSettings
from rollyard.util.json import JsonObject

if TYPE_CHECKING:
    from rollyard.models.local.generation import Generator
    from rollyard.models.local.loading import LoadedModel
    from rollyard.models.local.row import Row
    from rollyard.models.local.template import Template

T = TypeVar("T")

_BATCH_WAIT_SECONDS = 0.01
"""Seconds to wait for the requests of other episodes before a batch starts."""
_EXTRA_FIELDS = {"top_k": int, "seed": int, "chat_template_kwargs": dict}


@dataclass(slots=True)
class _PendingRequest:
    request: JsonObject
    response: Future[JsonObject] = field(default_factory=Future)


class LocalModel:
    """A `Model` that runs a Hugging Face model in this process."""

    def __init__(self, settings: ModelSettings, weights: LoadedModel | None = None) -> None:
        """`weights` stand in for loading the model, as those of one that is being trained."""
        if not (find_spec("torch") and find_spec("transformers")):
            raise missing_extra("An hf: model", "llm")
        if settings.inference_url or settings.api_key or settings.headers:
            raise UsageError(
                "an hf: model runs in this process, so it takes no address, key or header. "
                "For a server, use --model with --inference-url."
            )
        if settings.api not in (None, "chat"):
            raise UsageError("an hf: model runs in this process, so it has no api. Leave that out.")
        if settings.pictures == "on":
            raise UsageError("an hf: model takes only text. To send pictures, use a server.")
        for name, value in settings.extra_body.items():
            if not isinstance(value, _EXTRA_FIELDS.get(name, ())):
                raise UsageError(
                    f"an hf: model cannot take that '{name}' in extra_body. It takes whole numbers "
                    "for top_k and seed, and an object for chat_template_kwargs."
                )
        self._name, self._weights = settings.model, weights
        self._worker: _Worker | None = None

    def __getstate__(self) -> JsonObject:
        """A copy in another process loads weights of its own."""
        return vars(self) | {"_worker": None}

    async def open(self) -> Template:
        """Load the weights, once."""
        worker = self._worker = self._worker or _Worker(self._name, self._weights)
        # Shielded, as other episodes may be waiting for the same load.
        return await asyncio.shield(asyncio.wrap_future(worker.loaded))

    async def complete(self, request: JsonObject) -> Exchange:
        await self.open()
        if self._worker is None:
            raise Fault("model_closed", f"{self._name} was closed while it loaded.")
        job = _PendingRequest(request)
        started = time.perf_counter()
        self._worker.jobs.put(job)
        response = await asyncio.wrap_future(job.response)
        return Exchange(request, response, time.perf_counter() - started)

    async def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.closing = True
            worker.jobs.put(None)
            if worker.loaded.done():
                await asyncio.to_thread(worker.join)


class _Worker(threading.Thread):
    """The thread that owns the model. It is a daemon, so Ctrl-C need not wait for a download."""

    def __init__(self, model: str, weights: LoadedModel | None) -> None:
        super().__init__(name="rollyard-model", daemon=True)
        self.model, self._weights = model, weights
        self.loaded: Future[Template] = Future()
        self.jobs: SimpleQueue[_PendingRequest | None] = SimpleQueue()
        self.closing = False
        self.start()

    def run(self) -> None:
        try:
            from rollyard.models.local.generation import Generator
            from rollyard.models.local.loading import LoadedModel

            generator = Generator(self._weights or LoadedModel.load(self.model))
        except Exception as error:  # noqa: BLE001 (raised again in whoever waits)
            _settle(self.loaded, error)
            return
        _settle(self.loaded, generator.weights.template)

        waiting: dict[Row, _PendingRequest] = {}
        while not self.closing:
            for job in self._arrivals(block=not waiting):
                try:
                    waiting[generator.prepare(job.request)] = job
                except Exception as error:  # noqa: BLE001 (raised again in its episode)
                    _settle(job.response, error)
            waiting = {row: job for row, job in waiting.items() if not job.response.done()}
            if waiting:
                self._answer(generator, {row: waiting[row] for row in generator.batch(waiting)})
        for job in [*waiting.values(), *self._arrivals(block=False)]:
            _settle(job.response, Fault("model_closed", f"{self.model} was closed mid-request."))

    def _arrivals(self, *, block: bool) -> list[_PendingRequest]:
        jobs = [self.jobs.get()] if block else []
        time.sleep(_BATCH_WAIT_SECONDS)
        while not self.jobs.empty():
            jobs.append(self.jobs.get())
        return [job for job in jobs if job]

    def _answer(self, generator: Generator, batch: dict[Row, _PendingRequest]) -> None:
        def wanted(row: Row) -> bool:
            return not (self.closing or batch[row].response.done())

        try:
            for row in generator.generate(list(batch), wanted):
                _settle(batch[row].response, generator.response(row))
        except Exception as error:  # noqa: BLE001 (raised again in their episodes)
            for job in batch.values():
                _settle(job.response, error)


def _settle(future: Future[T], outcome: T | Exception) -> None:
    """Set a future's result or exception, unless it was cancelled or answered already."""
    with suppress(InvalidStateError):
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
