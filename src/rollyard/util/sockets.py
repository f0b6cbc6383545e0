"""Taking a port, for the task app or the viewer."""

import errno
import socket

from rollyard.util.errors import UsageError

BACKLOG = 4096


def bind(host: str, port: int) -> socket.socket:
    """Return a listening socket. Call it first, to report a busy port before anything loads."""
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise UsageError(
                f"port {port} is already in use. Choose another with --port."
            ) from None
        raise UsageError(
            f"cannot listen on {host}:{port} ({error}). Check --host and --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
