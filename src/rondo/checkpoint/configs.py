"""The config that a run's checkpoint holds."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from rondo.checkpoint.bounds import check_counts, check_settings
from rondo.checkpoint.store import Checkpoint, reading
from rondo.checkpoint.trust import decode_settings, no_imports, register_saved_algorithms
from rondo.config.diff import changed
from rondo.config.inputs import LOST_FRAME
from rondo.config.per_policy import AnyConfig
from rondo.config.serialisation import find_unsaved
from rondo.config.upgrading import upgraded
from rondo.errors import IncompatibleError


def read_config(
    checkpoint: Checkpoint,
    overrides: Mapping[str, Any] | None,
    trusted: bool,
    from_dict: Callable[[Mapping[str, Any]], AnyConfig],
) -> AnyConfig:
    """The saved config with `overrides` applied. Only if `trusted` may it import code."""
    with reading(checkpoint.path_of("config")):
        plain = upgraded(checkpoint.data("config"))
        register_saved_algorithms(checkpoint.data("policies"), trusted)
        saved = decode_settings(plain, trusted)
        runners, policies = checkpoint.data("training")["runners"], checkpoint.data("policies")
        check_settings(saved, runners, len(policies), checkpoint.size)
        if not isinstance(saved["algorithm"], str):
            raise ValueError("it names no algorithm")
        if any(find_unsaved(saved.get("input_"))):
            saved["input_"] = LOST_FRAME
        origins = {name: origin_in(plain, name) for name in saved["policies"] or ()}
    values = changed(saved, overrides or {})
    require_given(values)
    if str(values.get("algorithm")).lower() != str(saved["algorithm"]).lower():
        raise IncompatibleError(
            f"algorithm cannot change on a trained run, and this one's is {saved['algorithm']}. "
            "To reuse a policy in another run, see PolicySpec(checkpoint=...)."
        )
    with no_imports(trusted, overrides):
        config = from_dict(values)
    check_counts(config.to_dict(), changed({}, overrides or {}))
    # Policies that once came from other checkpoints are whole in this one.
    specs = dict(config.settings.policies or {})
    for policy_id, spec in specs.items():
        if spec.checkpoint is not None and spec.origin == origins.get(policy_id):
            copy = str(checkpoint.folder.resolve()), policy_id
            specs[policy_id] = dataclasses.replace(
                spec, saved_copy=copy, trusted=trusted or spec.trusted
            )
    return config.update_from_dict({"policies": specs}) if specs else config


def origin_in(plain: Mapping[str, Any], policy_id: str) -> tuple[str | None, str | None]:
    """`PolicySpec.origin`, in saved settings."""
    policies = plain["policies"] or {}
    spec = dict(policies.get("$items", policies)).get(policy_id, {})
    return spec.get("checkpoint"), spec.get("policy_id")


def require_given(values: Mapping[str, Any]) -> None:
    """Refuse settings in which a value that could not be saved has not been given again."""
    missing = dict(find_unsaved(values))
    if missing:
        causes = "; ".join(f"{key} was {description}" for key, description in missing.items())
        wanted = ", ".join(f"{key!r}: ..." for key in missing)
        raise IncompatibleError(
            f"A checkpoint holds no code. In this one, {causes}. You can give that again with "
            f"overrides={{{wanted}}}, or with --set."
        )
