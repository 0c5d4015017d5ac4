"""Choosing actions by kernel. `PolicyNetwork.sample_actions` is the reference."""

import numpy as np

from rondo.envs.spaces import Space
from rondo.fused.kernels.acting import act, choose
from rondo.fused.kernels.threads import ALONE
from rondo.fused.networks import PARAMETERS, network_program, transform_of
from rondo.fused.programs import joined
from rondo.fused.tracing import require_width
from rondo.maths.scaling import standardise
from rondo.maths.trees import Array, Columns
from rondo.networks.checks import check_decision
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.weights import tensors_of

_NO_MASK = np.zeros((0, 0), bool)


class FusedActor:
    """A network's decisions on observations of `space`, by kernel.

    Raises:
        Untraceable: the kernels are not sure to compute what the network does.
    """

    def __init__(self, network: PolicyNetwork, space: Space) -> None:
        self.program = network_program(network, space, "forward_policy", [PARAMETERS])
        self._network, self._layout = network, network.layout
        self._transform, self._is_custom = transform_of(network), network.is_custom
        self.squashes_sample = network.squashes_sample and network.layout.num_values > 0
        self.is_recurrent = network.state_size > 0
        # Views of the weights. With a user's code, another copy of the network may be in torch.
        self.arrays = [self.program.weights]
        if self.program.watch.has_users_code:
            self.arrays = [tensor.numpy() for tensor in tensors_of(network)]
        # The arguments of the kernel `act` that come before the observations.
        self.arguments = (
            *(ALONE, self.program.code, self.program.weights, self._transform),
            *(network.squashes_mean, self._layout.choice_sizes),
        )

    @property
    def is_stale(self) -> bool:
        """Whether a user's code in the network would no longer compute what was traced."""
        return self.program.is_stale

    def sample_actions(self, observed: Columns, noise: Array) -> Columns:
        """The columns that `PolicyNetwork.sample_actions` gives."""
        obs, mask = joined(observed["obs"]), observed.get("action_mask", _NO_MASK)
        decided: Columns = {}
        require_width("An observation", obs.shape[1], self.program.inputs)
        if self.is_recurrent:
            states, program = joined(observed["state_in"]), self.program
            done = program.forward(standardise(obs, self._transform), states, remembers=False)
            actions, logp, parameters = choose(
                *self.arguments[-2:], done.outputs[:, 0].copy(), mask, noise
            )
            # A user's module has a last column, which says that the episode has begun.
            decided["state_out"] = np.ones_like(states)
            decided["state_out"][:, : program.state] = done.outputs[:, 0, program.width :]
        else:
            actions, logp, parameters = act(*self.arguments, obs, mask, noise)
        decided |= {"actions": actions, "action_logp": logp, "action_dist_inputs": parameters}
        if self._is_custom and not all(np.isfinite(column).all() for column in decided.values()):
            network = self._network
            check_decision(
                type(network.module).__name__, network.policy_output, decided, self._layout
            )
        decided["actions"] = (
            np.tanh(actions) if self.squashes_sample else self._layout.to_action_dtype(actions)
        )
        return decided
