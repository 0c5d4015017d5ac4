"""Bringing a saved policy into a run: `PolicySpec(checkpoint=)`."""

import copy
from typing import Any

from rondo.checkpoint.configs import require_given
from rondo.checkpoint.locating import as_path, open_checkpoint
from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import differences
from rondo.config.per_policy import as_seen_by, fixed_settings, policy_settings
from rondo.config.policy_spec import PolicySpec
from rondo.config.serialisation import to_plain, without_code
from rondo.connectors.base import Connector
from rondo.envs.spaces import same_form
from rondo.envs.spec import AgentId, EnvSpec
from rondo.errors import ConfigError, IncompatibleError
from rondo.networks.tensors import seeded
from rondo.policy.building import require_playable
from rondo.policy.neural import NeuralPolicy
from rondo.policy.saving import load_policy


def adopt_policy(
    spec: PolicySpec, run: AlgorithmConfig, env_spec: EnvSpec, agent: AgentId
) -> NeuralPolicy:
    """The saved policy that `spec` names, with the adapters that fit it to this agent."""
    from_copy = spec.saved_copy is not None and as_path(spec.saved_copy[0]).exists()
    path, policy_id = spec.saved_copy if from_copy and spec.saved_copy else spec.origin
    assert path is not None
    checkpoint = open_checkpoint(path, thorough=False)
    policy = load_policy(
        checkpoint, policy_id, spec.overrides, spec.trusted, without_adapters=from_copy
    )

    observations, actions = env_spec.spaces[agent]
    if not spec.env_to_module:
        trained_on = policy.observation_space
        if trained_on is not None and not same_form(trained_on, observations):
            raise IncompatibleError(
                f"It was trained to observe {trained_on}, but {agent!r} observes "
                f"{observations}. Adapt with PolicySpec(env_to_module=[ObservationLambda(...)])."
            )
        joints = [
            without_code(to_plain(list(j)), False) for j in (policy.joint or (), run.settings.joint)
        ]
        if joints[0] != joints[1]:
            raise IncompatibleError(
                f"It was trained behind the joint connectors {list(policy.joint or ())}, and this "
                f"run has {run.settings.joint}. Use the same, or give it an env_to_module adapter."
            )
    policy.env_to_module.lead_in(observations, _adapters(spec.env_to_module))
    for adapter in _adapters(spec.module_to_env):
        policy.module_to_env.append(adapter)
    require_playable(policy.module_to_env, actions)
    policy.env_actions = actions
    return policy


def _adapters(connectors: list[Connector] | None) -> list[Connector]:
    copies = copy.deepcopy(connectors or [])
    for connector in copies:
        connector.added_by = "adapter"
    return copies


def config_for_adopted(
    policy: NeuralPolicy, spec: PolicySpec, run: AlgorithmConfig, trains: bool
) -> AlgorithmConfig:
    """The config that a loaded policy trains with.

    That is its spec's; or else the run's, if that can train its network; or else the one that it
    was saved with. The settings of its network and connectors are always the saved ones.
    """
    saved, config = policy.config, as_seen_by(run, spec)
    if not _can_train(config, policy):
        if isinstance(spec.config, AlgorithmConfig):
            raise IncompatibleError(
                f"It is {saved.algorithm}'s, so {config.algorithm} cannot train it."
            )
        if trains:
            require_given(policy.missing_settings)
        saved_settings = {k: v for k, v in policy_settings(saved).items() if k != "compute"}
        config = (
            as_seen_by(run, PolicySpec(config=saved_settings))
            .copy()
            .update_from_dict(spec.config or {})
        )
    fixed = _fixed_for(config, saved)
    asked = spec.config.given() if isinstance(spec.config, AlgorithmConfig) else spec.config or {}
    for key, (old, new) in differences(fixed, fixed_settings(config)).items():
        name, _, entry = key.partition(".")
        if key in asked or (entry and entry in asked.get(name, ())):
            raise IncompatibleError(
                f"It was saved with {key} = {old!r}, which cannot become {new!r}."
            )
    return config.copy().update_from_dict(fixed)


def _fixed_for(config: AlgorithmConfig, saved: AlgorithmConfig) -> dict[str, Any]:
    """The saved policy's fixed settings, as far as the config's algorithm has them."""
    known = fixed_settings(config).keys() - {"joint", "algorithm"}
    fixed = {key: value for key, value in fixed_settings(saved).items() if key in known}
    return fixed | {"env_to_module": [], "module_to_env": []}


def _can_train(config: AlgorithmConfig, policy: NeuralPolicy) -> bool:
    """Whether the config's algorithm, under the policy's fixed settings, has the same network."""
    saved, network = policy.config, policy.network
    classes = saved.settings.network_class, config.settings.network_class
    if fixed_settings(saved).keys() == fixed_settings(config).keys() and classes[0] is classes[1]:
        return True
    if not all(issubclass(type(network), cls) for cls in classes):
        return False
    settings = config.copy().update_from_dict(_fixed_for(config, saved)).settings
    try:
        with seeded(0):
            built = settings.build_network(policy.env_to_module.output_space, policy.layout)
    except ConfigError:
        return False
    shapes = [{k: v.shape for k, v in one.named_tensors().items()} for one in (built, network)]
    return type(built) is type(network) and shapes[0] == shapes[1]
