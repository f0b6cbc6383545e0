"""The HTTP server on loopback through which programs reach their models and their tools."""

import hmac
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import web
from pydantic_core import to_json

from rollyard.core.errors import ContextOverflow, Fault, RollyardError
from rollyard.core.model import POLICY, Dialect
from rollyard.mcp import http as mcp
from rollyard.mcp.jsonrpc import PARSE_ERROR, failure
from rollyard.models.errors import error_in
from rollyard.models.gateway.gateway import BAD_ROLE, ROLE_HEADER, Request, is_role
from rollyard.models.gateway.replies import OVERFLOW, error_body, estimated_tokens
from rollyard.models.gateway.streams import error_event
from rollyard.models.json_repair import loads
from rollyard.rollout.programs.episode import ProgramEpisode, Refused
from rollyard.util.json import plain
from rollyard.util.redaction import redact

LARGEST_REQUEST = 64 * 2**20

_DIALECTS: dict[str, Dialect] = {
    "v1/chat/completions": "chat",
    "v1/responses": "responses",
    "v1/messages": "messages",
}
_COUNTS = ("v1/messages/count_tokens", "v1/responses/input_tokens")
_EVENTS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
_NO_RETRY = {"X-Should-Retry": "false"}
"""What could be retried has been, so the SDKs need not."""


class ProgramServer:
    """Serves each episode under a path of its own, to whoever has that episode's token."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self.mark = secrets.token_hex(8)
        """What begins the path of each of its episodes."""
        self._episodes: dict[str, ProgramEpisode] = {}

    async def open(self) -> None:
        app = web.Application(client_max_size=LARGEST_REQUEST)
        app.router.add_route("*", "/{episode}/{route:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self._url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def close(self) -> None:
        await self._runner.cleanup()

    async def also_on(self, listener: socket.socket, variables: dict[str, str]) -> web.SockSite:
        """Serve a socket of a workspace's too, and have the variables lead there."""
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        variables |= {name: value.replace(self._url, url) for name, value in variables.items()}
        await (site := web.SockSite(self._runner, listener)).start()
        return site

    @contextmanager
    def serving(self, episode: ProgramEpisode) -> Iterator[dict[str, str]]:
        """Serve an episode during the block. Yields the variables that lead a program to it."""
        self._episodes[name := self.mark + secrets.token_hex(4)] = episode
        url, token = f"{self._url}/{name}", episode.token
        try:
            yield {
                "OPENAI_BASE_URL": f"{url}/v1",
                "OPENAI_API_KEY": token,
                "ANTHROPIC_BASE_URL": url,
                "ANTHROPIC_API_KEY": token,
                "ROLLYARD_MODEL": self._model_name,
                "ROLLYARD_MCP_URL": f"{url}/mcp/{token}",
            }
        finally:
            del self._episodes[name]

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        route, headers = request.match_info["route"].strip("/"), request.headers
        dialect: Dialect = "messages" if "messages" in route else _DIALECTS.get(route, "chat")
        is_mcp = route.startswith("mcp/")
        bearer = headers.get("Authorization", "").partition(" ")[2]
        tokens = [route.removeprefix("mcp/")] if is_mcp else [bearer, headers.get("X-Api-Key", "")]
        episode = self._episodes.get(request.match_info["episode"])
        if not (episode and any(_is_token(each, episode) for each in tokens)):
            if episode:
                episode.warn("wrong_token")
            said = "that key is not this episode's, or the episode is over."
            return _error(dialect, 401, "invalid_api_key", said)
        if route == "v1/models":
            model = {
                "id": self._model_name,
                "object": "model",
                "created": 0,
                "owned_by": "rollyard",
            }
            return _json({"object": "list", "data": [model], "has_more": False})
        if not (is_mcp or route in _DIALECTS or route in _COUNTS):
            episode.warn("unknown_route")
            known = ", ".join(f"/{each}" for each in _DIALECTS)
            return _error(dialect, 404, "not_found", f"the gateway serves only {known}.")
        if request.method != "POST":
            return web.Response(status=405, headers={"Allow": "POST"})
        raw = await request.read()
        if route in _COUNTS:
            return _json({"input_tokens": estimated_tokens(raw)})
        if not is_mcp:
            return await _model_call(request, episode, dialect, loads(raw))
        if (body := loads(raw)) is None:
            return _json(failure(None, PARSE_ERROR, "the body is not JSON."), 400)
        posted = await mcp.post(episode, body, headers)
        return _json(posted.body, posted.status) if posted.body else web.Response(status=202)


async def _model_call(
    request: web.Request, episode: ProgramEpisode, dialect: Dialect, body: object
) -> web.StreamResponse:
    agent = request.headers.get(ROLE_HEADER, POLICY)
    if not is_role(agent):
        return _error(dialect, 400, "invalid_role", BAD_ROLE)
    stream = web.StreamResponse(headers=_EVENTS)

    async def send(events: bytes) -> None:
        with suppress(ConnectionError):  # The call goes on to its end, as it is paid for.
            await stream.prepare(request)
            # Not drained, or a program that stopped reading would hold the call open for ever.
            await request.writer.write(events, drain=False)  # type: ignore[call-arg]

    try:
        reply = await episode.ask(Request(dialect, body, agent, request.headers, send))
        if not reply.heard:
            words = error_in(reply.exchange.response).get("message")
            raise Fault("tool_use_failed", f"the server could not read the model's call: {words}")
    except (RollyardError, ContextOverflow) as error:
        status, code = _status_of(error)
        if not stream.prepared:
            return _error(dialect, status, code, redact(str(error)))
        await send(error_event(dialect, error_body(dialect, status, code, redact(str(error)))))
        return stream
    if isinstance(body, dict) and body.get("stream"):
        await send(reply.body)
        return stream
    return web.Response(body=reply.body, content_type="application/json")


def _status_of(error: Exception) -> tuple[int, str]:
    if isinstance(error, ContextOverflow):
        return 400, OVERFLOW
    if isinstance(error, Refused):
        return 400, "episode_over"
    cause = getattr(error, "cause", "bad_input")
    return 502 if cause in ("server_error", "stream_broke", "unreachable") else 400, cause


def _is_token(given: str, episode: ProgramEpisode) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), episode.token.encode())


def _error(dialect: Dialect, status: int, code: str, message: str) -> web.Response:
    response = _json(error_body(dialect, status, code, message), status)
    response.headers.update(_NO_RETRY)
    return response


def _json(value: object, status: int = 200) -> web.Response:
    body = to_json(value, fallback=plain, inf_nan_mode="null")
    return web.Response(status=status, body=body, content_type="application/json")
