"""The ASGI application."""

import json
import logging
import os
import shlex
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from rollyard.core.env import Env, Isolation
from rollyard.core.errors import RollyardError, UsageError
from rollyard.core.policy import Policy
from rollyard.core.version import __version__
from rollyard.policies.find import Role, network_policy
from rollyard.rollout.judge import Judge
from rollyard.serve.auth import Keys
from rollyard.serve.errors import ApiError
from rollyard.serve.limits import Limits
from rollyard.serve.middleware import RequestMiddleware
from rollyard.serve.recorder import Recorder
from rollyard.serve.registry import EnvRegistry
from rollyard.serve.responses import Json
from rollyard.serve.routes import about, chat, mcp, openenv, playing
from rollyard.serve.service import Service
from rollyard.serve.taskapp.rollouts import shaping_from_environment
from rollyard.store.store import Store
from rollyard.taskapp.keys import KEY_FILE, KEY_VARIABLE, keys_in_environment, make_key
from rollyard.util.aio import run_blocking

log = logging.getLogger(__name__)


def create_app(
    *envs: str | type[Env],
    options: Mapping[str, object] | None = None,
    split: str | None = None,
    keys: Sequence[str] | None = None,
    store: Store | str | os.PathLike[str] | None = None,
    limits: Limits | None = None,
    tool_timeout: float | None = None,
    isolation: Isolation | None = None,
    judge: Judge | None = None,
    checkpoints: Mapping[str, str | os.PathLike[str]] | None = None,
    allow_inference_hosts: Collection[str] = (),
    cors_origins: Sequence[str] = (),
    open_metadata: bool = False,
    roles: Mapping[str, Role] | None = None,
) -> FastAPI:
    """Return the server for these environments, to run or to mount in another application."""
    opened_store = Store.of(store)
    registry = run_blocking(EnvRegistry.of(envs, options or {}, split, isolation, roles or {}))
    shaping_from_environment()
    service = Service(
        registry,
        _keys(keys, opened_store),
        Recorder(opened_store),
        limits or Limits(),
        allow_inference_hosts,
        tool_timeout,
        judge,
        {
            name.lower(): _offered(os.fspath(path), options or {})
            for name, path in (checkpoints or {}).items()
        },
    )

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        yield
        await service.close()

    app = FastAPI(title="rollyard", version=__version__, lifespan=lifespan, redoc_url=None)
    app.state.service = service
    for routes in (about, playing, chat, openenv, mcp):
        app.include_router(routes.router)
    for kind in (RollyardError, ValidationError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _error_response)
    origins = [cors_origins] if isinstance(cors_origins, str) else cors_origins
    app.add_middleware(
        RequestMiddleware, service=service, origins=origins, open_metadata=open_metadata
    )
    if cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Mcp-Session-Id"],
        )
    _declare_key(app)
    return app


def _keys(given: Sequence[str] | None, store: Store) -> Keys:
    """Return the keys that were given, or else the environment's, or else the store's own."""
    if given is not None:
        keys = [key.strip() for key in ([given] if isinstance(given, str) else given)]
        if not keys or not all(keys):
            raise UsageError("a server needs a key. Leave out `keys` to have one made.")
        return Keys(keys)
    if keys := keys_in_environment():
        return Keys(keys)
    key = make_key(store.folder)
    log.warning("%s is not set, so the key is in %s", KEY_VARIABLE, store.folder / KEY_FILE)
    return Keys([key])


async def _error_response(request: Request, error: Any) -> Json:
    if isinstance(error, RequestValidationError):
        # Not FastAPI's own answer, which quotes the input, and so any key in it.
        found = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:3])
        error = ApiError(422, "invalid_request", "; ".join(found))
    elif isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        error = ApiError(error.status_code, code, f"{error.detail}. /docs lists the routes.")
    return request.app.state.service.refuse(error)


def _declare_key(app: FastAPI) -> None:
    """Add the key to the OpenAPI schema. The middleware checks it, so no route declares it."""
    plain = app.openapi

    def with_key() -> dict[str, Any]:
        schema = plain()
        scheme = {"type": "apiKey", "in": "header", "name": "X-API-Key"}
        schema["components"]["securitySchemes"] = {"key": scheme}
        return schema | {"security": [{"key": []}]}

    app.openapi = with_key  # type: ignore[method-assign]


def _offered(path: str, options: Mapping[str, object]) -> Policy:
    """Return a checkpoint's policy. No caller can set its wrappers, so the server must have."""
    policy: Any = network_policy(path)
    if (wrappers := policy.manifest.options.get("wrappers")) and "wrappers" not in options:
        setting = shlex.quote(f"wrappers={json.dumps(wrappers)}")
        raise UsageError(f"{path} was trained with wrappers. Give them too: --set {setting}")
    return policy
