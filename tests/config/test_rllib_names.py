"""RLlib's names are accepted, or refused with the line to write."""

import re
import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rondo
from rondo import PPO, Algorithm, AlgorithmConfig, ConfigError, DQNConfig, PolicySpec, PPOConfig
from rondo.compat.rllib import TABLE
from rondo.compat.rllib.translation import warn_of_no_effect
from rondo.connectors import MeanStdFilter
from rondo.registry import ALGORITHMS, algorithm_config_class
from rondo.reporting.custom_metrics import MetricsLogger
from rondo.sampling.episodes import Episode
from tests.training.helpers import small

SCRIPTS = Path(__file__).parents[2] / "examples" / "from_rllib"


def names(kind, accepted):
    entries = [entry for entry in TABLE if entry.kind == kind and bool(entry.adapter) == accepted]
    return [(name, entry.advice) for entry in entries for name in entry.names.split()]


@pytest.fixture(scope="module")
def algo():
    with small().build() as algo:
        algo.train()
        yield algo


def test_an_older_config_equals_its_plain_form():
    older = (
        PPOConfig()
        .framework("torch")
        .api_stack(enable_rl_module_and_learner=False)
        .rollouts(num_rollout_workers=3, num_envs_per_worker=5, observation_filter="MeanStdFilter")
        .resources(num_gpus=1)
        .training(sgd_minibatch_size=32, num_sgd_iter=2, model={"fcnet_hiddens": [8]}, use_gae=True)
        .training(lr_schedule=[[0, 0.1], [9, 0.0]], entropy_coeff_schedule=None)
    )
    plain = {"num_env_runners": 3, "num_envs_per_env_runner": 5, "env_to_module": [MeanStdFilter()]}
    plain |= {"device": "cuda", "minibatch_size": 32, "num_epochs": 2, "lr": [[0, 0.1], [9, 0.0]]}
    assert older == PPOConfig.from_dict(plain | {"model_config.fcnet_hiddens": [8]})
    assert (older.num_rollout_workers, older.sgd_minibatch_size) == (3, 32)
    assert AlgorithmConfig.from_dict({"num_workers": 2, "model.use_lstm": True}).given() == {
        "num_env_runners": 2,
        "model_config": {"use_lstm": True},
    }


def test_no_name_in_the_table_hides_a_setting_or_points_to_none():
    settings = {name for kind in ALGORITHMS for name in algorithm_config_class(kind).sections()}
    assert not settings & {name for name, _ in names("setting", True) + names("setting", False)}
    for entry in TABLE:
        for method, name in re.findall(r"`\.(\w+)\((\w+)=", entry.advice):
            homes = {algorithm_config_class(kind).sections().get(name) for kind in ALGORITHMS}
            assert method in homes, entry


def test_every_refusal_gives_the_line_to_write(algo):
    def refusal(call, *arguments, **keywords):
        with pytest.raises(ConfigError) as raised:
            call(*arguments, **keywords)
        return str(raised.value)

    for name, advice in names("setting", False):
        owner, _, name = name.rpartition(":")
        assert advice in refusal(algorithm_config_class(owner or "PPO")().training, **{name: 1})
    for name, advice in names("inner key", False):
        assert advice in refusal(DQNConfig().update_from_dict, {name: 1})
    for name, advice in names("config method", False):
        assert advice in refusal(getattr, PPOConfig(), name)
    for name, advice in names("algorithm method", False):
        assert advice in refusal(getattr, algo, name) and not hasattr(algo, name)
    for name, advice in names("import", False):
        assert advice in refusal(exec, f"from rondo.rllib import {name.replace('*', 'A3C')}")
    for name, advice in names("hook", False):
        assert advice in refusal(PPOConfig().callbacks, **{name: print})
        subclass = type("Mine", (rondo.Callback,), {name: lambda self: None})
        assert advice in refusal(small().callbacks(subclass).build)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.framework("tf2"), "PyTorch alone, and not on TensorFlow"),
        (lambda c: c.update_from_dict({"framework": "tf"}), "not on TensorFlow"),
        (lambda c: c.env_runners(batch_mode="complete_episodes"), "no counterpart.*cut episodes"),
        (lambda c: c.resources(num_gpus=4), "num_learners"),
        (lambda c: c.resources(num_gpu=1), "Unknown PPO setting 'num_gpu'"),
        (lambda c: c.training(num_sgd_iter=2, num_epochs=3), "one setting"),
        (lambda c: c.training(lr={"grid_search": [1, 2]}), r"config\.to_dict\(\)"),
        (lambda c: c.env_runners(env_to_module_connector=lambda env: env.space), "AttributeError"),
        (lambda c: c.multi_agent(policies={"p": (None, None, None, {})}), r"PolicySpec\(config"),
        (lambda c: PolicySpec(None, spaces.Discrete(2), None, {}), r"PolicySpec\(config"),
        (lambda c: PolicySpec(observation_space=None), r"PolicySpec\(config"),
        (lambda c: c.evaluation(evaluation_duration="auto"), "a number of episodes"),
        (lambda c: c["num_gpus"], "device="),
        (lambda c: c.update_from_dict({"trial": {"run": "PPO", "config": {}}}), "rondo train FILE"),
    ],
)
def test_a_value_with_no_counterpart_is_refused_and_changes_nothing(call, message):
    config = PPOConfig()
    with pytest.raises(ConfigError, match=message):
        call(config)
    assert config == PPOConfig()


def test_a_setting_with_no_effect_says_so_once(caplog, tmp_path):
    warn_of_no_effect.cache_clear()
    (tmp_path / "a.yaml").write_text("use_gae: yes")
    config = PPOConfig.from_yaml(tmp_path / "a.yaml", {"log_sys_usage": True})
    assert config == PPOConfig()
    assert caplog.text.count("log_sys_usage has no effect") == 1


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"observation_filter": "MeanStdFilter"}, {"env_to_module_connector": lambda env, **_: []}),
        ({"env_to_module": ["FlattenObservations"]}, {"observation_filter": "MeanStdFilter"}),
        ({"num_gpus_per_learner": 1}, {"num_gpus": 0}),
        ({"lr_schedule": [[0, 0.1], [9, 0.0]]}, {"lr": 0.5}),
    ],
)
def test_a_later_call_does_not_undo_what_rllib_would_keep(first, then):
    config = PPOConfig().update_from_dict(first)
    with pytest.raises(ConfigError, match="would undo"):
        config.training(**then)
    assert config.update_from_dict({"lr": 0.5}).lr == 0.5


def test_a_config_reads_as_a_dict_too():
    config = PPOConfig().copy(copy_frozen=False)
    config["num_sgd_iter"] = 2
    assert (config["num_epochs"], config.get("absent", 5), "lr" in config) == (2, 5, True)


def test_an_older_mapping_function_gets_no_worker():
    def older(agent_id, episode, worker, **kwargs):
        return "b" if worker is None else "a"

    with small().multi_agent(policies={"a", "b"}, policy_mapping_fn=older).build() as algo:
        assert list(algo.train()["env_runners"]["module_episode_returns_mean"]) == ["b"]


@pytest.mark.xdist_group("imports_rllib")  # That takes seconds, so one worker does it.
def test_rllibs_own_objects_and_checkpoints_are_recognised():
    from ray.rllib.callbacks.callbacks import RLlibCallback  # Importing these starts nothing.
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    mine = type("Mine", (RLlibCallback,), {})
    for settings in {"model_config": DefaultModelConfig()}, {"callbacks": mine}:
        with pytest.raises(ConfigError, match=r"RLlib's own.*rondo\.rllib"):
            PPOConfig().update_from_dict(settings)
    with pytest.raises(rondo.CheckpointError, match="rondo import"):
        PPO.from_checkpoint(SCRIPTS.parents[1] / "tests/fixtures/rllib/ppo-cartpole")


def test_rllibs_ways_to_save_and_restore(algo, tmp_path):
    path = algo.save_to_path(tmp_path / "saved")
    with PPO.from_checkpoint(path, trusted=True) as again:
        assert isinstance(again, Algorithm) and again.iteration == 1
    for config in small(lr=0.5), {"lr": 0.5}:
        with Algorithm.from_checkpoint(path, config=config, trusted=True) as changed:
            assert (changed.config.lr, changed.iteration) == (0.5, 1)
    with PPO(config=small(seed=5)) as fresh:
        fresh.restore_from_path(path)
        np.testing.assert_equal(fresh.get_weights(), algo.get_weights())
    with pytest.raises(ConfigError, match="DQN was given a config or a checkpoint of PPO"):
        rondo.DQN.from_checkpoint(path, trusted=True)


def test_save_takes_rllibs_argument_or_none(algo, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    paths = algo.save(), algo.save_to_path(), algo.save(checkpoint_dir=tmp_path / "named")
    assert {Path(path) for path in paths} == set(tmp_path.iterdir()) and len(set(paths)) == 3
    assert all(any(Path(path).iterdir()) for path in paths)
    with pytest.raises(ConfigError, match="only one"):
        algo.save(tmp_path / "a", checkpoint_dir=tmp_path / "b")


def test_policies_and_episodes_answer_rllibs_names(algo):
    owners = {"policy method": algo.get_policy(), "episode method": Episode(0, 0, None, None)}
    for kind, owner in owners.items():
        assert names(kind, accepted=False)
        for name, advice in names(kind, accepted=False):
            assert not hasattr(owner, name)
            with pytest.raises(ConfigError, match=re.escape(advice)):
                getattr(owner, name)


def test_clear_on_reduce_must_say_what_happens():
    logger = MetricsLogger()
    logger.log_value("fresh", 1, reduce="sum", clear_on_reduce=True)
    logger.log_value("kept", 2, window=5, clear_on_reduce=False)
    assert [series.values for series in logger.take().values()] == [[1], [2]]
    with pytest.raises(ConfigError, match="choose by window"):
        logger.log_value("lifetime", 1, reduce="sum", clear_on_reduce=False)


@pytest.mark.parametrize("kind", ["ReplayBuffer", "PrioritizedReplayBuffer"])
def test_priorities_on_a_uniform_replay_are_reported(kind, caplog):
    config = DQNConfig().environment("CartPole-v1")
    config.training(replay_buffer_config={"type": kind, "alpha": 0.9}).build().stop()
    assert ("alpha has an effect only" in caplog.text) == (kind == "ReplayBuffer")


def test_compute_single_action_explores_unless_told_not_to(algo):
    assert {algo.compute_single_action([1.0]) for _ in range(40)} == {0, 1}
    greedy = {algo.compute_single_action([1.0], explore=False) for _ in range(10)}
    assert greedy == {algo.get_policy().act([1.0])}
    with pytest.raises(ConfigError, match=r"'state'.*get_policy"):
        algo.compute_single_action([1.0], state=[])


@pytest.mark.xdist_group("imports_rllib")  # That takes seconds, so one worker does it.
def test_an_env_that_subclasses_rllibs_own_works():
    from ray.rllib.env.multi_agent_env import MultiAgentEnv  # Importing it starts nothing.

    class Relay(MultiAgentEnv):
        """The agents take turns, and their spaces come from RLlib's getters."""

        def __init__(self, config=None):
            super().__init__()
            self.agents = self.possible_agents = ["first", "second"]

        def get_observation_space(self, agent_id):
            return spaces.Discrete(3)

        def get_action_space(self, agent_id):
            return spaces.Discrete(2 if agent_id == "first" else 4)

        def reset(self, *, seed=None, options=None):
            return {"first": 0}, {}

        def step(self, actions):
            if "first" in actions:
                return {"second": 1}, {"first": 1.0}, {"__all__": False}, {}, {}
            return {"first": 2, "second": 2}, {"second": 2.0}, {"__all__": True}, {}, {}

    with small(Relay).build() as algo:
        returns = algo.train()["env_runners"]["agent_episode_returns_mean"]
    assert returns == {"first": 1.0, "second": 2.0}


@pytest.mark.parametrize(
    ("script", "label", "least"),
    [
        ("ppo_checkpoints.py", "evaluation", 60),
        ("dqn_older_names.py", "greedy", 8),
        ("two_policies.py", "student", 6),
    ],
)
def test_a_script_in_rllibs_style_runs(script, label, least, capsys):
    runpy.run_path(str(SCRIPTS / script))
    assert float(re.search(rf"{label}: (\S+)", capsys.readouterr().out)[1]) >= least


def test_the_pages_recipe_for_rllibs_image_model_leaves_no_dense_stack():
    def dense_shapes(**model):
        config = PPOConfig().environment(Pixels).env_runners(num_envs_per_env_runner=1)
        config.rl_module(
            model_config={"conv_filters": [[2, 3, 2]], "vf_share_layers": True} | model
        )
        with config.build() as algo:
            weights = algo.get_weights()["default_policy"].values()
        return sorted(sorted(array.shape) for array in weights if array.ndim == 2)

    assert dense_shapes(fcnet_hiddens=[5]) == [[1, 5], [2, 5], [5, 32]]
    assert dense_shapes(fcnet_hiddens=[]) == [[1, 32], [2, 32]]


class Pixels(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 255, (8, 8, 3), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros((8, 8, 3), np.uint8), {}
