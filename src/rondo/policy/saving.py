"""A policy in a checkpoint: a description from which it is made again, and its state."""

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy

from rondo import registry
from rondo.checkpoint.configs import require_given
from rondo.checkpoint.paths import Location
from rondo.checkpoint.states import pack, unpack
from rondo.checkpoint.store import Arrays, Checkpoint, Part, reading, write_checkpoint
from rondo.checkpoint.trust import decode_settings, load_name, no_imports, register_saved_algorithms
from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import changed
from rondo.config.per_policy import is_for_policy, policy_settings
from rondo.config.serialisation import find_unsaved, from_plain, to_plain
from rondo.config.upgrading import upgraded
from rondo.connectors.base import Connector
from rondo.connectors.env_pipeline import ActingPipeline
from rondo.connectors.joint import JointPipeline
from rondo.connectors.pipeline import labels_of
from rondo.errors import CheckpointError, IncompatibleError, logger, suggest
from rondo.networks.actions import ActionLayout
from rondo.offline.forms import DataForm
from rondo.policy.building import assemble
from rondo.policy.neural import NeuralPolicy
from rondo.policy.policy import Policy

PLACES = ("joint", "env_to_module", "module_to_env")


def describe_policy(policy: NeuralPolicy) -> dict[str, Any]:
    """A policy's settings, spaces and connectors as plain data, without its learnt state."""
    left_out = (*PLACES, "compute", "device", "gpu_share")
    settings = {k: v for k, v in policy_settings(policy.config).items() if k not in left_out}
    if policy.config.module is None:
        settings.pop("shared_modules", None)
    pipelines = policy.joint or (), policy.env_to_module, policy.module_to_env
    given = [position for position, c in enumerate(policy.env_to_module) if c.added_by != "adapter"]
    name = policy.config.algorithm
    source = (
        registry.name_of(type(policy.config)) if name in registry.registered_algorithms else None
    )
    return {
        **({"algorithm_class": source} if source else {}),
        **({"data": policy.data_form.to_plain()} if policy.data_form else {}),
        "settings": to_plain(settings | {"normalize_actions": policy.config.normalize_actions}),
        "agents": to_plain(list(policy.agent_ids)),
        "observation_space": to_plain(policy.observation_space),
        "unadapted_observation_space": to_plain(
            policy.env_to_module.input_at(min(given, default=0))
        ),
        "network_action_space": to_plain(policy.layout.space),
        "joint_input_spaces": to_plain(policy.joint.input_spaces if policy.joint else None),
        **{
            place: [
                {"name": c.name, "added_by": c.added_by, "connector": to_plain(c)} for c in pipeline
            ]
            for place, pipeline in zip(PLACES, pipelines, strict=True)
        },
    }


def policies_part(policies: Mapping[str, Policy]) -> Part:
    """The part of a checkpoint that holds these policies. What several share is stored once."""
    arrays: Arrays = {}
    stored: dict[Tensor, Any] = {}

    def packed(policy: NeuralPolicy) -> Any:
        state, network = policy.get_state(), {}
        tensors = policy.network.state_dict(keep_vars=True).values()
        for (name, array), tensor in zip(state.pop("network").items(), tensors, strict=True):
            if tensor not in stored:
                stored[tensor] = pack(array, arrays)
            network[name] = stored[tensor]
        return {"network": network, **pack(state, arrays)}

    described = {
        policy: {**describe_policy(policy), "state": packed(policy)}
        if isinstance(policy, NeuralPolicy)
        else {"scripted": True}
        for policy in dict.fromkeys(policies.values())
    }
    return [{"id": policy_id, **described[one]} for policy_id, one in policies.items()], arrays


def format_of(policies: Mapping[str, Policy]) -> int:
    """The lowest checkpoint format that can hold these policies. A reader of format 1 would
    ignore observation normalisation and a table's labels."""
    neural = [policy for policy in policies.values() if isinstance(policy, NeuralPolicy)]
    normalisers = [policy.network.obs_normaliser for policy in neural]
    is_normalised = any(one is not None and one.has_counted for one in normalisers)
    return 2 if is_normalised or any(p.data_form and p.data_form.labels for p in neural) else 1


def data_form_in(checkpoint: Checkpoint) -> DataForm | None:
    """The form of the data that a saved offline run learnt from. None for any other."""
    with reading(checkpoint.path_of("policies")):
        if "config" not in checkpoint or not checkpoint.data("config").get("input_"):
            return None
        entry = next(entry for entry in checkpoint.data("policies") if not entry.get("scripted"))
        if "data" in entry:
            return DataForm.from_plain(entry["data"])
        names = "observation_space", "network_action_space"
        return DataForm.of(*(from_plain(entry[name], load=None) for name in names))


def save_policy(policy: Policy, folder: Location) -> None:
    """Write a checkpoint that holds just this policy."""
    if not isinstance(policy, NeuralPolicy):
        raise CheckpointError("A scripted policy is only code, and a checkpoint holds none.")
    summary = {"algorithm": policy.config.algorithm, "policies": [policy.policy_id]}
    policies = {policy.policy_id: policy}
    parts = {"policies": policies_part(policies)}
    write_checkpoint(folder, "policy", summary, parts, format_of(policies))


def load_policy(
    checkpoint: Checkpoint,
    policy_id: str | None,
    overrides: Mapping[str, Any] | None,
    trusted: bool,
    *,
    without_adapters: bool = False,
) -> NeuralPolicy:
    """One policy of a checkpoint, perhaps without the adapters that a run put around it."""
    with reading(checkpoint.path_of("policies")):
        entry = _choose(checkpoint, policy_id)
        register_saved_algorithms([entry], trusted)
        state = unpack(entry["state"], checkpoint.arrays("policies"))
        overrides = dict(overrides or {})
        given = {place: overrides.pop(place, None) for place in PLACES}
        config, missing_settings = _config_of(entry, overrides, trusted)
        kept = {
            place: [
                (label, saved)
                for label, saved in zip(
                    labels_of([c["name"] for c in entry[place]]), entry[place], strict=True
                )
                if not (without_adapters and saved["added_by"] == "adapter")
            ]
            for place in PLACES
        }
        connectors = {
            place: _connectors(place, [saved for _, saved in kept[place]], given[place], trusted)
            for place in PLACES
        }
        require_given(connectors)

        key = "unadapted_observation_space" if without_adapters else "observation_space"
        names = key, "network_action_space", "joint_input_spaces", "agents"
        observations, actions, raw, agents = (from_plain(entry[name], load=None) for name in names)
        layout, agents = ActionLayout(actions), tuple(agents)
        before = ActingPipeline(
            "env_to_module", connectors["env_to_module"], observations, actions, agents
        )
        after = ActingPipeline(
            "module_to_env", connectors["module_to_env"], layout.network_space, actions, agents
        )
        joint = None if raw is None else JointPipeline(connectors["joint"], raw)
        with _limiting_parameters(sum(array.size for array in state["network"].values())):
            policy = assemble(config, before, after, layout, joint, seed=0)
        require_same_shapes(entry["id"], policy, state["network"])
        # Leaving adapters out can renumber the connectors that share their names.
        for pipeline in before, after:
            saved = state["statistics"].get(pipeline.place, {})
            pairs = zip(pipeline.labelled(), kept[pipeline.place], strict=True)
            state["statistics"][pipeline.place] = {
                new: saved[old] for (new, _), (old, _) in pairs if old in saved
            }
        if "observations" in state.get("normalisers", ()) and policy.network.obs_normaliser is None:
            policy.network.normalise_observations(before.output_space)  # Its pipeline was edited.
        policy.set_state(state)
        policy.data_form = DataForm.from_plain(entry["data"]) if "data" in entry else None
    policy.policy_id, policy.missing_settings = entry["id"], missing_settings
    return policy


def _choose(checkpoint: Checkpoint, policy_id: str | None) -> dict[str, Any]:
    entries = {entry["id"]: entry for entry in checkpoint.data("policies")}
    if policy_id is None:
        if len(entries) > 1:
            raise IncompatibleError(
                f"{checkpoint.folder} has several policies. Give policy_id, one of {list(entries)}."
            )
        (policy_id,) = entries
    if policy_id not in entries:
        raise IncompatibleError(
            f"{checkpoint.folder} has no policy {policy_id!r}. {suggest(policy_id, entries)}"
        )
    if entries[policy_id].get("scripted"):
        raise IncompatibleError(f"Policy {policy_id!r} is scripted: a checkpoint holds no code.")
    return dict(entries[policy_id])


def _config_of(
    entry: Mapping[str, Any], overrides: Mapping[str, Any], trusted: bool
) -> tuple[AlgorithmConfig, dict[str, Any]]:
    """The policy's config, and the learning settings that could not be loaded. Acting needs none
    of those, so they matter only if it trains again."""
    values = changed(decode_settings(upgraded(entry["settings"]), trusted), overrides)
    missing_settings = {
        k: values.pop(k)
        for k in ("learner", "learner_class", "critic")
        if any(find_unsaved(values.get(k)))
    }
    require_given(values)
    with no_imports(trusted, overrides):
        config = AlgorithmConfig.from_dict({"compute": "torch"} | values)
    if unused := [key for key in overrides if not is_for_policy(config, key.partition(".")[0])]:
        logger.warning("A policy by itself has no use for the overrides %s.", ", ".join(unused))
    return config, missing_settings


def _connectors(place: str, saved: list[Any], given: Any, trusted: bool) -> list[Any]:
    """One pipeline's saved connectors. Any `given` replace those that were not added by default."""
    names = [entry["name"] for entry in saved if entry["added_by"] != "default"]
    if given is not None:
        given = copy.deepcopy(getattr(AlgorithmConfig.from_dict({place: given}).settings, place))
        if [connector.name for connector in given] != names:
            raise IncompatibleError(
                f"overrides[{place!r}] must give again the connectors that the policy was saved "
                f"with, {names}. To change them, edit policy.{place} once it is loaded."
            )
    connectors = []
    for entry in saved:
        if given is not None and entry["added_by"] != "default":
            connector = given.pop(0)
        else:
            connector = from_plain(
                entry["connector"], load=partial(load_name, setting=place, trusted=trusted)
            )
        if isinstance(connector, Connector):
            connector.added_by = entry["added_by"]
        connectors.append(connector)
    return connectors


def require_same_shapes(policy_id: str, policy: NeuralPolicy, saved: Arrays) -> None:
    """Refuse saved weights whose names or shapes are not those of the policy's network."""
    current = {name: tuple(array.shape) for name, array in policy.network.named_tensors().items()}
    stored = {name: array.shape for name, array in saved.items()}
    for name in {**current, **stored}:
        if current.get(name) != stored.get(name):
            raise IncompatibleError(
                f"The network of policy {policy_id!r} cannot change shape: {name} was saved as "
                f"{stored.get(name)}, and would now be {current.get(name)}. Keep model_config, the "
                "connectors and the env's spaces as they were."
            )


@contextmanager
def _limiting_parameters(numbers: int) -> Iterator[None]:
    """Stop a network that is declared far larger than its saved weights, before any layer of it
    is filled in and so takes up memory."""
    left, thread = 2 * numbers + 10**6, threading.get_ident()

    def count(module: object, name: str, parameter: Any) -> None:
        nonlocal left
        if threading.get_ident() != thread or is_lazy(parameter):  # The hook is global.
            return
        if (left := left - parameter.numel()) < 0:
            raise IncompatibleError(
                f"model_config describes a network far larger than the {numbers:,} saved weights."
            )

    handle = register_module_parameter_registration_hook(count)
    try:
        yield
    finally:
        handle.remove()
