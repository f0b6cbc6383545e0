import json
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

import pytest

from rollyard.stats.intervals import Mean
from rollyard.store.training_log import EVENTS, FORMAT_VERSION, PLAN
from rollyard.train.curves import curves_svg
from rollyard.train.report import write_report


def compared(*seeds, **fields):
    """The interval over seeds of a figure, given its values in each seed's last evaluation."""
    members = {}
    for seed, values in enumerate(seeds):
        mean = Mean()
        for value in values:
            mean.add([value])
        event = {"event": "evaluation", "after": "stage 1", "steps": 1, "seconds": 1} | fields
        Path(str(seed)).mkdir()
        Path(str(seed), EVENTS).write_text(
            json.dumps(event | {"figures": {"figure": asdict(mean.estimate())}})
        )
        members[seed] = {"arm": "", "seed": seed, "recipe": {"env": "e"}, "steps": 1}
        members[seed]["last"] = "stage 1"
    plan = {"format": FORMAT_VERSION, "recipe": "r", "parent": None, "members": members}
    Path(PLAN).write_text(json.dumps(plan))
    return write_report(Path())["arms"][0]["figures"]["figure"]["ci95"]


def test_a_rates_interval_over_seeds_stops_at_one():
    low, high = compared([1] * 100, [1] * 99 + [0], [1] * 96 + [0] * 4)
    assert (low, high) == (pytest.approx(0.9316, abs=1e-4), 1)


def test_a_rates_interval_over_seeds_stops_at_zero():
    assert compared([0] * 5, [0, 0, 0, 1, 1]) == (0, 1)


def test_a_small_return_is_not_taken_for_a_rate():
    low, high = compared([0.3, 0.4] * 10, [0.7, 0.8] * 10)
    assert low < 0 < 1 < high


@pytest.mark.parametrize(("rates", "bounded"), [(["figure"], True), ([], False)])
def test_an_evaluation_that_lists_its_rates_is_believed(rates, bounded):
    assert (compared([0] * 5, [0, 0, 0, 1, 1], rates=rates) == (0, 1)) == bounded


def test_a_curves_name_stays_text_and_the_same_curves_give_the_same_file():
    curves = {name: [(1, 0.5), (9, 2)] for name in ("_first", r"$\nope$", "<a> & 東京")}
    svg = curves_svg(curves)
    assert curves.keys() <= {each.text for each in ElementTree.fromstring(svg).iter()}
    assert svg == curves_svg(curves)
