"""The configs that result from adding a policy to a live run, or removing one."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from rondo.config.builder import AlgorithmConfig
from rondo.config.policy_spec import PolicySpec
from rondo.errors import ConfigError
from rondo.sampling.mapping import drives_any_agent
from rondo.training.lineup import Lineup

Rules = Mapping[Any, str] | None
Function = Callable[..., str] | None


def with_policy(
    config: AlgorithmConfig,
    lineup: Lineup,
    policy_id: str,
    spec: PolicySpec,
    train: bool,
    rules: Rules,
    function: Function,
) -> AlgorithmConfig:
    """The run's config with one more policy, and perhaps a new mapping."""
    if policy_id in lineup.specs:
        raise ConfigError(f"Policy {policy_id!r} exists. Choose another id, or use set_weights.")
    trained = [*lineup.trained, policy_id] if train else lineup.trained
    return _changed(config, lineup, {**lineup.specs, policy_id: spec}, trained, rules, function)


def with_frozen_policies(
    config: AlgorithmConfig, lineup: Lineup, specs: Mapping[str, PolicySpec]
) -> AlgorithmConfig:
    """The run's config with several more policies, none of which learns."""
    return _changed(config, lineup, {**lineup.specs, **specs}, lineup.trained, None, None)


def without_policy(
    config: AlgorithmConfig, lineup: Lineup, policy_id: str, rules: Rules, function: Function
) -> AlgorithmConfig:
    """The run's config without a policy, which the mapping must no longer use."""
    lineup.require(policy_id, "remove_policy")
    specs = {other: spec for other, spec in lineup.specs.items() if other != policy_id}
    trained = [other for other in lineup.trained if other != policy_id]
    remapped = _changed(config, lineup, lineup.specs, trained, rules, function)
    if not specs or drives_any_agent(remapped.settings, lineup.mapping.roster, policy_id):
        raise ConfigError(
            f"Policy {policy_id!r} is still mapped to agents, so it was not removed. Pass a "
            "policy_mapping or policy_mapping_fn that does without it."
        )
    return _changed(config, lineup, specs, trained, rules, function)


def _changed(
    config: AlgorithmConfig,
    lineup: Lineup,
    specs: Mapping[str, PolicySpec],
    trained: list[str],
    rules: Rules,
    function: Function,
) -> AlgorithmConfig:
    """Defaults that depend on which policies exist are written out, so that they do not shift."""
    if rules is None and function is None:
        function = config.policy_mapping_fn
        rules = config.policy_mapping or lineup.mapping.table
    if sorted(listed := config.settings.policies_to_train or []) == sorted(trained):
        trained = listed  # In the user's order, or it would count as a change.
    if len(lineup.mapping.roster.groups) > 1:
        examples = lineup.mapping.examples
        specs = {
            policy_id: dataclasses.replace(spec, spaces_of=examples.get(policy_id, spec.spaces_of))
            for policy_id, spec in specs.items()
        }
    return config.copy().multi_agent(
        policies=specs, policies_to_train=trained, policy_mapping=rules, policy_mapping_fn=function
    )


def with_mapping(
    config: AlgorithmConfig, lineup: Lineup, rules: Rules, function: Function
) -> AlgorithmConfig:
    """The run's config with a new mapping."""
    if rules is None and function is None:
        raise ConfigError("Give policy_mapping or policy_mapping_fn.")
    changed = _changed(config, lineup, lineup.specs, lineup.trained, rules, function)
    if function is not None:
        drives_any_agent(changed.settings, lineup.mapping.roster, "")  # Its trials may refuse it.
    return changed
