"""An algorithm that is defined outside the package."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rondo
from rondo import Algorithm, AlgorithmConfig, ConfigError, Policy, PolicySpec, PPOConfig, registry
from rondo.algorithms.a2c import A2CLearner, A2CSettings
from rondo.config.fields import Fraction, setting
from rondo.learning import (
    MinibatchSettings,
    OnPolicyLearner,
    ReplayLearner,
    ReplayLearnerSettings,
)
from rondo.networks.recurrent import counted_rows
from tests.algorithms.task import Task, score, tiny
from tests.learning.helpers import report
from tests.support import changed_policies, train
from tests.toy_envs import Life, ParallelGame

EXAMPLES = Path(__file__).parents[2] / "examples" / "learners"
SETTINGS = """
algorithm: own_algorithm:MunchausenConfig
env: CartPole-v1
bonus: 0.5
num_steps_sampled_before_learning_starts: 900
"""


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(registry, "registered_algorithms", {})


class OptimistSettings(A2CSettings):
    regret: Fraction = setting(0.5, "training", "Weight of the advantages below 0.")


class OptimistLearner(A2CLearner):
    """As in the manual of version 0.1, with the import paths above."""

    def loss(self, batch):
        distribution, values = self.forward(batch)
        rows = counted_rows(batch, ("actions", "advantages", "value_targets"))
        gains = rows["advantages"].maximum(self.settings.regret * rows["advantages"])
        policy_loss = -(distribution.log_prob(rows["actions"]) * gains).mean()
        vf_loss = (values - rows["value_targets"]).square().mean()
        return policy_loss + self.settings.vf_loss_coeff * vf_loss, {"policy_loss": policy_loss}


class OptimistConfig(AlgorithmConfig):
    algorithm = "Optimist"
    settings_class = OptimistSettings
    default_learner = OptimistLearner


def test_by_its_name_and_with_full_regret_the_optimist_is_a2c(run):
    with pytest.raises(ConfigError, match=r"Unknown algorithm 'Optimist'.*register_algorithm"):
        tiny("Optimist")
    assert rondo.register_algorithm(OptimistConfig) is OptimistConfig
    mine, a2c = run("optimist", regret=1), run("A2C", entropy_coeff=0)
    train(mine, 2), train(a2c, 2)
    np.testing.assert_equal(mine.get_weights(), a2c.get_weights())
    mine.reconfigure({"regret": 0})
    assert report(mine.train())["policy_loss"] > report(a2c.train())["policy_loss"]
    with pytest.raises(ConfigError, match="regret"):
        mine.reconfigure({"regret": 2})


@pytest.mark.parametrize("by_name", [False, True])
def test_one_policy_of_a_run_can_have_it(by_name, tmp_path):
    config = OptimistConfig().training(regret=0.2, train_batch_size=30)
    if by_name:
        rondo.register_algorithm(OptimistConfig)
        config = {"algorithm": "Optimist", **config.given()}
    game = lambda: ParallelGame({"a": Life(0, 4), "b": Life(0, 4)})  # noqa: E731
    policies = {"a": PolicySpec(), "b": PolicySpec(config=config)}
    with tiny("PPO", game, policies=policies, policy_mapping={"a": "a", "b": "b"}).build() as algo:
        before = algo.get_weights()
        assert "mean_kl_loss" not in algo.train()["learners"]["b"]
        assert changed_policies(before, algo.get_weights()) == {"a", "b"}
        algo.save(tmp_path / "saved")
        algo.train()
        registry.registered_algorithms.clear()  # Its class is imported, and that is enough.
        with Algorithm.from_checkpoint(tmp_path / "saved", {"env": game}) as resumed:
            resumed.train()
            np.testing.assert_equal(resumed.get_weights(), algo.get_weights())


@pytest.fixture(scope="module")
def trained_elsewhere(tmp_path_factory):
    """The run folder of the `rondo` command, on the example's algorithm, in another process."""
    folder = tmp_path_factory.mktemp("elsewhere")
    (folder / "settings.yaml").write_text(SETTINGS)
    command = "train", folder / "settings.yaml", "--stop-iterations", "1", "--out", folder / "run"
    done = subprocess.run(
        [sys.executable, "-m", "rondo", *command], cwd=EXAMPLES, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return folder / "run"


@pytest.mark.parametrize("cls", [Algorithm, AlgorithmConfig, Policy])
def test_another_process_opens_its_checkpoint_if_it_trusts_and_finds_the_code(
    trained_elsewhere, cls, monkeypatch
):
    with pytest.raises(rondo.RondoError, match=r"own_algorithm:MunchausenConfig.*trusted=True"):
        cls.from_checkpoint(trained_elsewhere)
    with pytest.raises(rondo.RondoError, match=r"MunchausenConfig, which cannot be imported"):
        cls.from_checkpoint(trained_elsewhere, trusted=True)
    monkeypatch.syspath_prepend(EXAMPLES)
    with pytest.raises(rondo.RondoError, match="trusted=True"):
        cls.from_checkpoint(trained_elsewhere)
    assert "own_algorithm" not in sys.modules
    try:
        opened = cls.from_checkpoint(trained_elsewhere, trusted=True)
        config = opened if cls is AlgorithmConfig else opened.config
        assert (config.algorithm, config.bonus) == ("Munchausen", 0.5)
        if cls is Algorithm:
            with opened:
                assert report(opened.train())["num_gradient_updates_lifetime"] == 275
        assert AlgorithmConfig.from_yaml(trained_elsewhere / "config.yaml").bonus == 0.5
    finally:
        del sys.modules["own_algorithm"]


def test_the_command_line_takes_its_path(tmp_path):
    from rondo.cli import app

    path, out = f"{__name__}:OptimistConfig", str(tmp_path / "run")
    limits = "--set", "min_sample_timesteps_per_iteration=0", "--stop-iterations"
    for line in (
        ("train", "CartPole-v1", "--algorithm", path, "--set", "regret=0.1", "--out", out),
        ("resume", out),
    ):
        registry.registered_algorithms.clear()
        app([*line, *limits, "1" if line[0] == "train" else "2"], standalone_mode=False)
    with Algorithm.from_checkpoint(out) as algo:
        assert (algo.iteration, algo.config.regret) == (2, 0.1)


def config_class(**attributes):
    return type("Mine", (OptimistConfig,), {"algorithm": "My-own", **attributes})


class Greedy(OnPolicyLearner):
    def loss(self, batch):
        distribution, _ = self.forward(batch)
        return -(distribution.log_prob(batch["actions"]) * (batch["rewards"] - 0.5)).mean(), {}


def test_the_bare_on_policy_learner_is_enough_to_learn():
    config = config_class(settings_class=MinibatchSettings, default_learner=Greedy)()
    config.environment(Task).training(train_batch_size=128, lr=0.02).debugging(seed=0)
    with config.build() as algo:
        train(algo, 4)
        assert score(algo) == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (OptimistConfig(), "takes a subclass of AlgorithmConfig"),
        (OptimistLearner, "takes a subclass of AlgorithmConfig"),
        (type("Bare", (AlgorithmConfig,), {}), "must set the class attribute `algorithm`"),
        (config_class(algorithm="ppo"), "a built-in's name"),
        (config_class(algorithm="a:b"), "must be a name"),
        (config_class(default_learner=OptimistSettings), "subclass of rondo.learning.Learner"),
    ],
)
def test_a_bad_class_is_not_registered(given, message):
    with pytest.raises(ConfigError, match=message):
        rondo.register_algorithm(given)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"default_learner": OnPolicyLearner}, "must define loss"),
        ({"settings_class": ReplayLearnerSettings}, "must set the class attribute `network_class`"),
        ({"default_learner": type("Q", (ReplayLearner,), {"loss": None})}, "ReplayLearnerSettings"),
        ({"settings_class": MinibatchSettings}, "ActorCriticSettings"),
    ],
)
def test_parts_that_do_not_fit_are_refused_when_built(attributes, message):
    with pytest.raises(ConfigError, match=message):
        config_class(**attributes)().environment(Task).build()


def test_a_subclass_that_keeps_a_built_ins_name_is_warned_of(caplog):
    class Mine(PPOConfig):
        default_learner = type("Changed", (PPOConfig.default_learner,), {})

    Mine().environment(Task).build().stop()
    assert "will open as plain PPO" in caplog.text
