"""Dynamic programming."""

from rollyard.envs.forge.family import Family
from rollyard.envs.forge.inputs import Inputs

FAMILIES = (
    Family(
        name="best_spaced_sum",
        split="train",
        statement="""
            Choose elements of arr whose indices are at least $k apart from one another. Return the
            largest possible sum. Choosing none is allowed and gives 0.
        """,
        parameters={"k": range(2, 5)},
        reference="""
            def solution(arr):
                best = [0] * $k
                for x in arr:
                    best.append(max(best[-1], best[-$k] + x))
                return best[-1]
        """,
        wrong=(
            """
            def solution(arr):
                return max(sum(x for x in arr[i::$k] if x > 0) for i in range($k))
            """,
            """
            def solution(arr):
                best = [0] * $k
                for x in arr:
                    best.append(max(0, best[-$k] + x))
                return best[-1]
            """,
            """
            def solution(arr):
                best = [0] * $k
                for x in arr:
                    best.append(max(best[-1], best[-$k] + x))
                return best[-1] or max(arr, default=0)
            """,
        ),
    ),
    Family(
        name="longest_climb",
        split="train",
        statement="""
            Return the length of the longest subsequence of arr (not necessarily contiguous) in
            which each element exceeds the one before it by at least $k. Return 0 if arr is empty.
        """,
        parameters={"k": range(1, 5)},
        inputs=Inputs(longest=80),
        reference="""
            def solution(arr):
                lengths = []
                for x in arr:
                    before = [n for y, n in zip(arr, lengths) if x - y >= $k]
                    lengths.append(max(before, default=0) + 1)
                return max(lengths, default=0)
        """,
        wrong=(
            """
            def solution(arr):
                lengths = []
                for x in arr:
                    before = [n for y, n in zip(arr, lengths) if x - y >= $k]
                    lengths.append(max(before, default=0) + 1)
                return lengths[-1] if arr else 0
            """,
            """
            def solution(arr):
                lengths = []
                for x in arr:
                    before = [n for y, n in zip(arr, lengths) if x - y > $k]
                    lengths.append(max(before, default=0) + 1)
                return max(lengths, default=0)
            """,
            """
            def solution(arr):
                lengths = []
                for x in arr:
                    before = [n for y, n in zip(arr, lengths) if x - y >= $k]
                    lengths.append(max(before, default=0) + 1)
                return max(lengths, default=1)
            """,
        ),
    ),
    Family(
        name="fewest_coins",
        split="train",
        statement="""
            arr holds coin values, each of which may be used any number of times. Return the fewest
            coins that add up to exactly $k, or -1 if that is impossible.
        """,
        parameters={"k": range(18, 41, 3)},
        inputs=Inputs(longest=30, low=1, high=50),
        reference="""
            import math

            def solution(arr):
                fewest = [0] + [math.inf] * $k
                for coin in arr:
                    for total in range(coin, $k + 1):
                        fewest[total] = min(fewest[total], fewest[total - coin] + 1)
                return fewest[$k] if fewest[$k] < math.inf else -1
        """,
        wrong=(
            """
            def solution(arr):
                left, count = $k, 0
                for coin in sorted(arr, reverse=True):
                    count, left = count + left // coin, left % coin
                return -1 if left else count
            """,
            """
            import math

            def solution(arr):
                fewest = [0] + [math.inf] * $k
                for coin in arr:
                    for total in range($k, coin - 1, -1):
                        fewest[total] = min(fewest[total], fewest[total - coin] + 1)
                return fewest[$k] if fewest[$k] < math.inf else -1
            """,
            """
            import math

            def solution(arr):
                fewest = [0] + [math.inf] * $k
                for coin in arr:
                    for total in range(coin, $k + 1):
                        fewest[total] = min(fewest[total], fewest[total - coin] + 1)
                return fewest[$k] if fewest[$k] < $k else -1
            """,
        ),
    ),
    Family(
        name="subsets_with_sum",
        split="eval",
        statement="""
            Return the number of sets of indices of arr whose elements add up to exactly $k, modulo
            1000000007. Return 0 if there are none.
        """,
        parameters={"k": range(8, 25, 2)},
        inputs=Inputs(longest=80, low=0, high=50),
        reference="""
            def solution(arr):
                ways = [1] + [0] * $k
                for x in arr:
                    for total in range($k, x - 1, -1):
                        ways[total] += ways[total - x]
                return ways[$k] % 1000000007
        """,
        wrong=(
            """
            def solution(arr):
                ways = [1] + [0] * $k
                for x in arr:
                    for total in range(x, $k + 1):
                        ways[total] += ways[total - x]
                return ways[$k] % 1000000007
            """,
            """
            def solution(arr):
                ways = [1] + [0] * $k
                for x in filter(None, arr):
                    for total in range($k, x - 1, -1):
                        ways[total] += ways[total - x]
                return ways[$k] % 1000000007
            """,
            """
            def solution(arr):
                ways = [1] + [0] * $k
                for x in arr:
                    for total in range($k, x - 1, -1):
                        ways[total] += ways[total - x]
                return ways[$k]
            """,
        ),
    ),
    Family(
        name="trade_with_fee",
        split="train",
        statement="""
            arr holds a share's price on successive days. You start with no share, may hold at most
            one, and may buy and sell any number of times. Each sale costs a fee of $k. Return the
            largest total profit, which is 0 if you never trade.
        """,
        parameters={"k": range(1, 7)},
        inputs=Inputs(low=0),
        reference="""
            import math

            def solution(arr):
                free, holding = 0, -math.inf
                for price in arr:
                    free, holding = max(free, holding + price - $k), max(holding, free - price)
                return free
        """,
        wrong=(
            """
            def solution(arr):
                return sum(max(0, b - a - $k) for a, b in zip(arr, arr[1:]))
            """,
            """
            import math

            def solution(arr):
                free, holding = 0, -math.inf
                for price in arr:
                    free, holding = max(free, holding + price - $k), max(holding, -price)
                return free
            """,
            """
            def solution(arr):
                free, holding = 0, -arr[0]
                for price in arr:
                    free, holding = max(free, holding + price - $k), max(holding, free - price)
                return free
            """,
        ),
    ),
    Family(
        name="best_product",
        split="train",
        statement="""
            Return the largest product of a non-empty contiguous subarray of arr.
        """,
        inputs=Inputs(shortest=1, longest=40, low=-20, high=20),
        reference="""
            def solution(arr):
                best = high = low = arr[0]
                for x in arr[1:]:
                    options = (x, high * x, low * x)
                    high, low = max(options), min(options)
                    best = max(best, high)
                return best
        """,
        wrong=(
            """
            def solution(arr):
                best = high = low = arr[0]
                for x in arr[1:]:
                    options = (x, high * x)
                    high, low = max(options), min(options)
                    best = max(best, high)
                return best
            """,
            """
            def solution(arr):
                best = high = low = arr[0]
                for x in arr[1:]:
                    options = (high * x, low * x)
                    high, low = max(options), min(options)
                    best = max(best, high)
                return best
            """,
            """
            def solution(arr):
                best, high, low = 0, arr[0], arr[0]
                best = max(best, high)
                for x in arr[1:]:
                    options = (x, high * x, low * x)
                    high, low = max(options), min(options)
                    best = max(best, high)
                return best
            """,
        ),
    ),
    Family(
        name="take_from_ends",
        split="eval",
        statement="""
            Two players take turns to remove the first or the last element of arr and add it to
            their score, until none is left. Each plays to maximise their own score. Return the
            first player's score minus the second's, or 0 if arr is empty.
        """,
        inputs=Inputs(longest=60),
        reference="""
            def solution(arr):
                lead = [0] * (len(arr) + 1)
                for size in range(1, len(arr) + 1):
                    lead = [
                        max(arr[i] - lead[i + 1], arr[i + size - 1] - lead[i])
                        for i in range(len(arr) - size + 1)
                    ]
                return lead[0]
        """,
        wrong=(
            """
            def solution(arr):
                return abs(sum(arr[::2]) - sum(arr[1::2]))
            """,
            """
            def solution(arr):
                lead, sign = 0, 1
                while arr:
                    lead += sign * arr.pop(0 if arr[0] >= arr[-1] else -1)
                    sign = -sign
                return lead
            """,
            """
            def solution(arr):
                lead = [0] * (len(arr) + 1)
                for size in range(1, len(arr) + 1):
                    lead = [
                        max(arr[i] - lead[i + 1], arr[i + size - 1] - lead[i])
                        for i in range(len(arr) - size + 1)
                    ]
                return max(lead[0], 0)
            """,
        ),
    ),
)
