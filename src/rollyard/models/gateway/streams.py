"""A whole response as the server-sent events that a streaming client expects."""

from collections.abc import Iterator

from pydantic_core import to_json

from rollyard.core.model import Dialect
from rollyard.models.dialects.common import as_object, objects
from rollyard.util.json import JsonObject


def events_of(dialect: Dialect, response: JsonObject, request: JsonObject) -> bytes:
    """Return the stream that would have given this response."""
    if dialect == "chat":
        with_usage = as_object(request.get("stream_options")).get("include_usage")
        chunks = (b"data: %b\n\n" % to_json(each) for each in _chunks(response, bool(with_usage)))
        return b"".join(chunks) + b"data: [DONE]\n\n"
    if dialect == "messages":
        return b"".join(map(_named, _message_events(response)))
    numbered = (
        each | {"sequence_number": at} for at, each in enumerate(_response_events(response))
    )
    return b"".join(map(_named, numbered))


def error_event(dialect: Dialect, body: JsonObject) -> bytes:
    """Return an error as the last event of a stream that has begun."""
    return _named(body) if dialect == "messages" else b"data: %b\n\n" % to_json(body)


def _named(event: JsonObject) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), to_json(event))


def _chunks(completion: JsonObject, with_usage: bool) -> Iterator[JsonObject]:
    head = {name: completion.get(name) for name in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"
    for index, choice in enumerate(objects(completion.get("choices"))):
        delta = dict(as_object(choice.get("message")))
        if calls := objects(delta.get("tool_calls")):
            delta["tool_calls"] = [{"index": at, **call} for at, call in enumerate(calls)]
        said = {"index": index, "delta": delta, "logprobs": choice.get("logprobs")}
        yield head | {"choices": [said | {"finish_reason": None}]}
        ended: JsonObject = {
            "index": index,
            "delta": {},
            "finish_reason": choice.get("finish_reason"),
        }
        yield head | {"choices": [ended]}
    if with_usage:
        yield head | {"choices": [], "usage": completion.get("usage")}


def _message_events(message: JsonObject) -> Iterator[JsonObject]:
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(objects(message.get("content"))):
        names = [name for name in ("text", "thinking", "signature") if name in block]
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in names]
        empty: JsonObject = dict.fromkeys(names, "")
        if "input" in block:
            deltas = [
                {"type": "input_json_delta", "partial_json": to_json(block["input"]).decode()}
            ]
            empty = {"input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {name: message.get(name) for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ending, "usage": message.get("usage")}
    yield {"type": "message_stop"}


def _response_events(response: JsonObject) -> Iterator[JsonObject]:
    begun: JsonObject = response | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    yield {"type": "response.in_progress", "response": begun}
    for index, item in enumerate(objects(response.get("output"))):
        place = {"output_index": index}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}
        added = item | as_object(empty.get(str(item.get("type"))))
        yield {"type": "response.output_item.added", **place, "item": added}
        yield from (place | {"item_id": item.get("id")} | each for each in _item_events(item))
        yield {"type": "response.output_item.done", **place, "item": item}
    yield {"type": f"response.{response.get('status') or 'completed'}", "response": response}


def _item_events(item: JsonObject) -> Iterator[JsonObject]:
    if item.get("type") == "function_call":
        yield {"type": "response.function_call_arguments.delta", "delta": item.get("arguments")}
        whole = {name: item.get(name) for name in ("name", "arguments")}
        yield {"type": "response.function_call_arguments.done", **whole}
    for index, part in enumerate(objects(item.get("content")) if "role" in item else ()):
        place, text = {"content_index": index}, part.get("text")
        empty = {} if text is None else {"text": ""}
        yield {"type": "response.content_part.added", **place, "part": part | empty}
        if text is not None:
            yield {"type": "response.output_text.delta", **place, "delta": text, "logprobs": []}
            yield {"type": "response.output_text.done", **place, "text": text, "logprobs": []}
        yield {"type": "response.content_part.done", **place, "part": part}
