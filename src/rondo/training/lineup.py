"""A run's policies, who they drive, and the learners behind them."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

from rondo.algorithms.learner import Assignment, Learner
from rondo.algorithms.memory_budget import MemoryBudget
from rondo.algorithms.on_policy import OnPolicyLearner
from rondo.config.builder import AlgorithmConfig
from rondo.config.changes import differences, same
from rondo.config.policy_spec import PolicySpec, about_policy
from rondo.config.settings import Settings
from rondo.envs.roster import AgentId, Roster
from rondo.envs.spaces import Space, same_form
from rondo.errors import ConfigError, IncompatibleError, logger, suggest
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import Array, State
from rondo.policy.adopting import adopt_policy, config_for_adopted
from rondo.policy.building import build_policy, uses_kernels, warm_up
from rondo.policy.neural import NeuralPolicy
from rondo.policy.policy import Policy
from rondo.policy.scripted import RandomPolicy, ScriptedPolicy
from rondo.sampling.groups import RunnerGroup
from rondo.sampling.lane import Role
from rondo.sampling.mapping import PolicyMapping, resolve_mapping
from rondo.training.colleagues import Colleagues, require_shareable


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
        blank = dict.fromkeys(self.mapping.policy_ids, PolicySpec())
        self.specs: dict[str, PolicySpec] = config.settings.policies or blank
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
            if self.learner_of(policy_id) is None:
                with about_policy(policy_id):
                    self.learners.append(self._learner(policy_id, previous))
        self._require_one_cadence()
        for learner in self.learners if config.num_learners > 1 else ():
            require_shareable(learner, self.configs[learner.key].algorithm, config.settings)

    def _require_one_cadence(self) -> None:
        run = self._config
        for learner in self.learners:
            algorithm = self.configs[learner.key].algorithm
            if learner.recording.imitates != (run.settings.dataset is not None):
                raise ConfigError(
                    f"Policy {learner.key!r} is {algorithm}'s, in a run of {run.algorithm}: "
                    "offline and online learners cannot mix. Freeze it, or train it apart."
                )
            for other in self.learners:
                if other.asynchronous and not learner.asynchronous:
                    raise ConfigError(
                        f"Policy {learner.key!r} has the synchronous learner {algorithm}, in a run "
                        f"that policy {other.key!r} ({self.configs[other.key].algorithm}) makes "
                        "asynchronous. Use A3C, APPO or IMPALA for all that train, or for none."
                    )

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
            spaces = _spaces_for(spec, roster, agent)
            if isinstance(spec.act, str):
                return RandomPolicy(*spaces)
            return ScriptedPolicy(policy_id, spec.act, *spaces)

        kept = previous._kept(policy_id, spec) if previous else None
        if spec.checkpoint is None:
            config = self._config.as_seen_by(spec)
            config.settings.check()
            seed = derive_seed(config.seed, "weights", policy_id)
            policy = kept or build_policy(config, roster, agent, seed)
        else:
            policy = kept or adopt_policy(spec, self._config, roster, agent)
            config = config_for_adopted(policy, spec, self._config, policy_id in self.trained)
            config.settings.check()
        if previous is not None and kept is not None:
            old, new = previous.configs[policy_id].fixed_settings(), config.fixed_settings()
            for key, values in differences(old, new).items():
                refuse_change(policy_id, key, *values)
            _require_spaces(policy_id, kept, _spaces_for(spec, roster, agent))
        if (kernels := uses_kernels(config.settings, policy.network)) != policy.kernels:
            policy = copy.copy(policy)
            policy.kernels = kernels
        if policy is not kept:
            warm_up(policy)
        self.configs[policy_id], policy.policy_id = config, policy_id
        self._handovers.append(partial(setattr, policy, "config", config))
        return policy

    def _kept(self, policy_id: str, spec: PolicySpec) -> NeuralPolicy | None:
        """This lineup's policy of that id, unless `spec` asks for another in its place."""
        policy = self.policies.get(policy_id)
        if not isinstance(policy, NeuralPolicy) or self.specs[policy_id].origin != spec.origin:
            return None
        for place in "env_to_module", "module_to_env", "overrides":
            if not same(old := getattr(self.specs[policy_id], place), new := getattr(spec, place)):
                refuse_change(policy_id, place, old, new)
        return policy

    def _learner(self, policy_id: str, previous: "Lineup | None") -> Learner[Any]:
        config = self.configs[policy_id]
        teammates = [
            p for p in self.trained if same(self.configs[p].team_settings(), config.team_settings())
        ]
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
        if (
            before is not None
            and before.policies[policy_id].network is not policies[policy_id].network
        ):
            before = None
        if before is not None and type(before) is config.learner_type() and before.fits(assignment):
            self._handovers.append(partial(before.adopt, assignment))
            return before
        learner: Learner[Any] = config.learner_type()(assignment)
        if before is not None:
            _carry_over(
                before.get_state() | before.bulk_state(),
                learner,
                reseed=before.assignment.seed != config.seed,
            )
        if config.compute == "kernels" and not learner.kernels:
            if config.default_learner.has_fused_loss():
                raise ConfigError(
                    "No kernel computes your learner_class's loss: use compute='auto'."
                )
            logger.warning(
                "This %s's loss has no kernel: policy %r acts with kernels and learns with torch.",
                config.algorithm,
                policy_id,
            )
        return learner

    def take_over(self, colleagues: Colleagues) -> None:
        for handover in self._handovers:
            handover()
        self._handovers.clear()
        for learner in self.learners:
            if isinstance(learner, OnPolicyLearner):
                learner.lead = colleagues.update if self._config.num_learners > 1 else None

    def learner_of(self, policy_id: str) -> Learner[Any] | None:
        return next((learner for learner in self.learners if policy_id in learner.policies), None)

    def require(self, policy_id: object, asker: str) -> None:
        if policy_id not in self.mapping.policy_ids:
            raise ConfigError(
                f"{asker} names {policy_id!r}, which is not one of the policies. "
                + suggest(policy_id, self.mapping.policy_ids)
            )

    def mapping_for(self, settings: Settings, roster: Roster) -> PolicyMapping:
        """These policies, mapped to the agents of another env."""
        mapping = resolve_mapping(settings, roster, self.mapping.examples)
        for policy_id, agent in mapping.examples.items():
            self.require(policy_id, f"The mapping for {roster.env_name}")
            spaces = _spaces_for(self.specs[policy_id], roster, agent)
            _require_spaces(policy_id, self.policies[policy_id], spaces)
        return mapping

    def roles(self, *, recording: bool) -> dict[str, Role]:
        exploring = self.exploring(bool(self.trained))
        roles = {p: Role(policy, p in exploring, None) for p, policy in self.policies.items()}
        for learner in self.learners if recording else ():
            for policy_id in learner.policies:
                digester = learner.digester(self.configs[policy_id])
                roles[policy_id] = Role(self.policies[policy_id], True, learner.recording, digester)
        return roles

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

    def set_weights(self, weights: Mapping[str, Mapping[str, Array]]) -> None:
        if not isinstance(weights, Mapping):
            raise ConfigError("set_weights takes {policy_id: {name: array}}, as get_weights gives.")
        for policy_id, own in weights.items():
            self.require(policy_id, "set_weights")
            self.policies[policy_id].check_weights(own, f"policy {policy_id!r}")
        for policy_id, own in weights.items():
            self.policies[policy_id].set_weights(own)
            if learner := self.learner_of(policy_id):
                learner.weights_replaced(policy_id)

    def get_state(self, replay: bool = True) -> State:
        return {
            "policies": {policy_id: p.get_state() for policy_id, p in self.policies.items()},
            "learners": [
                learner.get_state() | (learner.bulk_state() if replay else {})
                for learner in self.learners
            ],
        }

    def set_state(self, state: State, reseed: bool = False) -> None:
        restored = [policy_id for policy_id in self.policies if policy_id in state["policies"]]
        for policy_id in restored:
            self.policies[policy_id].set_state(state["policies"][policy_id])
            if learner := self.learner_of(policy_id):
                learner.weights_replaced(policy_id)
        for learner in self.learners:
            for saved in state["learners"]:
                if learner.key in restored and learner.key in saved["subject"]["policies"]:
                    _carry_over(saved, learner, reseed)


def _carry_over(state: State, learner: Learner[Any], reseed: bool) -> None:
    if state["subject"] != learner.subject():
        logger.warning(
            "The learner of %s now has other policies or reads other agents, so its critic, "
            "optimisers and replay start afresh. The policies keep their weights. (To add a policy "
            "without that, use train=False.)",
            list(learner.policies),
        )
        return
    fresh = learner.generator.bit_generator.state
    learner.set_state(state | {"generator": fresh} if reseed else state)


def _spaces_for(spec: PolicySpec, roster: Roster, agent: AgentId) -> tuple[Space, Space]:
    observations, actions = roster.spaces[agent]
    if spec.act is not None and roster.raw_spaces is not None:
        return roster.raw_spaces[agent], actions
    return observations, actions


def _require_spaces(policy_id: str, policy: Policy, spaces: tuple[Space, Space]) -> None:
    """An observation's bounds may move. An action's may not, since they scale what is played."""
    if not same_form(policy.observation_space, spaces[0]):
        refuse_change(policy_id, "observation space", policy.observation_space, spaces[0])
    if spaces[1] not in (policy.action_space, policy.env_actions):
        refuse_change(policy_id, "action space", policy.action_space, spaces[1])


def refuse_change(policy_id: str, what: str, old: object, new: object) -> NoReturn:
    raise IncompatibleError(
        f"The {what} of policy {policy_id!r} cannot change on a trained run, from {old!r} to "
        f"{new!r}; nothing was changed. To reuse the policy in a different run, see "
        "PolicySpec(checkpoint=...) and its adapters."
    )
