import gc

import pytest

from tests.train.llm.games import PILES
from tests.train.llm.support import tiny_model, trl


@pytest.fixture(scope="module")
def frozen_heap():
    """Each training has the collector walk every object, which takes as long as a tiny one."""
    assert trl.SFTTrainer and trl.GRPOTrainer  # noqa: PT018
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("bytes"))


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("letters"), letters="XYZ")


@pytest.fixture(scope="module")
def gamer(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("gamer"), letters=f"XY{PILES}")
