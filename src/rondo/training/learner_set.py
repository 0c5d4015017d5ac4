"""Building the learners of a set of policies, without changing those that are in use."""

from functools import partial
from typing import Any

from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import same
from rondo.config.per_policy import team_settings
from rondo.config.policy_spec import about_policy
from rondo.distributed.learner_group import require_shareable
from rondo.errors import ConfigError, logger
from rondo.fused.gate import fused_loss_of
from rondo.learning.learner import Learner
from rondo.learning.memory_budget import MemoryBudget
from rondo.learning.spec import LearnerSpec
from rondo.learning.state import can_reuse, load_state, state_of
from rondo.sampling.groups import RunnerGroup
from rondo.training.policy_set import PolicySet


class LearnerSet:
    """The `learners` of the policies that train. Those of a `previous` set that still apply are
    kept, unchanged, and `pending` has the spec that each is to go on under."""

    def __init__(
        self,
        run: AlgorithmConfig,
        policies: PolicySet,
        runners: RunnerGroup,
        previous: "LearnerSet | None",
    ) -> None:
        self._policies, trained = policies, policies.plan.trained
        reserved = previous._memory.reserved if previous else {}
        self._memory: MemoryBudget = MemoryBudget(
            {p: reserved[p] for p in reserved if p in trained}
        )
        self.learners: list[Learner[Any]] = []
        self.pending: list[tuple[Learner[Any], LearnerSpec]] = []
        for policy_id in trained:
            if self.learner_of(policy_id) is None:
                with about_policy(policy_id):
                    before = previous.learner_of(policy_id) if previous else None
                    self.learners.append(self._learner(self._spec(policy_id, runners), before))
        self._require_compatible_learners(run)
        self._require_shared_used()
        policies.shared.refuse_other_sharing(
            {learner.policy_id: learner.runtime.trained for learner in self.learners}
        )
        if run.num_learners > 1:
            for learner in self.learners:
                require_shareable(learner, self._algorithm_of(learner), run.settings)

    def learner_of(self, policy_id: str) -> Learner[Any] | None:
        """The learner of a policy, or None if that is frozen or scripted."""
        return next((learner for learner in self.learners if policy_id in learner.policies), None)

    def _algorithm_of(self, learner: Learner[Any]) -> str:
        return self._policies.configs[learner.policy_id].algorithm

    def _spec(self, policy_id: str, runners: RunnerGroup) -> LearnerSpec:
        policies, plan = self._policies, self._policies.plan
        config, settings = policies.configs[policy_id], team_settings(policies.configs[policy_id])
        teammates = [p for p in plan.trained if same(team_settings(policies.configs[p]), settings)]
        members = teammates if config.learner_type().trains_teams else [policy_id]
        is_adopted = plan.specs[policy_id].checkpoint is not None
        shared = {} if is_adopted else policies.shared.for_settings(config.settings)
        return LearnerSpec(
            {member: policies.neural[member] for member in members},
            config.settings,
            config.seed,
            runners.num_envs,
            runners.envs_per_runner,
            plan.mapping,
            teammates,
            self._memory,
            runners.state_space,
            shared,
            policies.sharers if shared else [],
            partial(runners.spec.make_env, 0, config.settings.env_config),
            runners.spec.data,
        )

    def _learner(self, spec: LearnerSpec, before: Learner[Any] | None) -> Learner[Any]:
        policy_id, policy = next(iter(spec.policies.items()))
        config = self._policies.configs[policy_id]
        if before is not None and before.policies[policy_id].network is not policy.network:
            before = None
        if before is not None and type(before) is config.learner_type() and can_reuse(before, spec):
            self.pending.append((before, spec))
            return before
        learner: Learner[Any] = config.learner_type().create(spec)
        if before is not None:
            load_state(learner, state_of(before), reseed=before.spec.seed != spec.seed)
        if config.compute == "kernels" and learner.fused is None:
            loss = fused_loss_of(config.default_learner)
            if loss is not None and loss.covers_every_case and fused_loss_of(learner) is None:
                raise ConfigError(
                    "No kernel computes your learner_class's loss: use compute='auto'."
                )
            logger.warning(
                "This %s's loss has no kernel: policy %r acts with kernels and learns with torch.",
                config.algorithm,
                policy_id,
            )
        return learner

    def _require_compatible_learners(self, run: AlgorithmConfig) -> None:
        first_asynchronous = next((one for one in self.learners if one.asynchronous), None)
        for learner in self.learners:
            name, algorithm = repr(learner.policy_id), self._algorithm_of(learner)
            if learner.data_spec.uses_dataset_actions != (run.settings.dataset is not None):
                raise ConfigError(
                    f"Policy {name} is {algorithm}'s, in a run of {run.algorithm}: "
                    "offline and online learners cannot mix. Freeze it, or train it apart."
                )
            if (other := first_asynchronous) is not None and not learner.asynchronous:
                raise ConfigError(
                    f"Policy {name} has the synchronous learner {algorithm}, in a run that policy "
                    f"{other.policy_id!r} ({self._algorithm_of(other)}) makes asynchronous. Use "
                    "A3C, APPO or IMPALA for all that train, or for none."
                )

    def _require_shared_used(self) -> None:
        """Refuse a shared module that no learner trains. On a GPU each learner has copies, so a
        name is used if any learner uses its copy."""
        used, asked = set[str](), set[str]()
        for learner in self.learners:
            held = {id(p) for module in learner.runtime.trained for p in module.parameters()}
            for name, module in learner.runtime.shared_modules.items():
                asked.add(name)
                if set(map(id, module.parameters())) <= held:
                    used.add(name)
        if unused := sorted(asked - used):
            raise ConfigError(
                f"No module keeps shared_modules[{unused[0]!r}], so it would not be trained. Give "
                f".rl_module(module=...) a class that takes the keyword {unused[0]!r}, and assigns "
                "it to an attribute."
            )
