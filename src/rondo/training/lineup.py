"""A run's policies, who they drive, and the learners behind them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rondo.algorithms.learner import Assignment, Learner
from rondo.algorithms.memory_budget import MemoryBudget
from rondo.config.builder import AlgorithmConfig
from rondo.config.policy_spec import PolicySpec, about_policy
from rondo.errors import ConfigError, logger, suggest
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import State
from rondo.policy.building import build_policy
from rondo.policy.neural import NeuralPolicy
from rondo.policy.policy import Policy
from rondo.policy.scripted import RandomPolicy, ScriptedPolicy
from rondo.sampling.groups import RunnerGroup
from rondo.sampling.lane import Role
from rondo.sampling.mapping import PolicyMapping, resolve_mapping


class Lineup:
    """Given a `previous` lineup, it keeps those policies and learners that still apply. That one is
    left untouched until `take_over`, so a change that is refused changes nothing."""

    def __init__(
        self, config: AlgorithmConfig, runners: RunnerGroup, previous: "Lineup | None" = None
    ) -> None:
        self._config, self._runners = config, runners
        self._handovers: list[Callable[[], None]] = []
        known = previous.mapping.examples if previous else {}
        self.mapping: PolicyMapping = resolve_mapping(config.settings, runners.roster, known)
        self.specs = config.settings.policies or dict.fromkeys(
            self.mapping.policy_ids, PolicySpec()
        )
        self.trained = self._choose_trained()
        self.configs: dict[str, AlgorithmConfig] = {}
        self.policies: dict[str, Policy] = {}
        for policy_id, spec in self.specs.items():
            with about_policy(policy_id):
                self.policies[policy_id] = self._policy(policy_id, spec, previous)

        kept = previous.memory.reserved if previous else {}
        self.memory: MemoryBudget = MemoryBudget({p: kept[p] for p in kept if p in self.trained})
        self.learners: list[Learner[Any]] = []
        for policy_id in self.trained:
            if not any(policy_id in learner.policies for learner in self.learners):
                with about_policy(policy_id):
                    self.learners.append(self._learner(policy_id, previous))

    def _choose_trained(self) -> list[str]:
        chosen, table = self._config.settings.policies_to_train, self.mapping.table
        for policy_id in chosen or ():
            self.require(policy_id, "policies_to_train")
            if self.specs[policy_id].act is not None:
                raise ConfigError(
                    f"Policy {policy_id!r} is scripted, and has nothing to learn. Leave it out of "
                    "policies_to_train."
                )
        learnable = [policy_id for policy_id, spec in self.specs.items() if spec.act is None]
        trained = [policy_id for policy_id in learnable if chosen is None or policy_id in chosen]
        for policy_id in trained:
            if table is not None and policy_id not in table.values():
                logger.warning("No agent is mapped to policy %r, so it will not learn.", policy_id)
        return trained

    def _policy(self, policy_id: str, spec: PolicySpec, previous: "Lineup | None") -> Policy:
        roster, agent = self.mapping.roster, self.mapping.examples[policy_id]
        if spec.act is not None:
            observations, actions = roster.spaces[agent]
            spaces = (roster.raw_spaces or {}).get(agent, observations), actions
            if isinstance(spec.act, str):
                return RandomPolicy(*spaces)
            return ScriptedPolicy(policy_id, spec.act, *spaces)
        config = self.configs[policy_id] = self._config.as_seen_by(spec)
        config.settings.check()
        if previous is None or policy_id not in previous.configs:
            return build_policy(
                config, roster, agent, derive_seed(config.seed, "weights", policy_id)
            )
        return previous.policies[policy_id]

    def _learner(self, policy_id: str, previous: "Lineup | None") -> Learner[Any]:
        config = self.configs[policy_id]
        teammates = [other for other in self.trained if self.configs[other] == config]
        policies = {
            member: policy
            for member in (teammates if config.learner_type().trains_teams else [policy_id])
            if isinstance(policy := self.policies[member], NeuralPolicy)
        }
        assignment = Assignment(
            policies,
            config.settings,
            config.seed,
            self._runners.num_envs,
            self._runners.envs_per_runner,
            self.mapping,
            teammates,
            self.memory,
            self._runners.state_space,
        )
        before = previous.learner_of(policy_id) if previous else None
        if before is not None and before.fits(assignment):
            self._handovers.append(partial(before.adopt, assignment))
            return before
        if before is not None:
            logger.warning(
                "The critic of policy %r now reads other agents, so its learner starts afresh. "
                "The policy keeps its weights.",
                policy_id,
            )
        learner: Learner[Any] = config.learner_type()(assignment)
        if config.compute == "kernels" and not learner.kernels:
            if config.default_learner.has_fused_loss():
                raise ConfigError(
                    "No kernel computes your learner_class's loss: use compute='auto'."
                )
            logger.warning(
                "%s's loss has no kernel: policy %r acts with kernels and learns with torch.",
                config.algorithm,
                policy_id,
            )
        return learner

    def take_over(self) -> None:
        for handover in self._handovers:
            handover()
        self._handovers.clear()

    def learner_of(self, policy_id: str) -> Learner[Any] | None:
        return next((learner for learner in self.learners if policy_id in learner.policies), None)

    def require(self, policy_id: object, asker: str) -> None:
        if policy_id not in self.mapping.policy_ids:
            raise ConfigError(
                f"{asker} names {policy_id!r}, which is not one of the policies. "
                + suggest(policy_id, self.mapping.policy_ids)
            )

    def roles(self, *, recording: bool) -> dict[str, Role]:
        exploring = self.exploring(True) if self.trained else self.exploring(False)
        return {
            policy_id: Role(policy, policy_id in exploring, learner.recording if learner else None)
            for policy_id, policy in self.policies.items()
            for learner in [self.learner_of(policy_id) if recording else None]
        }

    def exploring(self, explore: bool) -> list[str]:
        """`explore` decides for the policies that learn, or for all if none does. The frozen ones
        follow their specs."""
        asked = (self.trained or self.specs) if explore else ()
        return [
            policy_id
            for policy_id, spec in self.specs.items()
            if policy_id in asked
            or self.policies[policy_id].always_explores
            or (spec.explore and policy_id not in self.trained)
        ]

    def get_state(self) -> State:
        return {
            "policies": {policy_id: p.get_state() for policy_id, p in self.policies.items()},
            "learners": [learner.get_state() for learner in self.learners],
        }

    def set_state(self, state: State) -> None:
        for policy_id, policy in self.policies.items():
            policy.set_state(state["policies"][policy_id])
        for learner, saved in zip(self.learners, state["learners"], strict=True):
            learner.set_state(saved)
