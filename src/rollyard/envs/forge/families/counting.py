"""Frequencies, pairs and arithmetic."""

from rollyard.envs.forge.family import Family
from rollyard.envs.forge.inputs import Inputs

FAMILIES = (
    Family(
        name="pairs_with_sum",
        split="train",
        statement="""
            Return the number of index pairs i < j with arr[i] + arr[j] equal to $k, or 0 if there
            are none.
        """,
        parameters={"k": range(-4, 7)},
        reference="""
            from collections import Counter

            def solution(arr):
                seen, count = Counter(), 0
                for x in arr:
                    count += seen[$k - x]
                    seen[x] += 1
                return count
        """,
        wrong=(
            """
            def solution(arr):
                return sum($k - x in arr for x in arr)
            """,
            """
            def solution(arr):
                values = set(arr)
                return sum($k - x in values and 2 * x < $k for x in values)
            """,
            """
            from collections import Counter

            def solution(arr):
                seen, count = Counter(), 0
                for x in arr:
                    count += seen[$k - x]
                    seen[x] = 1
                return count
            """,
        ),
    ),
    Family(
        name="most_frequent_values",
        split="train",
        statement="""
            List the distinct values of arr from most to least frequent, the smaller first on a tie.
            Return the first $k of them, or all of them if there are fewer.
        """,
        parameters={"k": range(3, 6)},
        reference="""
            from collections import Counter

            def solution(arr):
                counts = Counter(arr)
                return sorted(counts, key=lambda x: (-counts[x], x))[:$k]
        """,
        wrong=(
            """
            def solution(arr):
                return sorted(set(arr))[:$k]
            """,
            """
            from collections import Counter

            def solution(arr):
                counts = Counter(arr)
                return sorted(counts, key=lambda x: -counts[x])[:$k]
            """,
            """
            from collections import Counter

            def solution(arr):
                counts = Counter(arr)
                if len(counts) < $k:
                    return list(counts)
                return sorted(counts, key=lambda x: (-counts[x], x))[:$k]
            """,
        ),
    ),
    Family(
        name="frequent_share",
        split="eval",
        statement="""
            Return, in ascending order and once each, the values that occur strictly more than
            len(arr) / $k times in arr (exact division). Return [] if there are none.
        """,
        parameters={"k": range(3, 6)},
        reference="""
            from collections import Counter

            def solution(arr):
                counts = Counter(arr)
                return sorted(x for x in counts if counts[x] * $k > len(arr))
        """,
        wrong=(
            """
            from collections import Counter

            def solution(arr):
                counts = Counter(arr)
                return sorted(x for x in counts if counts[x] > $k)
            """,
            """
            from collections import Counter

            def solution(arr):
                counts = Counter(arr)
                return sorted(x for x in counts if counts[x] * $k >= len(arr))
            """,
            """
            from collections import Counter

            def solution(arr):
                counts = Counter(arr)
                return list(x for x in counts if counts[x] * $k > len(arr))
            """,
        ),
    ),
    Family(
        name="subarrays_divisible",
        split="train",
        statement="""
            Return the number of non-empty contiguous subarrays of arr whose sum is a multiple of
            $k. Zero and negative multiples count, and subarrays at different positions count
            separately.
        """,
        parameters={"k": range(3, 10)},
        reference="""
            from collections import Counter

            def solution(arr):
                seen, total, count = Counter([0]), 0, 0
                for x in arr:
                    total += x
                    count += seen[total % $k]
                    seen[total % $k] += 1
                return count
        """,
        wrong=(
            """
            from collections import Counter

            def solution(arr):
                seen, total, count = Counter(), 0, 0
                for x in arr:
                    total += x
                    count += seen[total % $k]
                    seen[total % $k] += 1
                return count
            """,
            """
            from collections import Counter

            def solution(arr):
                seen, total, count = Counter([0]), 0, 0
                for x in arr:
                    total += x
                    count += seen[abs(total) % $k]
                    seen[abs(total) % $k] += 1
                return count
            """,
            """
            from collections import Counter

            def solution(arr):
                seen, total, count = Counter([0]), 0, 0
                for x in arr:
                    total += x
                    count += seen[total % $k]
                    seen[total % $k] += 1
                return count if arr else 1
            """,
        ),
    ),
    Family(
        name="scaled_inversions",
        split="train",
        statement="""
            Return the number of index pairs i < j with arr[i] > $k * arr[j], or 0 if there are
            none.
        """,
        parameters={"k": range(1, 5)},
        reference="""
            import bisect

            def solution(arr):
                earlier, count = [], 0
                for x in arr:
                    count += len(earlier) - bisect.bisect_right(earlier, $k * x)
                    bisect.insort(earlier, x)
                return count
        """,
        wrong=(
            """
            def solution(arr):
                return sum(a > $k * b for a, b in zip(arr, arr[1:]))
            """,
            """
            import bisect

            def solution(arr):
                earlier, count = [], 0
                for x in arr:
                    count += len(earlier) - bisect.bisect_right(earlier, $k * x)
                    earlier = sorted({*earlier, x})
                return count
            """,
            """
            import bisect

            def solution(arr):
                earlier, count = [], 0
                for x in arr:
                    count += len(earlier) - bisect.bisect_left(earlier, $k * x)
                    bisect.insort(earlier, x)
                return count
            """,
        ),
    ),
    Family(
        name="longest_value_chain",
        split="train",
        statement="""
            Return the greatest n for which some values v, v + $k, ..., v + (n - 1) * $k all occur
            in arr, in any order. Return 0 if arr is empty.
        """,
        parameters={"k": range(1, 5)},
        reference="""
            def solution(arr):
                length = {}
                for x in sorted(arr):
                    length[x] = length.get(x - $k, 0) + 1
                return max(length.values(), default=0)
        """,
        wrong=(
            """
            def solution(arr):
                length = {}
                for x in arr:
                    length[x] = length.get(x - $k, 0) + 1
                return max(length.values(), default=0)
            """,
            """
            def solution(arr):
                best = run = 0
                last = None
                for x in sorted(arr):
                    run = run + 1 if last == x - $k else 1
                    best, last = max(best, run), x
                return best
            """,
            """
            def solution(arr):
                length = {}
                for x in sorted(arr):
                    length[x] = length.get(x - $k, 0) + 1
                return max(length.values(), default=1)
            """,
        ),
    ),
    Family(
        name="products_of_others",
        split="eval",
        statement="""
            Return a list whose element i is the product of all elements of arr except arr[i],
            modulo $k (from 0 to $k - 1). A product of no elements is 1. An empty list gives [].
        """,
        parameters={"k": (7, 11, 97, 1009)},
        inputs=Inputs(longest=40),
        reference="""
            import math

            def solution(arr):
                return [math.prod(arr[:i] + arr[i + 1:]) % $k for i in range(len(arr))]
        """,
        wrong=(
            """
            import math

            def solution(arr):
                return [math.prod(arr[:i] + arr[i + 1:]) for i in range(len(arr))]
            """,
            """
            import math

            def solution(arr):
                return [math.prod(y for y in arr if y != x) % $k for x in arr]
            """,
            """
            import math

            def solution(arr):
                total = math.prod(arr)
                return [total // x % $k if x else 0 for x in arr]
            """,
        ),
    ),
    Family(
        name="product_trailing_zeros",
        split="train",
        statement="""
            Return the number of zeros at the end of the product of arr when it is written in base
            $k. The product of an empty list is 1.
        """,
        parameters={"k": (6, 10, 14, 15)},
        inputs=Inputs(longest=60, low=1),
        reference="""
            import math

            def solution(arr):
                product, zeros = math.prod(arr), 0
                while product % $k == 0:
                    product //= $k
                    zeros += 1
                return zeros
        """,
        wrong=(
            """
            def solution(arr):
                return sum(x % $k == 0 for x in arr)
            """,
            """
            import math

            def solution(arr):
                product, zeros = math.prod(arr), 0
                if product % $k == 0:
                    product //= $k
                    zeros += 1
                return zeros
            """,
            """
            import math

            def solution(arr):
                product, zeros = math.prod(arr), 0
                while product % $k == 0:
                    product /= $k
                    zeros += 1
                return zeros
            """,
        ),
    ),
)
