"""Pictures in observations, and their encoded forms."""

import base64
import io
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Frame: TypeAlias = NDArray[np.uint8]
"""Height × width × RGB."""

Picture: TypeAlias = Frame | bytes


def data_url(picture: Picture) -> str:
    encoded = picture if isinstance(picture, bytes) else png_of(picture)
    kind = "jpeg" if encoded.startswith(b"\xff\xd8") else "png"
    return f"data:image/{kind};base64,{base64.b64encode(encoded).decode()}"


def png_of(frame: Frame) -> bytes:
    from PIL import Image

    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "PNG")
    return buffer.getvalue()
