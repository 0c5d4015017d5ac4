"""Each built-in connector against values worked out by hand."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal

from rondo import ConfigError
from rondo import connectors as c
from tests.connectors.helpers import Bench, floats, image, learn_from
from tests.toy_envs import box

MASKED = spaces.Dict(x=box(1), action_mask=spaces.Box(0, 1, (2,)))


def test_flattening_sorts_keys_and_makes_choices_one_hot():
    inner = spaces.Tuple([spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2)])
    space = spaces.Dict(z=spaces.Box(0, 9, (2, 1)), a=spaces.Discrete(3, start=-1), m=inner)
    bench = Bench(space, c.FlattenObservations())
    flat = bench(
        {"a": np.array([1]), "m": (np.array([[1, 0]]), np.int8([[1, 1]])), "z": floats([[7], [8]])}
    )
    assert flat.tolist() == [[0, 0, 1, 0, 1, 1, 0, 1, 1, 7, 8]]
    assert (flat.dtype, bench.space.shape) == (np.float32, (11,))


def test_flattening_can_leave_images_as_bytes():
    bench = Bench(spaces.Dict(eye=image(2, 2), n=spaces.Discrete(2)), c.FlattenObservations(True))
    out = bench({"eye": np.full((1, 2, 2), 200, np.uint8), "n": np.array([1])})
    assert_equal(out, {"image_0": [[[200, 200], [200, 200]]], "vector": [[0, 1]]})
    assert out["image_0"].dtype == np.uint8


def test_one_hot_keeps_the_structure():
    bench = Bench(spaces.Dict(n=spaces.Discrete(3, start=5), x=box(1)), c.OneHot())
    out = bench({"n": np.array([7, 5]), "x": floats([1], [2])})
    assert_equal(out, {"n": [[0, 0, 1], [1, 0, 0]], "x": [[1], [2]]})


def test_single_precision_casts_only_floats():
    space = spaces.Dict(eye=image(1), x=spaces.Box(0, 1, (1,), np.float64))
    out = Bench(space, c.SinglePrecision())({"eye": np.uint8([[3]]), "x": np.array([[0.5]])})
    assert (out["eye"].dtype, out["x"].dtype, out["x"].item()) == (np.uint8, np.float32, 0.5)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [-1, 0.5, 10]),
        ({"clip_by_value": None}, [-1, 0.5, 50]),
        ({"de_std_to_one": False}, [-2, 1, 10]),
        ({"de_mean_to_zero": False, "clip_by_value": 2.25}, [1, 2.25, 2.25]),
    ],
)
def test_mean_std_filter(arguments, expected):
    bench = Bench(box(1), c.MeanStdFilter(**arguments))
    bench(floats([2], [4], [6]), training=True)  # Mean 4, sample deviation 2.
    for _ in range(2):  # Outside training, the first call does not affect the second.
        assert_allclose(bench(floats([2], [5], [104]))[:, 0], expected, rtol=1e-5)


def test_clip_observations():
    bench = Bench(spaces.Dict(n=spaces.Discrete(9), x=box(3)), c.ClipObservations(-1, 2))
    out = bench({"n": np.array([8]), "x": floats([-5, 0.5, 5])})
    assert_equal(out, {"n": [8], "x": [[-1, 0.5, 2]]})
    assert bench.space["x"] == spaces.Box(-1, 2, (3,))


@pytest.mark.parametrize("connector", [c.MeanStdFilter(), c.FrameStacking(), c.ClipObservations(2)])
def test_a_mask_passes_untouched(connector):
    batch = {"action_mask": floats([1, 0], [1, 1]), "x": floats([1], [3])}
    assert Bench(MASKED, connector)(batch, training=True)["action_mask"].tolist() == [
        [1, 0],
        [1, 1],
    ]


def test_frame_stacking_is_oldest_first_and_clears_only_the_agent_that_starts():
    bench = Bench(box(1), c.FrameStacking(3))
    assert bench(floats([1], [5]), first=[True, True]).tolist() == [[0, 0, 1], [0, 0, 5]]
    assert bench(floats([2], [6])).tolist() == [[0, 1, 2], [0, 5, 6]]
    assert bench(floats([3], [7]), first=[False, True]).tolist() == [[1, 2, 3], [0, 0, 7]]
    assert bench(floats([4], [8])).tolist() == [[2, 3, 4], [0, 7, 8]]


@pytest.mark.parametrize(
    ("shape", "stacked", "axis"),
    [((8, 8), (8, 8, 2), 2), ((8, 8, 3), (8, 8, 6), 2), ((3, 8, 8), (6, 8, 8), 0)],
)
def test_images_stack_along_their_channels_as_bytes(shape, stacked, axis):
    bench = Bench(image(*shape), c.FrameStacking(2))
    bench(np.full((1, *shape), 1, np.uint8))
    (out,) = bench(np.full((1, *shape), 2, np.uint8))
    assert (bench.space, out.dtype) == (image(*stacked), np.uint8)
    assert [np.unique(half).tolist() for half in np.split(out, 2, axis)] == [[1], [2]]


def test_choices_stack_one_hot():
    bench = Bench(spaces.Discrete(2, start=3), c.FrameStacking(2))
    assert [bench(np.array([n])).tolist() for n in (4, 3)] == [[[0, 0, 0, 1]], [[0, 1, 1, 0]]]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [({}, [9, 0, 1, 2.5]), ({"actions": False}, [9, 2.5]), ({"rewards": False}, [9, 0, 1])],
)
def test_previous_action_and_reward(arguments, expected):
    bench = Bench(box(1), c.PrevActionsPrevRewards(**arguments))
    assert bench(floats([9]), previous_actions=[[0, 1]], rewards=[2.5]).tolist() == [expected]
    assert bench.space.shape == (len(expected),)


def test_agent_id_follows_a_vector_and_stands_beside_an_image():
    out = Bench(box(1), c.AgentIdOneHot(), agents="abc")(floats([8], [9]), agents=[2, 0])
    assert out.tolist() == [[8, 0, 0, 1], [9, 1, 0, 0]]
    out = Bench(image(1, 1), c.AgentIdOneHot(), agents="ab")(np.uint8([[[7]]]), agents=[1])
    assert_equal(out, {"obs": [[[7]]], "agent": [[0, 1]]})


@pytest.mark.parametrize("channels_first", [False, True])
def test_grey_weighs_colours_as_bt601(channels_first):
    picture = np.zeros((4, 4, 3), np.uint8)
    picture[0, :3] = 200 * np.eye(3)
    picture = picture.transpose(2, 0, 1) if channels_first else picture
    out = Bench(image(*picture.shape), c.ImagePreprocessing(size=None))(picture[None])
    assert (out.shape, out.dtype) == ((1, 4, 4, 1), np.uint8)
    assert out[0, 0, :, 0].tolist() == [60, 117, 23, 0]


def test_resizing_averages_areas_and_scaling_gives_floats():
    picture = np.uint8([[[0, 30, 60], [60, 90, 120]]])
    assert Bench(image(2, 3), c.ImagePreprocessing(size=(1, 2)))(picture).tolist() == [
        [[[40], [80]]]
    ]
    scaled = Bench(image(2, 3), c.ImagePreprocessing(size=1, scale=True))
    assert_allclose(scaled(picture), [[[[60 / 255]]]], rtol=1e-6)
    assert scaled.space == spaces.Box(0, 1, (1, 1, 1))


@pytest.mark.parametrize("grey", [True, False])
@pytest.mark.parametrize("channels_first", [True, False])
@pytest.mark.parametrize("size", [(6, 8), (7, 9), (15, 20), (30, 50)])
def test_any_size_averages_the_pixels_that_it_covers(size, channels_first, grey):
    pictures = np.random.default_rng(0).integers(256, size=(70, 15, 50, 3), dtype=np.uint8)
    # Each old pixel becomes so many small ones that each new pixel covers a whole number of them.
    rows = pictures.repeat(size[0], 1).reshape(70, size[0], 15, 50, 3).mean(2)
    means = rows.repeat(size[1], 2).reshape(70, *size, 50, 3).mean(3)
    expected = means @ ([[0.299], [0.587], [0.114]] if grey else np.eye(3))
    given = pictures.transpose(0, 3, 1, 2) if channels_first else pictures
    bench = Bench(image(*given.shape[1:]), c.ImagePreprocessing(grey, size))
    assert_allclose(bench(given), expected, atol=0.501)
    assert np.array_equal(bench(given[1:]), bench(given)[1:])


@pytest.mark.parametrize(("channels", "frames"), [(1, 4), (3, 2), (3, 5)])
def test_images_are_stacked_along_their_channels_oldest_first(channels, frames):
    film = np.random.default_rng(0).integers(256, size=(7, 2, 20, 18, channels), dtype=np.uint8)
    padded = np.concatenate([np.zeros_like(film[: frames - 1]), film])
    bench = Bench(image(20, 18, channels), c.FrameStacking(frames))
    for step, pictures in enumerate(film):
        assert np.array_equal(bench(pictures), np.concatenate(padded[step : step + frames], -1))


def test_a_small_matrix_beside_an_image_is_not_resized():
    space = spaces.Dict(eye=image(8, 8, 3), joints=spaces.Box(-1, 1, (4, 2)))
    out = Bench(space, c.ImagePreprocessing(size=6)).space
    assert (out["eye"].shape, out["joints"].shape) == ((6, 6, 1), (4, 2))


@pytest.mark.parametrize(
    ("connector", "expected"),
    [(c.UnsquashActions(), [10, 15, 17.5, 20, 20]), (c.ClipActions(), [10, 10, 10, 12, 20])],
)
def test_actions_are_fitted_to_their_box(connector, expected):
    bench = Bench(box(5), connector, actions=spaces.Box(10, 20, (5,)))
    assert bench(floats([-3, 0, 0.5, 12, 30])).tolist() == [expected]


def test_lambdas_apply_their_function_and_declare_their_space():
    for kind in c.ObservationLambda, c.ActionLambda:
        bench = Bench(box(2), kind(lambda x: x.sum(1, keepdims=True), space=box(1)))
        assert (bench(floats([1, 2], [3, 4])).tolist(), bench.space) == ([[3], [7]], box(1))


def test_clip_rewards():
    rows = {"rewards": [-3, 0, 0.5, 3]}
    assert learn_from(c.ClipRewards(-1, 2), rows)["rewards"].tolist() == [-1, 0, 0.5, 2]
    assert learn_from(c.ClipRewards(sign=True), rows)["rewards"].tolist() == [-1, 0, 1, 1]


def test_scale_rewards_follows_each_agents_return_across_batches():
    scale = c.ScaleRewards(clip=2)
    rows = {"rewards": [2.0, 4, 2, 1], "slots": [0, 1, 0, 1], "first": [True, True, False, True]}
    returns = [2, 4, 3, 1]
    expected = np.minimum(rows["rewards"] / np.std(returns, ddof=1), 2)
    assert_allclose(learn_from(scale, rows, gamma=0.5)["rewards"], expected)
    restored = c.ScaleRewards(clip=2)
    restored.set_state(scale.get_state())
    rows = {"rewards": [1.0, 1], "slots": [1, 0], "first": [False, False]}
    out = learn_from(restored, rows, gamma=0.5)["rewards"]
    assert_allclose(out, 1 / np.std([*returns, 1.5, 2.5], ddof=1))


def test_gae_bootstraps_from_the_tail_and_not_after_a_termination():
    def run(**arguments):
        rows = {"obs": [1.0, 2, 3], "rewards": [1.0, 3, 1], "loss_mask": [True, True, True]}
        gae, tail = c.GeneralAdvantageEstimation(**arguments), {"obs": np.array([10.0])}
        return learn_from(gae, rows, [1, -1, 3], tail, lambda b: b["obs"], gamma=0.5, lambda_=0.5)

    out = run(standardize=False)  # The TD errors are 1, 1 and 3.
    assert_equal([out["advantages"], out["value_targets"]], [[1.25, 1, 3], [2.25, 3, 6]])
    assert run(standardize=False, lambda_=0)["advantages"].tolist() == [1, 1, 3]
    assert_allclose(run()["advantages"], (floats(1.25, 1, 3) - 1.75) / np.std([1.25, 1, 3]), 1e-6)


def test_cut_sequences_pads_with_zeros_and_keeps_first_states():
    rows = {"obs": [1, 2, 3, 4], "state_in": [[10], [20], [30], [40]], "loss_mask": [True] * 4}
    out = learn_from(c.CutSequences(2), rows, [2, -1, 3, 4])
    assert out["obs"].tolist() == [[1, 3], [4, 0], [2, 0]]
    assert out["loss_mask"].tolist() == [[True, True], [True, False], [True, False]]
    assert (out["state_in"].tolist(), out["seq_lens"].tolist()) == ([[10], [40], [20]], [2, 1, 1])


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (c.FrameStacking, {"num_frames": 0}),
        (c.MeanStdFilter, {"clip_by_value": 0}),
        (c.ClipObservations, {"low": 1, "high": 0}),
        (c.ClipRewards, {"low": 1, "high": 0}),
        (c.ImagePreprocessing, {"size": 0}),
        (c.GeneralAdvantageEstimation, {"gamma": 1.5}),
        (c.CutSequences, {"max_seq_len": 0}),
    ],
)
def test_bad_arguments_are_refused_by_name(kind, arguments):
    with pytest.raises(ConfigError, match=list(arguments)[-1]):
        kind(**arguments)


def test_get_config_gives_the_arguments():
    assert c.ClipRewards(-2, sign=True).get_config() == {"low": -2, "sign": True}
