"""Stable-Baselines3, with sb3-contrib for the LSTM."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import stable_baselines3
from gymnasium.spaces import Box
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from benchmarks.speed.contenders import Training, baselines
from benchmarks.speed.workloads import Workload

_ACTIVATIONS = {"linear": nn.Identity, "tanh": nn.Tanh, "relu": nn.ReLU}


class _DenseLayer(BaseFeaturesExtractor):
    """Puts the dense layer before the LSTM, as Rondo and RLlib do. `net_arch` comes after it."""

    def __init__(self, space: Box, width: int, activation: str) -> None:
        super().__init__(space, width)
        self.layer = nn.Sequential(nn.Linear(space.shape[0], width), _ACTIVATIONS[activation]())

    def forward(self, obs: Tensor) -> Tensor:
        return self.layer(obs)


def _lstm_policy(network: dict[str, Any]) -> dict[str, Any]:
    # It has no `max_seq_len`: a sequence runs to the end of its episode, rollout or minibatch.
    (width,) = network["fcnet_hiddens"]
    shape = {
        "features_extractor_class": _DenseLayer,
        "features_extractor_kwargs": {"width": width, "activation": network["fcnet_activation"]},
        "lstm_hidden_size": network["lstm_cell_size"],
        "shared_lstm": True,
        "enable_critic_lstm": False,
        "net_arch": [],
    }
    return {"policy": "MlpLstmPolicy", "policy_kwargs": shape}


def start(workload: Workload, seed: int) -> AbstractContextManager[Training]:
    network = workload.settings["model_config"]
    if network.get("use_lstm"):
        from sb3_contrib import RecurrentPPO  # Here, so that it adds to no other start-up time.

        return baselines.start(workload, seed, RecurrentPPO, _lstm_policy(network))
    algorithm = getattr(stable_baselines3, workload.settings["algorithm"])
    if workload.frames:  # Mnih et al.'s convolutions, and one layer that both heads share.
        (width,) = network["fcnet_hiddens"]
        shape = {"features_extractor_kwargs": {"features_dim": width}}
        policy = {"policy": "CnnPolicy", "policy_kwargs": shape}
    else:
        policy = baselines.dense_policy(workload, _ACTIVATIONS)
    return baselines.start(workload, seed, algorithm, policy)


train = partial(baselines.train, algorithm=stable_baselines3.PPO)
