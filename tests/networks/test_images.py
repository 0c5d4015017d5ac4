"""The default encoders for images."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rondo import ConfigError
from rondo.connectors import FrameStacking
from rondo.networks import build_encoder, cpu_layers
from rondo.networks.tensors import seeded
from tests.connectors.helpers import image, policy_for, spy_on_loss
from tests.support import PPO
from tests.toy_envs import AnySpaces, box

LEAN = {"fcnet_hiddens": [4], "vf_share_layers": True}


def kernels_of(weights):
    return [array.shape for array in weights.values() if array.ndim == 4]


@pytest.mark.parametrize(
    ("space", "first_layer"),
    [
        (spaces.Box(0, 2, (13, 13, 5)), (16, 5, 3, 3)),
        (image(84, 84, 4), (32, 4, 8, 8)),
        (image(4, 84, 84), (32, 4, 8, 8)),
        (image(210, 160, 3), (32, 3, 8, 8)),
        (image(7, 40), (16, 1, 3, 3)),
        (image(2, 9, 9, 3), (16, 6, 3, 3)),
        (image(1, 1, 1), (16, 1, 3, 3)),
    ],
    ids=lambda value: str(getattr(value, "shape", "")),
)
def test_any_image_gets_a_cnn_over_its_channels(space, first_layer):
    policy = policy_for(space, model_config=LEAN)
    assert kernels_of(policy.get_weights())[0] == first_layer
    assert policy.act(space.sample()) in (0, 1)


@pytest.mark.parametrize("shape", [(6, 8, 3), (3, 8, 8)])
def test_stacking_a_small_image_does_not_change_which_axis_is_its_channels(shape):
    policy = policy_for(image(*shape), env_to_module=[FrameStacking(4)], model_config=LEAN)
    assert kernels_of(policy.get_weights())[0] == (16, 12, 3, 3)


def test_conv_filters_are_honoured_and_an_empty_list_flattens():
    filters = [[5, [3, 2], 2], [7, 3, 1, "valid"]]
    weights = policy_for(
        image(9, 9, 3), model_config=LEAN | {"conv_filters": filters}
    ).get_weights()
    assert kernels_of(weights) == [(5, 3, 3, 2), (7, 5, 3, 3)]
    assert (4, 7 * 3 * 3) in [array.shape for array in weights.values()]
    flat = policy_for(image(9, 9, 3), model_config={"conv_filters": []}, compute="kernels")
    assert not kernels_of(flat.get_weights())


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        (image(9, 9), {"model_config": {"conv_filters": [[4, 11, 1, "valid"]]}}, "shrink"),
        (image(9, 9), {"model_config": {"conv_filters": [[4, 3]]}}, "channels, kernel, stride"),
        (box(3), {"model_config": {"conv_filters": [[4, 3, 1]]}}, "has no image"),
        (image(9, 9), {"compute": "kernels"}, "compute='auto'"),
        (box(3), {"model_config": {"use_lstm": True, "use_gru": True}}, "not both"),
    ],
)
def test_networks_that_cannot_be_built_are_refused(space, settings, message):
    with pytest.raises(ConfigError, match=message):
        policy_for(space, **settings)


def test_a_dict_of_images_and_vectors_trains_every_part_from_bytes(recipe, build):
    space = spaces.Dict(eye=image(6, 6, 3), map=image(5, 5), n=spaces.Discrete(3), x=box(2))
    spy, batches = spy_on_loss(recipe)
    algo = build(lambda: AnySpaces(space), steps=8, learner_class=spy)
    before = algo.get_weights()["default_policy"]
    assert algo.train()["learners"]["default_policy"]["compute"] == "torch"
    obs = batches[0]["now"]["seen"][0][1] if "now" in batches[0] else batches[0]["obs"]
    assert {name: (leaf.dtype, leaf.shape[1:]) for name, leaf in obs.items()} == {
        "image_0": (torch.uint8, (6, 6, 3)),
        "image_1": (torch.uint8, (5, 5)),
        "vector": (torch.float32, (5,)),
    }
    after = algo.get_weights()["default_policy"]
    assert [name for name in before if np.array_equal(before[name], after[name])] == []


class Bars(gymnasium.Env):
    """One step: pays 1 for telling an upright bar, anywhere in the picture, from a flat one."""

    observation_space, action_space = image(8, 8, 1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.upright, self.picture = seed % 2, np.zeros((8, 8, 1), np.uint8)
        (self.picture.swapaxes(0, 1) if self.upright else self.picture)[seed // 2 % 8] = 255
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == self.upright), True, False, {}


def test_a_cnn_learns_a_pixel_task(start):
    algo = start(PPO, Bars, steps=128, eager=True, lr=3e-3)
    algo.fit(episode_return=0.95, iterations=20, progress=False)
    assert algo.evaluate(16, seed=0)["env_runners"]["episode_returns"] == [1] * 16


def plainly(encoder, planes, activation):
    """The encoder's function, in torch's usual layout and on the whole batch."""
    planes = planes.double().contiguous()
    for layer in encoder.parts["image_0"].layers:
        weights = layer.weight.double(), layer.bias.double()
        planes = activation(torch.conv2d(planes, *weights, layer.stride, layer.padding))
    features = planes.flatten(1)
    for layer in encoder.dense:
        features = torch.tanh(features @ layer.weight.double().T + layer.bias)
    return features


def derivatives(features, weights):
    """A loss's gradient, and that of a penalty on its gradient."""
    loss = features.square().mean()
    first = torch.autograd.grad(loss, weights, retain_graph=True)
    penalty = sum(g.square().sum() for g in torch.autograd.grad(loss, weights, create_graph=True))
    return *first, *torch.autograd.grad(penalty, weights)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(
    ("space", "to_planes"),
    [
        (image(12, 10, 3), lambda x: x.permute(0, 3, 1, 2) / 255),
        (image(3, 12, 10), lambda x: x / 255),
        (image(12, 10), lambda x: x[:, None] / 255),
        (image(2, 9, 9, 3), lambda x: x.permute(0, 1, 4, 2, 3).flatten(1, 2) / 255),
        (spaces.Box(0, 2, (7, 7, 5)), lambda x: x.permute(0, 3, 1, 2)),
    ],
)
def test_pieces_and_layouts_change_no_output_or_gradient(space, to_planes, activation, monkeypatch):
    monkeypatch.setattr(cpu_layers, "_PIECE_FLOATS", 5000)
    monkeypatch.setattr(cpu_layers, "_WIDE_WEIGHTS", 0)
    monkeypatch.setattr(cpu_layers, "_mkl_lags", torch.backends.mkldnn.is_available)
    with seeded(0):
        encoder = build_encoder(space, {"fcnet_hiddens": [8, 4], "conv_activation": activation})
    space.seed(0)
    images = torch.from_numpy(np.stack([space.sample() for _ in range(70)]))
    before, weights = images.clone(), list(encoder.parameters())
    found = encoder(images)
    expected = plainly(encoder, to_planes(images), getattr(torch, activation))
    assert torch.equal(images, before)
    np.testing.assert_allclose(found.detach(), expected.detach(), atol=1e-5)
    for one, other in zip(*(derivatives(out, weights) for out in (found, expected)), strict=True):
        np.testing.assert_allclose(one, other, atol=2e-3 * other.abs().max().item())


def test_a_hook_on_a_convolution_sees_its_whole_batch_unchanged(monkeypatch):
    monkeypatch.setattr(cpu_layers, "_PIECE_FLOATS", 100)
    encoder, seen = build_encoder(spaces.Box(-1, 1, (7, 7, 2)), {}), []
    encoder.parts["image_0"].layers[0].register_forward_hook(lambda *call: seen.append(call[2]))
    encoder(torch.randn(9, 7, 7, 2))
    assert [len(output) for output in seen] == [9]
    assert seen[0].min() < 0
