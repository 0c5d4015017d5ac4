"""`TorchRLModule`: a `rondo.Module` that is written with RLlib's methods and columns."""

from abc import ABCMeta
from collections.abc import Mapping
from functools import cache
from typing import Any, NoReturn

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rondo.compat.rllib.advice import advice_on
from rondo.errors import ConfigError, logger
from rondo.maths.trees import Tree, leaves, map_tree
from rondo.networks.module import Module, Outputs

Batch = dict[str, Any]
# The methods of `Module` that a subclass of `TorchRLModule` must not override.
_RESERVED = "forward forward_policy forward_value forward_acting unroll initial_state"
_UNUSED = (
    "make_target_networks get_target_network_pairs forward_target get_non_inference_attributes"
)


class Columns:
    """The keys of a module's batch and of its outputs."""

    OBS, STATE_IN, SEQ_LENS, LOSS_MASK = "obs", "state_in", "seq_lens", "loss_mask"
    ACTION_DIST_INPUTS, STATE_OUT, EMBEDDINGS = "action_dist_inputs", "state_out", "embeddings"
    ACTIONS, ACTION_LOGP, VF_PREDS = "actions", "action_logp", "vf_preds"
    REWARDS, TERMINATEDS, TRUNCATEDS = "rewards", "terminateds", "truncateds"
    NEXT_OBS, INFOS, ACTIONS_FOR_ENV = "new_obs", "infos", "actions_for_env"
    ADVANTAGES, VALUE_TARGETS = "advantages", "value_targets"


class ValueFunctionAPI:
    """A base for a `TorchRLModule` that defines `compute_values(batch, embeddings=None)`."""


class TargetNetworkAPI:
    """A base for a module with target networks, which Rondo's APPO has no use for."""


class InferenceOnlyAPI:
    """A base for a module that names its training-only parts. Rondo's runners hold those too."""


class _Batch(dict[str, Any]):
    def __missing__(self, column: str) -> NoReturn:
        raise ConfigError(
            f"A TorchRLModule's batch has {list(self)}, and no {column!r}. Add to the observation "
            "with a connector such as PrevActionsPrevRewards, or read the column in a custom loss."
        )


class _Chosen:
    """The distribution of actions that a module has chosen itself."""

    def __init__(self, actions: Tensor) -> None:
        self.mode = actions

    def sample(self) -> Tensor:
        return self.mode

    def log_prob(self, actions: Tensor) -> Tensor:
        return torch.zeros(len(actions), device=actions.device)


class _MadeByKeyword(ABCMeta):
    """A metaclass that passes Rondo's positional arguments to the constructor by keyword."""

    def __call__(
        cls,
        observation_space: Any = None,
        action_space: Any = None,
        model_config: Any = None,
        **others: Any,
    ) -> Any:
        given = {"observation_space": observation_space, "action_space": action_space}
        module = super().__call__(**given, model_config=model_config, **others)
        _check(module)
        return module


class TorchRLModule(Module, metaclass=_MadeByKeyword):
    """A policy's network in RLlib's form, for `RLModuleSpec(module_class=...)`.

    A subclass makes its layers in `setup`, and defines `_forward` or its three variants. For an
    algorithm with a critic it defines `compute_values`, and for memory `get_initial_state`. With
    memory, observations and outputs have the axes (sequences, steps, ...), and states only the
    first of these.

    Args:
        observation_space: the space of `batch["obs"]`, after the `env_to_module` connectors.
        action_space: a Discrete, a MultiDiscrete or a Box.
        model_config: the keys that were given, and `max_seq_len`.
        inference_only, learner_only, catalog_class: for constructors that pass them on.

    Raises:
        ConfigError: the subclass relies on a part of RLlib's modules that Rondo lacks.
    """

    framework = "torch"
    gets_default_keys = False
    _advice_on_outputs = (
        " A TorchRLModule's value comes from compute_values. For Q-values, write a rondo.Module."
    )

    def __init__(
        self,
        *,
        observation_space: Any = None,
        action_space: Any = None,
        model_config: Mapping[str, Any] | None = None,
        inference_only: bool | None = None,
        learner_only: bool = False,
        catalog_class: Any = None,
    ) -> None:
        super().__init__()
        if learner_only or catalog_class is not None:
            raise ConfigError(
                advice_on("spec", "learner_only" if learner_only else "catalog_class")
            )
        self.observation_space, self.action_space = observation_space, action_space
        self.model_config = {} if model_config is None else model_config
        self.inference_only, self.learner_only = bool(inference_only), False
        self.setup()

    def setup(self) -> None:
        """Make the layers, from `observation_space`, `action_space` and `model_config`."""

    def get_initial_state(self) -> Any:
        """One agent's memory at the start of its episode, as a dict of arrays; empty for none."""
        return {}

    def is_stateful(self) -> bool:
        """Whether the module has memory."""
        state = self.get_initial_state()
        return state is not None and bool(leaves(_as_tensors(state)))

    def compute_values(self, batch: Batch, embeddings: Any = None) -> Any:
        """A value for each step. `embeddings` is that output of `_forward_train`, if it has run."""

    def _forward(self, batch: Batch, **kwargs: Any) -> Batch:
        raise ConfigError(
            f"{type(self).__name__} must define _forward(batch), or all its variants."
        )

    def _forward_inference(self, batch: Batch, **kwargs: Any) -> Batch:
        return self._forward(batch, **kwargs)

    def _forward_exploration(self, batch: Batch, **kwargs: Any) -> Batch:
        return self._forward(batch, **kwargs)

    def _forward_train(self, batch: Batch, **kwargs: Any) -> Batch:
        return self._forward(batch, **kwargs)

    def forward_inference(self, batch: Batch, **kwargs: Any) -> Batch:
        """The outputs for acting greedily."""
        return self._forward_inference(batch, **kwargs)

    def forward_exploration(self, batch: Batch, **kwargs: Any) -> Batch:
        """The outputs for sampling actions."""
        return self._forward_exploration(batch, **kwargs)

    def forward_train(self, batch: Batch, **kwargs: Any) -> Batch:
        """The outputs for the loss."""
        return self._forward_train(batch, **kwargs)

    @classmethod
    def from_checkpoint(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        """Refuse, since a checkpoint holds whole policies."""
        raise ConfigError(
            "A checkpoint holds policies: write Policy.from_checkpoint(path).act(obs)."
        )

    def initial_state(self) -> Tree | None:
        """`get_initial_state`, as tensors."""
        return _as_tensors(self.get_initial_state()) if self.is_stateful() else None

    def forward(self, obs: Tree, state: Tree | None) -> Outputs:
        """One step of `forward_train` and `compute_values`."""
        outputs = _for_loss(self, *_one_step(obs, state))
        if state is not None and "state" not in outputs:  # Only acting has to give it.
            outputs["state"] = self.forward_acting(obs, state, True).get("state")
        return outputs

    def forward_value(self, obs: Tree, state: Tree | None) -> Outputs:
        """One step of `compute_values`, with no embeddings."""
        batch, mask = _one_step(obs, state)
        return {"value": _rows(self, "compute_values", self.compute_values(batch), mask)}

    def forward_acting(self, obs: Tree, state: Tree | None, explore: bool) -> Outputs:
        """One step of `forward_exploration`, or else of `forward_inference`."""
        batch, mask = _one_step(obs, state)
        if explore:
            return _translated(self, "_forward_exploration", self.forward_exploration(batch), mask)
        return _translated(self, "_forward_inference", self.forward_inference(batch), mask)

    def unroll(self, obs: Tree, state: Tree, mask: Tensor) -> Outputs:
        """Whole sequences, in one call of `forward_train` and one of `compute_values`."""
        outputs = _for_loss(self, _sequences(obs, state, mask), mask)
        return {name: output for name, output in outputs.items() if name != "state"}


def _check(module: TorchRLModule) -> None:
    cls: Any = type(module)
    for name in _RESERVED.split():
        if getattr(cls, name) is not getattr(TorchRLModule, name) or name in vars(module):
            raise ConfigError(f"Rondo calls a module's `{name}`, so rename {cls.__name__}.{name}.")
    if getattr(module, "action_dist_cls", None) is not None:
        raise ConfigError(f"{cls.__name__}: {advice_on('rl module', 'action_dist_cls')}")
    known = spaces.Discrete | spaces.MultiDiscrete | spaces.Box | None
    if not isinstance(module.action_space, known):
        raise ConfigError(
            f"A TorchRLModule acts in a Discrete, a MultiDiscrete or a Box, and {cls.__name__} has "
            f"{module.action_space}. A rondo.Module acts in any space."
        )
    _warn_of_unused(cls)


@cache
def _warn_of_unused(cls: type) -> None:
    if unused := [n for n in _UNUSED.split() if hasattr(cls, n)]:
        logger.warning(
            "Rondo does not call %s of %s: APPO keeps no target network, and runners hold the "
            "whole module.",
            ", ".join(unused),
            cls.__name__,
        )


def _as_tensors(state: Any) -> Tree:
    if isinstance(state, Mapping):
        return {key: _as_tensors(part) for key, part in state.items()}
    if isinstance(state, list | tuple):
        return tuple(map(_as_tensors, state))
    if not isinstance(state, np.ndarray | np.generic):
        return state
    return torch.tensor(state, dtype=torch.float32 if state.dtype.kind == "f" else None)


def _sequences(obs: Tree, state: Tree, mask: Tensor) -> Batch:
    return _Batch(obs=obs, state_in=state, seq_lens=mask.sum(1), loss_mask=mask)


def _one_step(obs: Tree, state: Tree | None) -> tuple[Batch, Tensor | None]:
    """The batch, and its mask if it has a time axis."""
    if state is None:
        return _Batch(obs=obs), None
    first = leaves(obs)[0]
    mask = first.new_ones((first.shape[0], 1), dtype=torch.bool)
    return _sequences(map_tree(lambda tensor: tensor[:, None], obs), state, mask), mask


def _for_loss(module: TorchRLModule, batch: Batch, mask: Tensor | None) -> Outputs:
    given = module.forward_train(batch)
    outputs = _translated(module, "_forward_train", given, mask)
    values = module.compute_values(batch, embeddings=given.get(Columns.EMBEDDINGS))
    # A custom loss can read any further output that has an entry for each step.
    axes = outputs["logits"].shape[:1] if mask is None else mask.shape
    further = {
        name: _rows(module, name, output, mask)
        for name, output in given.items()
        if isinstance(output, Tensor) and output.shape[: len(axes)] == axes
        if name not in (Columns.ACTION_DIST_INPUTS, Columns.STATE_OUT, "state", "distribution")
    }
    return further | outputs | {"value": _rows(module, "compute_values", values, mask)}


def _translated(module: TorchRLModule, method: str, given: Any, mask: Tensor | None) -> Outputs:
    """The outputs of one of RLlib's methods, under Rondo's names and with no time axis."""
    owner = f"{type(module).__name__}.{method}"
    if not isinstance(given, Mapping):
        raise ConfigError(f"{owner} must return a dict of Columns, not a {type(given).__name__}.")
    chooses = Columns.ACTIONS in given
    if Columns.ACTIONS_FOR_ENV in given or (chooses and method != "_forward_inference"):
        raise ConfigError(f"{owner} gives actions. {advice_on('rl module', 'Columns.ACTIONS')}")
    if chooses:
        outputs: Outputs = {"distribution": _Chosen(_rows(module, method, given["actions"], mask))}
    elif isinstance(logits := given.get(Columns.ACTION_DIST_INPUTS), Tensor):
        outputs = {"logits": _rows(module, method, logits, mask)}
    else:
        raise ConfigError(f"{owner} must give a tensor as Columns.ACTION_DIST_INPUTS.")
    if mask is not None and Columns.STATE_OUT in given:
        outputs["state"] = _as_tensors(given[Columns.STATE_OUT])
    elif mask is not None and method != "_forward_train":
        raise ConfigError(f"{owner} must give Columns.STATE_OUT, since the module has memory.")
    return outputs


def _rows(module: TorchRLModule, method: str, output: Any, mask: Tensor | None) -> Any:
    """An output with a row for each unmasked step, in place of its (sequences, steps) axes."""
    if mask is None or not isinstance(output, Tensor):
        return output
    if output.shape[:2] != mask.shape:
        raise ConfigError(
            f"{type(module).__name__}.{method} gave the shape {tuple(output.shape)}. With memory, "
            f"its first axes are those of the sequences and their steps: {tuple(mask.shape)}."
        )
    return output[:, 0] if mask.shape[1] == 1 else output[mask]
