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

_CHECKED_ROWS = 2000  # Of the first that are stored, whose rewards are computed again.


def require_relabelling(policy: NeuralPolicy) -> None:
    """Refuse a policy whose inputs cannot be made again for another goal."""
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


class HindsightFeed(ReplayFeed):
    """A replay feed that also stores what each step achieved, and relabels what it samples. The
    env's rules come from a copy that it makes in this process, and closes at once."""

    needs_next_obs = computes_rewards = True

    def __init__(self, spec: LearnerSpec, transform: BatchTransform) -> None:
        env = spec.make_env()
        try:
            self._rules = GoalRules(env, spec.mapping.env_spec.env_name)
        finally:
            getattr(env, "close", lambda: None)()
        super().__init__(spec, transform)
        self.info_keys = tuple(self.settings.replay_buffer_config.info_keys)
        self._rows_to_check = _CHECKED_ROWS
        self._lacks_rule_for_ends = not self._rules.has_ends

    def _example(self) -> Columns:
        example = super()._example()
        return example | {ACHIEVED: example["obs"]["achieved_goal"]}

    def _make_sampler(self) -> StepSampler:
        config = self.settings.replay_buffer_config
        choice = config.relabel_share, config.goal_strategy == "final"
        return HindsightSampler(self.replay, self.transform.history, self._rules, *choice)

    def suits(self, settings: Any) -> bool:
        """Another env may have other rules."""
        now = self.settings
        return same([settings.env, settings.env_config], [now.env, now.env_config])

    def _to_store(self, recorded: Columns, table: Table) -> Columns:
        reached, infos = recorded["next_obs"], recorded.get("infos", {})
        achieved, paid, ended = (
            reached["achieved_goal"],
            recorded["rewards"],
            recorded["terminateds"],
        )
        is_first, is_early = self._rows_to_check == _CHECKED_ROWS, self._rows_to_check > 0
        self._rows_to_check -= len(paid)
        self._require_same(paid, table.columns["rewards"])
        if is_first and len(self.pipeline):  # No real step may reach its goal for a long time.
            on_arrival = self._rules(achieved, achieved, infos)[0]
            context = LearnerContext(table, self.settings, self._key)
            trial = copy.deepcopy(self.pipeline)
            stored = trial.before_replay(recorded | {"rewards": on_arrival.copy()}, context)
            self._require_same(on_arrival, stored["rewards"])
        if is_early:
            self._compare_rewards(paid, self._rules(achieved, reached["desired_goal"], infos)[0])
        if self._lacks_rule_for_ends and ended.any():
            on_arrival = self._rules(achieved, achieved, infos)[0]
            if (ended & np.isclose(paid, on_arrival)).any():
                self._lacks_rule_for_ends = False
                logger.warning(
                    "The env terminates at its goal and has no compute_terminated, so relabelled "
                    "steps go on past theirs, and their values differ from real ones. Add the "
                    "method compute_terminated(achieved_goal, desired_goal, info)."
                )
        return table.columns | {ACHIEVED: achieved}

    def _require_same(self, given: Array, stored: Array) -> None:
        if not np.array_equal(given, stored):
            raise ConfigError(
                "A learner connector changes rewards as they are stored, so it would miss those "
                "that hindsight replay computes. Set runs_at_sampling = True on it, or change the "
                "env's compute_reward."
            )

    def _compare_rewards(self, paid: Array, computed: Array) -> None:
        if not (agree := np.isclose(computed, paid, 1e-3, 1e-6)).all():
            self._rows_to_check = 0
            logger.warning(
                "The env paid %g for a step for which its compute_reward gives %g, so relabelled "
                "steps get other rewards than real ones. Have step return compute_reward's value, "
                "and have a wrapper that changes rewards override it.",
                *(paid[~agree][0], computed[~agree][0]),
            )

    def _own_rewards(self, sampled: Transitions) -> Array:
        rewards = super()._own_rewards(sampled)
        if sampled.relabelling is not None:
            rewards[sampled.relabelling.which] = sampled.relabelling.rewards
        return rewards
