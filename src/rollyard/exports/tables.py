"""A row for each episode, as CSV or Parquet."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rollyard.core.errors import missing_extra
from rollyard.core.record import Result
from rollyard.core.usage import RoleUsage, role_names, total_cost
from rollyard.util.json import JsonObject

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def rows(results: Sequence[Result], achievements: Iterable[str]) -> Iterator[JsonObject]:
    """Yield a flat row for each result. All rows have the same columns."""
    metrics = dict.fromkeys(name for result in results for name in result.metrics)
    unlocked = dict.fromkeys((*achievements, *(n for each in results for n in each.achievements)))
    roles = role_names(dict.fromkeys(role for result in results for role in result.roles))
    agents = dict.fromkeys(name for result in results for name in result.agents)
    for result in results:
        returns = result.returns
        used = {name: result.roles.get(role, RoleUsage()) for name, role in roles.items()}
        yield {
            "episode_id": result.id,
            "seed": result.seed,
            "repeat": result.repeat,
            "task_id": result.task_id,
            "status": result.status,
            "ending": result.ending,
            "return": result.total_reward,
            **{f"return.{name}": returns.get(name) for name in agents},
            "turns": result.turns,
            "unusable_turns": sum(result.unusable.values()),
            "env_steps": result.env_steps,
            "prompt_tokens": result.usage.prompt_tokens,
            "completion_tokens": result.usage.completion_tokens,
            "failure": result.failure and result.failure.message,
            **{f"metric.{name}": result.metrics.get(name) for name in metrics},
            **{f"achievement.{name}": name in result.achievements for name in unlocked},
            "cost": total_cost(result.roles.values()),
            **{f"usage.{n}.{k}": v for n, each in used.items() for k, v in _columns(each).items()},
        }


def _columns(usage: RoleUsage) -> JsonObject:
    return usage.to_json() | {"cut_off": usage.cut_off}


def write_csv(table: Iterator[JsonObject], path: Path) -> None:
    # With a BOM, or Excel reads it in the machine's own code page.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        for position, row in enumerate(table):
            if not position:
                writer.writerow(row)
            writer.writerow(map(_as_text, row.values()))


def write_parquet(table: Iterator[JsonObject], path: Path) -> None:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Writing Parquet", "parquet") from None
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([*table]), path)


def _as_text(value: object) -> object:
    """Escape text such as `=1+1` with an apostrophe, as a spreadsheet would run it."""
    runs = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
    return f"'{value}" if runs or str(value).lstrip().startswith("=") else value
