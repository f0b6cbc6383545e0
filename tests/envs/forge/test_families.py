"""Each reference against an oracle that takes another way, mostly by trying everything."""

from dataclasses import replace
from itertools import combinations, count, pairwise, permutations
from math import prod
from random import Random

import pytest

from rollyard.envs.forge.families import FAMILIES

each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)


def slices(a):
    return [a[i:j] for i, j in combinations(range(len(a) + 1), 2)]


def subsets(a):
    return [list(s) for n in range(len(a) + 1) for s in combinations(a, n)]


def cuts(a):
    return [[a[i:j] for i, j in pairwise([0, *c, len(a)])] for c in subsets(range(1, len(a)))]


def apart(a, k):
    return all(y - x >= k for x, y in pairwise(a))


def mountain(s):
    return any(apart(s[: p + 1], 1) and apart(s[p:][::-1], 1) for p in range(1, len(s) - 1))


def lead(a):
    return max(a[0] - lead(a[1:]), a[-1] - lead(a[:-1])) if a else 0


def boats(a, k):
    if not a:
        return 0
    shared = [a[1:i] + a[i + 1 :] for i in range(1, len(a)) if a[0] + a[i] <= k]
    return 1 + min(boats(rest, k) for rest in [a[1:], *shared])


def coins(a, k):
    totals = {0}
    for used in range(1, k + 1):
        totals = {t + x for t in totals for x in a if t + x <= k}
        if k in totals:
            return used
    return -1


def jumps(a, k):
    paths = [p for p in subsets(range(len(a))) if p and p[0] == 0 and p[-1] == len(a) - 1]
    return min(
        (len(p) - 1 for p in paths if all(j - i <= min(a[i], k) for i, j in pairwise(p))),
        default=-1,
    )


ORACLES = {
    "kth_largest_distinct": lambda a, k: next(
        (x for x in a if len({y for y in a if y >= x}) == k), None
    ),
    "rotate_right": lambda a, k: [a[(i - k) % len(a)] for i in range(len(a))],
    "competition_ranks": lambda a, k: [1 + sum(y > x for y in a) for x in a],
    "next_permutation": lambda a, k: list(
        min((p for p in permutations(a) if list(p) > a), default=sorted(a))
    ),
    "largest_concatenation": lambda a, k: max(
        int("0" + "".join(p)) for p in permutations(map(str, a))
    ),
    "pairs_with_sum": lambda a, k: sum(x + y == k for x, y in combinations(a, 2)),
    "frequent_share": lambda a, k: sorted({x for x in a if a.count(x) > len(a) // k}),
    "subarrays_divisible": lambda a, k: sum(sum(s) % k == 0 for s in slices(a)),
    "scaled_inversions": lambda a, k: sum(x > k * y for x, y in combinations(a, 2)),
    "longest_value_chain": lambda a, k: max(
        (next(n for n in count() if x + n * k not in a) for x in a), default=0
    ),
    "product_trailing_zeros": lambda a, k: max(n for n in range(40) if prod(a) % k**n == 0),
    "best_window_sum": lambda a, k: max((sum(s) for s in slices(a) if len(s) == k), default=None),
    "longest_few_distinct": lambda a, k: max(
        (len(s) for s in slices(a) if len(set(s)) <= k), default=0
    ),
    "shortest_reaching_sum": lambda a, k: min(
        (len(s) for s in slices(a) if sum(s) >= k), default=-1
    ),
    "collapse_runs": lambda a, k: [x for i, x in enumerate(a) if a[:i][-k:] != [x] * k],
    "balance_index": lambda a, k: next(
        (i for i in range(len(a)) if abs(sum(a[:i]) - sum(a[i + 1 :])) <= k), -1
    ),
    "longest_mountain": lambda a, k: max(map(len, filter(mountain, slices(a))), default=0),
    "value_range": lambda a, k: [a.index(k), a.index(k) + a.count(k) - 1] if k in a else [-1, -1],
    "nearest_value": lambda a, k: min(a[::-1], key=lambda x: abs(x - k), default=None),
    "kth_missing_positive": lambda a, k: [x for x in range(1, 30) if x not in a][k - 1],
    "least_capacity": lambda a, k: min(max(map(sum, c)) for c in cuts(a) if len(c) <= k),
    "widest_spacing": lambda a, k: max(
        (min(y - x for x, y in pairwise(s)) for s in combinations(sorted(a), k)), default=-1
    ),
    "citation_index": lambda a, k: max(
        len(s) for s in subsets(a) if all(x >= k * len(s) for x in s)
    ),
    "wait_for_rise": lambda a, k: [
        next((d for d, y in enumerate(a[i:]) if y >= x + k), 0) for i, x in enumerate(a)
    ],
    "smallest_after_removal": lambda a, k: list(min(combinations(a, max(len(a) - k, 0)))),
    "largest_rectangle": lambda a, k: max((min(s) * len(s) for s in slices(a)), default=0),
    "fewest_boats": boats,
    "fewest_jumps": jumps,
    "cover_points": lambda a, k: min(
        len(s) for s in subsets(a) if all(any(0 <= x - y <= k for y in s) for x in a)
    ),
    "best_spaced_sum": lambda a, k: max(
        sum(a[i] for i in s) for s in subsets(range(len(a))) if apart(s, k)
    ),
    "longest_climb": lambda a, k: max(len(s) for s in subsets(a) if apart(s, k)),
    "fewest_coins": coins,
    "subsets_with_sum": lambda a, k: sum(sum(s) == k for s in subsets(a)),
    "trade_with_fee": lambda a, k: max(
        sum(y - x - k for x, y in zip(s[::2], s[1::2], strict=False)) for s in subsets(a)
    ),
    "best_product": lambda a, k: max(map(prod, slices(a))),
    "take_from_ends": lambda a, k: lead(a),
}

# The parameter, then inputs with their answers.
EXAMPLES = {
    "sort_by_distance": (-2, [([0, -4, -2, 5, 0], [-2, -4, 0, 0, 5]), ([], [])]),
    "reverse_blocks": (3, [([1, 2, 3, 4, 5], [3, 2, 1, 4, 5]), ([1, 2, 3], [3, 2, 1]), ([], [])]),
    "sort_multiples_in_place": (2, [([4, 3, 0, 1, -2], [-2, 3, 0, 1, 4]), ([], [])]),
    "most_frequent_values": (2, [([5, 9, 9, 1], [9, 1]), ([4, 4], [4]), ([], [])]),
    "products_of_others": (7, [([2, -3, 4], [2, 1, 1]), ([0, 5], [5, 0]), ([9], [1]), ([], [])]),
    "window_medians": (4, [([7, 1, 5, 3, 9, 8], [3, 3, 5]), ([1, 2, 3], [])]),
    "kth_pair_distance": (3, [([1, 6, 1], 5), ([0, 1, 2, 3], 1), ([1, 2], None)]),
    "cancel_runs": (2, [([1, 2, 2, 1, 3], [3]), ([4, 4, 4], [4]), ([1, 2, 1], [1, 2, 1])]),
}


def fixed(family, k):
    return replace(family, parameters={"k": [k]}).drawn(Random(0))


def test_there_are_forty_or_more_families_in_two_splits():
    assert len({family.name for family in FAMILIES}) == len(FAMILIES) >= 40
    assert {family.split for family in FAMILIES} == {"train", "eval"}


@each_family
def test_every_tier_draws_allowed_inputs_that_get_a_steady_answer(family):
    rng = Random(0)
    for tier in (1, 2, 3, 4) * 2:
        task, arr = family.drawn(rng), family.inputs.draw(rng, tier)
        assert family.inputs.allows(arr)
        assert task.answer(arr) == task.answer(arr)


@each_family
def test_the_reference_agrees_with_an_oracle_or_worked_examples(family):
    if family.name in EXAMPLES:
        k, examples = EXAMPLES[family.name]
        assert [(arr, fixed(family, k).answer(arr)) for arr, _ in examples] == examples
        return
    rng = Random(0)
    for k in family.parameters.get("k", [0] * 4):
        task = fixed(family, k)
        for tier in (1, 2) * 6:
            arr = family.inputs.draw(rng, tier)[:6]
            assert task.answer(arr) == ORACLES[family.name](arr, k), (arr, k)


@each_family
def test_each_family_has_three_different_mistakes_that_compile(family):
    task = family.drawn(Random(0))
    assert len(set(task.wrong) - {task.reference}) == 3
    for source in task.wrong:
        assert "solution" in compile(source, family.name, "exec").co_names
