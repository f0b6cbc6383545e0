"""Any number of runs side by side, each paired against the first."""

from collections.abc import Iterable
from dataclasses import dataclass

from rollyard.core.errors import UsageError
from rollyard.runs.compare import Comparison, set_against
from rollyard.runs.plan import differences
from rollyard.stats.report import Report
from rollyard.store.store import Store
from rollyard.util.json import JsonObject


@dataclass(frozen=True, slots=True)
class Comparisons:
    """Several runs' reports, and the settings that differ, each with its value in every run.

    `against_first` has None for the first run, and for one that shares no scored seed with it.
    """

    reports: list[Report]
    against_first: list[Comparison | None]
    differences: dict[str, list[object]]

    def to_json(self) -> JsonObject:
        runs = [
            report.to_json() | {"against_first": paired and paired.to_json()}
            for report, paired in zip(self.reports, self.against_first, strict=True)
        ]
        return {"runs": runs, "differences": self.differences}


def compare_many(
    runs: Iterable[str], store: Store | str | None = None, *, agent: str | None = None
) -> Comparisons:
    """Return the runs of these ids side by side; or as they went for one of their agents."""
    opened = Store.of(store)
    if isinstance(runs, str) or not (
        reports := [opened.report(each, agent=agent) for each in runs]
    ):
        raise UsageError("there are no runs to compare. Give a list of their ids.")
    first, *rest = reports
    paired = [
        set_against((first.run, each.run), (first.results(), each.results())) for each in rest
    ]
    return Comparisons(reports, [None, *paired], differences([each.run for each in reports]))
