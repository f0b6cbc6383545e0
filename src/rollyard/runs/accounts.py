"""Setting up a run's ledger from the user's options and from the store."""

import logging
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast, get_args

from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.model import POLICY, RUBRIC_JUDGE, Dialect, Exchange
from rollyard.core.record import Result, Run
from rollyard.models.ledger import ANY_ROLE, Ledger, Terms, flag_for
from rollyard.models.prices import cost_of, parse_prices
from rollyard.models.view import View
from rollyard.runs.options import RunOptions
from rollyard.stats.report import Report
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

    A price that is new, or has changed, also goes for the role's earlier calls.
    """
    ledger.spent = run.spent
    ledger.dropped = {role: frozenset(names) for role, names in run.dropped.items()}
    ledger.has_calls = store.pending_episodes(run.id)
    ledger.load = partial(store.calls_of, run.id)
    if ledger.terms.prices != run.prices:
        _reprice(ledger, store, run)
    if ledger.terms.max_cost is not None and "of" not in (run.settings.scoring or ()):
        used = (
            each
            for result in store.results(run.id)
            if not result.failure
            for each in result.roles.items()
        )
        if role := next((role for role, usage in used if usage.cost is None), None):
            raise UsageError(
                "what the run has cost so far is not known, so --max-cost cannot be kept. "
                f"Give {flag_for(role)}."
            )


def _reprice(ledger: Ledger, store: Store, run: Run) -> None:
    now, before = ledger.terms, Terms(prices=run.prices)

    def repriced(result: Result) -> bool:
        changed = [
            (now.price(r), u)
            for r, u in result.usage_by_role.items()
            if now.price(r) != before.price(r)
        ]
        for price, used in changed:
            if price and not used.unmetered:
                dollars = price.of(used.input_tokens, used.output_tokens)
                # A failed episode's calls are still among the saved ones, and are counted there.
                ledger.spent += 0.0 if result.failure else dollars - used.dollars
                used.dollars, used.priced = dollars, used.calls
        return bool(changed)

    store.amend_results(run.id, repriced)
    for call in (each for key in ledger.has_calls for each in ledger.saved_calls(key)):
        if (price := now.price(call.role)) != (old := before.price(call.role)):
            view = View(Exchange({}, call.response, 0.0, dialect=call.form.dialect))
            was = cost_of(view, old, None) if old else call.cost
            ledger.spent += (cost_of(view, price, None) or 0.0) - (was or 0.0)
    prices, spent = dict(now.prices), max(round(ledger.spent, 12), 0.0)
    store.update_run(run.id, lambda stored: replace(stored or run, prices=prices, spent=spent))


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
    known = {ANY_ROLE, POLICY, RUBRIC_JUDGE, *roles}
    for role in terms.prices.keys() - known if roles else ():
        listed = ", ".join(roles)
        log.warning(
            "There is a price for '%s', which made no call. Those that did: %s.", role, listed
        )


def warn_of_unasked_roles(report: Report) -> None:
    """Warn of each role that was given a model and never asked, as its name may be misspelt."""
    unasked = report.run.settings.roles.keys() - {*report.roles, *report.agents}
    for role in unasked if report.episodes > report.failed else ():
        listed = ", ".join(report.roles) or "none"
        log.warning("The role '%s' made no call. Those that did: %s.", role, listed)
