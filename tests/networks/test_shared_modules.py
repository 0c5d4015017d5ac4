"""Modules that several policies share."""

from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal
from torch import nn

from rondo import UNSET, Algorithm, ConfigError, Policy, PolicySpec, SelfPlay
from rondo.algorithms import A2CLearner
from rondo.checkpoint.locating import open_checkpoint
from tests.networks.modules import OnTrunk, Plain, Trunk, config_of, moved, weights
from tests.support import changed_policies, train
from tests.toy_envs import ParallelGame, Riddles

TRUNK, _ = BODY = "body.0.weight", "body.0.bias"


def two_on_a_trunk(algorithm="PPO", module=OnTrunk, trunk=Trunk, **settings):
    settings = {"policies": ["a", "b"], "policy_mapping": {"a": "a", "b": "b"}, **settings}
    return config_of(algorithm, module, Riddles, shared_modules={"trunk": trunk}, **settings)


def trunks(algo):
    return {policy_id: named[TRUNK] for policy_id, named in algo.get_weights().items()}


class CriticOnTrunk(nn.Module):
    def __init__(self, observation_space, action_space, model_config, trunk):
        super().__init__()
        self.trunk, self.head = trunk, nn.Linear(8, int(action_space.n))

    def forward(self, obs, actions):
        return self.head(self.trunk(obs))


def test_the_factory_is_called_once_for_a_run():
    made = []
    factory = partial(lambda: made.append(Trunk()) or made[-1])
    with two_on_a_trunk(trunk=factory).build() as algo:
        algo.train()
        algo.reconfigure({"lr": 0.01, "num_envs_per_env_runner": 3})
        algo.add_policy("c", policy_mapping={"a": "c", "b": "b"})
        algo.evaluate(1)
        algo.train()
    assert len(made) == 1
    assert_equal(trunks(algo), dict.fromkeys("abc", made[0][0].weight.detach().numpy()))


def test_every_learners_gradient_reaches_it():
    class Pulling(A2CLearner):
        def loss(self, batch):
            return {"a": 1, "b": 10}[self.policy_id] * self.network.body[0].weight.sum(), {}

        def configure_optimizers(self):
            return [torch.optim.SGD(self.network.parameters(), 0.01)]

    with two_on_a_trunk("A2C", learner_class=Pulling, grad_clip=None).build() as algo:
        before = trunks(algo)["a"]
        train(algo, 2)
    for after in trunks(algo).values():
        assert_allclose(after, before - 2 * 0.11, atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("PPO", {}), ("DQN", {}), ("SAC", {"critic": CriticOnTrunk}), ("MADDPG", {}), ("A3C", {})],
)
def test_it_trains_and_resumes_exactly(algorithm, settings, tmp_path):
    with two_on_a_trunk(algorithm, **settings).build() as algo:
        before = trunks(algo)
        algo.train()
        path = algo.save(tmp_path)
        train(algo, 2)
    with Algorithm.from_checkpoint(path) as resumed:
        train(resumed, 2)
    assert_equal(resumed.get_weights(), algo.get_weights())
    assert_equal(*trunks(resumed).values())
    assert moved(before, trunks(algo)) == {"a", "b"}


def test_a_factory_without_a_name_is_given_again_as_the_error_says(tmp_path):
    factory = partial(Trunk)
    with two_on_a_trunk(trunk=factory).build() as algo:
        algo.train()
        path = algo.save(tmp_path)
    with pytest.raises(ConfigError, match=r"overrides=\{'shared_modules.trunk'"):
        Policy.from_checkpoint(path, "a")
    overrides = {"shared_modules.trunk": factory}
    assert_equal(Policy.from_checkpoint(path, "a", overrides).get_weights(), weights(algo, "a"))
    with Algorithm.from_checkpoint(path, overrides) as resumed:
        assert_equal(resumed.get_weights(), algo.get_weights())


def test_a_critic_alone_may_hold_it(tmp_path):
    settings = {"critic": CriticOnTrunk, "shared_modules": {"trunk": Trunk}}
    with config_of("SAC", None, **settings).build() as algo:
        algo.train()
        path = algo.save(tmp_path)
        train(algo, 2)
    with Algorithm.from_checkpoint(path) as resumed:
        train(resumed, 2)
    assert_equal(weights(resumed), weights(algo))


@pytest.mark.parametrize(("training", "source"), [(["a", "b"], "a"), (["b"], "b")])
@pytest.mark.parametrize("resumes", [False, True])
def test_a_frozen_policy_has_a_copy_until_it_trains(training, source, resumes, tmp_path, caplog):
    """It then takes the weights of a policy that goes on training them, if there is one."""
    change = {"policies_to_train": training}
    with two_on_a_trunk(policies_to_train=["a"]).build() as algo:
        first = algo.get_weights()
        algo.train()
        path, before = algo.save(tmp_path), algo.get_weights()
        assert changed_policies(first, before) == {"a"} and TRUNK in moved(first["a"], before["a"])
        with Algorithm.from_checkpoint(path, change) if resumes else algo as run:
            run.reconfigure(change)
            assert ("'b' now trains, so it gives up its copy" in caplog.text) == (source == "a")
            assert_equal(weights(run, "a"), before["a"])
            assert_equal(weights(run, "b"), before["b"] | {k: before[source][k] for k in BODY})
            run.train()
    assert changed_policies(before, run.get_weights()) == set(training)
    assert np.array_equal(*trunks(run).values()) == (source == "a")


def test_a_policy_that_is_taken_away_has_a_copy(tmp_path):
    with two_on_a_trunk().build() as algo:
        algo.train()
        path, expected = algo.save(tmp_path), weights(algo, "b")
        taken = [algo.get_policy("b"), Policy.from_checkpoint(path, "b")]
        algo.add_policy("old", PolicySpec(checkpoint=path, policy_id="b"), train=False)
        algo.train()
        assert TRUNK in moved(expected, weights(algo, "b"))
        assert_equal([*(one.get_weights() for one in taken), weights(algo, "old")], [expected] * 3)


def test_a_saved_policy_trains_on_in_another_run_with_a_critic_that_takes_it(tmp_path):
    with two_on_a_trunk("SAC", critic=CriticOnTrunk).build() as algo:
        path = algo.save(tmp_path)
        algo.add_policy(
            "c", PolicySpec(checkpoint=path, policy_id="b"), policy_mapping={"a": "a", "b": "c"}
        )
        before = weights(algo, "c")
        algo.train()
        assert TRUNK in moved(before, weights(algo, "c"))


def test_self_plays_opponents_keep_the_trunk_that_they_had():
    config = config_of("PPO", OnTrunk, ParallelGame, shared_modules={"trunk": Trunk})
    with config.callbacks(SelfPlay(pool_size=2, interval=2)).build() as algo:
        history = [weights(algo)[TRUNK]]
        for _ in range(3):
            algo.train()
            history.append(weights(algo)[TRUNK])
    assert not np.array_equal(history[2], history[3])
    assert_equal([trunks(algo)[f"default_policy_v{n}"] for n in range(2)], [history[0], history[2]])


def test_it_is_saved_once(tmp_path):
    with two_on_a_trunk().build() as algo:
        stored = open_checkpoint(algo.save(tmp_path)).arrays("policies").values()
    assert sum(np.array_equal(array, trunks(algo)["a"]) for array in stored) == 1


def test_set_weights_reaches_all_that_share_and_refuses_two_versions():
    with two_on_a_trunk().build() as algo:
        changed = {**weights(algo, "a"), TRUNK: np.ones((8, 3))}
        before = algo.get_weights()
        with pytest.raises(ConfigError, match=f"'a' and 'b' share {TRUNK}"):
            algo.set_weights({"a": changed, "b": before["b"]})
        assert_equal(algo.get_weights(), before)
        algo.set_weights({"a": changed})
        assert_equal(trunks(algo)["b"], 1)


def test_a_constructor_that_would_wipe_it_is_refused():
    class Initialising(OnTrunk):
        def __init__(self, *arguments, trunk):
            super().__init__(*arguments, trunk)
            for parameter in self.parameters():
                nn.init.zeros_(parameter)

    with two_on_a_trunk().build() as algo:
        before = trunks(algo)
        with pytest.raises(ConfigError, match=r"Initialising changed .*\['trunk'\].*factory"):
            algo.add_policy("c", PolicySpec(config={"module": Initialising}))
        assert_equal(trunks(algo), before)


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_a_parameter_that_is_shared_without_it_is_refused(algorithm):
    layer = Trunk()

    class Global(Plain):
        def make_body(self, inputs):
            return layer

    class GlobalCritic(CriticOnTrunk):
        def __init__(self, *arguments):
            super().__init__(*arguments, layer)

    own = {"module": Global} if algorithm == "PPO" else {"module": Plain, "critic": GlobalCritic}
    config = two_on_a_trunk(algorithm, **own).update_from_dict({"shared_modules": UNSET})
    with pytest.raises(ConfigError, match=r"'a' and 'b' hold the same parameter.*shared_modules="):
        config.build()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"module": Plain}, r"No module keeps shared_modules\['trunk'\]"),
        ({"module": None}, r"No module keeps shared_modules\['trunk'\]"),
        ({"trunk": Trunk()}, r"shared_modules\['trunk'\] is an instance of Trunk"),
        ({"trunk": nn.Linear}, "called with no arguments, raised TypeError"),
        ({"trunk": dict}, "must make an nn.Module"),
    ],
)
def test_bad_shared_modules_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        two_on_a_trunk(**settings).build()
