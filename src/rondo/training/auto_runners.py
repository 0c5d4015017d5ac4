"""`num_env_runners="auto"`: timing a spare env, and choosing the number of runners from that."""

import dataclasses
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import gymnasium
import numpy as np
import torch

from rondo.callbacks import Hooks
from rondo.config.builder import AlgorithmConfig
from rondo.connectors.memory import Memory
from rondo.diagnostics.slow_envs import usable_cores
from rondo.envs.batch import EnvBatch, Moves
from rondo.errors import ConfigError, EnvError, describe, logger
from rondo.policy.scripted import RandomPolicy
from rondo.sampling.spec import NeedsOwnEnv, RunnerSpec
from rondo.workers.pool import pack

_TIMING_SECONDS, _TIMING_STEPS = 0.4, 300  # Timing ends at whichever comes first.
_SLOW_STEP = 1e-4  # Seconds. Below it, learning takes about as long as the envs do.
_SLOW_STEP_WITH_REPLAY = 1e-3  # An update comes every few steps, and runners wait for each.
_SHORTEST_FRAGMENT = 16  # Steps of each env in a batch. Shorter ones rely more on bootstrapping.


def with_runners_chosen(
    config: AlgorithmConfig, hooks: Hooks, cores: int | None = None
) -> AlgorithmConfig:
    """The config with a number in place of `num_env_runners="auto"`, which is logged.

    `cores` is the most that the run may use; by default, all that this process may.
    """
    if config.num_env_runners != "auto":
        return config
    config = config.copy().env_runners(num_env_runners=0)
    try:
        count, reason = _choose(config, hooks, cores or usable_cores())
    except NeedsOwnEnv:
        count, reason = 0, "simulators call in, and each further runner would need its own port"
    logger.warning("num_env_runners='auto' chose %d: %s.", count, reason)
    return config.env_runners(num_env_runners=count)


def _choose(config: AlgorithmConfig, hooks: Hooks, cores: int) -> tuple[int, str]:
    settings = config.settings
    if settings.dataset:
        return 0, "an offline run steps no env in training"
    if settings.act_on_gpu:
        return 0, "with act_on_gpu, policies act in the main process"
    if cores < 2:
        return 0, "this run has one core to use"
    has_replay = "replay_buffer_config" in config
    batch, envs = settings.train_batch_size, settings.num_envs_per_env_runner
    if not has_replay and batch < 2 * envs:
        return 0, f"one step of two runners' {2 * envs} envs would exceed train_batch_size={batch}"
    spec = RunnerSpec.of(config, hooks)
    # Made as for evaluation, since the run's own envs are watched for global random draws.
    spare = dataclasses.replace(spec, evaluation=True)
    with _global_generators_kept(), closing(spare.make_envs(0, spec.env_config, 1)) as copies:
        if isinstance(copies.envs[0], gymnasium.vector.VectorEnv):
            return 0, "a vector env steps its members together, and each runner would add another"
        seconds = seconds_per_step(copies)
    pace = f"a step of {spec.source.name} takes {1e3 * seconds:.2g} ms"
    if seconds < (least := _SLOW_STEP_WITH_REPLAY if has_replay else _SLOW_STEP):
        among = " between updates from replay" if has_replay else ""
        return 0, f"{pace}, and processes pay from {1e3 * least:g} ms{among}"
    try:  # Runners get the episode hooks, which are in the spec, but no other callbacks.
        pack((spec, [v for k, v in config.to_dict().items() if not k.startswith("callbacks_")]))
    except ConfigError as error:
        cause = describe(error.__cause__ or error)
        return 0, f"{pace}, but the env, a hook or a connector cannot go to a process ({cause})"
    most = cores if has_replay else max(2, batch // (envs * _SHORTEST_FRAGMENT))
    if most < cores:
        return most, f"{pace}, and more runners would need a train_batch_size above {batch}"
    return cores, f"{pace}, and this run has {cores} cores to use"


def seconds_per_step(envs: EnvBatch, clock: Callable[[], float] = time.perf_counter) -> float:
    """The wall time of a step of a batch of one env under legal random actions, resets included.

    The first reset and step are left out, since they may load or compile. So are the slowest
    fiftieth of the steps, which a busy machine may have interrupted.
    """
    generator, env_spec = np.random.default_rng(0), envs.env_spec
    players = [RandomPolicy(*env_spec.spaces[group[0]]) for group in env_spec.groups]
    memory, steps, resets = Memory(envs.num_slots), list[float](), list[float]()

    def play() -> None:
        moves: Moves = []
        for seen in envs.pending_observations():
            if len(seen.slots):
                player = players[envs.group_of_slot[seen.slots[0]]]
                observed = {}
                if seen.masks is not None:
                    observed["action_mask"] = player.layout.usable_mask(seen.masks)
                noise = player.noise(generator, len(seen.slots))
                moves.append((seen.slots, player.select_actions(observed, noise, memory)[1]))
        actions, began = envs.by_slot(moves), clock()
        finished = envs.step(actions).finished
        steps.append((stepped := clock()) - began)
        if finished:
            envs.reset(0, len(steps))
            resets.append(clock() - stepped)

    envs.reset_all([0])
    play()
    steps.clear()
    resets.clear()
    deadline = clock() + _TIMING_SECONDS
    try:
        while not steps or (len(steps) < _TIMING_STEPS and clock() < deadline):
            play()
    except EnvError:  # Runners survive an env that fails now and then, so the timing does too.
        if not steps:
            raise
    usual = statistics.fmean(sorted(steps)[: len(steps) - len(steps) // 50])
    return usual + statistics.median(resets or [0.0]) * len(resets) / len(steps)


@contextmanager
def _global_generators_kept() -> Iterator[None]:
    """A block that restores the global random generators, since the timed env may draw on them."""
    python, numpy, tensors = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(tensors)
