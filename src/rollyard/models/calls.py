"""Making a model call for an episode: from the record if it is there, and else within budget."""

from typing import TYPE_CHECKING

from rollyard.core.errors import Fault, UsageError
from rollyard.core.model import POLICY, Exchange, Maker, role_of
from rollyard.models.encoding import Encoder
from rollyard.models.errors import error_in
from rollyard.models.ledger import EPISODE, LEDGER, SavedCall, Terms, flag_for
from rollyard.models.local.model import LocalModel
from rollyard.models.prices import cost_of
from rollyard.models.view import View
from rollyard.util.json import JsonObject

if TYPE_CHECKING:
    from rollyard.models.client import ServerModel

_NO_TERMS = Terms()


async def call_model(
    model: "LocalModel | ServerModel",
    request: JsonObject,
    agent: str = POLICY,
    maker: Maker = "player",
    encoder: Encoder | None = None,
    priced_as: str | None = None,
) -> Exchange:
    """Return the exchange for a chat request, with its maker and its cost.

    In a run, the call is kept as it completes, and one that was kept is not made again. `encoder`
    is that of the conversation, if the request continues one. `priced_as` is the role whose price
    applies if the agent has none of its own.
    """
    episode, role, encoder = EPISODE.get(), role_of(agent, maker), encoder or Encoder()
    ledger, digest = episode and episode.ledger, encoder.begin(request)
    terms = ledger.terms if ledger else _NO_TERMS
    payer = role if terms.price(role) else priced_as or role
    server = None if isinstance(model, LocalModel) else model
    if server and ledger and not ledger.dropped.get(role, frozenset()) <= server.dropped:
        server.drop(ledger.dropped[role])

    if saved := episode and episode.take(digest):
        sent = server.as_sent(encoder, saved.form) if server else request
        exchange = Exchange(sent, saved.response, saved.latency, saved.attempts)
        exchange.dialect, exchange.cost = saved.form.dialect, saved.cost
    else:
        check_price(model, payer)
        check = ledger.check if ledger and terms.max_cost is not None else None
        if server:
            exchange = await server.complete(request, encoder, terms.api, check)
        else:
            if check:
                await check()
            exchange = await model.complete(request)
    exchange.agent, exchange.maker = agent, maker
    view, price = View(exchange), terms.price(payer)
    if maker != "player" and not view.choice:
        said = str(error_in(exchange.response).get("message"))[:300]
        raise Fault("server_error", f"the server could not read what its model wrote: {said}")
    if price or exchange.cost is None:
        exchange.cost = cost_of(view, price, server.list_price if server else None)
    if episode and not saved:
        timing = exchange.latency, exchange.attempts
        call = SavedCall(
            digest, maker, payer, exchange.response, *timing, encoder.form, exchange.cost
        )
        dropped = encoder.form.quirks.dropped
        episode.keep(call, role, dropped if "seed" in request else dropped - {"seed"})
    return exchange


def check_price(model: "LocalModel | ServerModel", role: str) -> None:
    """Raise `UsageError` if the run has a limit on cost, and this model's would not be known."""
    terms = ledger.terms if (ledger := LEDGER.get()) else _NO_TERMS
    if not (terms.max_cost or terms.needs_prices) or terms.price(role):
        return
    if isinstance(model, LocalModel) or not model.list_price.is_known():
        raise UsageError(
            f"a limit on cost needs the model's price, and none is known. Give "
            f"{flag_for(role)}, in dollars for a million tokens."
        )
