"""The config that a run's checkpoint holds."""

import dataclasses
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from rondo.checkpoint.store import Checkpoint, reading
from rondo.checkpoint.trust import decode_settings, no_imports
from rondo.config.builder import AlgorithmConfig
from rondo.config.changes import changed
from rondo.config.plain import find_unsaved
from rondo.errors import IncompatibleError

_UNUSED_WEIGHTS = 10**7  # Room for a model_config that no policy uses.


def read_config(
    checkpoint: Checkpoint,
    overrides: Mapping[str, Any] | None,
    trusted: bool,
    kind: type[AlgorithmConfig] = AlgorithmConfig,
) -> AlgorithmConfig:
    with reading(checkpoint.path_of("config")):
        plain = checkpoint.data("config")
        saved = decode_settings(plain, trusted)
        # The declared layout is tested before it starts any process.
        layout = [max(1, saved["num_env_runners"]), saved["num_envs_per_env_runner"]]
        if layout != [
            len(runners := checkpoint.data("training")["runners"]),
            runners[0]["num_envs"],
        ]:
            raise ValueError("its runner counts are not those of the saved runners")
        if _declared_weights(saved) > checkpoint.size + _UNUSED_WEIGHTS:
            raise ValueError("its model_config describes networks far larger than its files")
    values = changed(saved, overrides or {})
    require_given(values)
    if str(values.get("algorithm")).lower() != str(saved["algorithm"]).lower():
        raise IncompatibleError(
            f"algorithm cannot change on a trained run, and this one's is {saved['algorithm']}. "
            "To reuse a policy in another run, see PolicySpec(checkpoint=...)."
        )
    with no_imports(trusted, overrides):
        config = kind.from_dict(values)
    # Policies that once came from other checkpoints are whole in this one.
    specs = dict(config.settings.policies or {})
    for policy_id, spec in specs.items():
        if spec.checkpoint is not None and spec.origin == origin_in(plain, policy_id):
            copy = str(checkpoint.folder.resolve()), policy_id
            specs[policy_id] = dataclasses.replace(
                spec, saved_copy=copy, trusted=trusted or spec.trusted
            )
    return config.multi_agent(policies=specs) if specs else config


def _declared_weights(settings: Mapping[str, Any]) -> int:
    """A lower bound on the weights of the largest network that saved settings describe."""
    model = changed({}, settings).get("model_config", {})
    widths = [1, *model.get("fcnet_hiddens", ()), *model.get("head_fcnet_hiddens", ())]
    channels = [1, *(layer[0] for layer in model.get("conv_filters") or ())]
    cell = [model.get("lstm_cell_size", 0)] * 2
    own = sum(int(a) * int(b) for sizes in (widths, channels, cell) for a, b in pairwise(sizes))
    configs = [spec.get("config") for spec in (settings.get("policies") or {}).values()]
    return max([own, *(_declared_weights(config) for config in configs if config)])


def origin_in(plain: Mapping[str, Any], policy_id: str) -> tuple[str | None, str | None]:
    """`PolicySpec.origin`, in saved settings."""
    policies = plain["policies"] or {}
    spec = dict(policies.get("$items", policies)).get(policy_id, {})
    return spec.get("checkpoint"), spec.get("policy_id")


def require_given(values: Mapping[str, Any]) -> None:
    missing = dict(find_unsaved(values))
    if missing:
        causes = "; ".join(f"{key} was {description}" for key, description in missing.items())
        wanted = ", ".join(f"{key!r}: ..." for key in missing)
        raise IncompatibleError(
            f"A checkpoint names code and never contains it, and {causes}. Give it again with "
            f"overrides={{{wanted}}}, or with --set."
        )
