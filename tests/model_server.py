"""A scriptable model server, in three dialects, on loopback, as strict as the strictest real one.

    with ModelServer(calls(("guess", {"number": 50})), error(429, "Slow."), says("Hi")) as server:
        policy = server.policy(retries=1)     # or --model m --inference-url {server.url}

Answers are given in order, and the last repeats. An answer may be a function of the request's
body, plain or async. A request that a strict server would refuse gets a 400, and fails the test
when the block ends. So does one that its SDK's types do not allow.
"""

import asyncio
import inspect
import json
import re
import threading
from dataclasses import dataclass, field

from aiohttp import web

from rollyard.models.settings import ModelSettings
from rollyard.policies.language import LanguagePolicy
from tests import model_dialects
from tests.model_dialects import pieces
from tests.sdk_types import mismatch

DROP = object()
"""Close the connection without a word."""
HANG = object()
"""Never answer."""


@dataclass
class Raw:
    """Any HTTP response. A body that is not bytes is sent as JSON."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)
    cut: bool = False
    """Close the connection halfway through the body."""
    kind: str = "application/json"


def says(content, finish_reason="stop", **message):
    """A completion with this content, and any further fields of the message."""
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish_reason,
    }
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    return {"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice], "usage": usage}


def calls(*made, content=None, finish_reason="tool_calls", **message):
    """A completion with native calls, each (tool, arguments). Text arguments go as they are."""
    tool_calls = [
        {
            "id": f"call_{index}",
            "type": "function",
            "function": {
                "name": tool,
                "arguments": given if isinstance(given, str) else json.dumps(given),
            },
        }
        for index, (tool, given) in enumerate(made)
    ]
    return says(content, finish_reason, tool_calls=tool_calls, **message)


def error(status, message, headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


class ModelServer:
    """`requests`, `headers` and `paths` list what came, unless `keep` is false.

    `count` is the number of requests, and `peak` the most that were in hand at once. With `key`,
    any other key gets OpenAI's 401. `delay` is the seconds before each answer. `extensions` are
    further fields that a chat request may have, and `gets` are handlers for GET, by path.
    """

    def __init__(self, *answers, key=None, delay=0.0, keep=True, extensions=(), gets=None):
        self.answers = list(answers)
        self.extensions, self._gets = extensions, gets or {}
        self.key, self.delay, self.keep = key, delay, keep
        self.requests, self.headers, self.paths, self.violations = [], [], [], []
        self.count = self.peak = self._in_hand = 0

    def settings(self, **settings):
        return ModelSettings(**{"model": "m", "inference_url": self.url, **settings})

    def policy(self, **settings):
        return LanguagePolicy(self.settings(**settings))

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, kind, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        assert not self.violations, self.violations

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/{base:.*}{dialect:chat/completions|responses|messages}", self._handle)
        for path, handler in self._gets.items():
            app.router.add_get(path, handler)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        body = json.loads(await request.read())
        self.count += 1
        if self.keep:
            self.requests.append(body)
            self.headers.append(request.headers.copy())
            self.paths.append(request.path_qs)
        self._in_hand += 1
        self.peak = max(self.peak, self._in_hand)
        try:
            return await _send(request, await self._answer(request, body))
        finally:
            self._in_hand -= 1

    async def _answer(self, request, body):
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        given = request.headers.get("X-Api-Key", given) if request.path.endswith("ges") else given
        check, translate, stream = self._dialect(request.match_info["dialect"])
        if self.key and given != self.key:
            masked = f"{given[:8]}{'*' * 20}{given[-4:]}"
            return error(401, f"Incorrect API key provided: {masked}.", code="invalid_api_key")
        if problem := check(body, request.headers):
            self.violations.append(problem)
            return error(400, problem)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if self.delay:
            await asyncio.sleep(self.delay)
        if callable(answer):
            answer = answer(body)
        answer = await answer if inspect.isawaitable(answer) else answer
        if not isinstance(answer, dict):
            return answer
        answer = translate(answer, body) if "choices" in answer else answer
        return Raw(200, stream(answer), kind="text/event-stream") if body.get("stream") else answer

    def _dialect(self, name):
        """How a request is checked, a completion is translated, and the result is streamed."""
        of = model_dialects
        if name == "responses":
            return of.responses_violation, of.as_response, of.response_events
        if name == "messages":
            return of.messages_violation, of.as_message, of.message_events

        def check(body, headers):
            return violation(body) or mismatch("chat", body, self.extensions)

        return check, lambda completion, body: completion, _streamed


def _streamed(completion):
    """The completion as server-sent events, three characters at a time."""
    [choice] = completion["choices"]
    deltas = [{"role": "assistant"}]
    deltas += [{"content": piece} for piece in pieces(choice["message"]["content"] or "")]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        function = call["function"]
        parts = [call | {"function": function | {"arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in pieces(function["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    choices = [[{"index": 0, "delta": delta, "finish_reason": None}] for delta in deltas]
    choices.append([{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}])
    chunks = [{"choices": each} for each in choices] + [
        {"choices": [], "usage": completion["usage"]}
    ]
    head = {"id": completion["id"], "object": "chat.completion.chunk"}
    events = "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks)
    return f"{events}data: [DONE]\n\n".encode()


async def _send(request, answer):
    if answer is HANG:
        await asyncio.Event().wait()
    if answer is DROP:
        request.transport.abort()
        return web.Response()
    raw = answer if isinstance(answer, Raw) else Raw(200, answer)
    body = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
    if raw.cut:
        head = f"HTTP/1.1 {raw.status} OK\r\nContent-Length: {len(body)}\r\n\r\n"
        request.transport.write(head.encode() + body[: len(body) // 2])
        request.transport.close()
        return web.Response()
    return web.Response(status=raw.status, body=body, headers=raw.headers, content_type=raw.kind)


def violation(body):
    """Why a strict server or chat template would refuse this request, or None."""
    if not body.get("model") or not body.get("messages"):
        return "model and messages are required"
    if body.get("tools") == []:
        return "tools must not be empty"
    if not body.get("tools") and {"tool_choice", "parallel_tool_calls"} & body.keys():
        return "tool_choice and parallel_tool_calls need tools"
    follows = {
        None: ("system", "user"),
        "system": ("user",),
        "user": ("assistant",),
        "assistant": ("user", "tool"),
        "tool": ("tool", "assistant", "user"),
    }
    last, unanswered, ids = None, [], set()
    for message in body["messages"]:
        role, content = message["role"], message.get("content")
        if role not in follows[last]:
            return f"a {role} message cannot follow {last}"
        if last == "tool" and role == "user" and not isinstance(content, list):
            return "only pictures may come between a tool message and the assistant"
        if not content and not message.get("tool_calls"):
            return f"a {role} message is empty"
        if isinstance(content, list) and role != "user" and "image_url" in str(content):
            return f"a {role} message cannot hold pictures"
        if role == "tool":
            if not unanswered or unanswered.pop(0) != message.get("tool_call_id"):
                return "a tool message does not answer the next call"
        elif unanswered:
            return f"calls without a tool message: {unanswered}"
        for call in message.get("tool_calls", ()):
            if problem := _call_violation(call, ids):
                return problem
            ids.add(call["id"])
            unanswered.append(call["id"])
        last = role
    if unanswered or last not in ("user", "tool"):
        return "the last message must be the user's, or answer the last call"
    return None


def _call_violation(call, ids):
    if not isinstance(call.get("id"), str) or not call["id"] or call["id"] in ids:
        return "each call needs an id of its own"
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call["function"]["name"]):
        return "a call's name is malformed"
    try:
        arguments = json.loads(call["function"]["arguments"])
        json.dumps(arguments, allow_nan=False)
    except (TypeError, ValueError):
        arguments = None
    return None if isinstance(arguments, dict) else "arguments must be a JSON object, as text"
