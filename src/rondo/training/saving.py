"""What a run's checkpoint contains, and putting it back into a run whose settings may differ."""

import gc
from typing import Any

import numpy as np

from rondo.checkpoint.configs import origin_in
from rondo.checkpoint.paths import Location
from rondo.checkpoint.states import as_part, read_state, unpack
from rondo.checkpoint.store import Checkpoint, reading, write_checkpoint
from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import Changes, differences
from rondo.config.per_policy import fixed_settings, policy_settings
from rondo.config.serialisation import find_unsaved, from_plain, to_plain, without_code
from rondo.config.upgrading import FORMER_BEHAVIOUR, later_settings, upgraded
from rondo.envs.spaces import same_form
from rondo.errors import CheckpointError, ConfigError, IncompatibleError, logger
from rondo.experience.lending import lending, postponing
from rondo.maths.lazy import LazyArray, map_lazy
from rondo.maths.trees import State
from rondo.offline.forms import DataForm
from rondo.policy.neural import NeuralPolicy
from rondo.policy.saving import (
    PLACES,
    describe_policy,
    format_of,
    policies_part,
    require_same_shapes,
)
from rondo.reporting.metrics import Result
from rondo.training.engine import Engine
from rondo.training.policy_plan import refuse_change, require_same_labels
from rondo.training.validate_state import require_plausible
from rondo.version import __version__

_SELF_PLAY_DRAW = "policy_mapping_fn.OpponentDraw"  # It says only how far a league has come.


def save_run(engine: Engine, folder: Location, replay: bool, latest: Result | None) -> None:
    """Write the run as a checkpoint. `latest` is the result whose scores go in its summary."""
    with lending():
        state = engine.get_state(replay)
    del state["policies"]
    replays = [learner.pop("replay", None) for learner in state["learners"]]
    parts = {
        "config": (to_plain(engine.config.to_dict()), {}),
        "policies": policies_part(engine.policy_manager.policies),
        "training": as_part(state),
    }
    if any(replay is not None for replay in replays):
        parts["replay"] = as_part(replays)
    scores = {} if latest is None else latest["env_runners"]
    evaluation = (latest or {}).get("evaluation", {}).get("env_runners", {})
    summary = {
        "rondo": __version__,
        "algorithm": engine.config.algorithm,
        "env": engine.runners.env_spec.env_name,
        "training_iteration": engine.iteration,
        "num_env_steps_sampled_lifetime": engine.loop.steps_sampled,
        "episode_return_mean": scores.get("episode_return_mean"),
        "evaluation_return_mean": evaluation.get("episode_return_mean"),
        "policies": list(engine.policy_manager.policies),
    }
    write_checkpoint(
        folder, "run", to_plain(summary), parts, format_of(engine.policy_manager.policies)
    )


def restore_run(engine: Engine, checkpoint: Checkpoint, restore_envs: str, replay: bool) -> Changes:
    """Load the checkpoint's state under the engine's config, or change nothing."""
    if restore_envs not in ("replay", "restart"):
        raise ConfigError(f"restore_envs is 'replay' or 'restart', not {restore_envs!r}.")
    with reading(checkpoint.path_of("config")):
        saved_config = _with_later_settings(checkpoint.data("config"))
    with reading(checkpoint.path_of("policies")):
        policies, swapped = _policy_states(engine, checkpoint, saved_config)
    state = read_state(checkpoint, "training") | {"policies": policies}
    with reading(checkpoint.path_of("training")):
        with lending():
            config, live = engine.config, engine.get_state()
        if replay and "replay" in checkpoint:
            _add_replays(state["learners"], checkpoint, live["learners"])
        require_plausible(state, live, engine.policy_manager.learners)
        # A program that does not know a setting has not asked for its default.
        unasked = set(later_settings(config.algorithm)) - config.given().keys()
        kept = {key: saved_config[key] for key in unasked if saved_config[key] != config[key]}
        if engine.seed_was_drawn and config.seed != saved_config["seed"]:
            kept["seed"] = saved_config["seed"]
        try:
            with postponing() as replay_loads:
                if kept:
                    engine.apply(config.copy().update_from_dict(kept))
                changes = _changes(saved_config, engine)
                touched = {key.partition(".")[0] for key in changes}
                if any(find_unsaved(saved_config.get("input_"))):
                    touched.discard("input_")
                    changes.pop("input_", None)
                if any(find_unsaved(saved_config["env"])):
                    touched.discard("env")  # It was given again. Replaying shows if it differs.
                reasons = [
                    f"{name} has changed"
                    for name in ("env", "env_config", "input_", "columns", "held_out_share", "seed")
                    if name in touched
                ]
                if swapped:
                    reasons.append("a policy was replaced")
                if restore_envs == "restart":
                    reasons.append("restore_envs='restart' asks for it")
                engine.set_state(state, next(iter(reasons), None), reseed="seed" in touched)
        except Exception:
            engine.apply(config)
            engine.set_state(live)
            raise
    if kept and replay_loads:
        del live
        gc.collect()  # There are new learners, and the old rings go before theirs are filled.
    try:
        for load in replay_loads.values():
            load()
    except OSError as error:  # The file was read whole a moment ago, for its checksum.
        raise CheckpointError(
            f"Cannot read {checkpoint.path_of('replay', 'arrays')} any more ({error}). The run is "
            "restored but for its replay. Restore it again, if need be with replay=False."
        ) from error
    return changes


def _add_replays(learners: list[State], checkpoint: Checkpoint, live: list[State]) -> None:
    """Add the saved replays to the learners' states. Arrays stay in the file where the live learner
    can load them in pieces. What else a user's learner keeps with its replay is read whole."""
    for learner, saved in zip(learners, read_state(checkpoint, "replay", lazily=True), strict=True):
        learner["replay"] = saved
        for other in live:
            if other["subject"] == learner["subject"]:
                learner["replay"] = _lazy_like(saved, other.get("replay"))


def _lazy_like(saved: Any, live: Any) -> Any:
    lent: list[LazyArray] = []
    map_lazy(lent.append, live)
    if not lent:
        return map_lazy(np.array, saved)
    if isinstance(saved, dict) and isinstance(live, dict):
        return {key: _lazy_like(entry, live.get(key)) for key, entry in saved.items()}
    return saved


def _with_later_settings(saved: dict[str, Any]) -> dict[str, Any]:
    """A saved config, completed with the settings that are newer than it. Each gets the value that
    matches what Rondo did without it."""
    defaults = to_plain(AlgorithmConfig.from_dict({"algorithm": saved["algorithm"]}).to_dict())
    groups = {k: v | saved.get(k, {}) for k, v in defaults.items() if v and isinstance(v, dict)}
    complete: dict[str, Any] = defaults | upgraded(saved) | groups
    for spec in (complete["policies"] or {}).values():
        if isinstance(spec, dict) and "algorithm" in spec.get("config", {}):
            full = _with_later_settings(spec["config"])
            kept = policy_settings(AlgorithmConfig.from_dict({"algorithm": full["algorithm"]}))
            spec["config"] = {k: v for k, v in full.items() if k in kept or k in spec["config"]}
    return complete


def _changes(saved_config: dict[str, Any], engine: Engine) -> Changes:
    """The settings that differ from the saved ones. Code is compared by name, as far as it has one:
    it may have moved between programs."""
    old, new = without_code(saved_config), without_code(to_plain(engine.config.to_dict()))
    return _differences(from_plain(old, load=None), from_plain(new, load=None))


def _differences(saved: dict[str, Any], now: dict[str, Any]) -> Changes:
    """Under "auto", a policy that was trained without a normaliser goes on without it."""
    return {
        key: (old, new)
        for key, (old, new) in differences(saved, now).items()
        if key != _SELF_PLAY_DRAW
        and not (key.rpartition(".")[2] in FORMER_BEHAVIOUR and old is False and new == "auto")
    }


def _policy_states(
    engine: Engine, checkpoint: Checkpoint, saved_config: dict[str, Any]
) -> tuple[State, bool]:
    """The states of the policies that the run still has, and whether any was replaced."""
    entries = {entry["id"]: entry for entry in checkpoint.data("policies")}
    policy_manager, arrays = engine.policy_manager, checkpoint.arrays("policies")
    if not entries.keys() & policy_manager.policies.keys():
        raise IncompatibleError(
            f"{checkpoint.folder} has the policies {list(entries)}, and this run has "
            f"{list(policy_manager.policies)}. To rename one, see PolicySpec(checkpoint=...)."
        )
    states, swapped, notes = {}, False, []
    for policy_id, policy in policy_manager.policies.items():
        entry, origin = entries.get(policy_id), policy_manager.specs[policy_id].origin
        if entry is None:
            notes.append(
                f"Policy {policy_id!r} is not in the checkpoint, and stays as it was built."
            )
        elif not isinstance(policy, NeuralPolicy) or entry.get("scripted"):
            swapped |= isinstance(policy, NeuralPolicy) == bool(entry.get("scripted"))
        elif origin[0] is not None and origin != origin_in(saved_config, policy_id):
            swapped = True
        else:
            states[policy_id] = unpack(entry["state"], arrays)
            _require_same_policy(policy_id, policy, entry)
            if states[policy_id].get("normalisers", {}).keys() - policy.network.normalisers.keys():
                raise IncompatibleError(
                    f"Policy {policy_id!r} was trained with normalised observations, which 'auto' "
                    "leaves out beside your own critic. Keep the critic that it was trained with."
                )
            require_same_shapes(policy_id, policy, states[policy_id]["network"])
    notes += [
        f"The checkpoint's policy {p!r} is not in this config, and is left out."
        for p in entries
        if p not in policy_manager.policies
    ]
    for note in notes:
        logger.warning("%s", note)
    return states, swapped


def _require_same_policy(policy_id: str, policy: NeuralPolicy, saved: dict[str, Any]) -> None:
    now, fixed = describe_policy(policy), fixed_settings(policy.config)
    old, new = (from_plain(d["observation_space"], load=None) for d in (saved, now))
    if not same_form(old, new):
        refuse_change(policy_id, "observation space", old, new)
    old, new = (from_plain(d["network_action_space"], load=None) for d in (saved, now))
    if old != new:
        refuse_change(policy_id, "action space", old, new)

    if "data" in saved and policy.data_form is not None:
        require_same_labels(policy_id, DataForm.from_plain(saved["data"]), policy.data_form)

    def shape(description: dict[str, Any]) -> dict[str, Any]:
        complete = _with_later_settings(description["settings"])
        settings = {key: value for key, value in complete.items() if key in fixed}
        settings["model_config"] = {
            key: settings["model_config"].get(key)
            for key in fixed["model_config"]
            if key != "initial_std"  # It shapes only the first weights, which are now replaced.
        }
        pipelines = {place: [c["connector"] for c in description[place]] for place in PLACES}
        # Decoded, since an array may be saved as a list and now be written as bytes.
        return dict(from_plain(without_code(settings | pipelines, keep_names=False), load=None))

    for key, (old, new) in _differences(shape(saved), shape(now)).items():
        refuse_change(policy_id, key, old, new)
