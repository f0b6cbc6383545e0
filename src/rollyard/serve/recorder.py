"""Where a server's episodes go: the store, and a folder of conversations if one is asked for."""

import asyncio
import logging
import os
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from rollyard.core.errors import RollyardError, StoreError, UsageError
from rollyard.core.record import Run
from rollyard.core.run_ids import as_run_id
from rollyard.exports.conversations import conversations
from rollyard.serve.registry import EpisodeConfig
from rollyard.serve.responses import dumps
from rollyard.store.store import Store
from rollyard.store.stored_episode import StoredEpisode
from rollyard.store.writer import BatchWriter
from rollyard.util.json import JsonObject

log = logging.getLogger(__name__)

_SWITCHES = ("TASKAPP_TRACING_ENABLED", "TRACE_RL")
_OFF = ("0", "false", "no", "off")


def served_run(
    episode_config: EpisodeConfig, run_id: str | None, policy: str, settings: JsonObject
) -> Run:
    """Return the run that a caller's episodes join: the one it names, or else the day's."""
    name = run_id or f"served-{episode_config.env.spec.name.lower()}-{datetime.now(UTC):%Y%m%d}"
    return replace(
        episode_config.env.run(policy, settings, episode_config.max_turns), id=as_run_id(name)
    )


class Recorder:
    """Stores a server's episodes, unless an environment variable turns tracing off."""

    def __init__(self, store: Store) -> None:
        self.on = not any(os.environ.get(name, "").strip().lower() in _OFF for name in _SWITCHES)
        self._store = store
        self._writer = BatchWriter(store, lambda result: None)
        self._sft_file: Path | None = None
        if self.on:
            store.create()
        if folder := os.environ.get("TASKAPP_SFT_OUTPUT_DIR"):
            try:
                Path(folder).mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UsageError(f"TASKAPP_SFT_OUTPUT_DIR cannot be made: {error}") from None
            name = f"conversations-{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.getpid()}.jsonl"
            self._sft_file = Path(folder).absolute() / name

    @property
    def error(self) -> str | None:
        """Why the store refused the last episode, if it did."""
        return str(self._writer.error) if self._writer.error else None

    async def add(self, played: StoredEpisode, *, sync: bool) -> None:
        """Store an episode. Raises `StoreError` if it could not be kept."""
        if self.on and (sync or not self._writer.commit_now(played)):
            await self._write(played)
        if self._sft_file and not played.result.failure:
            try:
                await asyncio.to_thread(_append, self._sft_file, played)
            except OSError as error:
                log.error("A conversation could not be written: %s", error)

    async def amend(self, played: StoredEpisode) -> None:
        """Replace a stored episode. Its score stands even if that fails."""
        with suppress(StoreError):
            await self._write(played)

    async def close(self) -> None:
        with suppress(RollyardError):  # Each episode's own caller is told.
            await self._writer.flush()
        self._store.close()

    async def _write(self, played: StoredEpisode) -> None:
        try:
            await self._writer.add(played)
            await self._writer.flush()
        except RollyardError as error:
            log.error("An episode could not be kept: %s", error)
            raise StoreError(f"the episode could not be kept: {error}") from None


def _append(file: Path, played: StoredEpisode) -> None:
    """Append an episode's conversations to a JSONL file."""
    result = played.result
    about = {
        "metadata": {"run_id": result.run_id, "seed": result.seed, "return": result.total_reward}
    }
    lines = b"".join(dumps(each | about) + b"\n" for each in conversations(played.episode()))
    # One write to a file opened for appending, so that threads' lines never mix.
    with file.open("ab", buffering=0) as out:
        out.write(lines)
