"""What runs in a container: the server, with a local store and a copy of it on the volume."""

import asyncio
import logging
import tempfile
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import modal
from fastapi import FastAPI

from rollyard.cloud import account
from rollyard.core.errors import RollyardError, UsageError
from rollyard.runs.bundle import EnvBundle
from rollyard.serve.app import create_app
from rollyard.serve.limits import Limits
from rollyard.store.backup import Backup
from rollyard.store.store import Store
from rollyard.taskapp.keys import KEY_VARIABLE, keys_in_environment
from rollyard.util.json import JsonObject

log = logging.getLogger(__name__)

ENVS = "/opt/envs"
"""Where the image has each environment's files, in a folder named after its place in the list."""
IDLE_SECONDS = 1200
"""The longest that Modal keeps an idle container, and so a session."""

_BACKUP_SECONDS = 60.0


@dataclass(frozen=True)
class Container:
    """A server's settings, pickled into the deployed function.

    The bundles' files are in the image.
    """

    name: str
    bundles: tuple[EnvBundle, ...]
    split: str | None
    volume: str

    def app(self, *, stateless: bool) -> FastAPI:
        """Return the server, which backs its store up regularly and when it stops."""
        if not keys_in_environment():
            raise UsageError(f"{KEY_VARIABLE} is empty. Set it in the app's first secret.")
        envs: list[str] = []
        options: JsonObject = {}
        for place, bundle in enumerate(self.bundles):
            env, own = bundle.unpack(Path(ENVS, str(place)))
            envs, options = [*envs, env], own | options
        store = Store(tempfile.mkdtemp(prefix="rollyard-"))
        limits = Limits(idle_seconds=IDLE_SECONDS)
        app = create_app(*envs, options=options, split=self.split, store=store, limits=limits)
        app.state.service.stateless = stateless
        # Its own, as containers overlap during a redeploy, and a volume keeps the last write.
        own_name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:8]}"
        backup = Backup(store, Path(account.MOUNT, "stores", self.name, own_name))
        serving = app.router.lifespan_context

        @asynccontextmanager
        async def backed_up(app: FastAPI) -> AsyncIterator[None]:
            regularly = asyncio.create_task(self._back_up_regularly(backup))
            try:
                async with serving(app):
                    yield
            finally:
                regularly.cancel()
                with closing(backup):
                    await asyncio.to_thread(self._back_up, backup)

        app.router.lifespan_context = backed_up
        return app

    async def _back_up_regularly(self, backup: Backup) -> None:
        """Back up every minute, or less often if that would take over a tenth of the time."""
        took = 0.0
        while True:
            await asyncio.sleep(max(_BACKUP_SECONDS, 9 * took))
            began = time.monotonic()
            await asyncio.to_thread(self._back_up, backup)
            took = time.monotonic() - began

    def _back_up(self, backup: Backup) -> None:
        try:
            if backup.update():
                account.commit(self.volume)
        except (RollyardError, modal.exception.Error) as error:
            log.error("The store was not backed up: %s", error)
