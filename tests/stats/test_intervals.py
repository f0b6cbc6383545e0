import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollyard import evaluate
from rollyard.stats.intervals import Mean, Quantiles, student
from tests.support import Dice


def estimate(*clusters):
    mean = Mean()
    for cluster in clusters:
        mean.add(cluster)
    return mean.estimate()


@pytest.mark.parametrize(("freedom", "point"), [(1, 12.706), (4, 2.776), (9, 2.262), (99, 1.984)])
def test_students_points_are_those_of_the_tables(freedom, point):
    assert student(freedom) == pytest.approx(point, rel=1e-3)


def test_a_rate_of_none_has_wilsons_interval():
    assert estimate(*[[0]] * 20).ci95 == pytest.approx((0, 0.1611), abs=1e-4)
    assert estimate(*[[0]] * 15, *[[1]] * 5).ci95 == pytest.approx((0.1119, 0.4687), abs=1e-4)


@given(st.lists(st.integers(2, 50), min_size=2, max_size=49), st.sampled_from([0, 1e9]))
def test_a_mean_has_students_interval_however_large_its_values(values, offset):
    found = estimate(*([value + offset] for value in values))
    reach = student(len(values) - 1) * statistics.stdev(values) / len(values) ** 0.5
    assert found.value - offset == pytest.approx(statistics.mean(values), abs=1e-5)
    assert found.ci95[1] - found.value == pytest.approx(reach, abs=1e-5)


@pytest.mark.parametrize("values", [[0, 1, 1, 0, 1], [2.5, 7, 1, 4]])
def test_repeats_that_agree_do_not_narrow_the_interval(values):
    once, often = (estimate(*([value] * times for value in values)) for times in (1, 10))
    assert often.ci95 == pytest.approx(once.ci95)


def test_one_seed_has_no_interval_and_none_has_no_mean():
    assert estimate([3, 4]).ci95 is None
    assert estimate([]) is None


def test_quantiles_are_those_of_the_values():
    quantiles = Quantiles()
    quantiles.add([value / 100 for value in range(1, 101)])
    assert (quantiles.at(0.5), quantiles.at(0.95)) == (0.5, 0.95)


def test_a_run_metric_has_the_interval_of_the_rate_that_it_is():
    class Scored(Dice):
        @classmethod
        def run_metrics(cls, rates):
            return {"percent": 100 * rates["six"]}

    report = evaluate(Scored, "random", seeds="0-39")
    sixes = estimate(*([100 * ("six" in result.achievements)] for result in report.results()))
    assert report.metrics["percent"].value == pytest.approx(sixes.value)
    assert report.metrics["percent"].ci95 == pytest.approx(sixes.ci95)
    assert report.achievements["seven"].value == 0
