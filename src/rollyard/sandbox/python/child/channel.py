"""A worker's one socket, on which each message is its length and then its bytes."""

import os

CHANNEL_FD = 3
"""The one file that a worker has open, besides three that lead nowhere."""
LINKED = b">"
"""Starts a message for another worker, which the host passes on without reading it."""


def sized(body: bytes) -> bytes:
    """Return the message with its length before it."""
    return len(body).to_bytes(4) + body


def send(data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[os.write(CHANNEL_FD, left) :]


def receive() -> bytearray:
    """Return the next message, or exit the process if the host has closed the channel."""
    return _read(int.from_bytes(_read(4)))


def _read(size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (more := os.read(CHANNEL_FD, min(size - len(data), 1 << 18))):
            os._exit(0)
        data += more
    return data
