"""A run's policies, who they drive, and the learners behind them."""

from typing import Any

import numpy as np

from rondo.algorithms.learner import Assignment, Learner
from rondo.config.builder import AlgorithmConfig
from rondo.config.policy_spec import PolicySpec
from rondo.connectors.actions import ClipActions, UnsquashActions
from rondo.connectors.base import Pipeline
from rondo.connectors.flatten import FlattenObservations
from rondo.envs.roster import Roster
from rondo.envs.spaces import Space
from rondo.errors import ConfigError, logger, suggest
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import State
from rondo.networks.actions import ActionLayout
from rondo.networks.flat import seeded
from rondo.policy.policy import Policy
from rondo.sampling.mapping import resolve_mapping
from rondo.sampling.runner import Role


class Lineup:
    def __init__(self, config: AlgorithmConfig, roster: Roster, num_envs: int) -> None:
        settings = config.settings
        self.mapping = resolve_mapping(settings, roster)
        policy_ids = self.mapping.policy_ids
        self.specs = settings.policies or dict.fromkeys(policy_ids, PolicySpec())
        chosen = settings.policies_to_train
        self.trained = policy_ids if chosen is None else chosen
        for policy_id in self.trained:
            self.require(policy_id, "policies_to_train")
            if self.mapping.table is not None and policy_id not in self.mapping.table.values():
                logger.warning("No agent is mapped to policy %r, so it will not learn.", policy_id)
        self.policies = {
            policy_id: _build_policy(policy_id, config, *roster.spaces[agent])
            for policy_id in policy_ids
            for agent in [self.mapping.examples[policy_id]]
        }
        self.learners: list[Learner[Any]] = [
            config.default_learner(Assignment({policy_id: policy}, settings, config.seed, num_envs))
            for policy_id, policy in self.policies.items()
            if policy_id in self.trained
        ]

    def require(self, policy_id: object, asker: str) -> None:
        if policy_id not in self.mapping.policy_ids:
            raise ConfigError(
                f"{asker} names {policy_id!r}, which is not one of the policies. "
                + suggest(policy_id, self.mapping.policy_ids)
            )

    def roles(self, *, recording: bool) -> dict[str, Role]:
        return {
            policy_id: Role(
                policy,
                explores=policy_id in self.trained or self.specs[policy_id].explore,
                records=recording and policy_id in self.trained,
            )
            for policy_id, policy in self.policies.items()
        }

    def exploring_in_evaluation(self, explore: bool) -> list[str]:
        """`explore` decides for the policies that learn. Frozen ones act as they do in training,
        unless none learns."""
        asked = (self.trained or self.specs) if explore else ()
        sampling = [p for p, spec in self.specs.items() if spec.explore and p not in self.trained]
        return [*asked, *sampling]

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


def _build_policy(
    policy_id: str, config: AlgorithmConfig, observations: Space, actions: Space
) -> Policy:
    settings, layout = config.settings, ActionLayout(actions)
    env_to_module = Pipeline([FlattenObservations()], observations)
    fit = UnsquashActions if settings.normalize_actions else ClipActions
    module_to_env = Pipeline([fit(actions)] if layout.num_values else [], layout.network_space)
    with seeded(derive_seed(config.seed, "weights", policy_id)):
        network = config.default_learner.build_network(env_to_module.output_space, layout, settings)
    policy = Policy(env_to_module, network.flatten(), module_to_env, settings.compute != "torch")
    # Compile here and once, not in every runner process.
    blank = np.zeros((1, *(env_to_module.output_space.shape or ())), np.float32)
    policy.decide({"obs": blank}, policy.noise(None, 1))
    return policy
