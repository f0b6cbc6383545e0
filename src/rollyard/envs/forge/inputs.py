"""Which lists a problem takes, and the drawing and shrinking of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

TIERS = ("basic", "edge cases", "stress", "boundary and extreme")
_ATTEMPTS = 200


@dataclass(frozen=True, slots=True)
class Inputs:
    """Lists of whole numbers. `mend` turns any such list into one that `rule` is likely to pass."""

    shortest: int = 0
    longest: int = 200
    low: int = -(10**9)
    high: int = 10**9
    note: str = ""
    """The rule in words, such as "It is sorted." """
    rule: Callable[[list[int]], bool] = lambda arr: True
    mend: Callable[[list[int]], list[int]] = lambda arr: arr

    def __str__(self) -> str:
        sizes = f"{self.shortest} to {self.longest} integers, each from {self.low} to {self.high}"
        return f"arr is a list of {sizes}. {self.note}".strip()

    def allows(self, arr: object) -> bool:
        return (
            isinstance(arr, list)
            and self.shortest <= len(arr) <= self.longest
            and all(type(each) is int and self.low <= each <= self.high for each in arr)
            and self.rule(arr)
        )

    def draw(self, rng: Random, tier: int) -> list[int]:
        """Return a random allowed list of that tier. Tiers count from 1."""
        for _ in range(_ATTEMPTS):
            raw = (_basic, _edge, _stress, _extreme)[tier - 1](self, rng)
            arr = self.mend([min(max(each, self.low), self.high) for each in raw])
            if self.allows(arr):
                return arr
        raise ValueError(f"no list was drawn that fits: {self}")

    def smaller(self, arr: list[int]) -> Iterator[list[int]]:
        """Yield simpler lists that are allowed, the simplest first."""
        return filter(self.allows, _simpler(arr))

    def length(self, rng: Random, least: int, most: int) -> int:
        return min(max(rng.randint(least, most), self.shortest), self.longest)

    def small(self, rng: Random, reach: int) -> int:
        """Return a number within `reach` of the allowed value nearest to zero."""
        middle = min(max(0, self.low), self.high)
        return rng.randint(max(self.low, middle - reach), min(self.high, middle + reach))


def _basic(inputs: Inputs, rng: Random) -> list[int]:
    return [inputs.small(rng, 20) for _ in range(inputs.length(rng, 4, 9))]


def _edge(inputs: Inputs, rng: Random) -> list[int]:
    """Return a short list with few values: empty, single, equal, of one sign, or in order."""
    reach = rng.choice((1, 2, 3, 9))
    arr = [inputs.small(rng, reach) for _ in range(inputs.length(rng, 0, rng.choice((1, 3, 8))))]
    forms = (arr, arr, arr[:1] * len(arr), [-abs(x) - 1 for x in arr], [abs(x) + 1 for x in arr])
    chosen = rng.choice(forms)
    return rng.choice((chosen, chosen, sorted(chosen), sorted(chosen)[::-1], chosen + chosen[::-1]))


def _stress(inputs: Inputs, rng: Random) -> list[int]:
    reach, length = (
        rng.choice((3, 30, 1000)),
        inputs.length(rng, inputs.longest // 4, inputs.longest),
    )
    arr = [inputs.small(rng, reach) for _ in range(length)]
    return rng.choice((arr, arr, sorted(arr), sorted(arr)[::-1]))


def _extreme(inputs: Inputs, rng: Random) -> list[int]:
    low, high = inputs.low, inputs.high
    ends = [low, low + 1, high - 1, high, inputs.small(rng, 1), rng.randint(low, high)]
    values = rng.sample(ends, rng.randint(1, len(ends)))
    return rng.choices(values, k=rng.choice((inputs.length(rng, 1, 6), inputs.longest)))


def _simpler(arr: list[int]) -> Iterator[list[int]]:
    size = len(arr)
    while size:
        yield from (arr[:first] + arr[first + size :] for first in range(0, len(arr), size))
        size //= 2
    for place, value in enumerate(arr):
        sign = 1 if value > 0 else -1
        for nearer in dict.fromkeys((0, sign, sign * (abs(value) // 2), value - sign)):
            if abs(nearer) < abs(value):
                yield [*arr[:place], nearer, *arr[place + 1 :]]
