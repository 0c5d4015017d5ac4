"""A run's policies and learners, as the rest of the engine uses them."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import same
from rondo.config.settings import Settings
from rondo.distributed.learner_group import LearnerGroup
from rondo.envs.spec import EnvSpec
from rondo.errors import ConfigError
from rondo.learning.devices import acting_gpus
from rondo.learning.learner import Learner
from rondo.learning.on_policy import OnPolicyLearner
from rondo.learning.state import load_state, state_of
from rondo.maths.trees import Array, State
from rondo.networks.user_code import require_keys_read, watching_keys
from rondo.sampling.groups import RunnerGroup
from rondo.sampling.mapping import PolicyMapping, resolve_mapping
from rondo.sampling.opponents import Lineup
from rondo.sampling.policy_collector import CollectorSpec
from rondo.training.learner_set import LearnerSet
from rondo.training.policy_plan import PolicyPlan, require_same_labels, require_spaces
from rondo.training.policy_set import PolicySet
from rondo.training.shared_modules import warn_of_lost_copy


class PolicyManager:
    """The policies of one config, the agents that they drive, and the learners behind them.

    Given a `previous` one, it keeps the policies and learners that still apply. They are left
    untouched until `commit`, so a change that is refused changes nothing.
    """

    def __init__(
        self,
        config: AlgorithmConfig,
        runners: RunnerGroup,
        previous: "PolicyManager | None" = None,
        lineup: Lineup | None = None,
    ) -> None:
        self._config = config
        known = previous.mapping.examples if previous else {}
        plan = PolicyPlan(config.settings, runners.env_spec, known, lineup)
        with watching_keys() as read:
            self._policies: PolicySet = PolicySet(
                config, plan, previous._policies if previous else None
            )
            self._learners: LearnerSet = LearnerSet(
                config, self._policies, runners, previous._learners if previous else None
            )
        self.specs, self.trained, self.require = plan.specs, plan.trained, plan.require
        self.policies, self.configs = self._policies.policies, self._policies.configs
        self.learners, self.learner_of = self._learners.learners, self._learners.learner_of
        self.data = runners.spec.data
        for policy_id, policy in self.policies.items():
            if self.data is not None and policy.data_form is not None:
                require_same_labels(policy_id, policy.data_form, self.data.form)
        for policy_id in self._policies.new:
            settings = self.configs[policy_id].settings
            # Only a learner makes the critic, which may be what reads a key.
            if policy_id in self.trained or getattr(settings, "critic", None) is None:
                defaults = type(self.configs[policy_id])().settings.network
                require_keys_read(settings, defaults, read)
        # By policy, the GPU on which it acts in training.
        self.gpus = acting_gpus(
            config.settings, {p: one.device for one in self.learners for p in one.policies}
        )
        self._postprocessors = {
            policy_id: learner.postprocessor(self.configs[policy_id])
            for learner in self.learners
            for policy_id in learner.policies
        }

    @property
    def mapping(self) -> PolicyMapping:
        """The map from the training env's agents to these policies."""
        return self._policies.plan.mapping

    def set_lineup(self, lineup: Lineup) -> None:
        """Give the mapping, which is a league's, other opponents to draw from."""
        self._policies.plan.mapping = dataclasses.replace(self.mapping, lineup=lineup)

    def in_play(self) -> list[str]:
        """The ids of all policies but a league's snapshots that are out of play."""
        return [p for p in self.policies if self._policies.plan.benched_owner(p) is None]

    @property
    def learns_on_runners(self) -> bool:
        """Whether runners compute all the gradients, as they do for A3C."""
        return all(self._postprocessors.values())

    def commit(self, learner_group: LearnerGroup) -> None:
        """Put the new settings in force in the policies and learners that were kept."""
        for policy_id, policy in self._policies.neural.items():
            policy.config = self.configs[policy_id]
            policy.data_form = None if self.data is None else self.data.form
        for learner, spec in self._learners.pending:
            learner.reconfigure(spec)
        self._learners.pending.clear()
        for learner in self.learners:
            if isinstance(learner, OnPolicyLearner):
                learner.group_update = (
                    learner_group.update if self._config.num_learners > 1 else None
                )

    def mapping_for(self, settings: Settings, env_spec: EnvSpec) -> PolicyMapping:
        """These policies, mapped to the agents of another env."""
        lineup = self.mapping.lineup and (self.mapping.lineup.for_evaluation or self.mapping.lineup)
        mapping = resolve_mapping(settings, env_spec, self.mapping.examples, lineup)
        for policy_id in mapping.examples:
            self.require(policy_id, f"The mapping for {env_spec.env_name}")
            spaces = self._policies.plan.spaces_of(policy_id, mapping)
            require_spaces(policy_id, self.policies[policy_id], spaces)
        return mapping

    def collector_specs(
        self, mapping: PolicyMapping, *, training: bool, playing: Collection[str] = ()
    ) -> dict[str, CollectorSpec]:
        """How runners use the policies under a mapping: in training, or else in evaluation.
        Snapshots that are out of play are left out, unless they are still `playing` an episode."""
        exploring, collector_specs = set(self.exploring(bool(self.trained))), {}
        for p in self.policies:
            if p in playing or p in self.trained or mapping.benched_owner(p) is None:
                self._policies.own(p)
                collector_specs[p] = CollectorSpec(self.policies[p], p in exploring, None)
        if training:
            for learner in self.learners:
                for p, policy in learner.policies.items():
                    collector_specs[p] = CollectorSpec(
                        policy, True, learner.data_spec, self._postprocessors[p], self.gpus.get(p)
                    )
        return collector_specs

    def exploring(self, explore: bool) -> list[str]:
        """The policies that sample their actions. `explore` decides for those that learn, or for
        all if none does. The frozen ones follow their specs."""
        asked = (self.trained or self.specs) if explore else ()
        return [
            policy_id
            for policy_id, spec in self.specs.items()
            if policy_id in asked
            or self.policies[policy_id].always_explores
            or (spec.explore and policy_id not in self.trained)
        ]

    def set_weights(self, weights: Mapping[str, Mapping[str, Array]]) -> None:
        """Give some policies new weights. If any do not fit, nothing changes."""
        if not isinstance(weights, Mapping):
            raise ConfigError("set_weights takes {policy_id: {name: array}}, as get_weights gives.")
        for policy_id, arrays in weights.items():
            self.require(policy_id, "set_weights")
            self.policies[policy_id].check_weights(arrays, f"policy {policy_id!r}")
        networks = {policy_id: one.network for policy_id, one in self._policies.neural.items()}
        self._policies.shared.refuse_two_versions(networks, weights)
        for policy_id, arrays in weights.items():
            self._policies.own(policy_id)
            self.policies[policy_id].set_weights(arrays)
            self._weights_replaced(policy_id)

    def _weights_replaced(self, policy_id: str) -> None:
        learner: Learner[Any] | None = self.learner_of(policy_id)
        if learner is not None:
            learner.runtime.upload()
            learner.runtime.targets.catch_up(learner.runtime.networks[policy_id])
            for policy in learner.spec.sharers:
                policy.version += 1

    def get_state(self, replay: bool = True) -> State:
        """The state of every policy and learner."""
        states = {policy: policy.get_state() for policy in dict.fromkeys(self.policies.values())}
        return {
            "policies": {policy_id: states[policy] for policy_id, policy in self.policies.items()},
            "learners": [state_of(learner, replay) for learner in self.learners],
        }

    def set_state(self, state: State, reseed: bool = False) -> None:
        """Give each policy and learner its part of a state, if that has one."""
        restored = [policy_id for policy_id in self.policies if policy_id in state["policies"]]
        # A pool's untaken snapshots share one object. It is restored from the last of them, and any
        # other that was saved with a different state gets a copy of its own.
        lasts = {self.policies[p]: p for p in restored if p in self._policies.blanks}
        for policy_id in self._policies.blanks.intersection(restored) - set(lasts.values()):
            last = lasts[self.policies[policy_id]]
            if same(state["policies"][policy_id], state["policies"][last]):
                restored.remove(policy_id)
            else:
                self._policies.own(policy_id)
        trained = {p for saved in state["learners"] for p in saved["subject"]["policies"]}
        # Policies that trained are restored last, so that shared modules end up with their weights.
        order = sorted(restored, key=lambda policy_id: policy_id not in trained)[::-1]
        for policy_id in order:
            self.policies[policy_id].set_state(state["policies"][policy_id])
        for policy_id in restored:
            self._weights_replaced(policy_id)
        for policy_id in [p for p in order if self.policies[p] in self._policies.sharers][:-1]:
            if policy_id not in trained:
                warn_of_lost_copy(policy_id)
        for learner in self.learners:
            for saved in state["learners"]:
                if (
                    learner.policy_id in restored
                    and learner.policy_id in saved["subject"]["policies"]
                ):
                    load_state(learner, saved, reseed)
