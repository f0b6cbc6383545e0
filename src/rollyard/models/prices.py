"""What a model call cost, in dollars: by the user's price, the server's figure, or the list's."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from rollyard.core.errors import UsageError
from rollyard.core.usage import Price
from rollyard.models.dialects.common import as_object, count
from rollyard.models.endpoints import Endpoint
from rollyard.models.ledger import ANY_ROLE
from rollyard.models.view import View
from rollyard.util.machine import is_loopback

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_PRICE = re.compile(r"(?:([^=]+)=)?\s*\$?([^/=]+)/\s*\$?([^/=]+)")


def parse_prices(given: str | Iterable[str] | None) -> dict[str, Price]:
    """Return the prices that are written as `[ROLE=]IN/OUT`, by role."""
    prices = {}
    for text in [given] if isinstance(given, str) else given or ():
        found = _PRICE.fullmatch(str(text).strip())
        try:
            price = Price(float(found[2]), float(found[3])) if found else None
        except ValueError:
            price = None
        if not (found and price and all(0 <= each < 1e9 for each in price)):
            raise UsageError(
                f"{str(text)[:60]!r} is not a price. Write dollars for a million tokens in and "
                "out, such as 1.25/10 or judge=0.1/0.4."
            )
        if (role := (found[1] or ANY_ROLE).strip()) in prices:
            raise UsageError(f"the {role or 'policy'} has two prices. Give one.")
        prices[role] = price
    return prices


class ListPrice:
    """A model's price in `genai-prices`, whose data comes with it. Nothing is downloaded."""

    def __init__(self, model: str, endpoint: Endpoint) -> None:
        self._model, self._endpoint = model, endpoint

    def is_known(self) -> bool:
        """Return whether a call's cost will be known, from the list or from the server."""
        provider = self._endpoint.provider
        return self._listed is not None or bool(provider and provider.reports_cost)

    def of(self, view: View) -> float | None:
        if self._listed is None:
            return None
        from genai_prices import Usage

        tokens, details = view.tokens, as_object(view.usage.get("prompt_tokens_details"))
        cached = min(tokens.cached, tokens.input)
        written = min(count(details.get("cache_write_tokens")), tokens.input - cached)
        usage = Usage(
            input_tokens=tokens.input,
            cache_read_tokens=cached,
            cache_write_tokens=written,
            cache_write_1h_tokens=min(count(details.get("cache_write_1h_tokens")), written),
            output_tokens=tokens.output,
        )
        return float(self._listed.model.calc_price(usage, self._listed.provider).total_price)

    def __getstate__(self) -> Mapping[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_listed"}

    @cached_property
    def _listed(self) -> "PriceCalculation | None":
        provider, url = self._endpoint.provider, self._endpoint.shown
        if not (provider.priced_as if provider else not is_loopback(urlsplit(url).hostname or "")):
            return None
        # Imported here, as its data takes a fifth of a second to load.
        from genai_prices import Usage, calc_price

        usage = Usage(input_tokens=1, output_tokens=1)
        try:
            if provider:
                found = calc_price(usage, self._model, provider_id=provider.priced_as)
            else:
                found = calc_price(usage, self._model, provider_api_url=url)
        except LookupError:
            return None
        return found if found.total_price or self._model.endswith(":free") else None


def cost_of(view: View, given: Price | None, listed: ListPrice | None) -> float | None:
    """Return what a call cost, or None if its price or its usage is not known."""
    reported = view.usage.get("cost")
    if not given and isinstance(reported, int | float) and 0 <= reported < math.inf:
        return float(reported)
    if not view.is_metered:
        return None
    if given:
        return given.of(view.tokens.input, view.tokens.output)
    return listed.of(view) if listed else None
