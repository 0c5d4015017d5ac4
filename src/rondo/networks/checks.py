"""Checks on what a user's module returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rondo.errors import ConfigError, NumericalError
from rondo.maths.trees import Array, Columns, leaves, map_tree
from rondo.networks.actions import ActionLayout

_LOGITS_HINT = (
    " A row holds the logits of any choices, then the means of the Box values. Where the algorithm "
    "samples those, their log deviations follow, unless the module has a parameter `log_std`."
)


def check_outputs(
    owner: str,
    outputs: Any,
    shapes: Mapping[str, list[Any]],
    has_memory: bool = False,
    boxes: bool = False,
) -> None:
    """Check the type, shape and dtype of a module's outputs.

    `shapes` lists the allowed shapes of each output. Any of those outputs may be absent, except
    `state`. `boxes` says whether the actions have Box values.
    """
    if not isinstance(outputs, Mapping):
        raise ConfigError(
            f"{owner} must return a dict of outputs, such as {{'logits': ..., 'value': ...}}, "
            f"not a {type(outputs).__name__}."
        )
    if outputs.get("state") is not None and not has_memory:
        raise ConfigError(f"{owner} returns a 'state', so the module must define initial_state().")
    if isinstance(outputs.get("distribution"), Tensor):
        raise ConfigError(
            f"{owner} gave a tensor as its 'distribution'. Give that as 'logits', or put it in one "
            "of torch.distributions."
        )
    for name, allowed in shapes.items():
        output: Any = outputs.get(name)
        if output is None:
            if name == "state":
                raise ConfigError(
                    f"{owner} gave no 'state'. It must give one of shape {_shown(allowed[0])}."
                )
            continue
        for part in leaves(output) if name == "state" else [output]:
            if not isinstance(part, Tensor):
                raise ConfigError(
                    f"{owner} gave {name!r} as a {type(part).__name__}, and it must be a tensor."
                )
        if (found := map_tree(lambda tensor: list(tensor.shape), output)) not in allowed:
            hint = " Squeeze its last axis." if found == [*allowed[0], 1] else ""
            if name == "logits" and boxes:
                hint = _LOGITS_HINT
            raise ConfigError(
                f"{owner} gave {name!r} of shape {_shown(found)}, and it must have shape "
                f"{' or '.join(map(_shown, allowed))}: the first axis has the rows.{hint}"
            )
        if name == "state":
            continue
        if output.dtype != torch.float32:
            raise ConfigError(f"{owner} gave {name!r} as {output.dtype}, and it must be float32.")
        # Only in a loss, since acting has its own check. On a GPU it would force a sync.
        if torch.is_grad_enabled() and output.is_cpu and output.isnan().any():
            require_finite(owner, repr(name), output.detach()[output.isnan()].numpy())


def _shown(shapes: Any) -> str:
    return str(map_tree(lambda x: tuple(x) if isinstance(x, list) else x, shapes)).replace("'", "")


def check_decision(
    owner: str,
    policy_output: str,
    decided: Columns,
    layout: ActionLayout,
    mask: Array | None = None,
) -> None:
    """Refuse numbers that are not finite, and actions that the space or the mask forbids."""
    names = {"action_dist_inputs": repr(policy_output), "state_out": "'state'"}
    names |= {"actions": "action", "action_logp": "log-probability of the chosen action"}
    for column, name in names.items():
        if column in decided:
            require_finite(owner, name, decided[column])
    if (fault := layout.find_fault(decided["actions"])) is not None:
        raise ConfigError(f"The distribution of {owner} gave {fault}.")
    if mask is not None and (layout.encode(decided["actions"])[:, : mask.shape[1]] > mask).any():
        raise ConfigError(
            f"The distribution of {owner} chose an action that the action mask forbids. Rondo "
            "masks `logits` and a Categorical. Give any other distribution a method "
            "with_mask(mask), or apply obs['action_mask'] in the module."
        )


def require_finite(owner: str, name: str, values: Array) -> None:
    """Refuse an output that holds NaN or infinity."""
    if not np.isfinite(values).all():
        raise NumericalError(
            f"{owner} gave {values[~np.isfinite(values)][0]} in its {name}, which must be finite. "
            "Look for a division by zero, a log of zero or a softmax over nothing, or lower lr."
        )
