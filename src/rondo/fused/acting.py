"""Choosing actions by kernel. `PolicyNetwork.sample_actions` is the reference."""

import numpy as np

from rondo.fused.flat_parameters import flat_weights
from rondo.fused.kernels.acting import act
from rondo.fused.kernels.dense import INPUTS, WIDTH, predict
from rondo.fused.kernels.recurrent import recur
from rondo.fused.mlp import layer_table, require_width, transform_of
from rondo.maths.scaling import standardise
from rondo.maths.trees import Array, Columns
from rondo.networks.normalisers import NO_TRANSFORM
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.recurrent import RecurrentEncoder

_FLOAT32 = np.dtype(np.float32)
_NO_MASK = np.zeros((0, 0), bool)


class _RecurrentStep:
    def __init__(self, weights: Array, part: RecurrentEncoder) -> None:
        self._weights, self._layers = weights, layer_table(weights, [part.encoder])[0]
        self._span = part.span
        self._inputs = int(self._layers[0, INPUTS]) if len(self._layers) else part.rnn.input_size
        self._cell = [parameter.detach().numpy() for parameter in part.rnn.parameters()]

    def __call__(self, obs: Array, states: Array) -> Array:
        require_width("An observation", obs.shape[1], self._inputs)
        inputs = predict(self._weights, self._layers, obs) if len(self._layers) else obs
        return recur(inputs, np.ascontiguousarray(states[:, self._span]), *self._cell)


class FusedActor:
    """A built-in network's decisions, from the flat buffer `weights` that its parameters view."""

    def __init__(self, network: PolicyNetwork) -> None:
        self.weights, self._layout = flat_weights(network), network.layout
        self._transform = transform_of(network)
        self._squashes_mean = network.squashes_mean
        self.squashes_sample = network.squashes_sample and network.layout.num_values > 0
        parts = [part for part in network.modules() if isinstance(part, RecurrentEncoder)]
        self._recurrences = [_RecurrentStep(self.weights, part) for part in parts]
        path = [network.policy_head] if parts else [network.encoder, network.policy_head]
        self._layers = layer_table(self.weights, path)[0]
        if (log_std := getattr(network, "log_std", None)) is not None:
            self._log_std = log_std.detach().numpy()
        else:  # A deterministic actor's noise is scaled already. Other heads give the deviations.
            self._log_std = np.zeros(network.squashes_mean * network.layout.num_values, np.float32)
        self._inputs, outputs = int(self._layers[0, INPUTS]), self._layers[-1, WIDTH]
        needed = self._layout.width + self._layout.num_values - len(self._log_std)
        require_width("The policy's output", outputs, needed)
        self.is_recurrent = bool(parts)
        # Those of the kernel `act` that come before the observations.
        self.arguments = (
            *(self.weights, self._layers, self._transform, self._log_std),
            *(self._squashes_mean, self._layout.choice_sizes),
        )

    def sample_actions(self, observed: Columns, noise: Array) -> Columns:
        """The columns that `PolicyNetwork.sample_actions` gives."""
        obs, layers = np.ascontiguousarray(observed["obs"], _FLOAT32), self._layers
        transform = self._transform
        if self._recurrences:
            obs, transform = standardise(obs, transform), NO_TRANSFORM
            states = [step(obs, observed["state_in"]) for step in self._recurrences]
            obs = np.ascontiguousarray(states[0][:, : layers[0, INPUTS]])
        require_width("An observation", obs.shape[1], self._inputs)
        actions, logp, parameters = act(
            self.weights,
            layers,
            transform,
            self._log_std,
            self._squashes_mean,
            self._layout.choice_sizes,
            obs,
            observed.get("action_mask", _NO_MASK),
            noise,
        )
        actions = (
            np.tanh(actions) if self.squashes_sample else self._layout.to_action_dtype(actions)
        )
        decided = {"actions": actions, "action_logp": logp, "action_dist_inputs": parameters}
        if self._recurrences:
            decided["state_out"] = np.hstack(states) if len(states) > 1 else states[0]
        return decided
