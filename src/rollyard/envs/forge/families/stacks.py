"""Stacks and greedy choices."""

from rollyard.envs.forge.family import Family
from rollyard.envs.forge.inputs import Inputs

FAMILIES = (
    Family(
        name="wait_for_rise",
        split="train",
        statement="""
            For each index i, find the first j > i with arr[j] >= arr[i] + $k. Return the list of
            the distances j - i, with 0 where there is no such j. An empty list gives [].
        """,
        parameters={"k": range(1, 6)},
        inputs=Inputs(longest=100),
        reference="""
            import heapq

            def solution(arr):
                waits, pending = [0] * len(arr), []
                for j, x in enumerate(arr):
                    while pending and pending[0][0] + $k <= x:
                        _, i = heapq.heappop(pending)
                        waits[i] = j - i
                    heapq.heappush(pending, (x, j))
                return waits
        """,
        wrong=(
            """
            import heapq

            def solution(arr):
                waits, pending = [0] * len(arr), []
                for j, x in enumerate(arr):
                    while pending and pending[0][0] + $k <= x:
                        _, i = heapq.heappop(pending)
                        waits[i] = j
                    heapq.heappush(pending, (x, j))
                return waits
            """,
            """
            import heapq

            def solution(arr):
                waits, pending = [0] * len(arr), []
                for j, x in enumerate(arr):
                    if pending and pending[0][0] + $k <= x:
                        _, i = heapq.heappop(pending)
                        waits[i] = j - i
                    heapq.heappush(pending, (x, j))
                return waits
            """,
            """
            import heapq

            def solution(arr):
                waits, pending = [0] * len(arr), []
                for j, x in enumerate(arr):
                    while pending and pending[0][0] + $k < x:
                        _, i = heapq.heappop(pending)
                        waits[i] = j - i
                    heapq.heappush(pending, (x, j))
                return waits
            """,
        ),
    ),
    Family(
        name="cancel_runs",
        split="eval",
        statement="""
            Remove the leftmost $k adjacent equal elements of arr and close the gap, again and
            again, until there are no such elements. Return the list that is left, which may be
            empty.
        """,
        parameters={"k": range(2, 5)},
        reference="""
            def solution(arr):
                stack = []
                for x in arr:
                    stack.append(x)
                    if stack[-$k:] == [x] * $k:
                        del stack[-$k:]
                return stack
        """,
        wrong=(
            """
            def solution(arr):
                return [x for x in arr if arr.count(x) < $k]
            """,
            """
            def solution(arr):
                stack = []
                for x in arr:
                    stack.append(x)
                    if stack[-$k:] == [x] * $k:
                        stack.pop()
                return stack
            """,
            """
            import itertools

            def solution(arr):
                kept = []
                for x, run in itertools.groupby(arr):
                    kept += [x] * (len(list(run)) % $k)
                return kept
            """,
        ),
    ),
    Family(
        name="smallest_after_removal",
        split="train",
        statement="""
            Remove exactly $k elements of arr, keeping the order of the rest. Return the
            lexicographically smallest list that can result, or [] if arr has no more than $k
            elements.
        """,
        parameters={"k": range(1, 5)},
        reference="""
            def solution(arr):
                stack, spare = [], $k
                for x in arr:
                    while spare and stack and stack[-1] > x:
                        stack.pop()
                        spare -= 1
                    stack.append(x)
                return stack[:max(len(arr) - $k, 0)]
        """,
        wrong=(
            """
            def solution(arr):
                return sorted(arr)[:-$k]
            """,
            """
            def solution(arr):
                stack, spare = [], $k
                for x in arr:
                    while spare and stack and stack[-1] > x:
                        stack.pop()
                        spare -= 1
                    stack.append(x)
                return stack
            """,
            """
            def solution(arr):
                stack, spare = [], $k
                for x in arr:
                    while spare and stack and stack[-1] >= x:
                        stack.pop()
                        spare -= 1
                    stack.append(x)
                return stack[:max(len(arr) - $k, 0)]
            """,
        ),
    ),
    Family(
        name="largest_rectangle",
        split="train",
        statement="""
            arr holds the heights of adjacent bars of width 1. Return the area of the largest
            axis-aligned rectangle that fits inside the bars, or 0 if there are none.
        """,
        inputs=Inputs(low=0),
        reference="""
            def solution(arr):
                stack, best = [], 0
                for i, height in enumerate(arr + [0]):
                    start = i
                    while stack and stack[-1][1] > height:
                        start, tall = stack.pop()
                        best = max(best, tall * (i - start))
                    stack.append((start, height))
                return best
        """,
        wrong=(
            """
            def solution(arr):
                stack, best = [], 0
                for i, height in enumerate(arr + [0]):
                    start = i
                    while stack and stack[-1][1] > height:
                        start, tall = stack.pop()
                        best = max(best, tall * (i - start))
                    stack.append((i, height))
                return best
            """,
            """
            def solution(arr):
                stack, best = [], 0
                for i, height in enumerate(arr):
                    start = i
                    while stack and stack[-1][1] > height:
                        start, tall = stack.pop()
                        best = max(best, tall * (i - start))
                    stack.append((start, height))
                return best
            """,
            """
            def solution(arr):
                stack, best = [], max(arr)
                for i, height in enumerate(arr + [0]):
                    start = i
                    while stack and stack[-1][1] > height:
                        start, tall = stack.pop()
                        best = max(best, tall * (i - start))
                    stack.append((start, height))
                return best
            """,
        ),
    ),
    Family(
        name="fewest_boats",
        split="train",
        statement="""
            arr holds the weights of people. A boat carries at most two people, of total weight at
            most $k. Return the fewest boats that carry everyone, or 0 if arr is empty.
        """,
        parameters={"k": range(20, 31, 2)},
        inputs=Inputs(low=1, high=20),
        reference="""
            def solution(arr):
                arr = sorted(arr)
                light, heavy, boats = 0, len(arr) - 1, 0
                while light <= heavy:
                    if arr[light] + arr[heavy] <= $k:
                        light += 1
                    heavy -= 1
                    boats += 1
                return boats
        """,
        wrong=(
            """
            def solution(arr):
                return -(-sum(arr) // $k)
            """,
            """
            def solution(arr):
                arr = sorted(arr)
                light, heavy, boats = 0, len(arr) - 1, 0
                while light < heavy:
                    if arr[light] + arr[heavy] <= $k:
                        light += 1
                    heavy -= 1
                    boats += 1
                return boats
            """,
            """
            def solution(arr):
                arr = sorted(arr)
                light, heavy, boats = 0, len(arr) - 1, 0
                while light <= heavy:
                    if arr[light] + arr[heavy] < $k:
                        light += 1
                    heavy -= 1
                    boats += 1
                return boats
            """,
        ),
    ),
    Family(
        name="fewest_jumps",
        split="eval",
        statement="""
            From index i you may jump forward by 1 to min(arr[i], $k) places, so not at all from a
            0. Return the fewest jumps from index 0 to the last index (0 if they are the same), or
            -1 if it cannot be reached.
        """,
        parameters={"k": range(2, 6)},
        inputs=Inputs(shortest=1, low=0),
        reference="""
            def solution(arr):
                jumps = end = reach = 0
                for i in range(len(arr) - 1):
                    reach = max(reach, i + min(arr[i], $k))
                    if i == end:
                        if reach == i:
                            return -1
                        jumps, end = jumps + 1, reach
                return jumps
        """,
        wrong=(
            """
            def solution(arr):
                jumps = end = reach = 0
                for i in range(len(arr) - 1):
                    reach = max(reach, i + arr[i])
                    if i == end:
                        if reach == i:
                            return -1
                        jumps, end = jumps + 1, reach
                return jumps
            """,
            """
            def solution(arr):
                jumps = end = reach = 0
                for i in range(len(arr)):
                    reach = max(reach, i + min(arr[i], $k))
                    if i == end:
                        if reach == i:
                            return -1
                        jumps, end = jumps + 1, reach
                return jumps
            """,
            """
            def solution(arr):
                jumps = end = reach = 0
                for i in range(len(arr) - 1):
                    reach = max(reach, i + min(arr[i], $k))
                    if i == end:
                        if arr[i] == 0:
                            return -1
                        jumps, end = jumps + 1, reach
                return jumps
            """,
        ),
    ),
    Family(
        name="cover_points",
        split="train",
        statement="""
            An interval [s, s + $k] includes both its ends. Return the fewest such intervals that
            together cover every element of arr, or 0 if arr is empty.
        """,
        parameters={"k": range(1, 8)},
        reference="""
            import math

            def solution(arr):
                count, end = 0, -math.inf
                for x in sorted(arr):
                    if x > end:
                        count, end = count + 1, x + $k
                return count
        """,
        wrong=(
            """
            import math

            def solution(arr):
                count, end = 0, -math.inf
                for x in arr:
                    if x > end:
                        count, end = count + 1, x + $k
                return count
            """,
            """
            import math

            def solution(arr):
                count, end = 0, -math.inf
                for x in sorted(arr):
                    if x >= end:
                        count, end = count + 1, x + $k
                return count
            """,
            """
            def solution(arr):
                count, end = 0, -10**9
                for x in sorted(arr):
                    if x > end:
                        count, end = count + 1, x + $k
                return count
            """,
        ),
    ),
)
