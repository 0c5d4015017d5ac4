"""What RLlib's two connector pipelines did to observations and actions, as Rondo's connectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.checkpoint.store import reading
from rondo.connectors import (
    ClipActions,
    Connector,
    FlattenObservations,
    MeanStdFilter,
    PerAgentMeanStdFilter,
    UnsquashActions,
)
from rondo.envs.spaces import Space, space_from_tree, space_tree
from rondo.envs.spec import SOLE_AGENT, AgentId
from rondo.errors import IncompatibleError
from rondo.interop.importing.folder import CONSTRUCTOR, RETRAIN, opened
from rondo.interop.importing.pickles import Stub, name_of, unpack_statistic
from rondo.interop.importing.spaces import space_of
from rondo.maths.trees import State, map_tree

_FILTER, _FLATTEN, _SCALING = "MeanStdFilter", "FlattenObservations", "NormalizeAndClipActions"
_BATCHING, _MAPPING = "AddObservationsFromEpisodesToBatch", "AgentToModuleMapping"
# These move a network's data and state about, and change no value.
_PLUMBING = (
    _BATCHING,
    _MAPPING,
    "AddStatesFromEpisodesToBatch",
    "AddTimeDimToBatchAndZeroPad",
    "BatchIndividualItems",
    "GetActions",
    "ListifyDataForVectorEnv",
    "ModuleToAgentUnmapping",
    "NumpyToTensor",
    "RemoveSingleTsTimeRankFromBatch",
    "TensorToNumpy",
    "UnBatchToIndividualItems",
)


@dataclass
class Player:
    """One of the env's agents, and the way from its observations to a module."""

    observations: Space
    actions: Space
    steps: list[str]  # The names of the connectors that change its observations.
    width: int | None  # Of what they leave, if that is a vector.


@dataclass
class Filter:
    """The arguments and statistics of a saved MeanStdFilter."""

    options: dict[str, Any]
    moments: State


class Pipelines:
    """The connector pipelines of a saved RLlib env runner."""

    def __init__(self, runner: Path) -> None:
        self._folder = runner / "env_to_module_connector"
        with opened(self._folder / CONSTRUCTOR) as saved:
            (observations, actions), kwargs = saved["ctor_args_and_kwargs"]
            self._before = _connectors(kwargs["connectors"], "env_to_module", _FILTER, _FLATTEN)
            self._spaces: dict[AgentId, tuple[Any, Any]] = {SOLE_AGENT: (observations, actions)}
            if _MAPPING in self._before:
                seen, taken = observations.state["spaces"], actions.state["spaces"]
                self._spaces = {agent: (space, taken[agent]) for agent, space in seen.items()}
                if not seen or not all(isinstance(agent, str | int) for agent in seen):
                    raise IncompatibleError(
                        "Only agents whose ids are strings or ints are imported."
                    )
            flattening = self._before.get(_FLATTEN, {})
            self._flattened = list(flattening.get("agent_ids") or self._spaces)
            if flattening.get("keys_to_remove"):
                raise IncompatibleError(f"{_FLATTEN}(keys_to_remove=) is not imported. {RETRAIN}")
        with opened(runner / "module_to_env_connector" / CONSTRUCTOR) as saved:
            listed = saved["ctor_args_and_kwargs"][1]["connectors"]
            scaling = _connectors(listed, "module_to_env", _SCALING).get(_SCALING)
            self.normalizes = bool(scaling and scaling["normalize_actions"])
            self._clips = bool(scaling and scaling["clip_actions"])
        self._filter_states: Mapping[Any, Any] = {}
        if _FILTER in self._before:
            with opened(self._filter_file) as states:
                self._filter_states = dict(states)

    @property
    def _filter_file(self) -> Path:
        return self._folder / _FILTER / "state.pkl"

    @property
    def agents(self) -> list[AgentId]:
        """The ids of the agents whose spaces were saved."""
        return list(self._spaces)

    def player(self, agent: AgentId) -> Player:
        """One agent's spaces, and the connectors that its observations go through."""
        with reading(self._folder / CONSTRUCTOR):
            observations, actions = map(space_of, self._spaces[agent])
        if "action_mask" in getattr(observations, "spaces", ()):
            raise IncompatibleError(
                "Its observations have an action_mask, which Rondo would obey and RLlib's default "
                f"modules do not. {RETRAIN}"
            )
        steps, space = [], observations
        for name in self._before:
            if name == _FLATTEN and agent in self._flattened:
                steps.append(name)
                space = FlattenObservations().output_space(space)
            elif name == _FILTER:
                steps.append(name)
                if not (isinstance(space, spaces.Box) and space.dtype in (np.float32, np.float64)):
                    raise IncompatibleError(
                        f"Its {_FILTER} reads {space}, and only one that reads a Box of float32 or "
                        f"float64 is imported: RLlib rounds the output to that dtype. {RETRAIN}"
                    )
        is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        width = space.shape[0] if is_vector and space.shape else None
        return Player(observations, actions, steps, width)

    def filter_of(self, agent: AgentId, player: Player) -> Filter | None:
        """The agent's saved filter, or None if it has none, or too few observations to scale by."""
        if _FILTER not in player.steps:
            return None
        shape: Any = player.observations.shape if player.steps[0] == _FILTER else (player.width,)
        with reading(self._filter_file):
            state = self._filter_states[agent if _MAPPING in self._before else None]
            (stats,) = state["running_stats"]
            # Earlier releases called the summed squares `std_array`.
            packed = stats["sum_sq_diff_array" if "sum_sq_diff_array" in stats else "std_array"]
            mean, squares = (
                unpack_statistic(text, shape) for text in (stats["mean_array"], packed)
            )
            count, limit = np.int64(int(stats["num_pushes"])), float(state["clip_by_value"] or 0)
            if not (np.isfinite([mean, squares]).all() and limit >= 0):
                raise ValueError("its numbers are not finite, or its limit is negative")
            options = {name: bool(state[name]) for name in ("de_mean_to_zero", "de_std_to_one")}
        if count < 2 and options["de_std_to_one"]:
            return None
        moments = {"count": count, "mean": mean, "squares": np.maximum(squares, 0)}
        return Filter({**options, "clip_by_value": limit if 0 < limit < np.inf else None}, moments)

    def module_to_env(self, actions: Space) -> list[Connector]:
        """The connectors that scale or clip actions as RLlib did; none if Rondo's default does.

        That default always clips. RLlib leaves a Box alone if `normalize_actions` and
        `clip_actions` are both off, or if it is to normalise one that lacks a bound.
        """

        def fitted(leaf: Any) -> Any:
            if not isinstance(leaf, spaces.Box):
                return leaf
            if (
                self.normalizes
                and leaf.is_bounded()
                and np.abs([leaf.low, leaf.high]).max() >= 1e38
            ):
                raise IncompatibleError(f"It acts in {leaf}, whose bounds are too wide to scale.")
            is_fitted = leaf.is_bounded() if self.normalizes else self._clips
            return leaf if is_fitted else spaces.Box(-np.inf, np.inf, leaf.shape, leaf.dtype.type)

        space = space_from_tree(map_tree(fitted, space_tree(actions)))
        if space == actions:
            return []
        return [UnsquashActions(space) if self.normalizes else ClipActions(space)]


def needs_filter(player: Player) -> bool:
    return _FILTER in player.steps


def env_to_module(player: Player, filters: list[Filter]) -> list[Connector]:
    """The connectors for a policy's observations. `filters` has one for each agent, or is empty."""
    filter_class = MeanStdFilter if len(filters) == 1 else PerAgentMeanStdFilter
    return [
        filter_class(**filters[0].options) if name == _FILTER else FlattenObservations()
        for name in player.steps
    ]


def _connectors(listed: list[Any], place: str, *transforms: str) -> dict[str, dict[str, Any]]:
    """The arguments of each connector of a saved pipeline, by name and in order."""
    found: dict[str, dict[str, Any]] = {}
    for kind, _, kwargs in listed:
        if not (
            isinstance(kind, Stub) and kind.is_from("ray.rllib.connectors", *_PLUMBING, *transforms)
        ):
            raise IncompatibleError(
                f"Its {place} pipeline has the connector {name_of(kind)}. Besides RLlib's "
                f"defaults, only its own {_FILTER} and {_FLATTEN} are imported. {RETRAIN}"
            )
        if kind.name in transforms and (kind.name in found or _BATCHING in found):
            raise IncompatibleError(
                f"Its {place} pipeline has {kind.name} twice, or after {_BATCHING}, where it would "
                f"not act as Rondo's does. {RETRAIN}"
            )
        found[kind.name] = dict(kwargs)
    return found
