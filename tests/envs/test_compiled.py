"""`CompiledEnv` as a Gymnasium env: its examples, its generator, its errors and its cache."""

import copy
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import gymnasium
import numba
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple
from gymnasium.utils.env_checker import check_env

import rondo
from benchmarks.envs import inventory
from examples.envs.compiled_envs import DEMAND, CartPole, Inventory, Pendulum
from rondo import CompiledEnv, ConfigError, EnvError
from rondo.envs.compiled.rng import Rng
from tests.compiled_envs import Board, Faulty, line_with


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("cls", [CartPole, Pendulum, Inventory, Board])
def test_it_passes_gymnasiums_checks(cls):
    check_env(cls(), skip_render_check=True)


@pytest.mark.parametrize(
    ("cls", "twin"),
    [
        (CartPole, lambda: gymnasium.make("CartPole-v1")),
        (Pendulum, lambda: gymnasium.make("Pendulum-v1")),
        (Inventory, inventory.Inventory),
    ],
)
def test_an_example_follows_its_python_twin(cls, twin):
    env, twin = cls(), twin()
    assert (env.observation_space, env.action_space) == (twin.observation_space, twin.action_space)
    twin.action_space.seed(0)
    for seed in range(4):
        obs, expected = env.reset(seed=seed)[0], twin.reset(seed=seed)[0]
        if cls is Inventory:
            assert obs.tolist() == expected.tolist()
        else:
            twin.unwrapped.state = env.state.copy()
        flags = [False]
        while not any(flags):
            # The last CartPole is balanced, so that it reaches its time limit.
            is_kept_up = cls is CartPole and seed == 3
            action = int(obs @ [0.1, 0.3, 3, 1] > 0) if is_kept_up else twin.action_space.sample()
            obs, reward, *flags, _ = env.step(action)
            if cls is Inventory:
                twin._demand[twin._day] = env.state[DEMAND : DEMAND + 3]
            expected, expected_reward, *expected_flags, _ = twin.step(action)
            np.testing.assert_allclose(obs, expected, rtol=1e-5, atol=1e-5)
            assert (reward, flags) == (pytest.approx(expected_reward, 1e-5), expected_flags)
            if cls is not Inventory:  # Or rounding errors would grow.
                twin.unwrapped.state = env.state.copy()
    assert flags == [cls is Inventory, cls is not Inventory]


def test_the_inventorys_demand_has_its_twins_distribution():
    env, twin, ours, theirs = Inventory(), inventory.Inventory(), [], []
    for seed in range(60):
        env.reset(seed=seed), twin.reset(seed=seed)
        theirs += list(twin._demand)
        for _ in range(inventory.DAYS):
            env.step(np.zeros(3))
            ours.append(env.state[DEMAND : DEMAND + 3].copy())
    for statistic in np.mean, np.std:
        np.testing.assert_allclose(statistic(ours, 0), statistic(theirs, 0), rtol=0.06)


def twice(x):
    return 2 * x


class Dice(CompiledEnv):
    observation_space, action_space = Box(-99, 99, (7,), np.float64), Discrete(1)
    state_size, SIDES = 0, 6

    @staticmethod
    def start(state, params, rng, obs):
        obs[:4] = rng.random(), rng.uniform(2, 4), rng.normal(), rng.normal(5, twice(1.5))
        obs[4:] = [rng.integers(Dice.SIDES), rng.integers(-2, 2), rng.integers(1)]

    @staticmethod
    def advance(state, params, action, rng, obs):
        Dice.start(state, params, rng, obs)
        return 0, False


def test_the_generator_has_the_right_distributions_and_a_python_twin():
    env, twin, expected = Dice(), Rng(np.array([1234567])), np.zeros(7)
    draws = np.array([env.reset(seed=1234567)[0]] + [env.step(0)[0] for _ in range(5000)])
    assert draws[0, 0] == (6457827717110365317 >> 11) / 2**53  # SplitMix64's first for this seed.
    for row in draws[:5]:
        Dice.start(None, None, twin, expected)
        np.testing.assert_allclose(row, expected)
    np.testing.assert_allclose(draws.mean(0), [0.5, 3, 0, 5, 2.5, -0.5, 0], atol=0.1)
    np.testing.assert_allclose(draws.std(0), [0.289, 0.577, 1, 3, 1.708, 1.118, 0], rtol=0.04)
    assert [sorted(set(column)) for column in draws.T[4:6]] == [[*range(6)], [-2, -1, 0, 1]]


def test_a_changed_constant_or_helper_is_compiled_anew(monkeypatch):
    before = Dice().reset(seed=4)[0]
    monkeypatch.setattr(Dice, "SIDES", 1)
    assert before[4] and Dice().reset(seed=4)[0][4] == 0
    monkeypatch.setitem(globals(), "twice", lambda x: 0 * x)
    assert before[3] != 5 and Dice().reset(seed=4)[0][3] == 5


@pytest.mark.long
def test_a_changed_default_of_a_helper_is_compiled_anew(monkeypatch):
    for factor in 0.0, 2.0:
        table = np.zeros(2000)  # So long that its text leaves out the middle.
        table[1000] = factor
        monkeypatch.setitem(globals(), "twice", lambda x, table=table: table[1000] * x)
        assert (Dice().reset(seed=4)[0][3] == 5) == (factor == 0)


@pytest.mark.slow
def test_a_scripts_env_is_cached_between_processes_until_a_global_changes(tmp_path):
    script = """
import sys, gymnasium, rondo
PAY = float(sys.argv[1])
class Env(rondo.CompiledEnv):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    state_size = 0
    start = staticmethod(lambda state, params, rng, obs: None)
    advance = staticmethod(lambda state, params, action, rng, obs: (PAY, False))
env = Env()
print(env.reset()[0], env.step(0)[1], env._code.cache_hits)
"""
    source = str(Path(rondo.__file__).parent.parent)
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": source}
    for pay, printed in ("1", "0 1.0 0"), ("1", "0 1.0 1"), ("2", "0 2.0 0"):
        command = [sys.executable, "-c", script, pay]
        assert subprocess.check_output(command, env=variables, text=True).strip() == printed


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_goes_on_alone(clone):
    env = Pendulum(g=3.0)
    env.reset(seed=0)
    other = clone(env)
    expected = env.step([1.0])[0]
    env.params[0] = 50
    assert other.step([1.0])[0].tolist() == expected.tolist()


def test_its_attributes_are_live():
    env = Pendulum()
    env.reset(seed=0)
    env.state, env.params, env.max_episode_steps = [np.pi / 2, 0], [2.0, 0.0], 1
    obs, _, _, truncated, _ = env.step([0.0])
    assert truncated and obs[2] == pytest.approx(0.05 * 1.5 * 2)
    with pytest.raises(ConfigError, match="state_size cannot change"):
        env.state_size = 3


def test_params_are_copied_unless_they_are_read_only():
    prices = np.arange(3.0)
    assert not np.shares_memory(CompiledEnv(prices).params, prices)
    prices.flags.writeable = False
    assert CompiledEnv(prices).params is prices


class Sums(CompiledEnv):
    """It adds as many numbers to each row of its state as `params` says, in one of two ways."""

    observation_space, action_space, state_size = Discrete(1), Discrete(2), 6
    params = (3,)
    start = staticmethod(lambda state, params, rng, obs: None)

    @staticmethod
    def advance(state, params, action, rng, obs):
        state = state.reshape(2, 3)
        if action:
            state += np.ones(int(params[0]))
        else:
            np.add(state, np.ones(int(params[0])), state)
        return 0.0, False


@pytest.mark.parametrize("action", [0, 1])
def test_operations_in_place_check_their_shapes(action):
    env = Sums()
    env.reset(), env.step(action)
    env.params = [1]
    env.step(action)
    assert env.state.tolist() == [2] * 6
    for env.params in [2], [4]:
        with pytest.raises(ValueError, match="could not be broadcast"):
            env.step(action)


def apply(function, x):
    return function(x)


def test_a_function_that_is_passed_on_checks_its_indices():
    env = changed(advance=staticmethod(lambda s, p, a, r, o: (apply(lambda x: x[1], s), False)))
    with pytest.raises(IndexError):
        env.reset(), env.step(5)


def test_missing_params_are_explained():
    env = Sums([])
    with pytest.raises(IndexError, match=r"`params` is empty: call `super\(\).__init__"):
        env.reset(), env.step(0)


def test_a_copy_made_by_a_subclass_reads_its_own_params():
    env = changed(__setstate__=lambda self, state: vars(self).update(state))
    env.state = [0]
    other = copy.deepcopy(env)
    env.params[0] = 7
    other.reset(seed=0)
    assert other.step(5)[1] == 1


def test_bad_calls_are_refused():
    env = CartPole()
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    with pytest.raises(EnvError, match="takes no options"):
        env.reset(options={"low": 0})
    env.reset()
    for action, message in (2, "outside its space"), ([0, 1], "shape"), (0.5, "holds 0.5"):
        with pytest.raises(EnvError, match=message):
            env.step(action)


@pytest.mark.parametrize("fault", Faulty.RAISES)
def test_a_fault_is_raised_from_the_users_line(fault):
    env = Faulty(fault)
    with pytest.raises(Faulty.RAISES[fault]) as caught:
        env.reset(seed=0)
        for _ in range(3):
            env.step(0)
    assert f"{caught.traceback[-1].path}:{caught.traceback[-1].lineno + 1}" == line_with(fault)


TABLE, rand = {"a": 1.0}, np.random.rand


@numba.njit
def unsound(x):
    return x.nothing  # helper


UNCOMPILABLE = {
    "Unknown attribute 'choice' of type rng": lambda s, p, a, rng, o: (rng.choice(2), False),
    "Unknown attribute 'nothing'": lambda s, p, a, rng, o: (unsound(a), False),
    "missing": lambda s, p, a, rng, o: (missing, False),  # noqa: F821
    "Numba has no .*add": lambda s, p, a, rng, o: (a + "1", False),
    "TABLE.*a dict.*`params`": lambda s, p, a, rng, o: (TABLE["a"], False),
    "np.random.rand.*`rng`": lambda s, p, a, rng, o: (np.random.rand(), False),
    "random.random.*`rng`": lambda s, p, a, rng, o: (random.random(), False),
    "uses rand .*`rng`": lambda s, p, a, rng, o: (rand(), False),
    "flat.*cannot check": lambda s, p, a, rng, o: (s.flat[9], False),
    "no entry 'maks'": lambda s, p, a, rng, o: (o["maks"][0], False),
}


def changed(**attributes):
    return type("Changed", (Board,), attributes)()


@pytest.mark.parametrize("message", UNCOMPILABLE)
def test_code_that_cannot_be_compiled_gets_a_short_error_with_its_line(message):
    advance = UNCOMPILABLE[message]
    with pytest.raises(EnvError, match=f"Changed cannot be compiled: .*{message}") as caught:
        changed(advance=staticmethod(advance)).reset()
    line = (unsound.py_func if "nothing" in message else advance).__code__.co_firstlineno
    assert f"(at {__file__}:{line + 2 * ('nothing' in message)})" in str(caught.value)
    assert len(str(caught.value).replace(__file__, "")) < 260


def replace_state(state, params, action, rng, obs):
    state = state + 1
    return 0.0, False


def clip_state(state, params, action, rng, obs):
    state = np.clip(state + 1, 0, 1)
    return state[0], False


def list_state(state, params, action, rng, obs):
    state = np.array([state[i] + 1 for i in range(1)])
    return 0.0, False


def look(state, obs):
    obs = state * 2  # noqa: F841


def write_params(state, params, action, rng, obs):
    params[0] = 1
    return 0.0, False


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"advance": staticmethod(write_params)}, "`params`.* read-only .*test_compiled.py:"),
        ({"advance": staticmethod(replace_state)}, r"makes a new `state` .*`state\[:\] = "),
        ({"advance": staticmethod(clip_state)}, "makes a new `state`"),
        ({"advance": staticmethod(list_state)}, "makes a new `state`"),
        ({"start": staticmethod(lambda s, p, r, o: look(s, o))}, r"look\(\) makes a new `obs`"),
        ({"advance": staticmethod(lambda s, p, a, r, o: (s[0] > 1, -1.0))}, "a number and a bool"),
        ({"max_episode_steps": property(lambda self: 5)}, "cannot be a property"),
        ({"advance": staticmethod(lambda s, p, a, r, o: (r.normal(size=2), False))}, "one number"),
        (
            {"advance": staticmethod(lambda s, p, a, r, o: (1, o["grid"] > 0))},
            "a number and a bool",
        ),
        ({"advance": staticmethod(lambda s, p, a, r, o: 1.0)}, "must return two values"),
        ({"advance": staticmethod(lambda s, p, a, r, o: (s, False))}, "must return two values"),
        ({"advance": lambda self, s, p, a, r, o: (1.0, False)}, "@staticmethod `def advance"),
        ({"start": staticmethod(CompiledEnv.start)}, r"def start\(state, params, rng, obs\)"),
        ({"start": staticmethod(lambda s, p, r, o: s)}, "write the observation into `obs`"),
        ({"state_size": 1.5}, "state_size must be a whole number"),
        ({"max_episode_steps": 0}, "max_episode_steps must be a whole number, at least 1"),
        ({"action_space": Tuple([Discrete(2)])}, "A compiled env takes Discrete"),
        ({"observation_space": Dict(note=Text(3))}, "holds Text"),
        ({"__init__": lambda self: CompiledEnv.__init__(self, [[1]])}, "flat list of numbers"),
        ({"__init__": lambda self: CompiledEnv.__init__(self, [None])}, "flat list of numbers"),
    ],
)
def test_a_wrong_definition_is_explained(attributes, message):
    with pytest.raises((rondo.RondoError, TypeError), match=message):
        env = changed(**attributes)
        env.reset(), env.step(5)
