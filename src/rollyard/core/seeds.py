"""Seeds as people write them: `0-99`, `1,5,9`, or a count."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from operator import index

from rollyard.core.errors import UsageError

MAX_SEED = 2**63 - 1
MAX_EPISODES = 10_000_000

_PART = re.compile(r"([0-9]{1,30})(?:\s*[-–]\s*([0-9]{1,30})(?::([0-9]{1,30}))?)?")
_FORMS = "Write them as 0-99, as 1,5,9, or as both: 0-9,20."


@dataclass(frozen=True)
class Seeds:
    """Distinct seeds in the order given, held as ranges so that a million cost no memory."""

    ranges: tuple[range, ...]

    def __post_init__(self) -> None:
        if not all(self.ranges) or not self.ranges:
            raise UsageError(f"there are no seeds to play. {_FORMS}")
        ends = [end for each in self.ranges for end in (each[0], each[-1])]
        if min(ends) < 0 or max(ends) > MAX_SEED:
            raise UsageError(f"a seed must be from 0 to {MAX_SEED}.")
        if any(each[MAX_EPISODES:] for each in self.ranges) or len(self) > MAX_EPISODES:
            raise UsageError(f"a run holds at most {MAX_EPISODES:,} episodes. Use fewer seeds.")
        if len(self.ranges) > 1:
            seen: set[int] = set()
            for seed in self:
                if seed in seen:
                    raise UsageError(
                        f"seed {seed} is given twice. To play it again, use --repeats."
                    )
                seen.add(seed)

    @staticmethod
    def of(seeds: str | Iterable[int] | Seeds, most: int = MAX_EPISODES) -> Seeds:
        """Return the seeds in text or in numbers. Text may name at most `most`."""
        if isinstance(seeds, Seeds):
            return seeds
        if isinstance(seeds, str):
            ranges = tuple(_parse(part.strip()) for part in seeds.split(",") if part.strip())
            if sum(len(each[: most + 1]) for each in ranges) > most:
                raise UsageError(f"there may be at most {most:,} seeds. Use fewer.")
            return Seeds(ranges)
        if isinstance(seeds, range) and seeds.step > 0:
            return Seeds((seeds,))
        try:
            return Seeds(tuple(range(index(seed), index(seed) + 1) for seed in seeds))
        except TypeError:
            raise UsageError(f"seeds must be whole numbers, such as range(100). {_FORMS}") from None

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.ranges)

    def __len__(self) -> int:
        return sum(map(len, self.ranges))

    def __str__(self) -> str:
        """Return the set's one spelling, which `of` reads back. `0-90:10` goes in tens."""
        if len(self.ranges) == 1:
            return _spell(self.ranges[0])
        merged: list[range] = []
        for seed in sorted(self):
            last = merged[-1] if merged else None
            if last and (len(last) == 1 or seed == last[-1] + last.step):
                merged[-1] = range(last[0], seed + 1, seed - last[-1])
            else:
                merged.append(range(seed, seed + 1))
        return ",".join(map(_spell, merged))


def policy_seed(seed: int, repeat: int) -> int:
    """Return the policy's seed for an episode, below 2**31.

    It is a hash, or a random policy could draw the same numbers as the environment.
    """
    digest = hashlib.blake2b(f"{seed}/{repeat}".encode(), digest_size=4).digest()
    return int.from_bytes(digest) >> 1


def _parse(part: str) -> range:
    if not (match := _PART.fullmatch(part)):
        raise UsageError(f"'{part[:40]}' is not a seed or a range of seeds. {_FORMS}")
    first, last, stride = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first:
        raise UsageError(f"the seed range {part} runs backwards. Write it as {last}-{first}.")
    if not stride:
        raise UsageError(f"the seed range {part} has a stride of 0. {_FORMS}")
    return range(first, last + 1, stride)


def _spell(seeds: range) -> str:
    if len(seeds) == 1 or (len(seeds) == 2 and seeds.step > 1):
        return ",".join(map(str, seeds))
    return f"{seeds[0]}-{seeds[-1]}" + (f":{seeds.step}" if seeds.step > 1 else "")
