"""Recording a policy's raw observations and actions as a Minari dataset."""

import copy
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rondo.checkpoint.locating import PathLike
from rondo.envs.batch import EnvBatch, Observations
from rondo.envs.spaces import Space, split, stack
from rondo.errors import ConfigError
from rondo.maths.seeds import derive_seed
from rondo.policy.actor import Actor
from rondo.reporting.run_folder import writing_to
from rondo.sampling.datasets import DATASET_ID, minari_root, require_minari
from rondo.sampling.episodes import Episode
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.spec import RunnerSpec
from rondo.training.engine import Engine


@dataclass
class _Life:
    """One agent's part in one episode, which is one episode of the dataset."""

    actor: Actor
    observations: list[Any] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False

    def see(self, seen: Observations, row: int, space: Space) -> None:
        self.observations.append(split(space, seen.subset(np.array([row])).obs)[0])
        self.masks.append(None if seen.masks is None else seen.masks[row])
        if self.actions:
            self.rewards.append(float(seen.rewards[row]))


def record(
    engine: Engine, out: PathLike, policy_id: str, episodes: int, seed: int, explore: bool
) -> Path:
    require_minari()
    import minari
    from minari.dataset.minari_storage import MinariStorage

    is_id = isinstance(out, str) and DATASET_ID.fullmatch(out) is not None
    folder = minari_root() / out if is_id else Path(out).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} exists already, and is left as it is. Choose another name.")
    name = re.sub(r"[^\w-]+", "_", folder.name)
    dataset_id = str(out) if is_id else name if DATASET_ID.fullmatch(name) else f"{name}-v0"

    spec = RunnerSpec.of(engine.config, engine.hooks, evaluation=True)
    with closing(spec.make_envs(0, spec.env_config, 1)) as envs, writing_to(folder):
        if not envs.replayable or envs.roster.raw_spaces is not None:
            raise ConfigError(
                "Recording needs a plain env: no vector env, and no joint connectors."
            )
        mapping = engine.lineup.mapping_for(engine.config.settings, envs.roster)
        spaces = envs.roster.spaces[mapping.examples[policy_id]]
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Written aside and then renamed, so that a failure leaves no half of a dataset behind.
        draft = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent)).resolve()
        try:
            storage = MinariStorage.new(draft / "data", *spaces, jpeg_encoding=False)
            storage.update_metadata(
                {"dataset_id": dataset_id, "minari_version": minari.__version__}
            )
            for number in range(seed, seed + episodes):
                lives = _play(engine, envs, mapping, number, explore)
                storage.update_episodes(
                    [_buffer(life, number, *spaces) for p, life in lives if p == policy_id]
                )
            if not storage.total_episodes:
                raise ConfigError(f"Policy {policy_id!r} drove no agent, so nothing was recorded.")
            draft.chmod(folder.parent.stat().st_mode & 0o777)
            os.replace(draft, folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def _play(
    engine: Engine, envs: EnvBatch, mapping: PolicyMapping, seed: int, explore: bool
) -> Iterator[tuple[str, _Life]]:
    roster, lives, exploring = envs.roster, dict[int, _Life](), engine.lineup.exploring(explore)
    envs.reset(0, seed)
    episode = Episode(seed, 0, mapping, envs)

    def see(groups: list[Observations]) -> Iterator[tuple[int, str]]:
        for seen in groups:
            for row, slot in enumerate(seen.slots.tolist()):
                policy_id = episode.module_for(agent := roster.agents[slot])
                if slot not in lives:
                    policy = engine.lineup.policies[policy_id]
                    known = agent if agent in policy.agent_ids else None
                    lives[slot] = _Life(policy.actor(known, derive_seed(seed, "recording", slot)))
                lives[slot].see(seen, row, roster.spaces[agent][0])
                yield slot, policy_id

    while True:
        actions: list[Any] = [None] * envs.num_slots
        for slot, policy_id in see(envs.waiting()):
            life = lives[slot]
            info = None if life.masks[-1] is None else {"action_mask": life.masks[-1]}
            reward = life.rewards[-1] if life.rewards else 0.0
            life.actions.append(
                life.actor.act(life.observations[-1], reward, info, policy_id in exploring)
            )
            actions[slot] = copy.deepcopy(life.actions[-1])
        outcome = envs.step(actions)
        ended = np.array(outcome.terminated + outcome.truncated, np.int64)
        for slot, policy_id in see(envs.last_seen(ended)):
            lives[slot].terminated = slot in outcome.terminated
            yield policy_id, lives.pop(slot)
        if outcome.finished:
            return


def _buffer(life: _Life, seed: int, observations: Space, actions: Space) -> Any:
    from minari.data_collector import EpisodeBuffer

    is_last = np.arange(len(life.rewards)) == len(life.rewards) - 1
    given = [mask for mask in life.masks if mask is not None]
    masks = (
        [np.ones_like(given[0]) if mask is None else mask for mask in life.masks] if given else []
    )
    return EpisodeBuffer(
        seed=seed,
        observations=stack(observations, life.observations),
        actions=stack(actions, life.actions),
        rewards=life.rewards,
        terminations=(is_last & life.terminated).tolist(),
        truncations=(is_last & (not life.terminated)).tolist(),
        infos={"action_mask": np.array(masks)} if masks else {},
    )
