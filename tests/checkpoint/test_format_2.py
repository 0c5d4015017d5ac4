"""Checkpoints of format 2, and config files of format 3, as they were first written, still open."""

import json

import numpy as np
import pytest

from rondo import Algorithm, AlgorithmConfig, Policy
from tests.checkpoint.helpers import MANIFEST, Dial, plays, saved_run
from tests.fixtures.make_format_2 import FOLDER

RECORDED = json.loads((FOLDER / "recorded.json").read_text())


def test_the_policy_gives_the_recorded_actions():
    seen = np.array(RECORDED["observations"], np.float32)
    assert plays(Policy.from_checkpoint(FOLDER / "run"), seen) == RECORDED["actions"]


def test_the_run_trains_on_from_where_it_was():
    with Algorithm.from_checkpoint(FOLDER / "run") as algo:
        assert algo.config.to_dict() == AlgorithmConfig.from_yaml(FOLDER / "config.yaml").to_dict()
        loss = algo.train()["learners"]["default_policy"]["total_loss"]
    assert loss == pytest.approx(RECORDED["next_loss"], rel=1e-3)


@pytest.mark.parametrize(("normalises", "version"), [(True, 2), (False, 1)])
def test_a_reader_of_format_1_is_turned_away_only_where_it_would_err(tmp_path, normalises, version):
    saved_run(tmp_path, Dial, normalize_observations=normalises)
    assert json.loads((tmp_path / MANIFEST).read_text())["format_version"] == version
