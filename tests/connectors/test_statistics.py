"""Statistics count every observation once, wherever it was made."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal

from rondo import ConnectorError, PolicySpec
from rondo.connectors import Connector, MeanStdFilter
from tests.connectors.helpers import Bench, Film
from tests.support import PPO, gathered, train
from tests.toy_envs import ParallelGame, box

PREFIX = "env_to_module.MeanStdFilter."


def assert_moments_of(rows, state):
    rows = np.array(rows, np.float64)
    assert state["count"] == len(rows)
    assert_allclose(state["mean"], rows.mean(axis=0), rtol=1e-12)
    assert_allclose(state["squares"], len(rows) * rows.var(axis=0), rtol=1e-9)


def statistics(algo, policy_id=None):
    return algo.get_policy(policy_id).env_to_module[MeanStdFilter].get_state()


def every_observation(algo):
    return [obs for episode in gathered(algo, "episodes") for obs, _, _ in episode]


def test_uneven_deltas_merge_to_the_moments_of_all_rows():
    generator, seen = np.random.default_rng(0), []
    main, *runners = (Bench(box(2), MeanStdFilter()) for _ in range(4))
    for _ in range(3):
        for runner, size in zip(runners, (1, 7, 300), strict=True):
            runner.pipeline.set_state(main.pipeline.get_state())
            seen.append(generator.normal(1000 + size, 0.1, (size, 2)).astype(np.float32))
            runner(seen[-1], training=True)
        main.pipeline.merge_deltas([runner.pipeline.take_deltas() for runner in runners])
    assert_moments_of(np.concatenate(seen), main.pipeline[0].get_state())


def test_each_algorithm_counts_each_observation_once(build):
    algo = build(lambda: Film(terminates=True), steps=150, env_to_module=[MeanStdFilter()])
    train(algo, 2)
    assert_moments_of(every_observation(algo), statistics(algo))


class Tally(Connector):
    """A user's own statistic."""

    total = unsent = 0

    def __call__(self, batch, context):
        self.unsent += len(batch) * context.training
        return batch

    def get_state(self):
        return {"total": self.total}

    def set_state(self, state):
        self.total = state["total"]

    def take_delta(self):
        unsent, self.unsent = self.unsent, 0
        return unsent

    def merge_deltas(self, deltas):
        self.total += sum(deltas)


def test_statistics_merge_exactly_across_runner_processes(start):
    algo = start(PPO, Film, num_env_runners=2, env_to_module=[Tally(), MeanStdFilter()])
    assert train(algo, 3)["timers"]["env_to_module/Tally"] > 0
    seen = every_observation(algo)
    assert_moments_of(seen, statistics(algo))
    assert algo.get_policy().env_to_module[0].total == len(seen)


def test_evaluating_acting_and_tracing_change_no_statistic(start):
    algo = start(PPO, Film, env_to_module=[MeanStdFilter()])
    algo.train()
    policy, before = algo.get_policy(), algo.get_weights()["default_policy"]
    algo.evaluate(3, explore=True)
    for _ in range(20):
        policy.act([255, 255], explore=True), policy.trace([255, 255])
    assert_equal([policy.get_weights(), algo.get_weights()["default_policy"]], [before] * 2)
    algo.train()
    assert_moments_of(every_observation(algo), statistics(algo))


def test_each_policy_has_its_own_statistics_and_a_frozen_one_keeps_what_it_is_given(start):
    policies = {"a": PolicySpec(), "b": PolicySpec()}
    own = {"policy_mapping": {"a": "a", "b": "b"}, "policies_to_train": ["a"]}
    algo = start(PPO, ParallelGame, policies=policies, env_to_module=[MeanStdFilter()], **own)
    algo.train()
    given = algo.get_weights()["a"]
    assert given[f"{PREFIX}mean"][1] == pytest.approx(0)  # Agent b observes 1 there.
    assert statistics(algo, "b")["count"] == 0
    algo.set_weights({"b": given})
    algo.train()
    assert statistics(algo, "a")["count"] > statistics(algo, "b")["count"] > 0
    assert_equal(algo.get_weights()["b"], given)


def test_a_padded_set_and_its_mask_survive_the_filter():
    space = spaces.Dict(jobs=spaces.Box(-99, 99, (3, 2)), mask=spaces.Box(0, 1, (3,)))
    bench = Bench(space, MeanStdFilter(exclude="mask", shared_axes=0))
    jobs = np.random.default_rng(0).normal([5, -20], [1, 8], (50, 3, 2)).astype(np.float32)
    jobs[:, 2] += 4  # The last place tends to hold larger jobs, and still should afterwards.
    mask = np.tile(np.float32([1, 1, 0]), (50, 1))
    seen = bench({"jobs": jobs, "mask": mask}, training=True)
    members = jobs.reshape(-1, 2)
    assert_allclose(seen["jobs"], (jobs - members.mean(0)) / members.std(0, ddof=1), atol=1e-4)
    assert_equal(seen["mask"], mask)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"exclude": ["masks"]}, "no key 'masks'.*'mask'"), ({"shared_axes": [1]}, "no Box has an")],
)
def test_filter_options_that_fit_nothing_are_refused(options, words):
    space = spaces.Dict(jobs=spaces.Box(-9, 9, (3, 2)), mask=spaces.Box(0, 1, (3,)))
    with pytest.raises(ConnectorError, match=words):
        Bench(space, MeanStdFilter(**options))
