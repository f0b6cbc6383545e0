"""The Responses and Messages sides of the stand-in server, with what the real ones refuse.

An answer is scripted as a chat completion, and put into the dialect here, apart from rollyard's
own translation. Its `reasoning_content` becomes signed or encrypted reasoning.
"""

import hashlib
import json
import re

from tests.sdk_types import mismatch

BINDING_BETA = "thinking-binding-controls-2026-08-01"
THINKING = ("thinking", "redacted_thinking")


def pieces(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


def events(*named):
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in named).encode()


def signature(body, before):
    """What a thinking block is bound to: the system prompt, the tools and the earlier messages."""
    system = body.get("system")
    system = system if isinstance(system, str | None) else "".join(b["text"] for b in system)
    earlier = [
        [block for block in _blocks(message) if block["type"] not in THINKING]
        for message in body["messages"][:before]
    ]
    bound = json.dumps([system, body.get("tools"), earlier], sort_keys=True)
    return hashlib.sha256(bound.encode()).hexdigest()


def _number(body):
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()[:8]


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def as_message(completion, body):
    [choice], usage = completion["choices"], completion["usage"]
    said, blocks = choice["message"], []
    if "reasoning_content" in said:
        signed = signature(body, len(body["messages"]))
        blocks += [{"type": "thinking", "thinking": said["reasoning_content"], "signature": signed}]
    if said["content"] is not None:
        blocks.append({"type": "text", "text": said["content"]})
    for call in said.get("tool_calls", ()):
        name, given = call["function"]["name"], json.loads(call["function"]["arguments"])
        number = f"toolu_{_number(body)}_{call['id']}"
        blocks.append({"type": "tool_use", "id": number, "name": name, "input": given})
    reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
    cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    return {
        **{"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]},
        "content": blocks,
        "stop_reason": reasons.get(choice["finish_reason"], choice["finish_reason"]),
        "usage": {
            "input_tokens": usage["prompt_tokens"] - cached,
            "cache_read_input_tokens": cached,
            "output_tokens": usage["completion_tokens"],
        },
    }


def message_events(message):
    opened = message | {"content": [], "stop_reason": None}
    opened["usage"] = message["usage"] | {"output_tokens": 1}
    made = [{"type": "message_start", "message": opened}, {"type": "ping"}]
    for index, block in enumerate(message["content"]):
        if block["type"] == "tool_use":
            start, written = block | {"input": {}}, json.dumps(block["input"])
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(written)]
        else:
            names = [name for name in ("text", "thinking") if name in block]
            start = block | dict.fromkeys(names, "")
            deltas = [{"type": f"{n}_delta", n: p} for n in names for p in pieces(block[n])]
            if "signature" in block:  # It comes whole.
                start["signature"] = ""
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
        made.append({"type": "content_block_start", "index": index, "content_block": start})
        made += [{"type": "content_block_delta", "index": index, "delta": each} for each in deltas]
        made.append({"type": "content_block_stop", "index": index})
    usage = {"output_tokens": message["usage"]["output_tokens"], "input_tokens": None}
    ending = {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}}
    return events(*made, ending | {"usage": usage}, {"type": "message_stop"})


def messages_violation(body, headers):
    """Why Anthropic would refuse this request, or None."""
    beta = BINDING_BETA in headers.get("anthropic-beta", "")
    if "anthropic-version" not in headers:
        return "anthropic-version: header is required"
    if problem := mismatch("beta" if beta else "messages", body, ["temperature", "top_p"]):
        return problem
    if body["max_tokens"] > 21_333 and not body.get("stream"):
        return "streaming is required for long requests"
    binding = body.get("thinking", {}).get("block_binding", {})
    asked = []
    for at, message in enumerate(body["messages"]):
        blocks = _blocks(message)
        if message["role"] != ("user", "assistant")[at % 2]:
            return f"messages.{at}: roles must alternate"
        if not blocks or any(b["type"] == "text" and not b["text"].strip() for b in blocks):
            return f"messages.{at}: text content blocks must contain non-whitespace text"
        if blocks[-1]["type"] in THINKING:
            return f"messages.{at}: the final block cannot be thinking"
        if [block.get("tool_use_id") for block in blocks[: len(asked)]] != asked:
            return f"messages.{at}: tool_use ids were found without tool_result blocks first"
        if any(block["type"] == "tool_result" for block in blocks[len(asked) :]):
            return f"messages.{at}: unexpected tool_use_id in tool_result blocks"
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if not all(re.fullmatch(r"[A-Za-z0-9_-]+", each) for each in asked):
            return f"messages.{at}: a tool_use id is malformed"
        signed = {block["signature"] for block in blocks if block["type"] == "thinking"}
        drops = binding.get("prefix_mismatch_behavior") == "drop_block"
        if signed and not drops and signed != {signature(body, at)}:
            return f"messages.{at}: The block is bound to a different conversation."
    return None if len(body["messages"]) % 2 else "the last message must be the user's"


def as_response(completion, body):
    [choice], usage = completion["choices"], completion["usage"]
    said, items, turn = choice["message"], [], _number(body)
    if "reasoning_content" in said:
        summary = [{"type": "summary_text", "text": said["reasoning_content"]}]
        sealed = {"summary": summary, "encrypted_content": f"sealed rs_{turn}"}
        items.append({"type": "reasoning", "id": f"rs_{turn}", **sealed})
    if said["content"] is not None:
        text = {"type": "output_text", "text": said["content"], "annotations": []}
        message = {"type": "message", "id": f"msg_{turn}", "role": "assistant", "content": [text]}
        items.append(message | {"status": "completed", "phase": "commentary"})
    for call in said.get("tool_calls", ()):
        ids = {"id": f"fc_{turn}_{call['id']}", "call_id": f"{call['id']}_{turn}"}
        items.append({"type": "function_call", **ids, **call["function"], "status": "completed"})
    cut = {"length": "max_output_tokens", "content_filter": "content_filter"}
    reason = cut.get(choice["finish_reason"])
    cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    return {
        **{"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"]},
        **{"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None},
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": items,
        "usage": {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage["total_tokens"],
        },
    }


def response_events(response):
    opened = response | {"status": "in_progress", "output": [], "usage": None}
    made = [{"type": "response.created", "response": opened}]
    for index, item in enumerate(response["output"]):
        for stage in ("added", "done"):
            made += [{"type": f"response.output_item.{stage}", "output_index": index, "item": item}]
    made.append({"type": f"response.{response['status']}", "response": response})
    return events(*(event | {"sequence_number": at} for at, event in enumerate(made)))


def responses_violation(body, headers):
    """Why OpenAI would refuse this request, or None."""
    if problem := mismatch("responses", body):
        return problem
    items, asked = body["input"], set()
    for item, after in zip(items, [*items[1:], {}], strict=True) if isinstance(items, list) else ():
        if item.get("type") == "reasoning":
            if item.get("encrypted_content") != f"sealed {item['id']}":
                return f"Item with id '{item['id']}' not found."
            if not after.get("id", "").startswith(("msg_", "fc_")):
                return f"Item '{item['id']}' was provided without its required following item."
        elif item.get("type") == "function_call":
            asked.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            if item["call_id"] not in asked:
                return f"No tool call found for function call output {item['call_id']}."
            asked.remove(item["call_id"])
    return f"No tool output found for function call {min(asked)}." if asked else None
