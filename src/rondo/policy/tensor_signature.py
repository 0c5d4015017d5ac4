"""A policy as a function of named tensors, for ONNX and the Open Inference Protocol alike."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.connectors import AgentIdOneHot, PerAgentMeanStdFilter, PrevActionsPrevRewards
from rondo.envs.spaces import readable_part, space_tree
from rondo.maths.trees import Tree, leaves
from rondo.policy.neural import NeuralPolicy

Form = tuple[np.dtype[Any], tuple[int, ...]]  # A tensor's dtype, and the shape of one row.


def _leaf_names(tree: Tree, prefix: str) -> list[str]:
    if not isinstance(tree, dict | tuple):
        return [prefix]
    keys = sorted(tree, key=str) if isinstance(tree, dict) else range(len(tree))
    return [name for key in keys for name in _leaf_names(tree[key], f"{prefix}.{key}")]


def named_leaves(tree: Tree, prefix: str) -> dict[str, Any]:
    """Each leaf under its dotted name, in the order of `leaves`."""
    return dict(zip(_leaf_names(tree, prefix), leaves(tree), strict=True))


class TensorSignature:
    """The inputs and outputs of a policy whose observation space is known.

    Args:
        takes_mask: whether there is an input `action_mask`, unless the observation holds one. By
            default there is if the policy's env gave masks.

    Attributes:
        tree: the spaces of the observation's leaves, in its structure.
        inputs: the space of each input but the states, in order.
        states: the shape of each state, under its name in `Memory`. They start as zeros.
        input_forms, output_forms: the `Form` of every tensor, in order.
    """

    def __init__(self, policy: NeuralPolicy, takes_mask: bool | None = None) -> None:
        assert policy.observation_space is not None
        self.tree = space_tree(readable_part(policy.observation_space))
        self.inputs = named_leaves(self.tree, "obs")
        chain = [*policy.env_to_module, *policy.module_to_env]
        previous = [c for c in chain if isinstance(c, PrevActionsPrevRewards)]
        # A user's connector may read any part of its context.
        reads_all = any(
            not (type(c).__module__.startswith("rondo.") or getattr(c, "ignores_context", False))
            for c in chain
        )
        if reads_all or any(connector.rewards for connector in previous):
            self.inputs["reward"] = spaces.Box(-1, 1, ())
        if reads_all or any(isinstance(c, AgentIdOneHot | PerAgentMeanStdFilter) for c in chain):
            self.inputs["agent"] = spaces.Discrete(len(policy.agent_ids))
        in_obs = isinstance(self.tree, dict) and "action_mask" in self.tree
        if (policy.masked if takes_mask is None else takes_mask) and not in_obs:
            self.inputs["action_mask"] = spaces.Box(0, 1, (policy.layout.num_logits,), np.bool_)

        self.states = {name: blank.shape for name, blank in policy.initial_memory.items()}
        if not (reads_all and policy.has_memory) and not any(c.actions for c in previous):
            self.states.pop("previous_actions", None)
        actions = named_leaves(space_tree(policy.action_space), "action")
        self.input_forms = self._forms(self.inputs, "state_in")
        self.output_forms = self._forms(actions, "state_out")

    def _forms(self, named: dict[str, Any], prefix: str) -> dict[str, Form]:
        forms = {name: (np.dtype(space.dtype), space.shape) for name, space in named.items()}
        shapes = enumerate(self.states.values())
        return forms | {f"{prefix}_{n}": (np.dtype(np.float32), shape) for n, shape in shapes}
