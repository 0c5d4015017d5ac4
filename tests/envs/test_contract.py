"""An env that breaks its contract gets an EnvError naming the env, the agent and the step."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from gymnasium.vector import AutoresetMode

from rondo import EnvError
from tests.envs.helpers import played
from tests.support import DQN, MADDPG, MAPPO, PPO, changed_policies, gathered, record_rows
from tests.toy_envs import AnySpaces, Chain, DictGame, Life, ParallelGame, TurnGame, box, vector_of

OBS, REWARD, TERMINATED, INFO = 0, 1, 2, 4
LIVES = {"ann": Life(0, 6), "bob": Life(0, 6)}


def sabotaged(make, method, spoil, when=lambda env: env.t == 3):
    """A factory named `faulty`, of envs whose `method` has its result spoilt."""

    def faulty():
        env = make()
        sound = getattr(env, method)

        def spoilt(*arguments, **keywords):
            result = sound(*arguments, **keywords)
            return spoil(result) if when(env) else result

        setattr(env, method, spoilt)
        return env

    return faulty


def putting(part, value, agent=None):
    def spoil(result):
        result = list(result)
        result[part] = value if agent is None else {**result[part], agent: value}
        return tuple(result)

    return spoil


def old_api(result):
    return (*result[:3], result[4])


def crash(result):
    raise ZeroDivisionError("the physics blew up")


class Steady(Chain):
    def __init__(self):
        super().__init__([1.0] * 6)
        self.observation_space = box(3)

    def reset(self, **arguments):
        return np.zeros(3, np.float32), super().reset(**arguments)[1]

    def step(self, action):
        return np.zeros(3, np.float32), *super().step(action)[1:]


def assert_refused(make, agent, step, cause):
    with pytest.raises(EnvError, match=f"faulty.*{agent!r}.*step {step} .*{cause}") as caught:
        played(make)
    return caught.value


def assert_run_refuses(algo, agent, step, cause):
    before = algo.get_weights()
    with pytest.raises(EnvError, match=f"faulty.*{agent!r}.*step {step} .*{cause}") as caught:
        algo.train()
    assert not changed_policies(before, algo.get_weights())
    return caught.value


BAD_VALUES = {
    "nan-obs": (OBS, np.float32([0, np.nan, 0]), "observation.*NaN"),
    "infinite-obs": (OBS, [0.0, np.inf, 0.0], "observation.*infinity"),
    "long-obs": (OBS, np.zeros(4, np.float32), r"shape \(4,\).*\(3,\)"),
    "broadcastable-obs": (OBS, np.zeros(1, np.float32), r"shape \(1,\).*\(3,\)"),
    "batched-obs": (OBS, np.zeros((1, 3), np.float32), r"shape \(1, 3\).*\(3,\)"),
    "ragged-obs": (OBS, [0, [1, 2], 3], "ragged"),
    "no-obs": (OBS, None, "observation is a NoneType"),
    "nan-reward": (REWARD, float("nan"), "reward.*NaN"),
    "infinite-reward": (REWARD, np.float32("inf"), "reward.*infinity"),
    "no-reward": (REWARD, None, "reward is None"),
    "two-rewards": (REWARD, np.ones(2), "reward.*not a number"),
    "two-flags": (TERMINATED, np.array([False, False]), "terminat"),
    "bad-info": (INFO, "fine", "info.*not a dict"),
    "long-mask": (INFO, {"action_mask": np.ones(7)}, "action_mask has 7"),
}


@pytest.mark.parametrize("fault", BAD_VALUES)
@pytest.mark.parametrize("kind", ["single", "parallel", "dict", "aec"])
def test_a_bad_value_is_traced_to_its_agent(kind, fault):
    part, value, cause = BAD_VALUES[fault]
    if (kind, fault) == ("dict", "no-reward"):
        value, cause = "none", "reward is 'none'"  # RLlib's style allows None.
    if kind == "single":
        make = sabotaged(Steady, "step", putting(part, value))
    elif kind == "aec":
        make = sabotaged(lambda: TurnGame(LIVES), "last", putting(part, value))
    else:
        game = ParallelGame if kind == "parallel" else DictGame
        make = sabotaged(lambda: game(LIVES), "step", putting(part, value, "bob"))
    agent = "default_agent" if kind == "single" else "bob"
    assert "ann" not in str(assert_refused(make, agent, 3, cause)).split("'")


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("fault", ["nan-obs", "nan-reward"])
def test_a_bad_value_in_a_vector_env(mode, fault):
    part, value, cause = BAD_VALUES[fault]

    def faulty():
        return vector_of(sabotaged(Steady, "step", putting(part, value)), mode)()

    assert_refused(faulty, "default_agent", 3, cause)


KINDS = {
    "single": (Steady, "default_agent"),
    "vector": (vector_of(Steady, AutoresetMode.NEXT_STEP), "default_agent"),
    "parallel": (lambda: ParallelGame(LIVES), "bob"),
    "dict": (lambda: DictGame(LIVES), "bob"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("method", "spoil", "step", "cause"),
    [
        ("step", old_api, 1, "4 values.*five"),
        ("step", lambda result: None, 1, "five"),
        ("step", crash, 1, r"step\(\) raised ZeroDivisionError: the physics"),
        ("reset", lambda result: result[0], 0, r"\(observation, info\)"),
        ("reset", crash, 0, r"reset\(\) raised ZeroDivisionError: the physics"),
    ],
    ids=["four-values", "no-result", "step-raises", "reset-without-info", "reset-raises"],
)
def test_a_bad_call_is_reported(kind, method, spoil, step, cause):
    make, agent = KINDS[kind]
    error = assert_refused(
        sabotaged(make, method, spoil, when=lambda env: True), agent, step, cause
    )
    assert isinstance(error.__cause__, ZeroDivisionError) == (spoil is crash)


@pytest.mark.parametrize(
    ("space", "obs", "cause"),
    [
        (Discrete(3, start=1), 0, "holds 0.*outside"),
        (Discrete(3, start=1), 4, "holds 4.*outside"),
        (Discrete(3), 1.5, "holds 1.5"),
        (MultiBinary(2), [0, 2], "holds 2.*outside"),
        (Box(0, 255, (1,), np.uint8), [256], "holds 256"),
        (Dict(a=box(1), b=box(1)), {"a": [0]}, r"keys \['a'\].*\['a', 'b'\]"),
        (Dict(a=Tuple([box(1)])), {"a": ([0, 0],)}, r"\['a'\]\[0\] has shape \(2,\)"),
        (Dict(a=Tuple([box(1)])), {"a": ([np.nan],)}, "NaN"),
        (Tuple([box(1), box(1)]), ([0],), "tuple of 2"),
    ],
)
@pytest.mark.parametrize("step", [2, 3], ids=["midway", "at-truncation"])
def test_an_observation_outside_its_space(space, obs, cause, step):
    make = sabotaged(lambda: AnySpaces(space), "step", putting(OBS, obs), lambda e: e.t == step)
    assert_refused(make, "default_agent", step, cause)


@pytest.mark.parametrize(
    ("game", "spoil", "agent", "cause"),
    [
        (ParallelGame, putting(OBS, np.zeros(3), "bobb"), "bobb", "possible_agents.*'bob'"),
        (DictGame, putting(REWARD, 1.0, "bobb"), "bobb", "possible_agents.*'bob'"),
        (ParallelGame, putting(OBS, {"ann": np.zeros(3)}), "bob", "no observation"),
        (DictGame, putting(REWARD, 1.0), "bob", "rewards must be a dict"),
        (DictGame, putting(TERMINATED, False), "bob", "terminations must be a dict"),
    ],
)
def test_a_muddle_about_agents(game, spoil, agent, cause):
    assert_refused(sabotaged(lambda: game(LIVES), "step", spoil), agent, 3, cause)


@pytest.mark.parametrize("obs", [np.zeros(3, np.float32), [0, 0, 0]], ids=["array", "list"])
def test_an_info_of_none_counts_as_empty(obs):
    make = sabotaged(Steady, "step", lambda result: (obs, *result[1:INFO], None))
    assert played(make)[1] == [[6], [6]]


@pytest.mark.parametrize(
    ("recipe", "kind", "spoil", "cause"),
    [
        (PPO, "single", crash, "ZeroDivisionError"),
        (DQN, "vector", old_api, "4 values"),
        (MAPPO, "parallel", putting(OBS, [0, np.nan, 0], "bob"), "NaN"),
        (MADDPG, "dict", crash, "ZeroDivisionError"),
    ],
    ids=KINDS,
)
def test_a_run_passes_the_error_on_and_learns_nothing(build, kind, spoil, cause):
    make, agent = KINDS[kind]
    algo = build(sabotaged(make, "step", spoil, when=lambda env: True))
    error = assert_run_refuses(algo, agent, 1, cause)
    assert isinstance(error.__cause__, ZeroDivisionError) == (spoil is crash)


def test_training_can_go_on_after_a_passing_fault(build):
    """No row may join an episode from before the fault to one from after it."""
    faults = iter([True])
    spoil = putting(REWARD, np.nan, "bob")
    make = sabotaged(
        lambda: DictGame(LIVES), "step", spoil, lambda env: env.t == 3 and next(faults, False)
    )
    algo = build(make)
    rows = record_rows(algo)
    assert_run_refuses(algo, "bob", 3, "NaN")
    algo.foreach_env(lambda env: env.ledger.clear())
    assert algo.train()["num_env_steps_sampled_lifetime"] == 24
    assert sorted(rows["default_policy"]) == sorted(gathered(algo, "ledger"))
