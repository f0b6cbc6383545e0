"""JSON as the server sends it."""

from collections.abc import Iterator

from pydantic_core import to_json
from starlette.responses import Response, StreamingResponse

from rollyard.util.json import chunks, plain

_BATCH_BYTES = 1 << 20


class Json(Response):
    """A JSON response written straight from its value, which FastAPI's encoder would first walk."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return dumps(content)


def streamed_json(value: object) -> StreamingResponse:
    """Return a response that is written as it is sent, for a value with long iterators in it."""

    def batches() -> Iterator[bytes]:
        batch = bytearray()
        for piece in chunks(value, dumps):
            batch += piece
            if len(batch) > _BATCH_BYTES:
                yield bytes(batch)
                batch.clear()
        yield bytes(batch)

    return StreamingResponse(batches(), media_type=Json.media_type)


def dumps(value: object) -> bytes:
    return to_json(value, fallback=plain, inf_nan_mode="null")
