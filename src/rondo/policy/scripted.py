"""Policies with nothing to learn: a user's function, and random play."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.connectors.actions import UnsquashActions
from rondo.connectors.memory import Memory
from rondo.envs.batch import Observations
from rondo.envs.spaces import Space, SpaceMismatch, ValueChecker, space_tree, split, stack
from rondo.errors import ConfigError, RondoError, describe_with_place
from rondo.maths.trees import Array, Columns, Tree, leaves
from rondo.networks.actions import ActionLayout
from rondo.policy.likelihood import uniform_log_likelihood
from rondo.policy.policy import Policy


class _FixedPolicy(Policy):
    def __init__(self, observations: Space, actions: Space) -> None:
        self._observations, self.layout = observations, ActionLayout(actions)

    @property
    def observation_space(self) -> Space:
        return self._observations

    @property
    def action_space(self) -> Space:
        return self.layout.space

    def preprocess(
        self,
        observations: Observations,
        memory: Memory,
        training: bool = False,
        split: int | None = None,
    ) -> Columns:
        obs = (
            observations.obs
            if observations.raw is None
            else stack(self._observations, observations.raw)
        )
        observed = {"slots": observations.slots, "obs": obs}
        if observations.masks is not None:
            observed["action_mask"] = self.layout.usable_mask(observations.masks)
        return observed


class ScriptedPolicy(_FixedPolicy):
    """A policy that calls `script(obs)` for each agent, with its raw observation."""

    def __init__(
        self, policy_id: str, script: Callable[[Any], Any], observations: Space, actions: Space
    ) -> None:
        super().__init__(observations, actions)
        self._name, self.script, self._checker = policy_id, script, ValueChecker(actions)

    def select_actions(
        self, observed: Columns, noise: Array, memory: Memory, training: bool = False
    ) -> tuple[Columns, Tree]:
        try:
            chosen = [self.script(obs) for obs in split(self._observations, observed["obs"])]
            actions = stack(self.action_space, chosen, "its action")
            self._checker.check(actions, "its action")
            leaf_spaces = leaves(space_tree(self.action_space))
            for leaf, values in zip(leaf_spaces, leaves(actions), strict=True):
                if (
                    isinstance(leaf, spaces.Box)
                    and ((values < leaf.low) | (values > leaf.high)).any()
                ):
                    raise SpaceMismatch("its action lies outside the bounds")
        except SpaceMismatch as mismatch:
            raise ConfigError(
                f"Scripted policy {self._name!r} must act in {self.action_space}, but {mismatch}."
            ) from None
        except RondoError:
            raise
        except Exception as error:
            cause = describe_with_place(error)
            raise ConfigError(f"Scripted policy {self._name!r} raised {cause}") from error
        return {}, actions


class RandomPolicy(_FixedPolicy):
    """A policy that is uniform over the options that the mask allows, and over a Box's bounds."""

    always_explores = True

    def __init__(self, observations: Space, actions: Space) -> None:
        super().__init__(observations, actions)
        self._stretch = UnsquashActions(actions)
        self._stretch.output_space(actions)

    @property
    def has_likelihood(self) -> bool:
        return self.layout.is_bounded

    def log_likelihood(self, observed: Columns, actions: Tree, as_loss: bool = False) -> Array:
        return uniform_log_likelihood(self.layout, observed, actions)

    def noise(self, generator: np.random.Generator | None, rows: int) -> Array:
        assert generator is not None
        return generator.uniform(-1, 1, (rows, self.layout.width))

    def select_actions(
        self, observed: Columns, noise: Array, memory: Memory, training: bool = False
    ) -> tuple[Columns, Tree]:
        layout = self.layout
        scores = np.where(observed.get("action_mask", True), noise[:, : layout.num_logits], -2)
        parts = np.split(scores, np.cumsum(layout.choice_sizes), axis=1)[:-1]
        actions = np.column_stack([*(p.argmax(1) for p in parts), noise[:, layout.num_logits :]])
        return {}, self._stretch(layout.unflatten(layout.to_action_dtype(actions)), None)
