"""Adding a model call to an episode's usage."""

from collections.abc import Iterable

from rollyard.core.model import Exchange
from rollyard.core.record import Result
from rollyard.core.usage import RoleUsage
from rollyard.models.view import View


def count_call(result: Result, exchange: Exchange) -> RoleUsage:
    """Add a call to its role's usage and, unless a judge's, to the pooled one. Return its own."""
    view = View(exchange)
    tokens, pooled = view.tokens, result.usage
    cut_off, cost = view.stop_reason == "length", exchange.cost
    added = RoleUsage(1, *tokens, cut_off, not view.is_metered, cost is not None, cost or 0.0)
    if (used := result.usage_by_role.get(exchange.role)) is None:
        used = result.usage_by_role[exchange.role] = RoleUsage()
    used.add(added)
    if exchange.maker != "judge":
        pooled.prompt_tokens += tokens.input
        pooled.completion_tokens += tokens.output
        pooled.retries += exchange.attempts - 1
        pooled.latencies.append(round(exchange.latency, 4))
    return added


def recount(result: Result, exchanges: Iterable[Exchange]) -> None:
    """Work out the usage of each role from the calls, for a record that has only the pooled one."""
    counted = Result(run_id=result.run_id, seed=result.seed)
    for exchange in exchanges:
        count_call(counted, exchange)
    result.usage_by_role = counted.usage_by_role
