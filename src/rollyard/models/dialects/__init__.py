"""The JSON of each model API. No code outside `models` reads it."""

from rollyard.core.model import Exchange
from rollyard.models.dialects import chat
from rollyard.models.view import View

DIALECTS = {"chat": chat}
"""Each module has the names of the fields that repeat a conversation, and `swap_pictures`."""
_VIEWS = {"chat": chat.ChatView}


def view_of(exchange: Exchange) -> View:
    """Return the neutral view of a model call."""
    return _VIEWS[exchange.dialect](exchange)
