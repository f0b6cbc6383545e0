"""`rollyard view`."""

from typing import Annotated

import typer

from rollyard.cli.flags import StoreFlag, open_store


def view(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(help="The port; 0 takes a free one.", min=0, max=65535)
    ] = 8400,
    store: StoreFlag = None,
) -> None:
    """Look through the store in a browser."""
    from rollyard.util.machine import is_loopback
    from rollyard.util.sockets import address_of, bind
    from rollyard.viewer.app import listen

    opened_store = open_store(store)
    opened_store.tallies(most=1)  # A damaged store is told of here, and not on each page.
    with bind(host, port) as listener:
        local = is_loopback(listener.getsockname()[0])
        typer.echo(f"Showing {opened_store.folder} at {address_of(listener)}", err=True)
        if not local:
            typer.echo("It asks for no key: whoever reaches that port can read it all.", err=True)
        listen(opened_store, listener, local_only=local)
