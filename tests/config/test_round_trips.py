"""Configs and spaces come back from strict JSON as they went in."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rondo import Algorithm, AlgorithmConfig, CheckpointError
from rondo.config.serialisation import from_plain, to_plain
from tests.checkpoint.helpers import Dial, saved_run
from tests.support import ALGORITHMS

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, max_side=3)
WORDS = st.sampled_from(["a", "z", "", "1", "é", "a.b", "$tuple", "$code", "$items", "os:system"])


@st.composite
def boxes(draw):
    dtype = np.dtype(draw(st.sampled_from(["f2", "f4", "f8", "u1", "i4", "i8"])))
    finite = arrays.from_dtype(dtype, allow_nan=False, allow_infinity=False)
    shape = draw(SHAPES)
    bounds = np.sort(draw(arrays.arrays(dtype, (2, *shape), elements=finite)), axis=0)
    if dtype.kind == "f" and draw(st.booleans()):
        bounds.flat[0], bounds.flat[-1] = -np.inf, np.inf
    return spaces.Box(bounds[0, ...], bounds[1, ...], shape, dtype)


SIZES = arrays.arrays(int, arrays.array_shapes(max_dims=2, max_side=3), elements=st.integers(1, 9))
SPACES = st.recursive(
    boxes()
    | st.builds(spaces.Discrete, st.integers(1, 99), start=st.integers(-9, 9))
    | SIZES.map(lambda sizes: spaces.MultiDiscrete(sizes, np.int32, start=1 - sizes))
    | st.sampled_from([1, 4, (2,), (2, 3)]).map(spaces.MultiBinary),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(WORDS, parts, min_size=1).map(lambda d: spaces.Dict(list(d.items())))
    ),
    max_leaves=4,
)
KEYS = WORDS | st.integers() | st.tuples(st.integers(), WORDS)
VALUES = st.recursive(
    KEYS
    | st.none()
    | st.booleans()
    | st.floats()
    | st.dates()
    | st.sets(st.integers(0, 7))
    | st.just(Path("a/b"))
    | arrays.arrays(
        st.sampled_from(["?", "u1", "f4"]), arrays.array_shapes(min_dims=0, min_side=0)
    ),
    lambda parts: st.lists(parts) | st.lists(parts).map(tuple) | st.dictionaries(KEYS, parts),
    max_leaves=6,
)


def through_json(value):
    return from_plain(json.loads(json.dumps(to_plain(value), allow_nan=False)))


@pytest.mark.filterwarnings("ignore:overflow")
@given(SPACES)
def test_spaces(space):
    def boxes_in(space):
        parts = getattr(space, "spaces", None)
        if parts is None:
            return [(getattr(space, "low", None), getattr(space, "high", None), space.dtype)]
        return list(map(boxes_in, parts.values() if isinstance(parts, dict) else parts))

    back = through_json(space)
    assert (back, repr(back)) == (space, repr(space))
    np.testing.assert_equal(boxes_in(back), boxes_in(space))  # A Box's == is only approximate.


@settings(max_examples=80)
@given(
    st.sampled_from(ALGORITHMS),
    st.dictionaries(KEYS, VALUES, max_size=3),
    st.floats(0, 1) | st.just([[0, 1e-3], [10**12, 0.0]]),
    st.dictionaries(WORDS.filter(bool) | st.integers(), WORDS.filter(bool), min_size=1),
)
def test_configs(recipe, env_config, lr, mapping):
    own = {"policies": list(dict.fromkeys(mapping.values())), "policy_mapping": mapping}
    config = recipe.config(Dial, env_config=env_config, lr=lr, **own)
    back = AlgorithmConfig.from_dict(through_json(config.to_dict()))
    assert repr(back.to_dict()) == repr(config.to_dict())


def test_an_empty_array_keeps_its_shape():
    assert through_json(np.zeros((0, 3))).shape == (0, 3)


def test_an_env_config_survives_a_real_checkpoint(tmp_path):
    extra = {1: (2, [3.0, float("inf")]), "$code": "os:system", "space": spaces.Discrete(2)}
    with Algorithm.from_checkpoint(saved_run(tmp_path, env_config={"extra": extra})) as algo:
        assert algo.foreach_env(lambda env: env.extra) == [extra] * 2


@pytest.mark.parametrize("extra", [object(), spaces.Text(5), spaces.Tuple([spaces.Text(5)])])
def test_what_has_no_plain_form_is_asked_for_again(tmp_path, extra):
    path = saved_run(tmp_path, env_config={"extra": extra})
    with pytest.raises(CheckpointError, match=r"overrides=\{'env_config.extra'"):
        AlgorithmConfig.from_checkpoint(path)
    config = AlgorithmConfig.from_checkpoint(path, {"env_config.extra": extra})
    assert config.env_config == {"extra": extra}
