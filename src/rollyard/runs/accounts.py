"""Setting up a run's ledger from the user's options and from the store."""

import logging
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast, get_args

from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.model import POLICY, RUBRIC_JUDGE, Dialect
from rollyard.core.record import Result, Run
from rollyard.models.ledger import ANY_ROLE, Ledger, Terms
from rollyard.models.prices import parse_prices
from rollyard.runs.options import RunOptions
from rollyard.store.store import Store

log = logging.getLogger(__name__)


def terms_of(options: RunOptions) -> Terms:
    """Return what the options say about model calls, checked."""
    api, most = options.get("api"), options.get("max_cost")
    if api is not None and (api := str(api).lower()) not in get_args(Dialect):
        hint = did_you_mean(api, get_args(Dialect))
        raise UsageError(f"there is no api '{api[:60]}'.{hint} Choose chat, responses or messages.")
    if most is not None and not (isinstance(most, int | float) and 0 < most < math.inf):
        raise UsageError(f"max_cost is {most!r}. Give dollars, above 0.")
    prices, needed = parse_prices(options.get("price")), bool(options.get("max_episode_cost"))
    return Terms(cast(Dialect | None, api), prices, most, needed)


def new_ledger(terms: Terms, main_role: str, store: Store, run_id: str | None) -> Ledger:
    """Return a ledger on these terms, with the prices that the run was given before.

    A price that names no role is the `main_role`'s.
    """
    prices = {main_role if role == ANY_ROLE else role: each for role, each in terms.prices.items()}
    if len(prices) < len(terms.prices):
        raise UsageError(f"the {main_role} has two prices. Give one.")
    with suppress(UsageError):  # It is a new run.
        prices = store.run(run_id).prices | prices if run_id else prices
    return Ledger(replace(terms, prices=prices))


def resume_ledger(ledger: Ledger, store: Store, run: Run) -> None:
    """Bring a new ledger up to what the run has spent and kept so far.

    A new price also goes for the earlier episodes whose cost was not known.
    """
    ledger.spent = run.spent
    ledger.dropped = {role: frozenset(names) for role, names in run.dropped.items()}
    ledger.has_calls = store.pending_episodes(run.id)
    ledger.load = partial(store.calls_of, run.id)
    if ledger.terms.prices != run.prices:

        def priced(result: Result) -> bool:
            # A failed episode's calls are priced as they are replayed.
            dollars = 0.0 if result.failure else fill_costs(result, ledger.terms)
            ledger.spent += dollars
            return bool(dollars)

        store.amend_results(run.id, priced)
        prices = dict(ledger.terms.prices)
        store.update_run(run.id, lambda now: replace(now or run, prices=prices, spent=ledger.spent))


def fill_costs(result: Result, terms: Terms) -> float:
    """Price the roles whose cost is not known, where that can be done. Return what that adds."""
    added = 0.0
    for role, used in result.usage_by_role.items():
        if used.cost is None and not used.unmetered and (price := terms.price(role)):
            before, used.dollars = used.dollars, price.of(used.input_tokens, used.output_tokens)
            used.priced, added = used.calls, added + used.dollars - before
    return added


def count_outside_calls(ledger: Ledger, result: Result) -> None:
    """Price and count the calls that the ledger did not see: a task app's, or a custom policy's."""
    if "unknown" in result.roles and ledger.terms.price(POLICY):  # Another's task app names none.
        result.usage_by_role = {POLICY: result.roles["unknown"]}
    ledger.spent += fill_costs(result, ledger.terms)
    if POLICY in result.roles and result.roles[POLICY].cost is None:
        ledger.unpriced.add(POLICY)


def warn_of_unused_prices(terms: Terms, roles: Collection[str]) -> None:
    """Warn of each price whose role made no call, as its name may be misspelt."""
    known = {ANY_ROLE, RUBRIC_JUDGE, *roles}
    for role in terms.prices.keys() - known if roles else ():
        listed = ", ".join(roles)
        log.warning(
            "There is a price for '%s', which made no call. Those that did: %s.", role, listed
        )
