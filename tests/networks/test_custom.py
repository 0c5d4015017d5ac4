"""Users' own encoders and losses."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_equal
from torch import nn

from rondo import ConfigError, algorithms
from tests.connectors.helpers import policy_for
from tests.support import DQN, PPO, train
from tests.toy_envs import AnySpaces, Counter

WORDS = spaces.Dict(word=spaces.Discrete(4), x=spaces.Box(-1, 1, (2,), np.float64))


class Embedder(nn.Module):
    def __init__(self, observation_space, model_config):
        super().__init__()
        self.words = nn.Embedding(observation_space["word"].n, model_config.get("width", 3))
        self.output_size = self.words.embedding_dim + 2

    def forward(self, obs):
        return torch.cat([self.words(obs["word"]), obs["x"]], 1)


def encoder_of(make_layers, output_size=4):
    class Layers(nn.Sequential):
        def __init__(self, observation_space, model_config):
            super().__init__(*make_layers())
            self.output_size = output_size

    return Layers


def weights(algo):
    return algo.get_weights()["default_policy"]


def test_an_encoder_gets_the_structured_observation_and_its_own_keys_and_is_trained(build):
    algo = build(lambda: AnySpaces(WORDS), encoder=Embedder, model_config={"width": 5})
    before = weights(algo)["encoder.words.weight"]
    assert algo.train()["learners"]["default_policy"]["compute"] == "torch"
    assert before.shape == (4, 5) and (weights(algo)["encoder.words.weight"] != before).any()


def test_an_lstm_follows_a_custom_encoder(start):
    algo = start(PPO, lambda: AnySpaces(WORDS), encoder=Embedder, model_config={"use_lstm": True})
    before = weights(algo)["encoder.encoder.words.weight"]
    algo.train()
    assert (weights(algo)["encoder.encoder.words.weight"] != before).any()


def test_frozen_layers_stay_as_they_are(build):
    layers = encoder_of(lambda: [nn.Linear(2, 4).requires_grad_(False), nn.Linear(4, 4)])
    algo = build(Counter, encoder=layers)
    before = weights(algo)
    algo.train()
    assert_equal(weights(algo)["encoder.0.weight"], before["encoder.0.weight"])
    assert (weights(algo)["encoder.1.weight"] != before["encoder.1.weight"]).any()


def test_batch_norm_counts_the_learners_batches_and_not_acting(start):
    algo = start(PPO, Counter, encoder=encoder_of(lambda: [nn.Linear(2, 4), nn.BatchNorm1d(4)]))
    train(algo, 3)
    algo.evaluate(2)
    assert weights(algo)["encoder.1.num_batches_tracked"] == 3


def test_dropout_follows_the_seed(start):
    layers = encoder_of(lambda: [nn.Linear(2, 4), nn.Dropout(0.5)])
    algo, twin = (start(PPO, Counter, encoder=layers) for _ in range(2))
    train(algo, 2), train(twin, 2)
    assert_equal(weights(algo), weights(twin))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": Embedder, "model_config": {"widht": 5}}, "widht.*Did you mean 'width'"),
        ({"model_config": {"width": 5}}, "width"),
        ({"encoder": encoder_of(lambda: [nn.Linear(2, 4)])}, "Layers must be an nn.Module.*Dict"),
        ({"encoder": Embedder, "compute": "kernels"}, "compute='auto'"),
    ],
)
def test_a_bad_encoder_is_refused_when_built(settings, message):
    with pytest.raises(ConfigError, match=message):
        policy_for(WORDS, **settings)


def test_a_wrong_output_size_is_refused_with_both_sizes():
    with pytest.raises(ConfigError, match=r"output_size 5, but gave shape \(2, 4\)"):
        policy_for(encoder=encoder_of(lambda: [nn.Linear(2, 4)], output_size=5))


def test_a_custom_loss_is_what_is_optimised_and_reported(recipe, build):
    class Flat(getattr(algorithms, f"{recipe.name}Learner")):
        def loss(self, batch):
            return 0 * super().loss(batch)[0] + 7, {"mine": torch.tensor(3.0)}

    algo = build(Counter, learner_class=Flat, normalize_observations=False, normalize_rewards=False)
    before, report = weights(algo), algo.train()["learners"]["default_policy"]
    assert (report["total_loss"], report["mine"], report["compute"]) == (7, 3, "torch")
    assert_equal(weights(algo), before)


def test_bad_learner_classes_are_refused(start):
    class NoMetrics(algorithms.PPOLearner):
        def loss(self, batch):
            return super().loss(batch)[0]

    with pytest.raises(ConfigError, match=r"NoMetrics.loss must return \(tensor, dict"):
        start(PPO, Counter, learner_class=NoMetrics).train()
    with pytest.raises(ConfigError, match="DQNLearner"):
        start(DQN, Counter, learner_class=NoMetrics)
