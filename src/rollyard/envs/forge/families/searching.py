"""Lookups in ordered lists, and searches for a threshold."""

from rollyard.envs.forge.family import Family
from rollyard.envs.forge.inputs import Inputs

_SORTED = Inputs(
    note="It is sorted in ascending order, and may hold duplicates.",
    rule=lambda arr: arr == sorted(arr),
    mend=sorted,
)
_DISTINCT = Inputs(
    longest=100,
    note="Its elements are distinct.",
    rule=lambda arr: len(set(arr)) == len(arr),
    mend=lambda arr: list(dict.fromkeys(arr)),
)

FAMILIES = (
    Family(
        name="value_range",
        split="train",
        statement="""
            Return [first, last], the first and last index of $k in arr, or [-1, -1] if it does not
            occur.
        """,
        parameters={"k": range(-3, 4)},
        inputs=_SORTED,
        reference="""
            import bisect

            def solution(arr):
                first, end = bisect.bisect_left(arr, $k), bisect.bisect_right(arr, $k)
                return [first, end - 1] if first < end else [-1, -1]
        """,
        wrong=(
            """
            import bisect

            def solution(arr):
                first, end = bisect.bisect_left(arr, $k), bisect.bisect_right(arr, $k)
                return [first, end - 1]
            """,
            """
            import bisect

            def solution(arr):
                first, end = bisect.bisect_left(arr, $k), bisect.bisect_right(arr, $k)
                return [first, end - 1] if arr[first] == $k else [-1, -1]
            """,
            """
            import bisect

            def solution(arr):
                first, end = bisect.bisect_left(arr, $k), bisect.bisect_right(arr, $k)
                return [first, first] if first < end else [-1, -1]
            """,
        ),
    ),
    Family(
        name="nearest_value",
        split="train",
        statement="""
            Return the element of arr nearest to $k, the larger of two that are equally near, or
            None if arr is empty.
        """,
        parameters={"k": range(-6, 7)},
        inputs=_SORTED,
        reference="""
            import bisect

            def solution(arr):
                i = bisect.bisect_left(arr, $k)
                near = arr[max(i - 1, 0):i + 1]
                return min(near, key=lambda x: (abs(x - ($k)), -x), default=None)
        """,
        wrong=(
            """
            import bisect

            def solution(arr):
                i = bisect.bisect_left(arr, $k)
                near = arr[i:i + 1]
                return min(near, key=lambda x: (abs(x - ($k)), -x), default=None)
            """,
            """
            import bisect

            def solution(arr):
                i = bisect.bisect_left(arr, $k)
                near = arr[i - 1:i + 1]
                return min(near, key=lambda x: (abs(x - ($k)), -x), default=None)
            """,
            """
            import bisect

            def solution(arr):
                i = bisect.bisect_left(arr, $k)
                near = arr[max(i - 1, 0):i + 1]
                return min(near, key=lambda x: (abs(x - ($k)), x), default=None)
            """,
        ),
    ),
    Family(
        name="kth_missing_positive",
        split="eval",
        statement="""
            List the positive integers that do not occur in arr, in ascending order. Return the one
            at place $k, counting from 1.
        """,
        parameters={"k": range(1, 9)},
        reference="""
            def solution(arr):
                answer = $k
                for x in sorted(set(arr)):
                    if 0 < x <= answer:
                        answer += 1
                return answer
        """,
        wrong=(
            """
            def solution(arr):
                answer = $k
                for x in sorted(set(arr)):
                    if x <= answer:
                        answer += 1
                return answer
            """,
            """
            def solution(arr):
                answer = $k
                for x in sorted(arr):
                    if 0 < x <= answer:
                        answer += 1
                return answer
            """,
            """
            def solution(arr):
                answer = $k
                for x in sorted(set(arr)):
                    if 0 <= x <= answer:
                        answer += 1
                return answer
            """,
        ),
    ),
    Family(
        name="least_capacity",
        split="train",
        statement="""
            Cut arr into at most $k non-empty contiguous parts so that the largest sum of a part is
            as small as possible. Return that sum.
        """,
        parameters={"k": range(2, 6)},
        inputs=Inputs(shortest=1, longest=100, low=1),
        reference="""
            def solution(arr):
                low, high = max(arr), sum(arr)
                while low < high:
                    middle = (low + high) // 2
                    parts, load = 1, 0
                    for x in arr:
                        if load + x > middle:
                            parts, load = parts + 1, 0
                        load += x
                    if parts <= $k:
                        high = middle
                    else:
                        low = middle + 1
                return low
        """,
        wrong=(
            """
            def solution(arr):
                return max(max(arr), -(-sum(arr) // $k))
            """,
            """
            def solution(arr):
                low, high = max(arr), sum(arr)
                while low < high:
                    middle = (low + high) // 2
                    parts, load = 1, 0
                    for x in arr:
                        if load + x >= middle:
                            parts, load = parts + 1, 0
                        load += x
                    if parts <= $k:
                        high = middle
                    else:
                        low = middle + 1
                return low
            """,
            """
            def solution(arr):
                low, high = max(arr), min(sum(arr), 10**9)
                while low < high:
                    middle = (low + high) // 2
                    parts, load = 1, 0
                    for x in arr:
                        if load + x > middle:
                            parts, load = parts + 1, 0
                        load += x
                    if parts <= $k:
                        high = middle
                    else:
                        low = middle + 1
                return low
            """,
        ),
    ),
    Family(
        name="widest_spacing",
        split="eval",
        statement="""
            Choose $k elements of arr so that the smallest difference between two chosen ones is as
            large as possible. Return that difference, or -1 if arr has fewer than $k elements.
        """,
        parameters={"k": range(3, 6)},
        inputs=_DISTINCT,
        reference="""
            def solution(arr):
                if len(arr) < $k:
                    return -1
                arr = sorted(arr)
                low, high = 0, arr[-1] - arr[0]
                while low < high:
                    gap = (low + high + 1) // 2
                    chosen, last = 1, arr[0]
                    for x in arr:
                        if x - last >= gap:
                            chosen, last = chosen + 1, x
                    if chosen >= $k:
                        low = gap
                    else:
                        high = gap - 1
                return low
        """,
        wrong=(
            """
            def solution(arr):
                if len(arr) < $k:
                    return -1
                arr = list(arr)
                low, high = 0, arr[-1] - arr[0]
                while low < high:
                    gap = (low + high + 1) // 2
                    chosen, last = 1, arr[0]
                    for x in arr:
                        if x - last >= gap:
                            chosen, last = chosen + 1, x
                    if chosen >= $k:
                        low = gap
                    else:
                        high = gap - 1
                return low
            """,
            """
            def solution(arr):
                if len(arr) < $k:
                    return -1
                arr = sorted(arr)
                low, high = 0, arr[-1] - arr[0]
                while low < high:
                    gap = (low + high + 1) // 2
                    chosen, last = 1, arr[0]
                    for x in arr:
                        if x - last > gap:
                            chosen, last = chosen + 1, x
                    if chosen >= $k:
                        low = gap
                    else:
                        high = gap - 1
                return low
            """,
            """
            def solution(arr):
                if len(arr) <= $k:
                    return -1
                arr = sorted(arr)
                low, high = 0, arr[-1] - arr[0]
                while low < high:
                    gap = (low + high + 1) // 2
                    chosen, last = 1, arr[0]
                    for x in arr:
                        if x - last >= gap:
                            chosen, last = chosen + 1, x
                    if chosen >= $k:
                        low = gap
                    else:
                        high = gap - 1
                return low
            """,
        ),
    ),
    Family(
        name="kth_pair_distance",
        split="train",
        statement="""
            List abs(arr[i] - arr[j]) for all index pairs i < j in ascending order, keeping repeats.
            Return the entry at place $k, counting from 1, or None if there are fewer than $k pairs.
        """,
        parameters={"k": range(3, 8)},
        inputs=Inputs(longest=60),
        reference="""
            import itertools

            def solution(arr):
                gaps = sorted(abs(a - b) for a, b in itertools.combinations(arr, 2))
                return gaps[$k - 1] if len(gaps) >= $k else None
        """,
        wrong=(
            """
            def solution(arr):
                gaps = sorted(abs(a - b) for a, b in zip(arr, arr[1:]))
                return gaps[$k - 1] if len(gaps) >= $k else None
            """,
            """
            import itertools

            def solution(arr):
                gaps = sorted(abs(a - b) for a, b in itertools.combinations(set(arr), 2))
                return gaps[$k - 1] if len(gaps) >= $k else None
            """,
            """
            import itertools

            def solution(arr):
                gaps = sorted(abs(a - b) for a, b in itertools.combinations(arr, 2))
                return gaps[$k - 1] if len(arr) > $k else None
            """,
        ),
    ),
    Family(
        name="citation_index",
        split="train",
        statement="""
            Return the largest h, from 0 up, such that at least h elements of arr are each at least
            $k * h.
        """,
        parameters={"k": range(1, 5)},
        inputs=Inputs(low=0),
        reference="""
            def solution(arr):
                ordered = sorted(arr, reverse=True)
                return sum(x >= $k * h for h, x in enumerate(ordered, 1))
        """,
        wrong=(
            """
            def solution(arr):
                ordered = sorted(arr)
                return sum(x >= $k * h for h, x in enumerate(ordered, 1))
            """,
            """
            def solution(arr):
                ordered = sorted(arr, reverse=True)
                return sum(x > $k * h for h, x in enumerate(ordered, 1))
            """,
            """
            def solution(arr):
                ordered = sorted(set(arr), reverse=True)
                return sum(x >= $k * h for h, x in enumerate(ordered, 1))
            """,
        ),
    ),
)
