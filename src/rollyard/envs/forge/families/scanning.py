"""Runs, prefix sums and sliding windows."""

from rollyard.envs.forge.family import Family
from rollyard.envs.forge.inputs import Inputs

FAMILIES = (
    Family(
        name="best_window_sum",
        split="train",
        statement="""
            Return the largest sum of $k consecutive elements of arr, or None if arr has fewer than
            $k.
        """,
        parameters={"k": range(2, 6)},
        reference="""
            def solution(arr):
                sums = [sum(arr[i:i + $k]) for i in range(len(arr) - $k + 1)]
                return max(sums, default=None)
        """,
        wrong=(
            """
            def solution(arr):
                return sum(sorted(arr)[-$k:])
            """,
            """
            def solution(arr):
                sums = [sum(arr[i:i + $k]) for i in range(len(arr) - $k)]
                return max(sums, default=None)
            """,
            """
            def solution(arr):
                sums = [sum(arr[i:i + $k]) for i in range(len(arr) - $k + 1)]
                return max(0, *sums) if sums else None
            """,
        ),
    ),
    Family(
        name="window_medians",
        split="eval",
        statement="""
            For each window of $k consecutive elements, from left to right, take the smaller of the
            two middle elements of the sorted window. Return these as a list, or [] if arr has fewer
            than $k elements.
        """,
        parameters={"k": (2, 4, 6)},
        reference="""
            def solution(arr):
                windows = [arr[i:i + $k] for i in range(len(arr) - $k + 1)]
                return [sorted(w)[(len(w) - 1) // 2] for w in windows]
        """,
        wrong=(
            """
            def solution(arr):
                windows = [arr[i:i + $k] for i in range(len(arr) - $k + 1)]
                return [w[(len(w) - 1) // 2] for w in windows]
            """,
            """
            def solution(arr):
                windows = [arr[i:i + $k] for i in range(len(arr) - $k + 1)]
                return [sorted(w)[len(w) // 2] for w in windows]
            """,
            """
            def solution(arr):
                windows = [arr[i:i + $k] for i in range(max(1, len(arr) - $k + 1))]
                return [sorted(w)[(len(w) - 1) // 2] for w in windows]
            """,
        ),
    ),
    Family(
        name="longest_few_distinct",
        split="train",
        statement="""
            Return the length of the longest contiguous subarray of arr with at most $k distinct
            values, or 0 if arr is empty.
        """,
        parameters={"k": range(2, 5)},
        reference="""
            from collections import Counter

            def solution(arr):
                counts, left, best = Counter(), 0, 0
                for right, x in enumerate(arr):
                    counts[x] += 1
                    while len(counts) > $k:
                        counts[arr[left]] -= 1
                        if counts[arr[left]] == 0:
                            del counts[arr[left]]
                        left += 1
                    best = max(best, right - left + 1)
                return best
        """,
        wrong=(
            """
            from collections import Counter

            def solution(arr):
                counts, left, best = Counter(), 0, 0
                for right, x in enumerate(arr):
                    counts[x] += 1
                    while len(counts) > $k:
                        counts[arr[left]] -= 1
                        if counts[arr[left]] == 0:
                            del counts[arr[left]]
                        left += 1
                    best = max(best, right - left)
                return best
            """,
            """
            def solution(arr):
                return min(len(arr), $k)
            """,
            """
            from collections import Counter

            def solution(arr):
                counts, left, best = Counter(), 0, 0
                for right, x in enumerate(arr):
                    counts[x] += 1
                    while len(counts) > $k:
                        counts[arr[left]] -= 1
                        if counts[arr[left]] == 0:
                            del counts[arr[left]]
                        left += 1
                    if len(counts) == $k:
                        best = max(best, right - left + 1)
                return best
            """,
        ),
    ),
    Family(
        name="shortest_reaching_sum",
        split="train",
        statement="""
            Return the length of the shortest non-empty contiguous subarray of arr whose sum is at
            least $k, or -1 if there is none.
        """,
        parameters={"k": range(5, 31, 5)},
        inputs=Inputs(longest=100),
        reference="""
            import itertools

            def solution(arr):
                prefix = [0, *itertools.accumulate(arr)]
                for size in range(1, len(arr) + 1):
                    if any(b - a >= $k for a, b in zip(prefix, prefix[size:])):
                        return size
                return -1
        """,
        wrong=(
            """
            import itertools

            def solution(arr):
                prefix = [0, *itertools.accumulate(arr)]
                for size in range(1, len(arr) + 1):
                    if any(b - a == $k for a, b in zip(prefix, prefix[size:])):
                        return size
                return -1
            """,
            """
            import itertools

            def solution(arr):
                prefix = [0, *itertools.accumulate(arr)]
                for size in range(1, len(arr) + 1):
                    if any(b - a > $k for a, b in zip(prefix, prefix[size:])):
                        return size
                return -1
            """,
            """
            import itertools

            def solution(arr):
                prefix = [0, *itertools.accumulate(arr)]
                for size in range(1, len(arr)):
                    if any(b - a >= $k for a, b in zip(prefix, prefix[size:])):
                        return size
                return -1
            """,
        ),
    ),
    Family(
        name="collapse_runs",
        split="train",
        statement="""
            Shorten every run of equal neighbours in arr to a length of at most $k and return the
            resulting list. An empty list gives [].
        """,
        parameters={"k": range(1, 4)},
        reference="""
            import itertools

            def solution(arr):
                kept = []
                for _, run in itertools.groupby(arr):
                    kept += list(run)[:$k]
                return kept
        """,
        wrong=(
            """
            import itertools

            def solution(arr):
                kept = []
                for _, run in itertools.groupby(sorted(arr)):
                    kept += list(run)[:$k]
                return kept
            """,
            """
            def solution(arr):
                return [x for i, x in enumerate(arr) if arr[:i].count(x) < $k]
            """,
            """
            def solution(arr):
                kept, last, run = [], 0, 1
                for x in arr:
                    run = run + 1 if x == last else 1
                    if run <= $k:
                        kept.append(x)
                    last = x
                return kept
            """,
        ),
    ),
    Family(
        name="balance_index",
        split="train",
        statement="""
            Return the first index i at which the sum of the elements before i and the sum of the
            elements after i differ by at most $k, or -1 if there is none. A sum of no elements is
            0.
        """,
        parameters={"k": range(0, 4)},
        reference="""
            def solution(arr):
                before, after = 0, sum(arr)
                for i, x in enumerate(arr):
                    after -= x
                    if abs(before - after) <= $k:
                        return i
                    before += x
                return -1
        """,
        wrong=(
            """
            def solution(arr):
                before, after = 0, sum(arr)
                for i, x in enumerate(arr):
                    after -= x
                    if before - after <= $k:
                        return i
                    before += x
                return -1
            """,
            """
            def solution(arr):
                before, after = 0, sum(arr)
                for i, x in enumerate(arr):
                    after -= x
                    if abs(before - after) < $k:
                        return i
                    before += x
                return -1
            """,
            """
            def solution(arr):
                before, after = 0, sum(arr)
                for i, x in enumerate(arr):
                    after -= x
                    if 0 < i < len(arr) - 1 and abs(before - after) <= $k:
                        return i
                    before += x
                return -1
            """,
        ),
    ),
    Family(
        name="longest_mountain",
        split="eval",
        statement="""
            A mountain is a contiguous subarray of at least 3 elements that strictly rises and then
            strictly falls, with at least one step each way. Return the length of the longest in
            arr, or 0 if there is none.
        """,
        reference="""
            def solution(arr):
                best = 0
                for peak in range(len(arr)):
                    left = right = peak
                    while left > 0 and arr[left - 1] < arr[left]:
                        left -= 1
                    while right + 1 < len(arr) and arr[right + 1] < arr[right]:
                        right += 1
                    if left < peak < right:
                        best = max(best, right - left + 1)
                return best
        """,
        wrong=(
            """
            def solution(arr):
                best = 0
                for peak in range(len(arr)):
                    left = right = peak
                    while left > 0 and arr[left - 1] < arr[left]:
                        left -= 1
                    while right + 1 < len(arr) and arr[right + 1] < arr[right]:
                        right += 1
                    if left < peak < right:
                        best = max(best, right - left)
                return best
            """,
            """
            def solution(arr):
                best = 0
                for peak in range(len(arr)):
                    left = right = peak
                    while left > 0 and arr[left - 1] < arr[left]:
                        left -= 1
                    while right + 1 < len(arr) and arr[right + 1] < arr[right]:
                        right += 1
                    if right - left >= 2:
                        best = max(best, right - left + 1)
                return best
            """,
            """
            def solution(arr):
                best = 0
                for peak in range(len(arr)):
                    left = right = peak
                    while left > 0 and arr[left - 1] <= arr[left]:
                        left -= 1
                    while right + 1 < len(arr) and arr[right + 1] <= arr[right]:
                        right += 1
                    if left < peak < right:
                        best = max(best, right - left + 1)
                return best
            """,
        ),
    ),
)
