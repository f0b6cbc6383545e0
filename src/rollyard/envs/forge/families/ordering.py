"""Sorting and rearranging."""

from rollyard.envs.forge.family import Family
from rollyard.envs.forge.inputs import Inputs

FAMILIES = (
    Family(
        name="sort_by_distance",
        split="train",
        statement="""
            Return arr sorted by distance from $k, nearest first, keeping duplicates. Of two values
            equally far away, the smaller comes first.
        """,
        parameters={"k": range(-5, 6)},
        reference="""
            def solution(arr):
                return sorted(arr, key=lambda x: (abs(x - ($k)), x))
        """,
        wrong=(
            """
            def solution(arr):
                return sorted(arr)
            """,
            """
            def solution(arr):
                return sorted(set(arr), key=lambda x: (abs(x - ($k)), x))
            """,
            """
            def solution(arr):
                return sorted(arr, key=lambda x: abs(x - ($k)))
            """,
        ),
    ),
    Family(
        name="kth_largest_distinct",
        split="train",
        statement="""
            Return the value at place $k, counting from 1, when the distinct values of arr are
            listed from largest to smallest. Return None if there are fewer than $k distinct values.
        """,
        parameters={"k": range(2, 6)},
        reference="""
            def solution(arr):
                values = sorted(set(arr), reverse=True)
                return values[$k - 1] if len(values) >= $k else None
        """,
        wrong=(
            """
            def solution(arr):
                values = sorted(set(arr))
                return values[$k - 1] if len(values) >= $k else None
            """,
            """
            def solution(arr):
                values = sorted(arr, reverse=True)
                return values[$k - 1] if len(values) >= $k else None
            """,
            """
            def solution(arr):
                values = sorted(set(arr), reverse=True)
                return values[$k - 1] if len(arr) >= $k else None
            """,
        ),
    ),
    Family(
        name="rotate_right",
        split="train",
        statement="""
            Return arr rotated right by $k steps. One step moves the last element to the front. An
            empty list stays empty.
        """,
        parameters={"k": range(3, 8)},
        reference="""
            def solution(arr):
                if not arr:
                    return []
                cut = len(arr) - $k % len(arr)
                return arr[cut:] + arr[:cut]
        """,
        wrong=(
            """
            def solution(arr):
                if not arr:
                    return []
                cut = $k % len(arr)
                return arr[cut:] + arr[:cut]
            """,
            """
            def solution(arr):
                return arr[-$k:] + arr[:-$k]
            """,
            """
            def solution(arr):
                cut = len(arr) - $k % len(arr)
                return arr[cut:] + arr[:cut]
            """,
        ),
    ),
    Family(
        name="reverse_blocks",
        split="eval",
        statement="""
            Cut arr into blocks of $k elements from the left and reverse each full block. A shorter
            last block keeps its order. Return the blocks joined into one list, which is empty if
            arr is.
        """,
        parameters={"k": range(3, 7)},
        reference="""
            def solution(arr):
                for i in range(0, len(arr) - $k + 1, $k):
                    arr[i:i + $k] = arr[i:i + $k][::-1]
                return arr
        """,
        wrong=(
            """
            def solution(arr):
                return arr[:$k][::-1] + arr[$k:]
            """,
            """
            def solution(arr):
                for i in range(0, len(arr), $k):
                    arr[i:i + $k] = arr[i:i + $k][::-1]
                return arr
            """,
            """
            def solution(arr):
                for i in range(0, len(arr) - $k, $k):
                    arr[i:i + $k] = arr[i:i + $k][::-1]
                return arr
            """,
        ),
    ),
    Family(
        name="competition_ranks",
        split="train",
        statement="""
            Return the rank of each element of arr, in the order of arr. A rank is 1 plus the number
            of elements that are strictly greater. An empty list gives [].
        """,
        reference="""
            def solution(arr):
                ordered = sorted(arr, reverse=True)
                return [ordered.index(x) + 1 for x in arr]
        """,
        wrong=(
            """
            def solution(arr):
                ordered = sorted(arr)
                return [ordered.index(x) + 1 for x in arr]
            """,
            """
            def solution(arr):
                ranks = {x: i + 1 for i, x in enumerate(sorted(arr, reverse=True))}
                return [ranks[x] for x in arr]
            """,
            """
            def solution(arr):
                ordered = sorted(set(arr), reverse=True)
                return [ordered.index(x) + 1 for x in arr]
            """,
        ),
    ),
    Family(
        name="next_permutation",
        split="train",
        statement="""
            Return the lexicographically smallest rearrangement of arr that is greater than arr. If
            there is none, return arr sorted in ascending order.
        """,
        reference="""
            def solution(arr):
                i = len(arr) - 2
                while i >= 0 and arr[i] >= arr[i + 1]:
                    i -= 1
                if i < 0:
                    return sorted(arr)
                j = len(arr) - 1
                while arr[j] <= arr[i]:
                    j -= 1
                arr[i], arr[j] = arr[j], arr[i]
                return arr[:i + 1] + sorted(arr[i + 1:])
        """,
        wrong=(
            """
            def solution(arr):
                i = len(arr) - 2
                while i >= 0 and arr[i] >= arr[i + 1]:
                    i -= 1
                if i < 0:
                    return sorted(arr)
                j = len(arr) - 1
                while arr[j] <= arr[i]:
                    j -= 1
                arr[i], arr[j] = arr[j], arr[i]
                return arr
            """,
            """
            def solution(arr):
                i = len(arr) - 2
                while i >= 0 and arr[i] >= arr[i + 1]:
                    i -= 1
                if i < 0:
                    return arr
                j = len(arr) - 1
                while arr[j] <= arr[i]:
                    j -= 1
                arr[i], arr[j] = arr[j], arr[i]
                return arr[:i + 1] + sorted(arr[i + 1:])
            """,
            """
            def solution(arr):
                i = len(arr) - 2
                while i >= 0 and arr[i] >= arr[i + 1]:
                    i -= 1
                if i < 0:
                    return sorted(arr)
                j = len(arr) - 1
                while arr[j] < arr[i]:
                    j -= 1
                arr[i], arr[j] = arr[j], arr[i]
                return arr[:i + 1] + sorted(arr[i + 1:])
            """,
        ),
    ),
    Family(
        name="sort_multiples_in_place",
        split="eval",
        statement="""
            Return arr with its multiples of $k (zero and negative ones too) sorted in ascending
            order among the positions that they occupy. Every other element stays where it is. An
            empty list gives [].
        """,
        parameters={"k": range(2, 5)},
        reference="""
            def solution(arr):
                multiples = iter(sorted(x for x in arr if x % $k == 0))
                return [next(multiples) if x % $k == 0 else x for x in arr]
        """,
        wrong=(
            """
            def solution(arr):
                return sorted(x for x in arr if x % $k == 0) + [x for x in arr if x % $k]
            """,
            """
            def solution(arr):
                multiples = iter(sorted(x for x in arr if x % $k == 0)[::-1])
                return [next(multiples) if x % $k == 0 else x for x in arr]
            """,
            """
            def solution(arr):
                multiples = iter(sorted(x for x in arr if x and x % $k == 0))
                return [next(multiples) if x and x % $k == 0 else x for x in arr]
            """,
        ),
    ),
    Family(
        name="largest_concatenation",
        split="train",
        statement="""
            Write all the elements of arr in decimal, one after another, in the order that makes the
            largest number. Return that number as an integer, or 0 if arr is empty.
        """,
        inputs=Inputs(longest=30, low=0, high=999),
        reference="""
            def solution(arr):
                parts = sorted(map(str, arr), key=lambda s: s * 6, reverse=True)
                return int("".join(parts) or "0")
        """,
        wrong=(
            """
            def solution(arr):
                parts = sorted(map(str, arr), key=int, reverse=True)
                return int("".join(parts) or "0")
            """,
            """
            def solution(arr):
                parts = sorted(map(str, arr), reverse=True)
                return int("".join(parts) or "0")
            """,
            """
            def solution(arr):
                parts = sorted(map(str, arr), key=lambda s: s.ljust(3, s[-1]), reverse=True)
                return int("".join(parts) or "0")
            """,
        ),
    ),
)
