"""Every space of fixed size, as observation and as action."""

from itertools import cycle

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode

from rondo import ConfigError
from rondo.connectors import FlattenObservations
from rondo.envs.spaces import stack
from tests.envs.helpers import COMPUTES, batch_of, kept_by, pairs, play, played
from tests.support import ALGORITHMS, changed_policies, gathered, record_rows, train
from tests.toy_envs import AnySpaces, Counter, vector_of

NESTED = Dict(
    {
        "arm": Tuple([Discrete(3, start=-1), Box(10, 20, (2,)), Dict({"grip": MultiBinary(2)})]),
        "gear": MultiDiscrete([2, 3], start=[5, -2]),
        "wheel": Dict({"left": Box(-3, -2, (1,)), "right": Box(4, 5, (1,), np.float64)}),
    }
)
SPACES = {
    "discrete": Discrete(3),
    "discrete-from-5": Discrete(3, start=5),
    "discrete-from-minus-2": Discrete(3, start=-2),
    "discrete-of-one": Discrete(1, start=7),
    "box-10-to-20": Box(10, 20, (2,)),
    "box-float64": Box(0.1, 0.7, (2,), np.float64),
    "box-float16": Box(-2, 2, (2,), np.float16),
    "box-infinite": Box(np.float32([-np.inf, 3, -np.inf]), np.float32([np.inf, np.inf, -3])),
    "box-pinned": Box(np.float32([1, 0]), np.float32([1, 2])),
    "box-scalar": Box(-1, 1, ()),
    "box-matrix": Box(-1, 1, (2, 3)),
    "box-int": Box(-3, 4, (2,), np.int32),
    "box-uint8": Box(0, 255, (2, 2, 1), np.uint8),
    "box-bool": Box(0, 1, (3,), np.bool_),
    "multi-discrete": MultiDiscrete([2, 3], start=[-1, 4]),
    "multi-discrete-matrix": MultiDiscrete([[2, 3], [3, 2]], np.int8),
    "multi-binary": MultiBinary(3),
    "multi-binary-matrix": MultiBinary([2, 2]),
    "tuple": Tuple([Discrete(2, start=1), Discrete(3)]),
    "nested": NESTED,
}
each_space = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)


def assert_learner_sees(algo, space):
    """The rows hold what the envs observed, flattened as Gymnasium does it."""
    rows = record_rows(algo)
    algo.train()
    flat = [np.float32(spaces.flatten(space, obs)) for obs in gathered(algo, "acted_on")]
    assert len(flat) >= 24
    assert sorted(row.obs for row in rows["default_policy"]) == sorted(map(tuple, flat))


def assert_network_sees(make, space):
    """The batch, once flattened, holds what the envs observed, flattened as Gymnasium does it."""
    batch, flatten = batch_of(make), FlattenObservations()
    held = batch.env_spec.spaces["default_agent"][0]
    flatten.output_space(held)
    seen = [sight.obs for sight in play(batch)[0] if not sight.is_last]
    flat = [np.float32(spaces.flatten(space, obs)) for obs in kept_by(batch, "acted_on")]
    assert len(flat) >= 16
    assert sorted(map(tuple, flatten(stack(held, seen), None))) == sorted(map(tuple, flat))


@each_space
def test_observations_are_batched_and_flattened_unchanged(space):
    assert_network_sees(lambda: AnySpaces(observation_space=space), space)


@pytest.mark.parametrize(
    ("recipe", "name"),
    [(r, name) for name, r in zip(SPACES, cycle(ALGORITHMS)) if name != "nested"]
    + [(recipe, "nested") for recipe in ALGORITHMS],
    ids=lambda value: getattr(value, "name", value),
)
def test_observations_reach_the_learner_unchanged(build, name):
    assert_learner_sees(build(lambda: AnySpaces(observation_space=SPACES[name])), SPACES[name])


def is_needed(recipe, space, compute):
    """PPO and DQN have kernels for their losses, so they must meet each space with those."""
    return compute == "kernels" or not recipe.fused or space in (SPACES["discrete"], NESTED)


@pairs(is_needed, recipe=ALGORITHMS, space=SPACES, compute=COMPUTES)
def test_only_members_of_the_action_space_reach_the_env(build, recipe, space, compute):
    def make():
        return AnySpaces(action_space=space)

    if not recipe.accepts(space):
        with pytest.raises(ConfigError, match="action"):
            build(make, compute=compute)
        return
    algo = build(make, compute=compute, steps=48)
    before = algo.get_weights()
    result = algo.train()
    algo.evaluate(2)
    # DQN's kernel takes one choice.
    is_fused = recipe.fused and (recipe.name != "DQN" or isinstance(space, spaces.Discrete))
    assert result["learners"]["default_policy"]["compute"] == (compute if is_fused else "torch")
    if (space, recipe.name) != (SPACES["discrete-of-one"], "MAPPO"):  # Only its critic can learn.
        assert changed_policies(before, algo.get_weights()) == {"default_policy"}

    explored, greedy = gathered(algo, "actions"), gathered(algo, "actions", evaluation=True)
    assert (len(explored), len(greedy)) == (48, 6)
    flat = np.array([spaces.flatten(space, action) for action in explored + greedy], float)
    assert np.isfinite(flat).all()
    bounds = spaces.flatten_space(space)
    if space != SPACES["discrete-of-one"]:
        assert ((np.ptp(flat, axis=0) > 0) == (bounds.low < bounds.high)).all()


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", ["discrete-from-5", "box-float64", "multi-binary", "nested"])
def test_vector_envs_take_any_space(name, mode):
    space = SPACES[name]
    assert_network_sees(vector_of(lambda: AnySpaces(space, space), mode), space)


@pytest.mark.parametrize(
    ("recipe", "mode"), list(zip(ALGORITHMS, cycle(AutoresetMode))), ids=lambda value: value.name
)
def test_a_run_takes_nested_spaces_from_a_vector_env(build, recipe, mode):
    actions = NESTED if recipe.accepts(NESTED) else SPACES["discrete-from-5"]
    assert_learner_sees(build(vector_of(lambda: AnySpaces(NESTED, actions), mode)), NESTED)


def reverse_keys(value):
    if isinstance(value, dict):
        return {key: reverse_keys(value[key]) for key in reversed(value)}
    return tuple(map(reverse_keys, value)) if isinstance(value, tuple) else value


def test_dict_observations_are_matched_by_key():
    declared = Dict(list(reversed(NESTED.spaces.items())))
    assert_network_sees(lambda: AnySpaces(NESTED, present=reverse_keys), NESTED)
    assert_network_sees(lambda: AnySpaces(declared, present=reverse_keys), NESTED)


def reusing(dtype):
    array = np.zeros(2, dtype)

    def present(obs):
        array[:] = obs
        return array

    return present


FORMS = {
    "same-array": lambda: reusing(np.float32),
    "same-float64-array": lambda: reusing(np.float64),
    "strided-array": lambda: lambda obs: np.float32(obs).repeat(2)[::2],
    "list": lambda: list,
    "tuple": lambda: tuple,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_an_observation_changes_nothing(form):
    np.testing.assert_equal(played(lambda: Counter(FORMS[form]())), played(Counter))


def test_an_env_that_reuses_its_array_trains_the_same_weights(build):
    fresh, other = build(Counter), build(lambda: Counter(reusing(np.float32)))
    rows = record_rows(other)
    train(fresh, 2), train(other, 2)
    assert sorted(rows["default_policy"]) == sorted(gathered(fresh, "ledger"))
    assert not changed_policies(fresh.get_weights(), other.get_weights())


@pytest.mark.parametrize("name", ["discrete-from-5", "box-scalar", "multi-discrete", "box-bool"])
def test_observations_may_be_python_numbers(name):
    space = SPACES[name]
    assert_network_sees(lambda: AnySpaces(space, present=lambda obs: obs.tolist()), space)


@pytest.mark.parametrize("role", ["observation", "action"])
@pytest.mark.parametrize(
    "space",
    [spaces.Text(4), spaces.Sequence(Discrete(2)), Dict({"a": Tuple([spaces.Text(4)])})],
    ids=["text", "sequence", "nested-text"],
)
def test_spaces_of_no_fixed_size_are_refused(role, space):
    with pytest.raises(ConfigError, match=f"{role} space .* fixed size"):
        batch_of(lambda: AnySpaces(**{f"{role}_space": space}))
