"""A limit on the calls that `check` makes to an environment's models, as each may cost money."""

import logging

from rollyard.core.ask import Ask
from rollyard.core.errors import Fault
from rollyard.core.model import Exchange
from rollyard.models.pool import ModelPool

log = logging.getLogger(__name__)

MAX_MODEL_CALLS = 50
OVER_BUDGET = "over_budget"


class BudgetedModelPool(ModelPool):
    """A pool that makes each distinct call once, up to `most`. Any more fail their episodes."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self.most, self.refused = most, 0
        self._made = 0
        self._answers: dict[str, Exchange] = {}

    async def answer(self, ask: Ask, seed: int | None) -> Exchange:
        if (key := repr(ask)) not in self._answers:
            if self._made >= self.most:
                self.refused += 1
                raise Fault(OVER_BUDGET, "the limit on model calls was reached.")
            if not self._made:
                notice = "The %s is a model, %s. It gets up to %d calls; see --max-model-calls."
                log.warning(notice, ask.role, ask.model, self.most)
            self._made += 1
            self._answers[key] = await super().answer(ask, seed)
        return self._answers[key]
