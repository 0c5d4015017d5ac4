"""Round robins between saved policies and scripted players."""

import dataclasses
import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from rondo.algorithms import PPOConfig
from rondo.callbacks import Hooks
from rondo.checkpoint.locating import PathLike, open_checkpoint
from rondo.checkpoint.store import Checkpoint
from rondo.config.diff import changed
from rondo.config.fields import checked, flag, whole
from rondo.config.policy_spec import RANDOM, PolicySpec
from rondo.config.serialisation import from_plain
from rondo.envs.sides import two_sides
from rondo.envs.spec import AgentId, EnvSpec, matches
from rondo.errors import CheckpointError, ConfigError, logger
from rondo.policy.neural import NeuralPolicy
from rondo.policy.policy import Policy
from rondo.policy.saving import PLACES
from rondo.reporting.json_lines import append_rows
from rondo.reporting.metrics import EpisodeSummary
from rondo.reporting.run_folder import local_path, writing_to
from rondo.reporting.tournaments import TOURNAMENTS_FILE, Tournament
from rondo.sampling.spec import RunnerSpec
from rondo.training.threads import one_thread

_SETTINGS = (  # Those that bear on a tournament, and that it does not decide itself.
    *("env_config", "max_agents", "pad_spaces", "joint", "compute", "evaluation_num_env_runners"),
    *("env_runner_backend", "num_cpus_per_env_runner", "sample_timeout_s"),
)


def tournament(
    env: Any,
    players: Mapping[str, Any],
    episodes: int = 100,
    seed: int = 0,
    *,
    env_config: Mapping[Any, Any] | None = None,
    sides: Sequence[Sequence[AgentId]] | None = None,
    explore: bool = False,
    settings: Mapping[str, Any] | None = None,
    trusted: bool = False,
    out: PathLike | None = None,
) -> dict[str, Any]:
    """Have every two players meet in a game of two sides, and rate them.

    Each pair plays the same seeds twice, with the sides swapped. The greater return wins.

    Args:
        env: as for `config.environment`.
        players: by name, the path of a run, a checkpoint or a saved policy; a `Policy`; a function
            from an observation to an action; "random"; or a `PolicySpec` of any of those.
        episodes: the games of each pair. An odd number is rounded up.
        seed: the first game's.
        env_config: the env's arguments.
        sides: two lists of agents or patterns. By default, the two agents, or their two prefixes.
        explore: whether all saved policies sample their actions, and not only those whose spec
            says so.
        settings: further settings, such as `pad_spaces`, `joint` or `evaluation_num_env_runners`.
        trusted: whether the checkpoints may import and call the code that they name.
        out: a folder in which to store the games, and to write a report of them.

    Returns:
        `ratings`, on Elo's scale with a mean of 1,000, and their 95% `intervals`; the shares of
        games in `win_rates[player][opponent]` and `draw_rates`; and `episodes`.

    Raises:
        ConfigError: the game has no two sides, or a player does not fit a seat. No game is played.
        CheckpointError: a player's checkpoint is missing or damaged.
    """
    folder = None if out is None else prepare_folder(out)
    given = changed(settings or {}, {"env_config": env_config} if env_config else {})
    played = play_round_robin(env, players, episodes, seed, sides, explore, given, trusted)
    if folder is not None:
        store_and_report(played, folder)
    return played.table()


def prepare_folder(out: PathLike) -> Path:
    """The folder for a tournament's files, made now so that a fault shows before any game."""
    with writing_to(folder := local_path(out, "A tournament")):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def store_and_report(played: Tournament, folder: Path) -> Path:
    """Add a tournament to those in a folder, and return the page that shows them."""
    from rondo.reporting.report.writing import write_report

    with writing_to(folder):
        append_rows(folder / TOURNAMENTS_FILE, [played])
    return write_report([folder], folder)[0]


def play_round_robin(
    env: Any,
    players: Mapping[str, Any],
    episodes: int,
    seed: int,
    sides: Sequence[Sequence[AgentId]] | None,
    explore: bool,
    settings: Mapping[str, Any],
    trusted: bool,
) -> Tournament:
    """The games of `tournament`."""
    if not isinstance(players, Mapping) or len(players) < 2:
        raise ConfigError("A tournament needs a dict of at least two players, by name.")
    if stray := [key for key in settings if key.partition(".")[0] not in _SETTINGS]:
        raise ConfigError(f"A tournament takes no setting {stray[0]!r}, only {list(_SETTINGS)}.")
    rounds = (checked("episodes", episodes, whole, least=1) + 1) // 2
    seed, explore = checked("seed", seed, whole, least=0), checked("explore", explore, flag)
    config = PPOConfig.from_dict({"env": env, "seed": seed, "num_envs_per_env_runner": 1})
    config.update_from_dict(settings)
    runner = RunnerSpec.of(config, Hooks([], {}), evaluation=True)
    with closing(runner.make_envs(0, config.env_config, 1)) as envs:
        env_spec = envs.env_spec
    first_side = set(two_sides(env_spec, sides, "A tournament")[0])
    names, specs = list(players), dict[str, PolicySpec]()
    wins, repeats = np.zeros((len(names), len(names)), int), set[tuple[str, str]]()
    with tempfile.TemporaryDirectory() as scratch:
        mappings = []
        for i, (name, player) in enumerate(players.items()):
            spec = _as_spec(name, player, trusted, Path(scratch, str(i)))
            mappings.append(_policies_by_agent(name, spec, env_spec, specs))
        config.multi_agent(policies=specs, policies_to_train=[], policy_mapping=mappings[0])
        with config.build() as algo, one_thread():
            for i, j in permutations(range(len(names)), 2):
                algo.set_policy_mapping(
                    {a: mappings[i if a in first_side else j][a] for a in mappings[0]}
                )
                fragments = algo._engine.evaluator.play(rounds, seed, explore)
                games = [game for fragment in fragments for game in fragment.episodes]
                leads = np.array([_lead(game, first_side) for game in games])
                wins[i, j] += (leads > 0).sum()
                wins[j, i] += (leads < 0).sum()
                if len({(g.length, *g.by_agent.values()) for g in games}) == 1 and rounds >= 10:
                    repeats.add((names[i], names[j]))
    for one, other in sorted((a, b) for a, b in repeats if a < b and (b, a) in repeats):
        logger.warning(
            "Every game of %r and %r had the same length and returns. If they are one game played "
            "again, the intervals are too narrow: vary them with explore=True (--explore).",
            *(one, other),
        )
    return Tournament(
        env=env_spec.env_name, seed=seed, episodes=2 * rounds, players=names, wins=wins.tolist()
    )


def _lead(game: EpisodeSummary, first_side: set[AgentId]) -> float:
    """The first side's return, less the second side's."""
    first = math.fsum(r for agent, r in game.by_agent.items() if agent in first_side)
    second = math.fsum(r for agent, r in game.by_agent.items() if agent not in first_side)
    return first - second


def _as_spec(name: object, player: Any, trusted: bool, spare_folder: Path) -> PolicySpec:
    if not isinstance(name, str) or not name:
        raise ConfigError(f"A player's name is a non-empty string, not {name!r}.")
    if isinstance(player, NeuralPolicy):
        # Its code is given again, since a checkpoint cannot name a lambda or a local class.
        code = {key: player.config[key] for key in ("encoder", "module", "shared_modules")}
        for place in PLACES:
            code[place] = [c for c in getattr(player, place) or () if c.added_by != "default"]
        return PolicySpec(checkpoint=player.save(spare_folder), overrides=code, trusted=True)
    if isinstance(player, Policy):
        return PolicySpec(act=getattr(player, "script", RANDOM))
    if callable(player) or (isinstance(player, str) and player == RANDOM):
        return PolicySpec(act=player)
    spec = PolicySpec(checkpoint=player) if isinstance(player, str | os.PathLike) else player
    if not isinstance(spec, PolicySpec) or (spec.act is None and spec.checkpoint is None):
        raise ConfigError(
            f"Player {name!r} must be a path, a Policy, a function, 'random', or a PolicySpec with "
            f"checkpoint= or act=, not {player!r}."
        )
    return dataclasses.replace(spec, trusted=True) if trusted and spec.checkpoint else spec


def _policies_by_agent(
    name: str, spec: PolicySpec, env_spec: EnvSpec, specs: dict[str, PolicySpec]
) -> dict[AgentId, str]:
    """The id of the policy with which a player acts as each agent. Those are added to `specs`."""
    chosen = dict.fromkeys(env_spec.agents, spec.policy_id)
    if spec.checkpoint is not None:
        try:
            checkpoint = open_checkpoint(spec.checkpoint, thorough=False)
        except CheckpointError as error:
            raise CheckpointError(f"Player {name!r}: {error}") from None
        spec = dataclasses.replace(spec, checkpoint=checkpoint.folder)  # A live run moves on.
        if spec.policy_id is None:
            chosen = dict(_trained_for(name, checkpoint, env_spec))
    ids: dict[tuple[str | None, int], str] = {}
    for agent, saved_id in chosen.items():
        if (key := (saved_id, env_spec.group_of[agent])) not in ids:
            ids[key] = f"{name} as {agent}" if ids else name
            specs[ids[key]] = dataclasses.replace(spec, policy_id=saved_id, spaces_of=agent)
    return {agent: ids[saved_id, env_spec.group_of[agent]] for agent, saved_id in chosen.items()}


def _trained_for(name: str, checkpoint: Checkpoint, env_spec: EnvSpec) -> dict[AgentId, str]:
    """For each agent, the run's only trained policy, or else the one that the agent had in it."""
    saved = checkpoint.data("config") if "config" in checkpoint else {}
    ids = [entry["id"] for entry in checkpoint.data("policies") if not entry.get("scripted")]
    trained = saved.get("policies_to_train") or ids
    if len(trained) == 1:
        return dict.fromkeys(env_spec.agents, trained[0])
    rules = from_plain(saved.get("policy_mapping"), load=None) or {p: p for p in ids}
    if saved and not (saved["policies"] or saved["policy_mapping"]):  # One for each pair of spaces.
        rules = {a: p for p, group in zip(ids, env_spec.groups, strict=False) for a in group}
    chosen = {
        agent: next((p for pattern, p in rules.items() if matches(pattern, agent)), "")
        for agent in env_spec.agents
    }
    if not set(chosen.values()) <= set(trained):
        raise ConfigError(
            f"Player {name!r} has the policies {trained}. Choose one, with "
            "PolicySpec(checkpoint=..., policy_id=...), or PATH#ID on the command line."
        )
    return chosen
