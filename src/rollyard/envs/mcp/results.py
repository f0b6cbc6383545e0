"""What an MCP tool returns, as an observation. OpenEnv's tools return the same."""

import base64
import io
import json
from collections.abc import Iterable

import numpy as np

from rollyard.core.pictures import Picture
from rollyard.core.step import Observation
from rollyard.util.json import JsonObject
from rollyard.util.redaction import HIDDEN


def observation_of(result: JsonObject) -> Observation:
    """Return a result's text and images, with its structured content as the data."""
    lines: list[str] = []
    pictures: list[Picture] = []
    for block in result.get("content") or ():
        inner = block.get("resource") or block
        encoded = inner.get("data") or inner.get("blob")
        if isinstance(inner.get("text"), str):
            lines.append(inner["text"])
        elif encoded and (picture := picture_in(encoded)) is not None:
            pictures.append(picture)
            lines.append(f"[picture {len(pictures)}]")
        else:
            lines.append(f"[{block.get('type')}: {inner.get('uri') or 'not shown'}]")
    data = result.get("structuredContent", result.get("structured_content"))
    if data is not None and not any("text" in block for block in result.get("content") or ()):
        lines.append(json.dumps(data, ensure_ascii=False))
    data = data if isinstance(data, dict | None) else {"result": data}
    return Observation("\n".join(lines), data, pictures)


def picture_in(encoded: str) -> Picture | None:
    """Return the picture that is written in base64, or None if it is something else."""
    from PIL import Image

    try:
        raw = base64.b64decode(encoded)
        with Image.open(io.BytesIO(raw), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
            return raw if image.format in ("PNG", "JPEG") else np.asarray(image.convert("RGB"))
    except (ValueError, OSError, Image.DecompressionBombError):
        return None


def without(keys: Iterable[str], text: str) -> str:
    """Return a server's words with these keys hidden, as they go to the model and the store.

    A key that is a plain word, such as a test database's password, is left: it may be meant.
    """
    for key in keys:
        if len(key) >= 8 and not (key.isalpha() and key.islower()):
            text = text.replace(key, HIDDEN)
    return text
