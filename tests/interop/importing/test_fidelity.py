"""Imported policies do what RLlib was recorded doing."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

from rondo import DQNConfig, Policy, PolicySpec, PPOConfig
from rondo.connectors import MeanStdFilter
from rondo.errors import ConfigError
from rondo.interop.importing import import_rllib
from rondo.interop.importing.pickles import Stub
from rondo.interop.policy_module import PolicyGraph
from rondo.maths.trees import leaves
from rondo.policy.tensor_signature import TensorSignature
from tests.interop.importing.helpers import (
    AFTER,
    CONSTRUCTOR,
    FILTER,
    FIXTURES,
    WEIGHTS,
    arguments,
    copy_of,
    editing,
    recorded,
)

NAMES = sorted(path.name for path in FIXTURES.iterdir())


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    for name in NAMES:
        import_rllib(FIXTURES / name, folder / name)
    return folder


def assert_acts_as_recorded(act, entry):
    for obs, expected in zip(entry["observations"], entry["actions"], strict=True):
        for ours, theirs in zip(leaves(act(obs)), leaves(expected), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


def network_input(policy, entry):
    actor = policy.actor(entry["agent"])
    batches = [actor.as_batch(obs, 0.0, None) for obs in entry["observations"]]
    rows = [policy.preprocess(batch, actor.memory)["obs"] for batch in batches]
    return torch.tensor(np.concatenate(rows))


def as_episode(policy, obs):
    if not policy.network.state_size:
        return {"obs": obs}
    return {
        "obs": obs[None],
        "state_in": torch.zeros(1, policy.network.state_size),
        "seq_lens": torch.tensor([len(obs)]),
        "loss_mask": torch.ones(1, len(obs), dtype=torch.bool),
    }


@pytest.mark.parametrize("name", NAMES)
def test_actions_are_rllibs(imported, name):
    for entry in recorded(name):
        policy = Policy.from_checkpoint(imported / name, entry["policy"])
        assert_acts_as_recorded(policy.actor(entry["agent"]).act, entry)


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("toy")])
@torch.no_grad()
def test_values_and_distributions_are_rllibs(imported, name):
    for entry in recorded(name):
        policy = Policy.from_checkpoint(imported / name, entry["policy"])
        obs = network_input(policy, entry)
        if policy.config.algorithm == "DQN":
            values = policy.network(obs)
        else:
            distribution, values = policy.network(as_episode(policy, obs))
            theirs = np.array(entry["distributions"])
            if name == "toy-nested":  # RLlib's rows: aim, gear, keys, turn.
                theirs = theirs[:, [*range(4, 13), 0, 1, 13, 14, 2, 3, 15, 16]]
            np.testing.assert_allclose(distribution.parameters, theirs, atol=1e-4)
        np.testing.assert_allclose(values, entry["values"], atol=1e-4)


def test_impala_has_ppos_module(tmp_path):
    source = copy_of("toy-lstm", tmp_path)
    with editing(source / CONSTRUCTOR) as saved:
        saved["class"] = Stub("ray.rllib.algorithms.impala.impala", "IMPALA")
    policy = import_rllib(source, tmp_path / "out")["default_policy"]
    assert policy.config.algorithm == "IMPALA"
    assert_acts_as_recorded(policy.actor().act, *recorded("toy-lstm"))


def test_epsilon_goes_on_from_where_rllib_was(imported):
    finished = Policy.from_checkpoint(imported / "dqn-cartpole")
    assert finished.network.exploration == finished.config.settings.epsilon == 0.05
    assert finished.config.settings.dueling
    # 32 steps into a fall from 1 to 0.2 over 128.
    midway = Policy.from_checkpoint(imported / "toy-dqn-pair", "near")
    assert midway.network.exploration == pytest.approx(0.8)
    np.testing.assert_allclose(midway.config.settings.epsilon, [[0, 0.8], [96, 0.2]])


def test_a_policy_needs_its_agent_only_if_that_decides_its_filter(imported, tmp_path, caplog):
    for entry in recorded("toy-dqn-pair"):  # Mapped by `lambda agent: agent`.
        policy = Policy.from_checkpoint(imported / "toy-dqn-pair", entry["policy"])
        assert_acts_as_recorded(policy.act, entry)

    (red,) = [entry for entry in recorded("toy-teams") if entry["agent"] == "red"]
    with pytest.raises(ConfigError, match=r"\['blue', 'red'\].*actor\(agent_id"):
        Policy.from_checkpoint(imported / "toy-teams", "attack").act(red["observations"][0])
    told = import_rllib(FIXTURES / "toy-teams", tmp_path / "out", agents={"attack": ["red"]})
    assert type(told["attack"].env_to_module[0]) is MeanStdFilter
    assert_acts_as_recorded(told["attack"].act, red)
    assert "--agents defend=AGENT" in caplog.text and "attack" not in caplog.text


def test_clip_actions_clips_without_stretching(tmp_path):
    source = copy_of("toy-unclipped", tmp_path)
    with editing(source / AFTER) as saved:
        arguments(saved)["connectors"][-2][2]["clip_actions"] = True
    (entry,) = recorded("toy-unclipped")
    assert np.abs(entry["actions"]).max() > 0.1
    entry["actions"] = np.clip(entry["actions"], -0.1, 0.1)
    assert_acts_as_recorded(import_rllib(source, tmp_path / "out")["default_policy"].act, entry)


def test_earlier_releases_name_a_statistic_and_a_file_differently(tmp_path):
    source = copy_of("ppo-pendulum-meanstd", tmp_path)
    with editing(source / FILTER) as state:
        stats = state[None]["running_stats"][0]
        stats["std_array"] = stats.pop("sum_sq_diff_array")
    (source / WEIGHTS).rename((source / WEIGHTS).with_suffix(".pt"))
    policy = import_rllib(source, tmp_path / "out")["default_policy"]
    assert_acts_as_recorded(policy.act, *recorded("ppo-pendulum-meanstd"))


def test_pipelines_are_found_where_there_was_no_local_runner(tmp_path, caplog):
    source = copy_of("dqn-cartpole", tmp_path)
    for pipeline in source.glob("env_runner/*_connector"):
        pipeline.rename(source / pipeline.name)
    policy = import_rllib(source, tmp_path / "out")["default_policy"]
    assert_acts_as_recorded(policy.act, *recorded("dqn-cartpole"))
    assert "last value" in caplog.text and policy.network.exploration == 0.05


@pytest.mark.parametrize(
    ("config", "name"), [(PPOConfig, "ppo-cartpole"), (DQNConfig, "dqn-cartpole")]
)
def test_it_plays_well_in_a_run(imported, config, name):
    policies = {"veteran": PolicySpec(checkpoint=str(imported / name))}
    run = config().environment("CartPole-v1").multi_agent(policies=policies)
    with run.learners(compute="torch").debugging(seed=0).build() as algo:
        # A random policy lasts some 22 steps.
        assert algo.evaluate(2, seed=0)["env_runners"]["episode_return_mean"] > 60


class Scouts(ParallelEnv):
    """Its agents come in another order than the checkpoint's, and each sees a constant."""

    possible_agents = ["scout_1", "scout_0"]
    sights = {"scout_1": np.full(4, 6, np.float32), "scout_0": np.ones(4, np.float32)}

    def observation_space(self, agent):
        return Box(0, 9, (4,))

    def action_space(self, agent):
        return Discrete(5)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.sights, {agent: {} for agent in self.agents}

    def step(self, actions):
        self.agents = []
        ends, cuts = dict.fromkeys(actions, True), dict.fromkeys(actions, False)
        return self.sights, dict.fromkeys(actions, 0.0), ends, cuts, {a: {} for a in actions}


def test_each_agents_statistics_stay_its_own_in_further_training(imported):
    spec = PolicySpec(checkpoint=str(imported / "toy-teams"), policy_id="scouts")
    run = PPOConfig().environment(Scouts).multi_agent(policies={"scouts": spec})
    with run.training(train_batch_size=256, num_epochs=1).learners(compute="torch").build() as algo:
        algo.train()
        policy = algo.get_policy("scouts")
        for agent, own in zip(policy.agent_ids, policy.env_to_module[0].filters, strict=True):
            assert own.get_state()["count"] > 256
            np.testing.assert_allclose(own.get_state()["mean"], Scouts.sights[agent], atol=0.1)


def test_the_graph_for_onnx_holds_each_agents_statistics(imported):
    policy = Policy.from_checkpoint(imported / "toy-teams", "attack")
    graph = PolicyGraph(policy, TensorSignature(policy, takes_mask=False))
    assert list(graph.inputs) == ["obs", "agent"]
    (red,) = [entry for entry in recorded("toy-teams") if entry["agent"] == "red"]
    obs = torch.tensor(red["observations"])
    (actions,) = graph(obs, torch.full((len(obs),), policy.agent_ids.index("red")))
    np.testing.assert_allclose(actions.detach(), red["actions"], atol=1e-4)


def test_ray_is_never_asked_for(tmp_path, monkeypatch):
    asked = []
    for name in [name for name in sys.modules if name.partition(".")[0] == "ray"]:
        monkeypatch.delitem(sys.modules, name)
    watcher = SimpleNamespace(find_spec=lambda name, *_: asked.append(name))
    monkeypatch.setattr(sys, "meta_path", [watcher, *sys.meta_path])
    import_rllib(FIXTURES / "toy-teams", tmp_path / "out")
    assert Policy.from_checkpoint(tmp_path / "out", "scouts").agent_ids == ("scout_0", "scout_1")
    assert "ray" not in asked
