"""Recording a policy's raw observations and actions as a Minari dataset."""

import dataclasses
import os
import re
import shutil
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from rondo.checkpoint.locating import PathLike
from rondo.envs.spaces import Space, stack
from rondo.errors import ConfigError
from rondo.reporting.run_folder import local_path, writing_to
from rondo.sampling.env_manager import EnvManager
from rondo.sampling.minari_dataset import DATASET_ID, minari_root, require_minari
from rondo.sampling.spec import RunnerSpec
from rondo.sampling.trajectories import Trajectory, TrajectoryRecorder
from rondo.training.engine import Engine


def record(
    engine: Engine, out: PathLike, policy_id: str, episodes: int, seed: int, explore: bool
) -> Path:
    """Write one policy's episodes as a dataset, and return its folder. See `Algorithm.record`."""
    require_minari()
    import minari
    from minari.dataset.minari_storage import MinariStorage

    is_id = isinstance(out, str) and DATASET_ID.fullmatch(out) is not None
    folder = minari_root() / str(out) if is_id else local_path(out, "A dataset")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} exists already, and is left as it is. Choose another name.")
    name = re.sub(r"[^\w-]+", "_", folder.name)
    dataset_id = str(out) if is_id else name if DATASET_ID.fullmatch(name) else f"{name}-v0"

    spec = RunnerSpec.of(engine.config, engine.hooks, evaluation=True)
    env_manager = EnvManager(dataclasses.replace(spec, num_envs=1), 0)
    with closing(env_manager), writing_to(folder):
        envs, policy_manager = env_manager.active, engine.policy_manager
        if not envs.can_restore_episodes or envs.env_spec.raw_spaces is not None:
            raise ConfigError(
                "Recording needs a plain env: no vector env, and no joint connectors."
            )
        mapping = policy_manager.mapping_for(engine.config.settings, envs.env_spec)
        recorder = TrajectoryRecorder(env_manager, policy_manager.policies, mapping)
        spaces = envs.env_spec.spaces[mapping.examples[policy_id]]
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Written aside and then renamed, so that a failure leaves no half of a dataset behind.
        draft = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent)).resolve()
        try:
            storage = MinariStorage.new(draft / "data", *spaces, jpeg_encoding=False)
            storage.update_metadata(
                {"dataset_id": dataset_id, "minari_version": minari.__version__}
            )
            for number in range(seed, seed + episodes):
                played = recorder.play(number, policy_manager.exploring(explore))[policy_id]
                storage.update_episodes([_buffer(each, number, *spaces) for each in played])
            if not storage.total_episodes:
                raise ConfigError(f"Policy {policy_id!r} drove no agent, so nothing was recorded.")
            draft.chmod(folder.parent.stat().st_mode & 0o777)
            with suppress(FileNotFoundError):
                folder.rmdir()  # Windows cannot replace an empty folder.
            os.replace(draft, folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def _buffer(trajectory: Trajectory, seed: int, observations: Space, actions: Space) -> Any:
    from minari.data_collector import EpisodeBuffer

    is_last = np.arange(len(trajectory.rewards)) == len(trajectory.rewards) - 1
    given = [mask for mask in trajectory.masks if mask is not None]
    masks = (
        [np.ones_like(given[0]) if mask is None else mask for mask in trajectory.masks]
        if given
        else []
    )
    return EpisodeBuffer(
        seed=seed,
        observations=stack(observations, trajectory.observations),
        actions=stack(actions, trajectory.actions),
        rewards=trajectory.rewards,
        terminations=(is_last & trajectory.terminated).tolist(),
        truncations=(is_last & (not trajectory.terminated)).tolist(),
        infos={"action_mask": np.array(masks)} if masks else {},
    )
