"""An address on loopback that refuses every connection, for a server that must not be reached."""

import atexit
import socket

# It is bound, so that no other program can take the port, and it never listens.
_held = socket.socket()
_held.bind(("127.0.0.1", 0))
atexit.register(_held.close)

ADDRESS = f"127.0.0.1:{_held.getsockname()[1]}"
NOWHERE = f"http://{ADDRESS}"
