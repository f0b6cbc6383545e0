"""A cell's one socket, on which each message is its length and then its bytes."""

import os

LINE = 3
"""The one file that a cell has open, besides three that lead nowhere."""
LINKED = b">"
"""Starts a message for another cell, which the host passes on without reading it."""


def sized(body: bytes) -> bytes:
    return len(body).to_bytes(4) + body


def send(data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[os.write(LINE, left) :]


def receive() -> bytearray:
    return _read(int.from_bytes(_read(4)))


def _read(size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (more := os.read(LINE, min(size - len(data), 1 << 18))):
            os._exit(0)
        data += more
    return data
