"""A small environment, for measuring a server and little else."""

from rollyard import Env, Step, tool


class Counter(Env):
    """Add up to a hundred."""

    def reset(self, seed: int) -> str:
        self.total = 0
        return "0"

    @tool
    def add(self, amount: int) -> Step:
        self.total += amount
        return Step(str(self.total), 1.0, done=self.total >= 100)


class InlineCounter(Counter):
    isolation = "inline"
