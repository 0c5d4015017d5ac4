"""The feed of a learner whose replay is of the type "hindsight"."""

import copy
from typing import Any

import numpy as np

from rondo.config.diff import same
from rondo.connectors.base import LearnerContext
from rondo.envs.goals import GoalRules, require_goals
from rondo.errors import ConfigError, logger
from rondo.experience.hindsight import ACHIEVED, HindsightSampler
from rondo.experience.samplers import StepSampler, Transitions
from rondo.experience.table import Table
from rondo.learning.replay_feed import BatchTransform, ReplayFeed
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Array, Columns
from rondo.policy.neural import NeuralPolicy

_CHECKED_ROWS = 2000  # How many of the first rows have their rewards checked by compute_reward.


def require_relabelling(policy: NeuralPolicy) -> None:
    """Refuse a policy whose inputs cannot be recomputed for another goal."""
    pipeline = policy.env_to_module
    require_goals(pipeline.input_space)
    if policy.network.state_size:
        raise ConfigError(
            "Hindsight replay takes no network with memory, since the stored states hold the goals "
            "that it replaces. Use .connectors(env_to_module=[FrameStacking(4)])."
        )
    for position, connector in enumerate(pipeline):
        is_unlimited = pipeline.memory_of(position) and connector.lookback is None
        if is_unlimited or getattr(connector, "rewards", None) is True:
            raise ConfigError(
                f"{pipeline.where(position)} remembers {'' if is_unlimited else 'rewards of '}the "
                "goals that hindsight replay replaces. Remove it, or use another type of replay."
            )


def _require_unchanged(rewards: Array, stored: Array) -> None:
    if not np.array_equal(rewards, stored):
        raise ConfigError(
            "A learner connector changes rewards as they are stored, so it would miss those that "
            "hindsight replay computes. Set runs_at_sampling = True on it, or change the env's "
            "compute_reward."
        )


class HindsightFeed(ReplayFeed):
    """A replay feed that also stores what each step achieved, and relabels what it samples. The
    env's rules come from a copy that it makes in this process, and closes at once."""

    needs_next_obs = relabels_rewards = True

    def __init__(self, spec: LearnerSpec, transform: BatchTransform) -> None:
        env = spec.make_env()
        try:
            self._rules = GoalRules(env, spec.mapping.env_spec.env_name)
        finally:
            getattr(env, "close", lambda: None)()
        super().__init__(spec, transform)
        self.info_keys = tuple(self.settings.replay_buffer_config.info_keys)
        self._rows_to_check = _CHECKED_ROWS
        self._watches_terminations = not self._rules.has_compute_terminated

    def _example(self) -> Columns:
        example = super()._example()
        return example | {ACHIEVED: example["obs"]["achieved_goal"]}

    def _make_sampler(self) -> StepSampler:
        config = self.settings.replay_buffer_config
        choice = config.relabel_share, config.goal_strategy == "final"
        return HindsightSampler(self.replay, self.transform.history, self._rules, *choice)

    def suits(self, settings: Any) -> bool:
        """Whether the env stays the same, since another may compute other rewards."""
        now = self.settings
        return same([settings.env, settings.env_config], [now.env, now.env_config])

    def _to_store(self, recorded: Columns, table: Table) -> Columns:
        _require_unchanged(recorded["rewards"], table.columns["rewards"])
        if self._rows_to_check == _CHECKED_ROWS and len(self.pipeline):
            self._try_connectors_at_goal(recorded, table)
        if self._rows_to_check > 0:
            self._compare_rewards(recorded)
        if self._watches_terminations and recorded["terminateds"].any():
            self._check_terminations(recorded)
        return table.columns | {ACHIEVED: recorded["next_obs"]["achieved_goal"]}

    def _rewards_for(self, recorded: Columns, goal: str) -> Array:
        """The steps' rewards, with this key of their next observations as the desired goal."""
        reached = recorded["next_obs"]
        return self._rules(reached["achieved_goal"], reached[goal], recorded.get("infos", {}))[0]

    def _try_connectors_at_goal(self, recorded: Columns, table: Table) -> None:
        """Check that connectors leave the reward of success alone, since it may come only late."""
        rewards = self._rewards_for(recorded, "achieved_goal")
        context = LearnerContext(table, self.settings, self._key)
        trial = copy.deepcopy(self.pipeline)
        stored = trial.before_replay(recorded | {"rewards": rewards.copy()}, context)
        _require_unchanged(rewards, stored["rewards"])

    def _compare_rewards(self, recorded: Columns) -> None:
        paid, computed = recorded["rewards"], self._rewards_for(recorded, "desired_goal")
        self._rows_to_check -= len(paid)
        if not (agree := np.isclose(computed, paid, 1e-3, 1e-6)).all():
            self._rows_to_check = 0
            logger.warning(
                "The env paid %g for a step for which its compute_reward gives %g, so relabelled "
                "steps get other rewards than real ones. Have step return compute_reward's value, "
                "and have a wrapper that changes rewards override it.",
                paid[~agree][0],
                computed[~agree][0],
            )

    def _check_terminations(self, recorded: Columns) -> None:
        at_goal = np.isclose(recorded["rewards"], self._rewards_for(recorded, "achieved_goal"))
        if (recorded["terminateds"] & at_goal).any():
            self._watches_terminations = False
            logger.warning(
                "The env terminates at its goal and has no compute_terminated, so relabelled "
                "steps go on past theirs, and their values differ from real ones. Add the "
                "method compute_terminated(achieved_goal, desired_goal, info)."
            )

    def _own_rewards(self, sampled: Transitions) -> Array:
        rewards = super()._own_rewards(sampled)
        if sampled.relabelling is not None:
            rewards[sampled.relabelling.which] = sampled.relabelling.rewards
        return rewards
