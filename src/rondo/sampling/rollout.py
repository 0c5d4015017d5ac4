"""Whole fragments of compiled envs: when the kernel may sample them, and its arguments."""

import math
import time
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from rondo.connectors.actions import ClipActions, UnsquashActions
from rondo.connectors.flatten import FlattenObservations, SinglePrecision
from rondo.envs.batch import Observations
from rondo.envs.compiled.batch import CompiledBatch
from rondo.envs.spaces import choices_of, mask_rows, same_form, space_tree
from rondo.fused.acting import FusedActor
from rondo.fused.kernels.acting import act
from rondo.maths.trees import Array, leaves, map_tree
from rondo.policy.neural import NeuralPolicy
from rondo.reporting.metrics import EpisodeColumns
from rondo.sampling.episodes import EpisodeSeeds
from rondo.sampling.kernels import rollout
from rondo.sampling.policy_collector import PolicyCollector
from rondo.sampling.stepper import EnvStepper

_SECONDS_A_CALL = 0.05  # Between calls, Python notices Ctrl-C and shows that it has not hung.


def can_roll_out(envs: CompiledBatch, collector: PolicyCollector) -> bool:
    """Whether the kernel does all that the policy's connectors and the learner's data ask for."""
    policy, data_spec = collector.policy, collector.data_spec
    if type(policy) is not NeuralPolicy or not isinstance(policy.backend, FusedActor):
        return False
    if policy.backend.is_recurrent or policy.has_memory or envs.calls_mask_method:
        return False
    if data_spec and (data_spec.shared or data_spec.info_keys or data_spec.uses_dataset_actions):
        return False
    ((observations, actions),) = envs.env_spec.spaces.values()
    before, after = [list(map(type, p)) for p in (policy.env_to_module, policy.module_to_env)]
    is_box = isinstance(actions, spaces.Box)
    return (
        before in ([FlattenObservations], [SinglePrecision])
        and not getattr(policy.env_to_module[0], "images", None)
        and after in (([ClipActions], [UnsquashActions]) if is_box else ([],))
        and same_form(policy.observation_space, observations)
        and same_form(policy.layout.space, actions)
        and policy.action_space.dtype == actions.dtype != np.float16
    )


class Rollout:
    """The sampler of a stepper's sole policy in compiled envs, if `can_roll_out` admits them."""

    def __init__(self, stepper: EnvStepper, collector: PolicyCollector) -> None:
        envs, policy = stepper.envs, collector.policy
        assert isinstance(envs, CompiledBatch) and isinstance(policy, NeuralPolicy)
        assert isinstance(policy.backend, FusedActor)
        self._stepper, self._collector, self._envs = stepper, collector, envs
        self._policy, self._actor = policy, policy.backend
        self._keeps_final = bool(collector.data_spec and collector.data_spec.next_obs)
        self._obs_arguments = (
            *_obs_layout(envs, policy),
            policy.layout.choice_sizes,
            self._keeps_final,
        )
        self._action_arguments = (
            bool(policy.network.is_custom),
            bool(self._actor.squashes_sample),
            *_action_scaling(policy),
            envs.action_words,
            envs.endings,
        )
        self._most_steps = 16  # In one call. It follows how long they take.
        # Compiled now, so that it is never taken for a hang of the env.
        noise, inputs = policy.noise(np.random.default_rng(0), 1), self._obs_arguments[2][:1]
        parameters = act(*self._actor.arguments, inputs, np.zeros((0, 0), bool), noise)[2]
        self._widths = envs.layout.obs_words, envs.action_words.shape[1], parameters.shape[1]
        self._call(envs.addresses, (0, 0, 0, 0), noise[:0])

    @property
    def is_outdated(self) -> bool:
        """Whether the policy has come to act in another way."""
        return self._policy.backend is not self._actor

    def collect(self, env_steps: int, seeds: EpisodeSeeds, ended: EpisodeColumns) -> Iterator[int]:
        """Take at least `env_steps`, and note the episodes that end. Yields each call's steps."""
        envs, collector, width = self._envs, self._collector, self._envs.num_envs
        left = math.ceil(env_steps / width)
        while left:
            noise = collector.take_noise(width, min(left, self._most_steps))
            steps, began = len(noise) // width, time.perf_counter()
            self._play(noise, seeds, ended)
            pace = steps / max(time.perf_counter() - began, 1e-9)
            self._most_steps = max(1, min(int(pace * _SECONDS_A_CALL), 16 * self._most_steps))
            left -= steps
            collector.observe(*envs.pending_observations())
            yield len(noise)

    def _call(
        self, successors: Array, counts: tuple[int, int, int, int], noise: Array
    ) -> tuple[rollout.Records, tuple[int, ...]]:
        envs = self._envs
        records = rollout.Records.empty(len(noise), *self._widths, self._keeps_final)
        episodes = envs.rewards, envs.returns, envs.started_at, self._stepper.seeds, successors
        policy = self._actor.arguments, self._obs_arguments, self._action_arguments
        outcome = rollout.roll_out(envs.arguments, episodes, counts, *policy, noise, tuple(records))
        return records, outcome

    def _play(self, noise: Array, seeds: EpisodeSeeds, ended: EpisodeColumns) -> None:
        envs, manager, successors = self._envs, self._stepper.env_manager, self._envs.addresses
        if waiting := list(manager.waiting):
            successors = successors.copy()
            successors[waiting] = envs.addresses_of(manager.waiting.values())
        counts = envs.steps, seeds.key, seeds.next_episode, seeds.stride
        records, (place, env, steps, *sizes, episodes) = self._call(successors, counts, noise)
        envs.steps += steps
        envs.note_starts()
        if waiting:
            manager.renew(*np.flatnonzero(envs.addresses == successors).tolist())
        if place == rollout.IN_OBSERVATION:
            envs.final_observations(np.array([env]))  # Which raises, and says what is wrong.
        if place == rollout.IN_POLICY:  # Likewise.
            self._actor.sample_actions({"obs": self._obs_arguments[2]}, noise[: envs.num_envs])
        if place != rollout.FINE:
            envs.raise_fault(env, starts=place == rollout.IN_START)
        if episodes:
            seeds.skip(episodes)
            finished_at, lengths = records.spans[:episodes].T.copy()
            ended.add(finished_at, lengths, records.returns[:episodes].copy())
        self._write(records, *sizes)

    def _write(self, records: rollout.Records, rows: int, looks: int, terminated: int) -> None:
        actions, layout = records.actions, self._policy.layout
        decided = {
            "actions": actions if self._actor.squashes_sample else layout.to_action_dtype(actions),
            "action_logp": records.logp,
            "action_dist_inputs": records.parameters,
        }
        endings, rewards = records.terminations[:terminated], records.last_rewards[:terminated]
        seen = final = None
        if rows:
            seen = self._as_observations(*(column[:rows] for column in records[:4]))
        if terminated and self._keeps_final:
            first = np.zeros(terminated, bool)
            words = records.final_obs[:terminated]
            final = self._as_observations(words, rewards, endings[:, 0], first)
        last_looks = records.last_looks[:looks]
        self._collector.write_steps(seen, last_looks, decided, endings, rewards, final)

    def _as_observations(
        self, words: Array, rewards: Array, slots: Array, first: Array
    ) -> Observations:
        obs = map_tree(np.ascontiguousarray, self._envs.layout.observations(words))
        has_mask = type(obs) is dict and "action_mask" in obs
        masks = mask_rows(obs["action_mask"], len(slots)) if has_mask else None
        return Observations(slots, obs, rewards, first, masks)


def _obs_layout(envs: CompiledBatch, policy: NeuralPolicy) -> tuple[Array, Array, Array, Array]:
    """The kernel's description of an observation, and its buffers for the input and the masks."""
    ((space, _),) = envs.env_spec.spaces.values()
    row = np.zeros((1, envs.layout.obs_words), np.int64)
    views = envs.layout.observations(row)
    masks = leaves(views.get("action_mask", ())) if type(views) is dict else []
    makes_one_hot = type(policy.env_to_module[0]) is FlattenObservations
    table, options, width, mask_width = [], list[tuple[int, int]](), 0, 0
    for leaf, view in zip(leaves(space_tree(space)), leaves(views), strict=True):
        is_box, is_mask = isinstance(leaf, spaces.Box), any(view is mask for mask in masks)
        sizes, starts = np.zeros((2, view.size), np.int64) if is_box else choices_of(leaf)
        is_one_hot = makes_one_hot and isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
        kind = rollout.KINDS.index("uint8" if view.dtype == bool else view.dtype.name)
        mask_at = mask_width if is_mask else rollout.NOT_THERE
        offset = view.ctypes.data - row.ctypes.data
        table.append((offset, kind, view.size, len(options), width, mask_at, is_one_hot))
        options += zip(starts, sizes, strict=True)
        width += int(sizes.sum()) if is_one_hot else view.size
        mask_width += view.size * is_mask
    return (
        np.array(table, np.int64),
        np.array(options, np.int64),
        np.zeros((envs.num_envs, width), np.float32),
        np.zeros((envs.num_envs if masks else 0, mask_width), bool),
    )


def _action_scaling(policy: NeuralPolicy) -> tuple[int, Array]:
    """The form of the env's actions, and how the network's are stretched and clipped."""
    space = policy.action_space
    if not isinstance(space, spaces.Box):
        sizes, starts = choices_of(space)
        return rollout.CHOICE, np.array([starts, sizes > 0, starts, starts + sizes], np.float64)
    fit = policy.module_to_env[0].fits  # type: ignore[attr-defined]
    precise = rollout.SINGLE if space.dtype == np.float32 else rollout.DOUBLE
    rows = np.array([fit.centre, fit.radius, fit.low, fit.high], np.float64).reshape(4, -1)
    return rollout.WHOLE if fit.rounds else precise, rows
