"""A user's module gets all that a built-in one gets."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal
from torch import nn

import rondo
from rondo import Algorithm, Policy
from rondo.networks import ActorCriticModule, DenseStack, QModule, build_encoder
from tests.algorithms.task import Task, best, demonstrate, score, tiny
from tests.networks.modules import (
    Critic,
    Ducky,
    Plain,
    Remembering,
    Torchy,
    Windowed,
    config_of,
    edited,
    moved,
    weights,
)
from tests.support import changed_policies, gathered, train
from tests.toy_envs import AnySpaces, ParallelGame, Riddles, TurnGame

REPLAY = {"training_intensity": 32, "train_batch_size": 32, "lr": 0.02}
TWO_POLICIES = {"policies": ["a", "b"], "policy_mapping": {"a": "a", "b": "b"}}


@pytest.mark.parametrize(
    ("algorithm", "module", "kind", "iterations", "settings"),
    [
        ("PPO", Ducky, None, 10, {"num_epochs": 4, "entropy_coeff": 0.01}),
        ("A2C", Plain, None, 14, {}),
        ("IMPALA", Torchy, None, 14, {}),
        ("DQN", Plain, None, 3, REPLAY),
        ("SAC", Plain, None, 3, {**REPLAY, "critic": Critic}),
        ("TD3", Plain, "box", 10, {**REPLAY, "critic": Critic, "actor_lr": 0.005}),
    ],
)
def test_it_learns(algorithm, module, kind, iterations, settings):
    settings = {"lr": 0.05, "gamma": 0, **settings}
    with config_of(algorithm, module, kind=kind, **settings).build() as algo:
        assert score(algo) < 0.6
        train(algo, iterations)
        assert score(algo) > 0.8


@pytest.mark.parametrize(
    ("algorithm", "module"),
    [("BC", edited(lambda out: {"distribution": out["distribution"]}, Ducky)), ("MARWIL", Torchy)],
)
def test_it_clones_a_dataset(algorithm, module, tmp_path):
    dataset = demonstrate(tmp_path / "data", lambda obs: best(obs))
    with config_of(algorithm, module, input_=dataset, lr=0.05).build() as algo:
        train(algo, 12)
        assert score(algo) == 1


def test_it_learns_under_a_central_critic_without_a_value():
    module = edited(lambda outputs: {"distribution": outputs["distribution"]}, Torchy)
    with config_of("MAPPO", module, Riddles, lr=0.05, num_epochs=4).build() as algo:
        train(algo, 10)
        assert algo.evaluate(9, seed=0)["env_runners"]["episode_return_mean"] == 2


@pytest.mark.parametrize(
    ("algorithm", "module", "env"),
    [("PPO", Windowed, TurnGame), ("MADDPG", Plain, ParallelGame), ("DQN", Plain, ParallelGame)],
)
def test_each_policy_has_its_own_instance(algorithm, module, env):
    with config_of(algorithm, module, env, **TWO_POLICIES).build() as algo:
        before = algo.get_weights()
        assert "head.weight" in moved(before["a"], before["b"])
        train(algo, 2)
        assert changed_policies(before, algo.get_weights()) == {"a", "b"}


@pytest.mark.parametrize(
    ("algorithm", "module"),
    [("PPO", Plain), ("PPO", Torchy), ("APPO", Windowed), ("DQN", Plain), ("SAC", Plain)],
)
def test_masks_hold_in_training_and_evaluation(algorithm, module):
    """Task refuses a forbidden action, and allows two of four."""
    with config_of(algorithm, module, kind="masked").build() as algo:
        report = train(algo, 2)["learners"]["default_policy"]
        algo.evaluate(3)
        assert report.get("entropy", 0) <= np.log(2) + 1e-6
        assert {action for _, _, action, _ in gathered(algo, "log")} == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("algorithm", "module", "kind", "settings"),
    [
        ("PPO", Ducky, None, {"entropy_coeff": 0.1, "num_epochs": 2}),
        ("PPO", Windowed, "box", {"num_epochs": 2}),
        ("A3C", Remembering, "masked", {}),
        ("DQN", Plain, None, {}),
        ("SAC", Plain, "box", {"critic": Critic}),
    ],
)
def test_it_resumes_exactly_and_acts_alone(algorithm, module, kind, settings, tmp_path):
    with config_of(algorithm, module, kind=kind, **settings).build() as algo:
        algo.train()
        path, live = algo.save(tmp_path), algo.get_policy()
        algo.evaluate(2)
        train(algo, 2)
    with Algorithm.from_checkpoint(path) as resumed:
        train(resumed, 2)
    assert_equal(weights(resumed), weights(algo))
    with torch.no_grad():
        loaded = Policy.from_checkpoint(path)
    observations = np.random.default_rng(0).uniform(-1, 1, (6, 3))
    for explore in False, True:
        actors = live.actor(seed=1), loaded.actor(seed=1)
        assert_equal(*([one.act(obs, explore=explore) for obs in observations] for one in actors))


def test_a_seed_repeats_and_leaves_torchs_generator_alone():
    def run(seed, global_seed):
        before = torch.manual_seed(global_seed).get_state()
        with config_of("PPO", Ducky, seed=seed, entropy_coeff=0.1).build() as algo:
            train(algo, 2)
            assert torch.equal(torch.get_rng_state(), before)
            return weights(algo), [action for _, _, action, _ in gathered(algo, "log")]

    first = run(0, 1)
    assert_equal(run(0, 2), first)
    assert run(1, 1)[1] != first[1]


def test_a_q_module_that_draws_its_own_noise_gets_new_noise_at_each_step():
    noisy = edited(lambda outputs: {"q_values": 100 * torch.randn_like(outputs["q_values"])})
    settings = {"epsilon": 0, "num_steps_sampled_before_learning_starts": 100}
    with config_of("DQN", noisy, num_envs_per_env_runner=1, **settings).build() as algo:
        algo.train()
        assert len({action for _, _, action, _ in gathered(algo, "log")}) == 4


def test_reconfigure_keeps_the_weights_and_refuses_another_module():
    with config_of("PPO", Windowed).build() as algo:
        algo.train()
        before = weights(algo)
        algo.reconfigure({"lr": 0, "num_envs_per_env_runner": 3})
        algo.train()
        assert_equal(weights(algo), before)
        with pytest.raises(rondo.ConfigError, match="module"):
            algo.reconfigure({"module": Plain})


@pytest.mark.parametrize(
    ("algorithm", "module", "kind"), [("PPO", ActorCriticModule, "box"), ("DQN", QModule, None)]
)
def test_a_built_in_network_is_a_module(algorithm, module, kind):
    normalising = {"normalize_observations": True, "normalize_rewards": True}
    runs = [
        tiny(algorithm, kind=kind, compute="torch"),
        tiny(algorithm, kind=kind, module=module, **normalising),
    ]
    with runs[0].build() as default, runs[1].build() as named:
        default.train(), named.train()
    assert isinstance(default.get_policy().network.module, rondo.Module)
    for name, expected in weights(default).items():
        assert_allclose(weights(named)[name], expected, atol=1e-5)


def test_a_subclass_of_a_built_in_module_acts_and_learns_by_its_own_forward():
    def only_the_last(outputs):
        return {**outputs, "logits": outputs["logits"] + torch.tensor([0, 0, 0, 50.0])}

    for model in {}, {"use_lstm": True}:
        module = edited(only_the_last, ActorCriticModule)
        with config_of("PPO", module, model_config=model).build() as algo:
            assert algo.train()["learners"]["default_policy"]["entropy"] < 1e-6
            assert {action for _, _, action, _ in gathered(algo, "log")} == {3}


def test_built_in_parts_serve_in_a_module():
    class Parts(rondo.Module):
        def __init__(self, observation_space, action_space, model_config):
            super().__init__()
            self.encoder = build_encoder(observation_space, model_config)
            self.head = DenseStack(self.encoder.output_size, [5], "relu").add(3, "linear", 0.01)

        def forward(self, obs, state):
            outputs = self.head(self.encoder(obs))
            return {"logits": outputs[:, :2], "value": outputs[:, 2]}

    space = spaces.Dict(
        view=spaces.Box(0, 255, (8, 8, 3), np.uint8), mode=spaces.Discrete(3, start=1)
    )
    model = {"fcnet_hiddens": [7]}
    with config_of("PPO", Parts, lambda: AnySpaces(space), model_config=model).build() as algo:
        before = weights(algo)
        algo.train()
        assert before["head.0.weight"].shape == (5, 7)
        assert moved(before, weights(algo)) == set(before)


@pytest.mark.parametrize(
    "read",
    [lambda c: c.pop("width"), lambda c: dict(c)["width"], lambda c: dict(c.items())["width"]],
)
def test_its_own_keys_may_be_read_in_any_way(read):
    class Wide(Plain):
        def __init__(self, observation_space, action_space, model_config):
            super().__init__(observation_space, action_space, model_config)
            self.extra = nn.Linear(1, read(model_config))

    with config_of("PPO", Wide, Task, model_config={"width": 5}).build() as algo:
        assert weights(algo)["extra.bias"].shape == (5,)
