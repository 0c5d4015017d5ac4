"""`Module`: the base class of a policy's network, be it a user's or a built-in one."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rondo.maths.trees import Tree, map_tree
from rondo.networks.custom_distributions import JoinedDistribution

Outputs = dict[str, Any]


class Module(nn.Module):
    """A policy's whole network, given to `config.rl_module(module=...)`.

    A subclass calls `super().__init__()` with no arguments, and defines `forward`. The other
    methods are optional. Rondo makes it with the arguments below, and tries it on made-up
    observations. A missing output, a wrong shape or an action outside the space then raises a
    ConfigError. While it runs, an output that is NaN raises a NumericalError.

    Args:
        observation_space: the space of `obs`, after the `env_to_module` connectors.
        action_space: the space that it acts in. With `normalize_actions`, a bounded Box spans
            -1 to 1.
        model_config: a dict of the built-in keys and your own.
        **shared: those of the run's `shared_modules` that its constructor takes, by keyword.
    """

    # If False, `model_config` has only `max_seq_len` and the keys that the user gave.
    gets_default_keys: ClassVar[bool] = True

    def initial_state(self) -> Tree | None:
        """One agent's memory at the start of its episode: a tensor or a dict of tensors, with no
        row axis. The default, None, is for a module without memory."""
        return None

    def forward(self, obs: Tree, state: Tree | None) -> Outputs:
        """The outputs of one step, for a batch of rows.

        Args:
            obs: tensors in the structure of the observation space, each with a leading row axis.
            state: each row's memory, in the structure of `initial_state()`; or None.

        Returns:
            A dict with what the algorithm needs: `logits` or `distribution`; `value`, of shape
            (rows,); or `q_values`. A module with memory adds the next `state`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(obs, state)")

    def forward_policy(self, obs: Tree, state: Tree | None) -> Outputs:
        """The outputs that acting needs: those of `forward`, whose arguments it takes, less the
        `value`. Define it to spare a costly critic while acting."""
        outputs: Outputs = self(obs, state)
        return outputs

    def forward_acting(self, obs: Tree, state: Tree | None, explore: bool) -> Outputs:
        """The outputs from which an action is sampled, or without `explore` chosen greedily. By
        default they are those of `forward_policy`. A module that defines this gets no kernels."""
        return method_of(self, "forward_policy")(obs, state)

    def forward_value(self, obs: Tree, state: Tree | None) -> Outputs:
        """A dict with the `value` of `forward`, whose arguments it takes. Define it to spare a
        costly policy while advantages are computed."""
        outputs: Outputs = self(obs, state)
        return outputs

    def unroll(self, obs: Tree, state: Tree, mask: Tensor) -> Outputs:
        """The outputs of whole sequences. By default it calls `forward` once for each step.

        Args:
            obs: tensors of shape (sequences, steps, ...), padded at the end with zeros.
            state: each sequence's memory before its first step.
            mask: booleans of shape (sequences, steps), false in the padding.

        Returns:
            What `forward` does, less `state`, with a row for each true entry of `mask`, in the
            order of `tensor[mask]`.
        """
        row_of = mask.flatten().cumsum(0).view_as(mask) - 1
        live = torch.arange(len(mask), device=mask.device)
        steps, rows = [], []
        for step in range(int(mask.sum(1).max())):
            going_on = mask[live, step]
            live, state = live[going_on], rows_of(state, going_on)
            steps.append(dict(self(rows_of(obs, (live, step)), state)))
            rows.append(row_of[live, step])
            state = steps[-1].pop("state")
        order, outputs = torch.cat(rows).argsort(), Outputs()
        for name, first in steps[0].items():
            parts = [step[name] for step in steps]
            if name == "distribution" and first is not None:
                outputs[name] = JoinedDistribution(parts, list(map(len, rows)), order)
            elif isinstance(first, Tensor):
                outputs[name] = torch.cat(parts)[order] if first.ndim else torch.stack(parts).mean()
        return outputs


def rows_of(tree: Tree, index: Any) -> Tree:
    """`tensor[index]`, for every tensor of a tree."""
    return map_tree(lambda tensor: tensor[index], tree)


def has_acting_method(module: Module) -> bool:
    """Whether the module defines `forward_acting`."""
    return type(module).forward_acting is not Module.forward_acting


def method_of(module: Module, name: str) -> Callable[..., Outputs]:
    """A module's bound `forward_policy`, `forward_value` or `unroll`.

    If a subclass overrides `forward` but not this method, the inherited one would ignore the new
    `forward`, so `Module`'s default is returned.
    """
    for cls in type(module).__mro__:
        if name in vars(cls):
            break
        if "forward" in vars(cls):
            cls = Module
            break
    method: Callable[..., Outputs] = vars(cls)[name].__get__(module)
    return method
