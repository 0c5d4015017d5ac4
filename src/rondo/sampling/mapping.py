"""Which policy drives which agent."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rondo.config.policy_spec import DEFAULT_POLICY
from rondo.config.settings import Settings
from rondo.envs.spec import AgentId, EnvSpec, matches
from rondo.errors import ConfigError, RondoError, describe_with_place, logger, suggest
from rondo.sampling.episodes import Episode
from rondo.sampling.opponents import Lineup, OpponentDraw
from rondo.signatures import signature

_TRIALS = 200


@dataclass
class PolicyMapping:
    """The map from agents to policies: a fixed `table`, or a `function` asked in each episode."""

    env_spec: EnvSpec
    policy_ids: list[str]
    table: dict[AgentId, str] | None = None
    function: Callable[..., str] | None = None
    # For each policy, an agent whose spaces it has.
    examples: dict[str, AgentId] = field(default_factory=dict)
    lineup: Lineup | None = None  # That of the run's league, if it has one.

    def __call__(self, agent: AgentId, episode: Episode) -> str:
        if self.table is not None:
            return self.table[agent]
        assert self.function is not None
        try:
            policy_id = self.function(agent, episode)
        except RondoError:
            raise
        except Exception as error:
            raise ConfigError(
                f"policy_mapping_fn raised for agent {agent!r}: {describe_with_place(error)}"
            ) from error
        self.admit(agent, policy_id)
        return str(policy_id)

    def benched_owner(self, policy_id: str) -> str | None:
        """The learner that a policy is a snapshot of, if its league has it out of play."""
        if self.lineup is None or (owner := self.lineup.owner_of(policy_id)) is None:
            return None
        if self.table is not None:
            return None if policy_id in self.table.values() else owner
        draw = self.function
        is_league_draw = isinstance(draw, OpponentDraw) and draw.policy in self.lineup.weights
        return owner if is_league_draw and policy_id not in self.lineup else None

    def candidates(self, policy_id: str) -> list[int]:
        """The places in the env spec of the agents that the policy may come to drive."""
        env_spec = self.env_spec
        group = env_spec.groups[env_spec.group_of[self.examples[policy_id]]]
        driven = [a for a in group if self.table is None or self.table[a] == policy_id]
        return [env_spec.agents.index(agent) for agent in driven or [self.examples[policy_id]]]

    def admit(self, agent: AgentId, policy_id: object) -> None:
        """Raise unless the policy exists and has the agent's spaces."""
        if policy_id not in self.policy_ids:
            raise ConfigError(
                f"Agent {agent!r} is mapped to {policy_id!r}, which is not one of the policies. "
                + suggest(policy_id, self.policy_ids)
            )
        other, env_spec = self.examples.setdefault(str(policy_id), agent), self.env_spec
        if env_spec.group_of[other] != env_spec.group_of[agent]:
            raise ConfigError(
                f"Agents {other!r} and {agent!r} cannot share policy {policy_id!r}: their "
                f"observation and action spaces are {env_spec.spaces[other]} and "
                f"{env_spec.spaces[agent]}. Map them to different policies, or set "
                ".multi_agent(pad_spaces=True)."
            )


def resolve_mapping(
    settings: Settings,
    env_spec: EnvSpec,
    known: Mapping[str, AgentId] | None = None,
    lineup: Lineup | None = None,
) -> PolicyMapping:
    """The mapping that the settings describe, with an example agent for every policy. `known`
    has those of the policies that exist already. `lineup` is that of the run's league."""
    declared = None if settings.policies is None else list(settings.policies)
    if (function := settings.policy_mapping_fn) is not None:
        if declared is None:
            raise ConfigError("policy_mapping_fn needs `policies`: the ids that it may return.")
        mapping = PolicyMapping(env_spec, declared, function=_with_two_arguments(function))
    else:
        if settings.policy_mapping is not None:
            table = _match(settings.policy_mapping, env_spec, declared)
        else:
            table = _default_table(env_spec, declared)
        mapping = PolicyMapping(env_spec, declared or list(dict.fromkeys(table.values())), table)
    mapping.lineup = lineup
    mapping.examples = {
        p: agent
        for p, agent in (known or {}).items()
        if p in mapping.policy_ids and agent in env_spec.spaces
    }
    for policy_id, spec in (settings.policies or {}).items():
        if spec.spaces_of is not None:
            if spec.spaces_of not in env_spec.spaces:
                raise ConfigError(
                    f"Policy {policy_id!r} takes its spaces from {spec.spaces_of!r}, which is no "
                    f"agent. {suggest(spec.spaces_of, env_spec.agents)}"
                )
            mapping.admit(spec.spaces_of, policy_id)
    for agent, policy_id in (mapping.table or {}).items():
        mapping.admit(agent, policy_id)
    _find_examples(mapping)
    return mapping


def drives_any_agent(settings: Settings, env_spec: EnvSpec, policy_id: str) -> bool:
    """Whether any agent is mapped to the policy; for a function, as far as trial episodes show."""
    if settings.policy_mapping is not None:
        return policy_id in settings.policy_mapping.values()
    if isinstance(draw := settings.policy_mapping_fn, OpponentDraw) and policy_id:
        learners = Lineup({learner: {} for learner in (draw.policy, *draw.rivals)})
        is_snapshot = bool(learners.owner_of(policy_id))
        return is_snapshot or policy_id in (*learners.weights, *draw.opponents)
    trials = _trial_episodes(resolve_mapping(settings, env_spec))
    return any(policy_id in episode.policies.values() for episode in trials)


def _trial_episodes(mapping: PolicyMapping) -> Iterator[Episode]:
    """Made-up episodes with every agent mapped. Their ids lie above those of real ones."""
    for number in range(_TRIALS):
        episode = Episode(2**31 + number, 0, mapping, None)
        for agent in mapping.env_spec.agents:
            episode.module_for(agent)
        yield episode


def _with_two_arguments(function: Callable[..., str]) -> Callable[..., str]:
    worker = signature(function).parameters.get("worker")  # Older RLlib passed one.
    if worker is not None and worker.default is worker.empty:
        function = partial(function, worker=None)
    try:
        signature(function).bind("agent_id", "episode")
    except TypeError as error:
        raise ConfigError(
            f"policy_mapping_fn is called as fn(agent_id, episode); yours is {error}. "
            "Write `lambda agent_id, episode, **kwargs: ...`."
        ) from None
    return function


def _match(
    rules: Mapping[Any, str], env_spec: EnvSpec, declared: list[str] | None
) -> dict[AgentId, str]:
    table: dict[AgentId, str] = {}
    for pattern, policy_id in rules.items():
        if declared is not None and policy_id not in declared:
            raise ConfigError(
                f"policy_mapping sends {pattern!r} to {policy_id!r}, which is not one of the "
                f"policies. {suggest(policy_id, declared)}"
            )
        matched = [agent for agent in env_spec.agents if matches(pattern, agent)]
        if not matched:
            hint = suggest(pattern, env_spec.agents)
            logger.warning("policy_mapping's %r matches no agent. %s", pattern, hint)
        table = dict.fromkeys(matched, policy_id) | table
    if unmatched := [agent for agent in env_spec.agents if agent not in table]:
        raise ConfigError(
            f"No entry of policy_mapping matches the agents {unmatched}. Add their ids, or a "
            "pattern such as '*'."
        )
    return {agent: table[agent] for agent in env_spec.agents}


def _default_table(env_spec: EnvSpec, declared: Collection[str] | None) -> dict[AgentId, str]:
    if declared is None:
        names = _group_names(env_spec.groups)
        return {agent: names[env_spec.group_of[agent]] for agent in env_spec.agents}
    if len(declared) == 1:
        return dict.fromkeys(env_spec.agents, next(iter(declared)))
    if unnamed := [agent for agent in env_spec.agents if str(agent) not in declared]:
        raise ConfigError(
            f"There are several policies, and none is named after the agents {unnamed}. Say who "
            "drives them with policy_mapping or policy_mapping_fn."
        )
    return {agent: str(agent) for agent in env_spec.agents}


def _group_names(groups: list[list[AgentId]]) -> list[str]:
    """Name each group after what its agents' ids share: red_0 and red_1 get "red"."""
    if len(groups) == 1:
        return [DEFAULT_POLICY]
    names = [os.path.commonprefix([str(agent) for agent in group]) for group in groups]  # noqa: RUF071
    for candidates in [name.rstrip("0123456789").strip("_-#") for name in names], names:
        if all(name.isidentifier() for name in candidates) and len(set(candidates)) == len(groups):
            return candidates
    return [f"policy_{index}" for index in range(len(groups))]


def _find_examples(mapping: PolicyMapping) -> None:
    env_spec = mapping.env_spec
    if mapping.function is not None and len(env_spec.groups) > 1:
        for _ in _trial_episodes(mapping):  # Only the function knows who gets which spaces.
            if len(mapping.examples) == len(mapping.policy_ids):
                break
    for policy_id in mapping.policy_ids:
        if policy_id not in mapping.examples and len(env_spec.groups) > 1:
            raise ConfigError(
                f"No agent is mapped to policy {policy_id!r}, so its spaces are unknown. Map an "
                "agent to it, or give it PolicySpec(spaces_of=agent_id)."
            )
        mapping.examples.setdefault(policy_id, env_spec.agents[0])
