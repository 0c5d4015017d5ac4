"""From RLlib's checkpoint to Rondo's."""

from collections.abc import Mapping, Sequence
from typing import Any

from rondo.checkpoint.locating import PathLike, as_path
from rondo.checkpoint.paths import Location, Url
from rondo.checkpoint.store import reading, write_checkpoint
from rondo.config.builder import AlgorithmConfig
from rondo.config.fields import value_at
from rondo.config.upgrading import FORMER_BEHAVIOUR
from rondo.connectors import MeanStdFilter, PerAgentMeanStdFilter
from rondo.envs.spec import AgentId, EnvSpec
from rondo.errors import CheckpointError, ConfigError, IncompatibleError, logger, suggest
from rondo.interop.importing.casting import agents_option, players_of, returns_its_argument
from rondo.interop.importing.folder import CONSTRUCTOR, RLlibFolder
from rondo.interop.importing.modules import read_module
from rondo.interop.importing.pipelines import Pipelines, env_to_module, needs_filter
from rondo.policy.building import build_policy
from rondo.policy.neural import NeuralPolicy
from rondo.policy.saving import policies_part


def import_rllib(
    checkpoint: PathLike,
    out: PathLike,
    *,
    policies: Sequence[str] | None = None,
    agents: Mapping[str, Sequence[AgentId]] | None = None,
) -> dict[str, NeuralPolicy]:
    """Write the policies of an RLlib checkpoint to the new folder `out`, and return them by id.

    It needs no Ray, and runs none of the checkpoint's code. `policies` picks some of them, and
    `agents` says which agents a policy played. If one cannot be imported, nothing is written.
    """
    target = as_path(out)
    _require_unused(target)
    if isinstance(source := as_path(checkpoint), Url):
        raise ConfigError(f"Importing reads a local folder. Download {source} first.")
    folder = RLlibFolder(source)
    known = folder.policy_ids()
    chosen = known if policies is None else _listed(policies, "policies")
    if not isinstance(agents, Mapping | None):
        raise ConfigError(f"agents must be a dict of agent ids by policy id, not {agents!r}.")
    played = {key: _listed(ids, f"agents[{key!r}]") for key, ids in (agents or {}).items()}
    for policy_id in (*chosen, *played):
        if policy_id not in known:
            raise ConfigError(
                f"{folder.path} has no policy {policy_id!r}. {suggest(policy_id, known)}"
            )
    try:
        pipelines = Pipelines(folder.runner)
    except IncompatibleError as error:
        raise IncompatibleError(f"Cannot import {folder.path}. {error}") from None
    if returns_its_argument(folder.config.get("policy_mapping_fn")):
        played = {str(agent): [agent] for agent in pipelines.agents} | played

    imported, refusals = {}, []
    for policy_id in chosen:
        try:
            imported[policy_id] = _convert(folder, pipelines, policy_id, played.get(policy_id, []))
        except IncompatibleError as error:
            refusals.append(f"Cannot import the policy {policy_id!r}. {error}")
    if refusals:
        rest = f"Nothing was written. To take only {list(imported)}, give --policy for each."
        raise IncompatibleError("\n".join([*refusals, rest] if imported else refusals))

    summary = {"algorithm": folder.algorithm, "policies": list(imported), "imported_from": "RLlib"}
    if isinstance(env := folder.config.get("env"), str):
        summary["env"] = env
    write_checkpoint(target, "policy", summary, {"policies": policies_part(imported)})
    _warn_of_surprises(folder, imported)
    return imported


def _require_unused(out: Location) -> None:
    try:
        is_used = out.exists() and (not out.is_dir() or any(out.iterdir()))
    except OSError as error:
        raise CheckpointError(f"Cannot save to {out}: {error.strerror or error}.") from error
    if is_used:
        raise CheckpointError(f"{out} already exists, and is left as it is. Give a new folder.")


def _listed(given: Any, name: str) -> list[Any]:
    ids = [given] if isinstance(given, str | int) else given
    if not (isinstance(ids, list | tuple | set) and ids):
        raise ConfigError(f"{name} must be a list of one or more ids, not {given!r}.")
    return list(ids)


def _convert(
    folder: RLlibFolder, pipelines: Pipelines, policy_id: str, named: Sequence[AgentId]
) -> NeuralPolicy:
    module = read_module(folder.modules / policy_id, folder.algorithm)
    players = players_of(policy_id, module, pipelines, named)
    player = next(iter(players.values()))
    filters = {
        a: found for a, player in players.items() if (found := pipelines.filter_of(a, player))
    }
    if needs_filter(player) and not filters:
        raise IncompatibleError(
            "Its MeanStdFilter has seen fewer than two observations, so it has no scale to import. "
            "Save the checkpoint after some training."
        )

    settings: dict[str, Any] = module.settings | {
        **FORMER_BEHAVIOUR,  # RLlib trained it without normalisers.
        "compute": "torch",
        "normalize_actions": pipelines.normalizes,
        "env_to_module": env_to_module(player, list(filters.values())),
        "module_to_env": pipelines.module_to_env(player.actions),
    }
    agents = list(filters) or pipelines.agents
    with reading(folder.modules / policy_id / CONSTRUCTOR):
        if "epsilon" in settings:
            settings["epsilon"] = _remaining_schedule(settings["epsilon"], folder.env_steps())
        env_spec = EnvSpec("the env", dict.fromkeys(agents, (player.observations, player.actions)))
        policy = build_policy(AlgorithmConfig.from_dict(settings), env_spec, agents[0], seed=0)
    policy.policy_id = policy_id
    policy.network.set_state(module.weights)
    policy.explore_at(value_at(settings.get("epsilon", 0.0), 0))
    for connector in policy.env_to_module:
        if isinstance(connector, MeanStdFilter | PerAgentMeanStdFilter):
            targets = [connector] if isinstance(connector, MeanStdFilter) else connector.filters
            for target, source in zip(targets, filters.values(), strict=True):
                target.set_state(source.moments)
    return policy


def _remaining_schedule(
    schedule: float | list[list[float]], steps: int | None
) -> float | list[list[float]]:
    """The schedule from `steps` on, shifted to start at 0, as a run that adopts the policy does."""
    if not isinstance(schedule, list):
        return schedule
    if steps is None:
        logger.warning(
            "The checkpoint has no local env runner to say how far epsilon had fallen. Exploration "
            "uses the schedule's last value; greedy actions are unaffected."
        )
        return schedule[-1][1]
    later = [[step - steps, value] for step, value in schedule if step > steps]
    now = value_at(schedule, steps)
    return [[0, now], *later] if later else now


def _warn_of_surprises(folder: RLlibFolder, imported: Mapping[str, NeuralPolicy]) -> None:
    if folder.config.get("noisy") is True:
        logger.warning("Its config has noisy=True, but RLlib built plain layers, and so did Rondo.")
    for policy_id, policy in imported.items():
        if any(isinstance(connector, PerAgentMeanStdFilter) for connector in policy.env_to_module):
            logger.warning(
                "Policy %r has filter statistics for each of %s, so by hand it needs "
                "policy.actor(agent_id). If it played only one, import it with %s.",
                policy_id,
                list(policy.agent_ids),
                agents_option(policy_id),
            )
