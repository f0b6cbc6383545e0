"""Choosing among a submission's candidates."""

from rollyard.envs.forge.judging import Verdict
from rollyard.util.json import JsonObject


def ranked(results: dict[int, list[Verdict]]) -> list[JsonObject]:
    """Return a row for each candidate, best first: by pass rate, and then by timeouts."""
    rows = (
        {
            "index": at,
            "pass_rate": each.count("pass") / len(each),
            "timeout_count": each.count("timeout"),
        }
        for at, each in results.items()
    )
    return sorted(rows, key=lambda row: (-row["pass_rate"], row["timeout_count"]))


def reason(rankings: list[JsonObject]) -> str:
    """Return why the best candidate was chosen."""
    if len(rankings) == 1:
        return "the only one"
    best, second = rankings[:2]
    if best["pass_rate"] > second["pass_rate"]:
        return "the highest pass rate"
    return (
        "the fewest timeouts"
        if best["timeout_count"] < second["timeout_count"]
        else "the first of equals"
    )
