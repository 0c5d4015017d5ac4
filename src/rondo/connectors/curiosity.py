"""A bonus for novel observations (Burda et al. 2019, arXiv:1810.12894)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rondo.config.fields import as_list, checked, number, whole
from rondo.config.settings import ModelSettings
from rondo.connectors.base import Connector, LearnerContext
from rondo.envs.spaces import Space
from rondo.maths.trees import Columns, State, Tree, take
from rondo.networks.dense import Dense
from rondo.networks.encoders import default_encoder
from rondo.networks.normalisers import ObservationNormaliser, RewardNormaliser
from rondo.networks.tensors import seeded, to_tensors
from rondo.networks.weights import load_arrays, named_tensors, to_arrays

_FEATURES = 32
_ROWS_PER_STEP = 256


class RandomNetworkDistillation(Connector):
    """Adds a bonus to the reward of each step, for how novel the observation that it led to is.

    A predictor learns to imitate a fixed random network on the observations that are learnt from,
    and the bonus follows its error. That error is divided by its mean so far, and multiplied by the
    size of the env's rewards, so neither's units matter. Reported returns stay the env's own, and
    the learner's results gain `intrinsic_reward_mean`. With replay, bonuses are given at sampling.

    Args:
        coeff: the bonus for an observation of average novelty, as a share of a typical reward.
        lr: the predictor's learning rate. A lower one lets observations stay novel for longer.
        hiddens: the widths of both networks' dense layers. Images first go through convolutions.
    """

    places = ("learner",)
    needs_next_obs = runs_at_sampling = True

    def __init__(self, coeff: float = 1.0, lr: float = 1e-3, hiddens: Sequence[int] = (64, 64)):
        self.coeff = checked("coeff", coeff, number, least=0)
        self.lr = checked("lr", lr, number, least=0)
        widths = checked("hiddens", hiddens, as_list)
        self.hiddens = [checked("A width in hiddens", width, whole, least=1) for width in widths]

    def build_for(self, observation_space: Space, seed: int) -> None:
        """Make the two networks."""

        def network() -> nn.Module:
            model = ModelSettings(fcnet_activation="relu")
            encoder = default_encoder(observation_space, model, self.hiddens, orthogonal=True)
            return nn.Sequential(encoder, Dense(encoder.output_size, _FEATURES, "linear", 1.0))

        with seeded(seed):
            self._target, self._predictor = network().requires_grad_(False), network()
        self._networks = nn.ModuleDict({"target": self._target, "predictor": self._predictor})
        self._optimiser = torch.optim.Adam(self._predictor.parameters(), self.lr, fused=True)
        self._inputs = ObservationNormaliser(observation_space)
        self._rewards = RewardNormaliser(is_on=True)
        self._count, self._total_error = 0, 0.0

    def _errors(self, obs: Tree) -> Tensor:
        inputs = self._inputs.standardise(to_tensors(obs))
        errors: Tensor = (self._predictor(inputs) - self._target(inputs)).square().mean(1)
        return errors

    def __call__(self, batch: Columns, context: LearnerContext) -> Columns:
        obs, rewards = batch["next_obs"], batch["rewards"]
        self._inputs.update(obs)
        self._rewards.update(rewards)
        steps = math.ceil(len(rewards) / _ROWS_PER_STEP)
        parts = [np.arange(first, len(rewards), steps) for first in range(steps)]
        errors = np.empty_like(rewards)
        for rows in parts[1:]:  # All errors are measured before the predictor learns from any.
            with torch.no_grad():
                errors[rows] = self._errors(take(obs, rows)).numpy()
        for rows in parts:
            with torch.enable_grad():
                found = self._errors(take(obs, rows))
                self._optimiser.zero_grad()
                torch.autograd.backward(found.mean())
            self._optimiser.step()
            if rows is parts[0]:
                errors[rows] = found.detach().numpy()
        self._count += len(errors)
        self._total_error += float(errors.sum())
        bonus = errors * (self.coeff * self._rewards.scale * self._count / (self._total_error or 1))
        context.log({"intrinsic_reward_mean": float(bonus.mean())})
        return batch | {"rewards": rewards + bonus}

    def get_state(self) -> State:
        """The networks, the optimiser's moments, and the running scales."""
        return {
            "weights": to_arrays(named_tensors(self._networks)),
            "optimiser": [to_arrays(one) for one in self._optimiser.state_dict()["state"].values()],
            "inputs": self._inputs.get_state(),
            "rewards": self._rewards.get_state(),
            "errors": [self._count, self._total_error],
        }

    def set_state(self, state: State) -> None:
        """Take back what `get_state` gave. With other `hiddens`, it starts afresh."""
        tensors = named_tensors(self._networks)
        shapes = [
            {name: tuple(x.shape) for name, x in one.items()} for one in (tensors, state["weights"])
        ]
        if shapes[0] != shapes[1]:
            return
        load_arrays(tensors, state["weights"])
        moments = [
            {k: torch.tensor(np.array(v)) for k, v in one.items()} for one in state["optimiser"]
        ]
        self._optimiser.load_state_dict(
            self._optimiser.state_dict() | {"state": dict(enumerate(moments))}
        )
        self._inputs.set_state(state["inputs"])
        self._rewards.set_state(state["rewards"])
        self._count, self._total_error = state["errors"]
