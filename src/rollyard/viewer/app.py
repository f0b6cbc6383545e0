"""The viewer's server: its page, its guards, and how its errors are told."""

import mimetypes
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from rollyard.core.errors import RollyardError, UsageError
from rollyard.store.store import Store
from rollyard.util.machine import is_loopback
from rollyard.viewer import routes
from rollyard.viewer.cache import ViewerCache

_PAGE = Path(__file__).with_name("page")
_VIEWS = (
    "/",
    "/runs/{rest:path}",
    "/search",
    *(f"/{each}/{{rest:path}}" for each in ("compare", "tasks", "trainings")),
)
_HEADERS = {
    # Were an episode's text ever taken for markup, it could still run and fetch nothing.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_viewer(store: Store, *, local_only: bool = True) -> FastAPI:
    """Return the viewer's application. With `local_only`, it answers only a loopback `Host`."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.cache = ViewerCache(store)
        yield
        await app.state.cache.close()

    # Some Windows registries call scripts plain text, and a browser then refuses them.
    mimetypes.add_type("text/javascript", ".js")
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.state.local_only = local_only
    app.include_router(routes.router)
    app.mount("/page", StaticFiles(directory=_PAGE))
    for path in _VIEWS:
        app.get(path)(_index)
    app.middleware("http")(_guard)
    app.exception_handler(RollyardError)(_explain)
    app.exception_handler(RequestValidationError)(_bad_address)
    return app


def listen(store: Store, listener: socket.socket, *, local_only: bool) -> None:
    app = create_viewer(store, local_only=local_only)
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1)
    _Server(config).run([listener])


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # First, or a request that waits on a frame would be cancelled, with a traceback.
        assert isinstance(self.config.app, FastAPI)
        await self.config.app.state.cache.close()
        await super().shutdown(sockets)


async def _index() -> FileResponse:
    return FileResponse(_PAGE / "index.html")


async def _guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    """Reject requests from other sites, and add the security headers."""
    # Another site could point its own name at this machine, and so read the store.
    if request.app.state.local_only and not is_loopback(request.url.hostname or ""):
        return routes.as_json({"error": "open the viewer as 127.0.0.1 or localhost."}, 403)
    if request.method != "GET" and request.headers.get("origin") != str(request.base_url)[:-1]:
        return routes.as_json({"error": "only the viewer's own page may ask for this."}, 403)
    response = await answer(request)
    response.headers.update(_HEADERS)
    return response


async def _explain(request: Request, error: Exception) -> Response:
    return routes.as_json({"error": str(error)}, 404 if isinstance(error, UsageError) else 409)


async def _bad_address(request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    message = f"this address has a bad '{first['loc'][-1]}': {first['msg']}."
    return routes.as_json({"error": message}, 400)
