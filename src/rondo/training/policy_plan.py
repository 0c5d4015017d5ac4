"""Which policies a config asks for, whom they drive, and which of them train. Nothing is built."""

from collections.abc import Mapping
from typing import NoReturn

from rondo.config.policy_spec import PolicySpec
from rondo.config.settings import Settings
from rondo.envs.spaces import Space, same_form
from rondo.envs.spec import AgentId, EnvSpec
from rondo.errors import ConfigError, IncompatibleError, logger, suggest
from rondo.offline.forms import DataForm
from rondo.policy.policy import Policy
from rondo.sampling.mapping import PolicyMapping, resolve_mapping
from rondo.sampling.opponents import Lineup


class PolicyPlan:
    """A run's `mapping`, its policies' `specs`, and the ids of those that are `trained`.
    `known` has an example agent for each policy that exists already. `lineup` is a league's."""

    def __init__(
        self,
        settings: Settings,
        env_spec: EnvSpec,
        known: Mapping[str, AgentId],
        lineup: Lineup | None = None,
    ) -> None:
        self.mapping: PolicyMapping = resolve_mapping(settings, env_spec, known, lineup)
        blank = dict.fromkeys(self.mapping.policy_ids, PolicySpec())
        self.specs: dict[str, PolicySpec] = settings.policies or blank
        chosen, table = settings.policies_to_train, self.mapping.table
        for policy_id in chosen or ():
            self.require(policy_id, "policies_to_train")
            if self.specs[policy_id].act is not None:
                raise ConfigError(
                    f"Policy {policy_id!r} is scripted, and has nothing to learn. Leave it out of "
                    "policies_to_train."
                )
        learnable = [policy_id for policy_id, spec in self.specs.items() if spec.act is None]
        self.trained = [p for p in learnable if chosen is None or p in chosen]
        for policy_id in self.trained:
            if table is not None and policy_id not in table.values():
                logger.warning("No agent is mapped to policy %r, so it will not learn.", policy_id)

    def benched_owner(self, policy_id: str) -> str | None:
        """The learner that a frozen policy is a snapshot of, if it is out of play."""
        return None if policy_id in self.trained else self.mapping.benched_owner(policy_id)

    def require(self, policy_id: object, caller: str) -> None:
        """Refuse an id that is none of the policies', naming the setting or call `caller`."""
        if policy_id not in self.mapping.policy_ids:
            raise ConfigError(
                f"{caller} names {policy_id!r}, which is not one of the policies. "
                + suggest(policy_id, self.mapping.policy_ids)
            )

    def spaces_of(
        self, policy_id: str, mapping: PolicyMapping | None = None
    ) -> tuple[Space, Space]:
        """A policy's observation and action spaces, in this env or in that of another mapping."""
        mapping = mapping or self.mapping
        env_spec, agent = mapping.env_spec, mapping.examples[policy_id]
        observations, actions = env_spec.spaces[agent]
        if self.specs[policy_id].act is not None and env_spec.raw_spaces is not None:
            return env_spec.raw_spaces[agent], actions
        return observations, actions


def require_spaces(policy_id: str, policy: Policy, spaces: tuple[Space, Space]) -> None:
    """Refuse spaces that a policy was not built for. An observation's bounds may move. An action's
    may not, since they scale what is played."""
    if not same_form(policy.observation_space, spaces[0]):
        refuse_change(policy_id, "observation space", policy.observation_space, spaces[0])
    if spaces[1] not in (policy.action_space, policy.env_actions):
        refuse_change(policy_id, "action space", policy.action_space, spaces[1])


def require_same_labels(policy_id: str, old: DataForm, new: DataForm) -> None:
    """Refuse data whose options stand for other things than those that a policy has learnt."""
    if old.translates and new.translates and old.labels != new.labels:
        refuse_change(policy_id, "list of labels", old.labels, new.labels)


def refuse_change(policy_id: str, what: str, old: object, new: object) -> NoReturn:
    """Raise the error for a change to something that a trained policy is built around."""
    raise IncompatibleError(
        f"The {what} of policy {policy_id!r} cannot change on a trained run, from {old!r} to "
        f"{new!r}; nothing was changed. To reuse the policy in a different run, see "
        "PolicySpec(checkpoint=...) and its adapters."
    )
