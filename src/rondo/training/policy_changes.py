"""The configs that result from adding a policy to a live run, or removing one."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from rondo.config.builder import AlgorithmConfig
from rondo.config.policy_spec import PolicySpec
from rondo.errors import ConfigError
from rondo.sampling.mapping import drives_any_agent
from rondo.training.policy_manager import PolicyManager

Rules = Mapping[Any, str] | None
Function = Callable[..., str] | None


def with_policy(
    config: AlgorithmConfig,
    policy_manager: PolicyManager,
    policy_id: str,
    spec: PolicySpec,
    train: bool,
    rules: Rules,
    function: Function,
) -> AlgorithmConfig:
    """The run's config with one more policy, and perhaps a new mapping."""
    if policy_id in policy_manager.specs:
        raise ConfigError(f"Policy {policy_id!r} exists. Choose another id, or use set_weights.")
    trained = [*policy_manager.trained, policy_id] if train else policy_manager.trained
    return _changed(
        config, policy_manager, {**policy_manager.specs, policy_id: spec}, trained, rules, function
    )


def with_frozen_policies(
    config: AlgorithmConfig,
    policy_manager: PolicyManager,
    specs: Mapping[str, PolicySpec],
    function: Function,
) -> AlgorithmConfig:
    """The run's config with several more policies, none of which learns, and a new mapping."""
    specs, trained = {**policy_manager.specs, **specs}, policy_manager.trained
    return _changed(config, policy_manager, specs, trained, None, function)


def without_policy(
    config: AlgorithmConfig,
    policy_manager: PolicyManager,
    policy_id: str,
    rules: Rules,
    function: Function,
) -> AlgorithmConfig:
    """The run's config without a policy, which the mapping must no longer use."""
    policy_manager.require(policy_id, "remove_policy")
    specs = {other: spec for other, spec in policy_manager.specs.items() if other != policy_id}
    trained = [other for other in policy_manager.trained if other != policy_id]
    remapped = _changed(config, policy_manager, policy_manager.specs, trained, rules, function)
    if not specs or drives_any_agent(remapped.settings, policy_manager.mapping.env_spec, policy_id):
        raise ConfigError(
            f"Policy {policy_id!r} is still mapped to agents, so it was not removed. Pass a "
            "policy_mapping or policy_mapping_fn that does without it."
        )
    return _changed(config, policy_manager, specs, trained, rules, function)


def _changed(
    config: AlgorithmConfig,
    policy_manager: PolicyManager,
    specs: Mapping[str, PolicySpec],
    trained: list[str],
    rules: Rules,
    function: Function,
) -> AlgorithmConfig:
    """The config with these policies and this mapping. Defaults that depend on which policies exist
    are written out, so that they do not shift."""
    if rules is None and function is None:
        function = config.policy_mapping_fn
        rules = config.policy_mapping or policy_manager.mapping.table
    if sorted(listed := config.settings.policies_to_train or []) == sorted(trained):
        trained = listed  # In the user's order, or it would count as a change.
    if len(policy_manager.mapping.env_spec.groups) > 1:
        examples = policy_manager.mapping.examples
        specs = {
            policy_id: dataclasses.replace(spec, spaces_of=examples.get(policy_id, spec.spaces_of))
            for policy_id, spec in specs.items()
        }
    return config.copy().multi_agent(
        policies=specs, policies_to_train=trained, policy_mapping=rules, policy_mapping_fn=function
    )


def with_mapping(
    config: AlgorithmConfig, policy_manager: PolicyManager, rules: Rules, function: Function
) -> AlgorithmConfig:
    """The run's config with a new mapping."""
    if rules is None and function is None:
        raise ConfigError("Give policy_mapping or policy_mapping_fn.")
    changed = _changed(
        config, policy_manager, policy_manager.specs, policy_manager.trained, rules, function
    )
    if function is not None:
        # Called only for its trial episodes, which raise if the function is faulty.
        drives_any_agent(changed.settings, policy_manager.mapping.env_spec, "")
    return changed
