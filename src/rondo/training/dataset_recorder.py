"""Recording a policy's raw observations and actions, as a table or a Minari dataset."""

import dataclasses
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rondo import registry
from rondo.checkpoint.locating import PathLike
from rondo.config.inputs import DELIMITED, JSON_LINES, PARQUET, suffix_of
from rondo.envs.spaces import Space, stack
from rondo.errors import ConfigError, describe, logger
from rondo.offline.files import require_duckdb
from rondo.offline.minari_dataset import DATASET_ID, minari_root, require_minari
from rondo.offline.writing import as_cell, write_table
from rondo.reporting.run_folder import local_path, writing_to
from rondo.sampling.env_manager import EnvManager
from rondo.sampling.spec import RunnerSpec
from rondo.sampling.trajectories import Trajectory, TrajectoryRecorder
from rondo.training.engine import Engine

Played = Iterator[tuple[int, Trajectory]]  # Each with its episode's seed.


def record(
    engine: Engine, out: PathLike, policy_id: str, episodes: int, seed: int, explore: bool
) -> Path:
    """Write one policy's episodes, and return their path. See `Algorithm.record`."""
    is_table = suffix_of(str(out)) in (*DELIMITED, *PARQUET, *JSON_LINES)
    (require_duckdb if is_table else require_minari)()
    is_id = isinstance(out, str) and DATASET_ID.fullmatch(out) is not None
    path = minari_root() / str(out) if is_id else local_path(out, "A dataset")
    if path.exists() and (is_table or not path.is_dir() or any(path.iterdir())):
        raise ConfigError(f"{path} exists already, and is left as it is. Choose another name.")

    spec = RunnerSpec.of(engine.config, engine.hooks, evaluation=True)
    env_manager = EnvManager(dataclasses.replace(spec, num_envs=1), 0)
    with closing(env_manager), writing_to(path):
        envs, policy_manager = env_manager.active, engine.policy_manager
        if not envs.can_restore_episodes or envs.env_spec.raw_spaces is not None:
            raise ConfigError(
                "Recording needs a plain env: no vector env, and no joint connectors."
            )
        mapping = policy_manager.mapping_for(engine.config.settings, envs.env_spec)
        recorder = TrajectoryRecorder(env_manager, policy_manager.policies, mapping)
        played = (
            (number, trajectory)
            for number in range(seed, seed + episodes)
            for trajectory in recorder.play(number, policy_manager.exploring(explore))[policy_id]
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        # Written aside and then renamed, so that a failure leaves no half of a dataset behind.
        scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}-", dir=path.parent)).resolve()
        try:
            draft = scratch / path.name
            if is_table:
                count = write_table(_rows(played), draft)
            else:
                spaces = envs.env_spec.spaces[mapping.examples[policy_id]]
                env = envs.env_at(0) if envs.num_agents == 1 else None
                count = _write_dataset(played, draft, str(out) if is_id else None, spaces, env)
            if not count:
                raise ConfigError(f"Policy {policy_id!r} drove no agent, so nothing was recorded.")
            with suppress(FileNotFoundError):
                path.rmdir()  # Windows cannot replace an empty folder.
            os.replace(draft, path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return path


def _rows(played: Played) -> Iterator[dict[str, Any]]:
    for episode, (_, trajectory) in enumerate(played):
        observations, masks = list(map(as_cell, trajectory.observations)), _masks(trajectory)
        if not episode and not trajectory.log_probs:
            logger.warning(
                "The table has no action_prob: the chances of a script's actions are not known, "
                "and Box actions have a density only with explore=True (--explore)."
            )
        for step, reward in enumerate(trajectory.rewards):
            is_last = step == len(trajectory.rewards) - 1
            row = {"eps_id": episode, "t": step, "obs": observations[step]}
            row |= {"actions": as_cell(trajectory.actions[step]), "rewards": reward}
            if trajectory.log_probs:
                row["action_prob"] = math.exp(trajectory.log_probs[step])
            if masks:
                row["action_mask"] = as_cell(masks[step])
            yield row | {
                "terminateds": is_last and trajectory.terminated,
                "truncateds": is_last and not trajectory.terminated,
                "new_obs": observations[step + 1],
            }


def _masks(trajectory: Trajectory) -> list[Any]:
    given = [mask for mask in trajectory.masks if mask is not None]
    return [np.ones_like(given[0]) if m is None else m for m in trajectory.masks] if given else []


def _write_dataset(
    played: Played, folder: Path, dataset_id: str | None, spaces: tuple[Space, Space], env: Any
) -> int:
    import minari
    from minari.dataset.minari_storage import MinariStorage

    name = re.sub(r"[^\w-]+", "_", folder.name)
    dataset_id = dataset_id or (name if DATASET_ID.fullmatch(name) else f"{name}-v0")
    folder.mkdir()
    storage = MinariStorage.new(folder / "data", *spaces, jpeg_encoding=False)
    metadata = {"dataset_id": dataset_id, "minari_version": minari.__version__}
    storage.update_metadata(metadata | _env_metadata(getattr(env, "spec", None)))
    for seed, trajectory in played:
        storage.update_episodes([_buffer(trajectory, seed, *spaces)])
    return int(storage.total_episodes)


def _env_metadata(spec: Any) -> dict[str, str]:
    """The metadata from which Minari's `recover_environment` makes a Gymnasium env again."""
    if not isinstance(spec, gymnasium.envs.registration.EnvSpec):
        return {}
    entry_point = registry.name_of(spec.entry_point) or spec.entry_point
    try:
        return {"env_spec": dataclasses.replace(spec, entry_point=entry_point).to_json()}
    except (TypeError, ValueError) as error:
        logger.warning("The dataset lacks its env's spec, which is not JSON (%s).", describe(error))
        return {}


def _buffer(trajectory: Trajectory, seed: int, observations: Space, actions: Space) -> Any:
    from minari.data_collector import EpisodeBuffer

    is_last = np.arange(len(trajectory.rewards)) == len(trajectory.rewards) - 1
    masks = _masks(trajectory)
    return EpisodeBuffer(
        seed=seed,
        observations=stack(observations, trajectory.observations),
        actions=stack(actions, trajectory.actions),
        rewards=trajectory.rewards,
        terminations=(is_last & trajectory.terminated).tolist(),
        truncations=(is_last & (not trajectory.terminated)).tolist(),
        infos={"action_mask": np.array(masks)} if masks else {},
    )
