"""What every algorithm's network offers to the policy that acts with it."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from rondo.kernels.acting import act
from rondo.kernels.dense import INPUTS
from rondo.maths.trees import Array, Columns, Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.dense import Path, is_dense, layer_table
from rondo.networks.distributions import ActionDistribution
from rondo.networks.flat import FlatModule, to_tensors
from rondo.networks.recurrent import KernelStep, RecurrentEncoder

_FLOAT32 = np.dtype(np.float32)
_NO_MASK = np.zeros((0, 0), bool)


class PolicyNetwork(FlatModule):
    """An encoder and a head whose outputs, with `log_std`, parametrise an ActionDistribution."""

    encoder: nn.Module
    policy_head: nn.Module
    squashes_mean = False  # Whether the means of values pass through tanh.
    squashes_sample = False  # Whether the values that it draws do.
    exploration = 0.0  # The dial that a learner turns, in networks whose `noise` has one.

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__()
        self.layout = layout
        self.log_std: Tensor | None = None  # Set where the head does not give the deviations.

    @property
    def policy_path(self) -> Path:
        return self.encoder, self.policy_head

    @property
    def is_dense(self) -> bool:
        """Whether the kernels can run it, forward and back."""
        return is_dense(list(self.children()))

    @property
    def kernels_can_act(self) -> bool:
        return is_dense([p.encoder if type(p) is RecurrentEncoder else p for p in self.children()])

    @cached_property
    def recurrent_parts(self) -> list[RecurrentEncoder]:
        return [part for part in self.children() if isinstance(part, RecurrentEncoder)]

    @property
    def state_size(self) -> int:
        return sum(part.state_size for part in self.recurrent_parts)

    def step(self, obs: Tree, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The head's outputs for one step, and the next recurrent state, if there is one."""
        if state is None:
            return self.policy_head(self.encoder(obs)), None
        # The critic's memory moves on too, since its chunks start from stored states.
        features, states = zip(
            *(part.step(obs, state) for part in self.recurrent_parts), strict=True
        )
        return self.policy_head(features[0]), torch.cat(states, 1)

    def distribution(self, outputs: Tensor, mask: Tensor | None = None) -> ActionDistribution:
        if self.squashes_mean and self.layout.num_values:
            logits = self.layout.num_logits
            outputs = torch.cat([outputs[:, :logits], outputs[:, logits:].tanh()], 1)
        if self.log_std is not None:
            log_std = self.log_std.to(outputs.device)  # A constant one does not visit devices.
            outputs = torch.cat([outputs, log_std.expand(outputs.shape[0], -1)], 1)
        return ActionDistribution(self.layout, outputs, mask)

    def noise(self, generator: np.random.Generator, rows: int) -> Array:
        """Exploration, as the argument of `ActionDistribution.sample`."""
        gumbel = generator.gumbel(size=(rows, self.layout.num_logits))
        return np.hstack([gumbel, generator.standard_normal((rows, self.layout.num_values))])

    def decide(self, observed: Columns, noise: Array, kernels: bool) -> Columns:
        """The columns `actions`, `action_logp`, `action_dist_inputs` and perhaps `state_out`."""
        decide = self._decide_by_kernel if kernels else self._decide_in_torch
        decided = decide(observed, noise)
        if self.squashes_sample and self.layout.num_values:
            decided["actions"] = np.tanh(decided["actions"])
        return decided

    def _decide_by_kernel(self, observed: Columns, noise: Array) -> Columns:
        obs, mask = (
            np.ascontiguousarray(observed["obs"], _FLOAT32),
            observed.get("action_mask", _NO_MASK),
        )
        layers, log_std, recurrences = self._kernel_view
        if recurrences:
            states = [step(obs, observed["state_in"]) for step in recurrences]
            obs = np.ascontiguousarray(states[0][:, : layers[0, INPUTS]])
        actions, logp, parameters = act(
            self.weights,
            layers,
            log_std,
            self.squashes_mean,
            self.layout.choice_sizes,
            obs,
            mask,
            noise,
        )
        actions = self.layout.narrow(actions)
        decided = {"actions": actions, "action_logp": logp, "action_dist_inputs": parameters}
        if recurrences:
            decided["state_out"] = np.hstack(states) if len(states) > 1 else states[0]
        return decided

    @torch.no_grad()
    def _decide_in_torch(self, observed: Columns, noise: Array) -> Columns:
        given = to_tensors(
            {k: observed[k] for k in ("obs", "action_mask", "state_in") if k in observed}
        )
        outputs, state = self.step(given["obs"], given.get("state_in"))
        distribution = self.distribution(outputs, given.get("action_mask"))
        actions = distribution.sample(to_tensors(noise))
        return {
            "actions": self.layout.narrow(actions.numpy()),
            "action_logp": distribution.log_prob(actions).numpy(),
            "action_dist_inputs": distribution.parameters.numpy(),
            **({} if state is None else {"state_out": state.numpy()}),
        }

    @cached_property
    def _kernel_view(self) -> tuple[Array, Array, list[KernelStep]]:
        log_std = torch.zeros(0) if self.log_std is None else self.log_std.detach()
        recurrences = [KernelStep(self, part) for part in self.recurrent_parts]
        path = [self.policy_head] if recurrences else self.policy_path
        return layer_table(self, path)[0], log_std.numpy(), recurrences

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "_kernel_view"
        }
