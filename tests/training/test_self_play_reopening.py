"""A self-play run that was changed as it went reopens as it was."""

import numpy as np
import pytest

from rondo import Algorithm, PolicySpec, SelfPlay
from tests.training.helpers import small
from tests.training.test_self_play import contest


def league(pool_size=2):
    return small(contest, policies=["main"]).callbacks(SelfPlay(pool_size=pool_size, interval=1))


@pytest.mark.parametrize("mapping", [None, {"x": "main", "o": "exploiter"}], ids=["drawn", "fixed"])
@pytest.mark.parametrize(
    "trained", [["exploiter", "main"], ["exploiter"]], ids=["both", "newcomer"]
)
def test_a_run_that_gained_a_trained_policy_goes_on_the_same(mapping, trained, tmp_path):
    with league().build() as algo:
        algo.train()
        algo.add_policy("exploiter", PolicySpec(), policy_mapping=mapping)
        if mapping or "main" in trained:
            algo.reconfigure({"policies_to_train": trained})
        algo.train()
        algo.save(tmp_path / "saved")
        algo.train()
        with Algorithm.from_checkpoint(tmp_path / "saved", trusted=True) as again:
            again.train()
            assert again.config == algo.config and again.config.policy_mapping == mapping
            np.testing.assert_equal(again.get_weights(), algo.get_weights())
