"""A whole greedy policy as one torch module with named tensors in and out."""

import math
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rondo.connectors.env_pipeline import ActingPipeline
from rondo.envs.spaces import choices_of, space_tree
from rondo.interop.connector_ops import TWINS, Extras, as_dtype, constant, one_hot
from rondo.maths.constants import MASKED_LOGIT
from rondo.maths.trees import Tree, from_leaves, leaves
from rondo.policy.neural import NeuralPolicy
from rondo.policy.tensor_signature import TensorSignature


class PolicyGraph(nn.Module):
    """A greedy policy and its connectors, as a module that torch can export."""

    def __init__(self, policy: NeuralPolicy, signature: TensorSignature) -> None:
        super().__init__()
        self.policy, self.network, self.signature = policy, policy.network, signature
        self.tree, self.inputs, self.states = signature.tree, signature.inputs, signature.states

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """The actions and then the next states, from the inputs and then the states."""
        given = dict(zip(self.inputs, tensors, strict=False))
        states = dict(zip(self.states, tensors[len(given) :], strict=True))
        obs, mask = from_leaves(self.tree, tensors), given.get("action_mask")
        if isinstance(obs, dict) and "action_mask" in obs:
            mask = torch.cat(
                [part.flatten(1).float() != 0 for part in leaves(obs["action_mask"])], 1
            )
        extras = Extras(given.get("reward"), states.get("previous_actions"), given.get("agent"))

        obs = _run(self.policy.env_to_module, obs, extras, states)
        outputs, state = self.network.step(obs, states.get("network"))
        choices, values = self._mode(outputs, mask)
        if state is not None:
            states["network"] = state
        if "previous_actions" in states:
            sizes = self.policy.layout.choice_sizes.tolist()
            encoded = [one_hot(choice, size) for choice, size in zip(choices, sizes, strict=True)]
            states["previous_actions"] = torch.cat([*encoded, *values], 1)
        actions = _run(self.policy.module_to_env, self._unflatten(choices, values), extras, states)
        return (*leaves(actions), *states.values())

    def _mode(self, outputs: Any, mask: Tensor | None) -> tuple[list[Tensor], list[Tensor]]:
        layout = self.policy.layout
        if not isinstance(outputs, Tensor):  # A module's own distribution.
            allowed = None if mask is None else mask | (mask.float().sum(1, keepdim=True) == 0)
            mode = self.network.distribution(outputs, allowed).mode
            choices = [mode[:, n : n + 1].long() for n in range(layout.num_choices)]
            return choices, [mode[:, layout.num_choices :]] if layout.num_values else []
        distribution = self.network.distribution(outputs)
        logits = distribution.logits
        if mask is not None:
            # As in `usable_mask`, a choice with nothing allowed is not masked at all.
            parts = [
                m | (m.float().sum(1, keepdim=True) == 0) for m in distribution.by_choice(mask)
            ]
            logits = [x.masked_fill(~m, MASKED_LOGIT) for x, m in zip(logits, parts, strict=True)]
        values = [distribution.mean] if self.policy.layout.num_values else []
        if self.network.squashes_sample:
            values = [part.tanh() for part in values]
        return [part.argmax(1, keepdim=True) for part in logits], values

    def _unflatten(self, choices: list[Tensor], values: list[Tensor]) -> Tree:
        tree, parts, choice, value = space_tree(self.policy.layout.space), [], 0, 0
        for leaf in leaves(tree):
            size = math.prod(leaf.shape)
            if isinstance(leaf, spaces.Box):
                part, value = values[0][:, value : value + size], value + size
            else:
                part = torch.cat(choices[choice : choice + size], 1) + constant(choices_of(leaf)[1])
                part, choice = as_dtype(part, leaf.dtype), choice + size
            parts.append(part.reshape(-1, *leaf.shape))
        return from_leaves(tree, parts)


def _run(pipeline: ActingPipeline, batch: Tree, extras: Extras, states: dict[str, Tensor]) -> Tree:
    for position, connector in enumerate(pipeline):
        prefix, blanks = f"{pipeline.place}/{position}/", pipeline.memory_of(position)
        extras.memory = {
            name: as_dtype(states[prefix + name], x.dtype) for name, x in blanks.items()
        }
        batch = TWINS[type(connector)](connector, batch, extras)
        states.update({prefix + name: rows.float() for name, rows in extras.memory.items()})
    return batch
