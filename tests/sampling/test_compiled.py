"""Compiled envs in a run: every path gives the same rows, and combines with the rest."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, MultiBinary, MultiDiscrete

import rondo
from examples.envs.compiled_envs import CartPole, Inventory, Pendulum
from rondo import EnvError
from rondo.callbacks import Hooks
from rondo.connectors import ObservationLambda
from rondo.maths.trees import leaves
from rondo.sampling import policy_collector
from rondo.sampling.data_spec import DataSpec
from tests.compiled_envs import Board, Echo, Faulty, line_with
from tests.sampling.helpers import POLICY, group_for, policy_of
from tests.training.helpers import small, untimed

HOOKED = {"callbacks_on_episode_end": lambda: None}


def wrapped(make):
    return lambda: gymnasium.Wrapper(make())


def path_of(result):
    return result["env_runners"]["sampling_path"]


def tiny(algorithm, env, **settings):
    sizes = {"num_envs_per_env_runner": 3, "model_config": {"fcnet_hiddens": [8]}, "seed": 0}
    return rondo.AlgorithmConfig.from_dict({"algorithm": algorithm, "env": env} | sizes | settings)


CASES = {
    "cartpole": ("PPO", CartPole, DataSpec()),
    "pendulum": ("PPO", Pendulum, DataSpec()),
    "inventory": ("PPO", Inventory, DataSpec(next_obs=True)),
    "board": ("PPO", Board, DataSpec(next_obs=True)),
    "board-replay": ("DQN", Board, DataSpec(split=0, next_obs=True)),
    "squashed": ("SAC", Pendulum, DataSpec(split=1)),
    "deterministic": ("TD3", Pendulum, DataSpec(split=1)),
    "choices": ("PPO", lambda: Echo(MultiDiscrete([2, 3], start=[-1, 4])), DataSpec()),
    "bits": ("PPO", lambda: Echo(MultiBinary(2)), DataSpec()),
    "whole": ("PPO", lambda: Echo(Box(-3, 9, (2,), np.int16)), DataSpec()),
    "double": ("PPO", lambda: Echo(Box(0.1, 0.7, (2,), np.float64)), DataSpec()),
}


def contents(fragment):
    table, ended = fragment.tables[POLICY], fragment.episodes
    scores = np.array([[e.finished_at, e.length, e.by_policy[POLICY]] for e in ended])
    counts = np.array([*fragment.running, fragment.next_episode, fragment.env_steps])
    return table.columns, table.tail, table.next, scores, counts


@pytest.mark.parametrize("case", CASES)
def test_every_path_gives_the_same_fragments(case, monkeypatch):
    monkeypatch.setattr(policy_collector, "_MOST_NOISE", 200)  # So a fragment draws several times.
    algorithm, env, data_spec = CASES[case]
    config = tiny(algorithm, env)
    policy, by_path = policy_of(config), {}
    for path in "compiled", "batched", "python":
        own = tiny(algorithm, wrapped(env)) if path == "python" else config
        group = group_for(own, policy, data_spec)
        group._runner._collector._seeds.stride = 3  # As one of three runners.
        group.set_hooks(
            Hooks([], {"on_episode_end": (lambda: None) if path == "batched" else None})
        )
        fragments = [group.sample(length, [POLICY], 0)[0] for length in (1, 2, 210, 7)]
        assert {fragment.path for fragment in fragments} == {path} and fragments[2].episodes
        by_path[path] = list(map(contents, fragments))
    np.testing.assert_equal(by_path["batched"], by_path["python"])
    for pair in zip(*(leaves(tuple(by_path[p])) for p in ("compiled", "python")), strict=True):
        # NumPy's tanh and Numba's differ in the last bit.
        tolerance = 2e-3 if case == "squashed" else 0
        np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance, strict=True)


class Encoder(torch.nn.Module):
    def __init__(self, observation_space, model_config):
        super().__init__()
        self.output_size = 8
        self.turn, self.grid = torch.nn.Linear(1, 8), torch.nn.Linear(4, 8)

    def forward(self, obs):
        turn = self.turn(obs["turn"].float().unsqueeze(1))
        return torch.tanh(turn + self.grid(obs["grid"].flatten(1)))


def test_a_users_encoder_runs_in_whole_fragments_and_learns_the_same():
    weights = {}
    for path, settings in ("compiled", {}), ("batched", HOOKED):
        with small(Board, encoder=Encoder, **settings).build() as algo:
            assert [path_of(algo.train()) for _ in range(2)] == [path, path]
            weights[path] = algo.get_weights()
    np.testing.assert_equal(*weights.values())


class Stepped(CartPole):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 0.0, *rest


class Ruled(CartPole):
    def action_masks(self):
        return [self.state[2] > 0, self.state[2] <= 0]  # Which pushes the pole over.


@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ({}, "compiled"),
        ({"callbacks_on_train_result": lambda: None}, "compiled"),
        (HOOKED, "batched"),
        ({"compute": "torch"}, "batched"),
        ({"model_config": {"use_lstm": True, "lstm_cell_size": 4}}, "batched"),
        ({"env_to_module": [ObservationLambda(lambda obs: 2 * obs)]}, "batched"),
        ({"policies": ["a", "b"], "policy_mapping_fn": lambda _, e: "ab"[e.id_ % 2]}, "batched"),
        ({"env": wrapped(CartPole)}, "python"),
        ({"env": lambda: gymnasium.make_vec("CartPole-v1", 2)}, "vector"),
    ],
)
def test_the_result_names_the_path(settings, path):
    with small(**{"env": CartPole} | settings).build() as algo:
        assert path_of(algo.train()) == path


def test_python_methods_are_never_ignored():
    with small(Stepped, train_batch_size=200).build() as algo:
        runners = algo.train()["env_runners"]
        assert (runners["sampling_path"], runners["episode_return_max"]) == ("python", 0)
    with small(Ruled, train_batch_size=200).build() as algo:
        runners = algo.train()["env_runners"]
        assert runners["sampling_path"] == "batched" and runners["episode_return_max"] < 12


def test_the_wrappers_of_gymnasium_make_are_seen_through(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Swing-v0", Pendulum, max_episode_steps=7)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with small(spec.id).build() as algo:
        runners = algo.train()["env_runners"]
    assert (runners["sampling_path"], runners["episode_len_mean"]) == ("compiled", 7)


def test_hooks_see_live_episodes_after_fragments_without_any():
    ends = []

    def note(episode, env):
        ends.append((len(episode), episode.get_return(), env.state[0]))

    with small(lambda: Echo(MultiDiscrete([1, 1], start=[1, 1]))).build() as algo:
        algo.train()
        algo.reconfigure(algo.config.copy().callbacks(on_episode_end=note))
        assert path_of(algo.train()) == "batched"
    assert ends == [(3, 6.0, 3.0)] * 14


def test_changes_to_the_envs_keep_the_fast_path_and_agree_with_python():
    results = []
    for env in Board, lambda pay=1.0: gymnasium.Wrapper(Board(pay)):
        with small(env, metrics_num_episodes_for_smoothing=4).build() as algo:
            algo.train()
            algo.reconfigure(algo.config.copy().environment(env_config={"pay": 3.0}))
            results.append([algo.train()["env_runners"]])
            assert algo.foreach_env(lambda env: env.unwrapped.params[0]) == [3, 3]
            algo.foreach_env(lambda env: setattr(env.unwrapped, "params", [-1.0]))
            results[-1].append(algo.train()["env_runners"])
            results[-1].append(algo.evaluate(3, env_config={"pay": 2.0})["env_runners"])
    for ours, python, pay in zip(*results, (3, -1, 2), strict=True):
        assert ours.pop("sampling_path", "compiled") == "compiled"
        assert ours.items() <= python.items()
        assert ours["episode_return_mean"] == pay * ours["episode_len_mean"]


@pytest.mark.parametrize(
    ("algorithm", "runners"),
    [("PPO", 0), ("DQN", 0), pytest.param("PPO", 1, marks=pytest.mark.slow)],
)
def test_a_resume_is_exact(algorithm, runners, tmp_path, caplog):
    own = {"train_batch_size": 50, "num_env_runners": runners}
    if algorithm == "DQN":
        own |= {"min_sample_timesteps_per_iteration": 50}
        own |= {"num_steps_sampled_before_learning_starts": 0}
    with tiny(algorithm, "tests.compiled_envs:Board", **own).build() as algo:
        algo.train()
        algo.save(tmp_path)
        expected, weights = untimed(algo.train()), algo.get_weights()
        algo.restore(tmp_path)
        assert untimed(algo.train()) == expected and path_of(expected) == "compiled"
        np.testing.assert_equal(algo.get_weights(), weights)
    if not runners:
        with rondo.Algorithm.from_checkpoint(tmp_path, trusted=True) as algo:
            assert untimed(algo.train()) == expected
    assert "restart" not in caplog.text


def test_episodes_restart_if_the_params_have_changed_since_the_save(tmp_path, caplog):
    with small(Board).build() as algo:
        algo.foreach_env(lambda env: env.params.fill(2))
        algo.train()
        algo.save(tmp_path)
    with small(Board).build() as algo:
        algo.restore(tmp_path)
        assert "params" in caplog.text and path_of(algo.train()) == "compiled"


@pytest.mark.parametrize("settings", [{}, HOOKED], ids=["compiled", "batched"])
@pytest.mark.parametrize(
    ("fault", "limit", "message"),
    [
        ("index", None, r"step 3 of its episode: advance\(\) raised IndexError"),
        ("helper", None, r"advance\(\) raised IndexError"),
        ("start", None, r"step 0 of its episode: start\(\) raised IndexError"),
        ("reward", None, "step 3 of its episode: the reward is inf"),
        ("nan", None, "step 3 of its episode: the observation holds nan"),
        ("nan", 3, "step 3 of its episode: the observation holds nan"),
        ("choice", None, "holds 1000000000, which is outside its space"),
    ],
)
def test_a_fault_names_its_env_and_step(fault, limit, message, settings):
    config = small(Faulty, env_config={"fault": fault, "limit": limit}, **settings)
    with config.build() as algo, pytest.raises(EnvError, match=rf"\(env 0\).*{message}") as caught:
        algo.train()
    assert fault not in Faulty.RAISES or line_with(fault) in str(caught.value)


def test_a_fault_just_after_a_change_of_env_config_has_the_users_line():
    with small(Faulty, env_config={"fault": "index", "limit": 2}).build() as algo:
        algo.train()
        algo.reconfigure(algo.config.copy().environment(env_config={"fault": "index", "limit": 9}))
        with pytest.raises(EnvError, match="IndexError") as caught:
            algo.train()
    assert line_with("index") in str(caught.value)


def test_a_copy_of_a_running_env_can_look_ahead():
    def look_ahead(env):
        return copy.deepcopy(env).step(1)[0][0], env.state[0] + 0.02 * env.state[1]

    with small(CartPole).build() as algo:
        algo.train()
        np.testing.assert_allclose(*np.transpose(algo.foreach_env(look_ahead)), rtol=1e-6)
