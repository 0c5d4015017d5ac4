"""Runners that are replaced when they fail, so that every call still gets all its answers."""

import dataclasses
import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any

from rondo.errors import EnvError, EnvRaised
from rondo.maths.trees import State
from rondo.sampling.collector import blank_state
from rondo.sampling.faults import Faults, Supervisor
from rondo.sampling.groups import RunnerGroup
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Fragment
from rondo.sampling.policy_collector import CollectorSpec
from rondo.sampling.runner import Runner
from rondo.sampling.spec import RunnerSpec
from rondo.workers.inline import InlineWorkers
from rondo.workers.pool import Workers
from rondo.workers.worker_loop import Failure

_STEPPING = "sample", "play"  # The calls that get the latest weights.
# The calls that sample_timeout_s bounds. All others may make envs, import code, compile or replay,
# so they get as long as a start does.
_QUICK = *_STEPPING, "foreach_env", "get_state", "playing", "abandon_episodes", "start_over"
_CANCEL_POLL_SECONDS = 0.2


class FaultTolerantRunnerGroup(RunnerGroup):
    """Runners in workers, each replaced when its env raises, or it exits or hangs."""

    def __init__(
        self, spec: RunnerSpec, workers: Workers | InlineWorkers, supervisor: Supervisor
    ) -> None:
        super().__init__(spec)
        self.workers, self._supervisor = workers, supervisor
        self._faults = Faults(supervisor, spec.request.role, spec.source.name)
        self._asked: dict[int, str] = {}  # The method that each runner was last asked for.
        self._streaming: set[int] = set()  # The runners that are sampling for `stream`.
        self._arrived: list[Fragment] = []  # Their fragments that it has yet to return.
        self._unannounced: set[int] = set()  # Replaced runners that no hook has been told of.
        self._pinned: dict[str, Any] | None = None  # Updates that stand in for the live policies'.
        self.is_cancelled = False  # Another thread may set it, to end a `play` of pinned weights.
        # For each runner, an episode number that it cannot have reached yet.
        self._unused_episodes = list(range(self.size))

    def meet_envs(self) -> None:
        """Start the runners. One that cannot be made at all is an error, and is not retried."""
        recipes = {index: (Runner, (self.spec, index)) for index in range(self.size)}
        self.workers.start(recipes, self._supervisor.settings.env_runner_restore_timeout_s)
        while self.workers.busy:
            self._take()
            if self._faults.down:
                raise self._faults.refusal("it never started")
        super().meet_envs()

    @property
    def num_healthy(self) -> int:
        """The number of runners in other processes that are not down."""
        return max(0, self.spec.num_processes - len(self._faults.down))

    def call_each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Have each runner call one of its methods, and wait for all."""
        return [answer for (answer,) in self._run_queues(method, [[each] for each in arguments])]

    def sample(
        self, vector_steps: int, deliver: Collection[str], lifetime_steps: int
    ) -> list[Fragment]:
        """A fragment from every runner, all made with the present weights."""
        return self.call("sample", vector_steps * self.envs_per_runner, deliver, lifetime_steps)

    def play(self, seeds: Sequence[int], explore: Collection[str]) -> list[Fragment]:
        """A whole episode for each seed, in order. A call plays one episode in each of a runner's
        envs, so a fault loses none from earlier calls."""
        share, width = math.ceil(len(seeds) / self.size), self.envs_per_runner
        shares = [seeds[index * share : (index + 1) * share] for index in range(self.size)]
        waves = [
            [(part[i : i + width], explore) for i in range(0, len(part), width)] for part in shares
        ]
        self.forget_versions()  # An interrupted evaluation may have left a runner behind.
        return [fragment for played in self._run_queues("play", waves) for fragment in played]

    def pin_weights(self) -> None:
        """Have runners act with the weights as they now are, until `unpin_weights`. Another thread
        may then call `play` while this one trains."""
        self._settle()
        self._replace_failed()
        self.forget_versions()
        self._pinned = {
            policy_id: self._update_of(policy_id) for policy_id in self._collector_specs
        }

    def unpin_weights(self) -> None:
        """Follow the live policies again, and announce the runners that were replaced meanwhile."""
        self._pinned, self.is_cancelled = None, False
        self.forget_versions()
        self._announce()

    def _updates_for(self, index: int) -> list[Any]:
        if self._pinned is None:
            return super()._updates_for(index)
        is_new = not self._versions[index]
        self._versions[index] = dict.fromkeys(self._pinned, -1)  # No live policy has this version.
        return list(self._pinned.values()) if is_new else []

    def _run_queues(self, method: str, calls: Sequence[Sequence[Any]]) -> list[list[Any]]:
        """Each runner's answers to its own list of calls. One that fails is asked again."""
        self._settle()
        left = [deque(queue) for queue in calls]
        answers: list[list[Any]] = [[] for _ in calls]
        while any(left):
            self._replace_failed()
            for index in range(self.size):
                if left[index]:
                    self._submit(index, method, left[index][0])
            while self.workers.busy:
                if self.is_cancelled:
                    raise CancelledError
                timeout = _CANCEL_POLL_SECONDS if self._pinned else None
                for index, answer in self._take(timeout).items():
                    answers[index].append(answer)
                    left[index].popleft()
                    if left[index]:
                        self._submit(index, method, left[index][0])
        return answers

    def stream(
        self, env_steps: int, deliver: Collection[str], lifetime_steps: int, eager: bool
    ) -> list[Fragment]:
        """The next fragment from any runner.

        With `eager`, the runner whose fragment is returned goes on at once, while the caller
        learns; without, it waits for the next call, and so for the weights that result.

        A runner has one request at a time, and none while its fragment waits here. So the queue
        holds at most a fragment for each runner, and that bounds the mean lag.
        """

        def keep_busy() -> None:
            waiting = {fragment.runner for fragment in self._arrived}
            for index in set(range(self.size)) - self._streaming - waiting - set(self._faults.down):
                self._submit(index, "sample", (env_steps, deliver, lifetime_steps))
                self._streaming.add(index)

        while True:
            if self._faults.down or self._streaming != set(self.workers.busy):
                self._settle()
                self._replace_failed()
            keep_busy()
            self._take(0 if self._arrived else None)
            if self._arrived:
                break
        fragment = self._arrived.pop(0)
        if eager:
            keep_busy()
        return [fragment]

    def drop_streamed(self) -> None:
        """Forget the fragments that have come and not yet been taken."""
        self._arrived.clear()

    def _submit(self, index: int, method: str, arguments: Sequence[Any]) -> None:
        self._asked[index] = method
        if method == "sample":
            self._unused_episodes[index] += (arguments[0] + 2 * self.envs_per_runner) * self.size
        updates = self._updates_for(index) if method in _STEPPING else None
        timeout = getattr(self._supervisor.settings, _timeout_setting(method))
        self.workers.submit(index, method, arguments, updates, timeout)

    def _take(self, timeout: float | None = None, raising: bool = True) -> dict[int, Any]:
        """The answers that have come. Streamed ones are queued, and faults are noted."""
        answers, errors = {}, list[Exception]()
        for index, answer in self.workers.poll(timeout).items():
            streamed, method = index in self._streaming, self._asked.get(index)
            self._streaming.discard(index)
            if not isinstance(answer, Failure):
                if method in _STEPPING:
                    self._faults.note_success(index)
                if method == "sample":
                    self._unused_episodes[index] = answer.next_episode
                if streamed:
                    self._arrived.append(answer)
                else:
                    answers[index] = answer
            elif answer.error is None or self._is_fault(method, answer.error):
                self._faults.note(index, answer, _timeout_setting(method))
                if raising and method == "foreach_env" and answer.hung and answer.trace:
                    errors.append(self._hung_function(index, answer))
            elif raising or streamed:
                if self.spec.num_processes:
                    answer.error.add_note(f"\nIn {self._faults.name(index)}:\n{answer.trace}")
                errors.append(answer.error)
        if errors:
            raise errors[0]
        return answers

    def _hung_function(self, index: int, failure: Failure) -> EnvError:
        """The error for a `foreach_env` function that hung. A retry would only hang again."""
        name = self._faults.name(index)
        return EnvError(
            f"The function given to foreach_env {failure.lost} on an env of {name}, which will be "
            f"replaced. If it needs longer, raise sample_timeout_s.\n\nIn {name}:\n{failure.trace}"
        )

    def _is_fault(self, method: str | None, error: Exception) -> bool:
        """Whether an error is a reason to replace the runner. Others, such as a broken env contract
        or a connector's error, would only come again."""
        restarts = self._supervisor.settings.restart_failed_env_runners
        return method == "restart" or (
            restarts and method in _STEPPING and isinstance(error, EnvRaised)
        )

    def _settle(self) -> None:
        """Wait until no runner is busy. What an interrupted call left unread is dropped."""
        while self.workers.busy:
            self._take(raising=False)
        self._streaming.clear()

    def _replace_failed(self) -> None:
        while down := list(self._faults.down):
            self._faults.allow_restarts()
            self._asked |= dict.fromkeys(down, "restart")
            past = self._collector_specs, self._mapping, self._temporary_env_config
            recipes = {
                i: (_replacement, (self.spec, i, self._unused_episodes[i], *past)) for i in down
            }
            settings = self._supervisor.settings
            if isinstance(self.workers, Workers):
                self.workers.wait_for_placement(settings.placement_timeout_s)
                self.workers.close_timeout = settings.sample_timeout_s
            self.workers.start(recipes, settings.env_runner_restore_timeout_s)
            while self.workers.busy:
                for index in self._take():
                    del self._faults.down[index]
                    self._versions[index].clear()
                    self._unannounced.add(self.spec.worker_index(index))
            self._announce()

    def _announce(self) -> None:
        """Report the replaced runners. While weights are pinned this waits, so that users' hooks
        are never called from the evaluation's thread."""
        if self._unannounced and not self._faults.down and self._pinned is None:
            replaced, self._unannounced = sorted(self._unannounced), set()
            self._supervisor.on_replaced(replaced, self.spec.evaluation)

    def get_states(self, with_episodes: bool = True) -> list[State]:
        """Each runner's state. None is replaced, so a run can be saved while its env fails."""
        self._settle()
        states = {
            index: blank_state(self.envs_per_runner, episode)
            for index, episode in enumerate(self._unused_episodes)
        }
        for index in states.keys() - self._faults.down.keys():
            self._submit(index, "get_state", [with_episodes])
        while self.workers.busy:
            states |= self._take()
        return list(states.values())

    def set_states(self, states: Sequence[State]) -> list[str | None]:
        """Give each runner its state, and return why its episodes must restart, if they must."""
        self._settle()
        self._unused_episodes = [state["next_episode"] for state in states]
        return super().set_states(states)

    def start_over(self, first_episode: int) -> None:
        """Drop the unfinished episodes, and go on from this episode number with new randomness."""
        self._settle()
        self._unused_episodes = [first_episode + index for index in range(self.size)]
        super().start_over(first_episode)

    def forget_versions(self) -> None:
        """Send all weights again with the next call that acts."""
        super().forget_versions()
        self._shared_updates: dict[str, tuple[int, Any]] = {}

    def _update_of(self, policy_id: str) -> Any:
        """A policy's update, packed once for each version, whatever the number of runners."""
        version = self._collector_specs[policy_id].policy.version
        if self._shared_updates.get(policy_id, [None])[0] != version:
            shared = self.workers.share(super()._update_of(policy_id))
            self._shared_updates[policy_id] = version, shared
        return self._shared_updates[policy_id][1]

    def close(self) -> None:
        """Close the envs, and end the runners."""
        self._shared_updates.clear()
        if isinstance(self.workers, Workers):
            self.workers.close_timeout = self._supervisor.settings.sample_timeout_s
        self.workers.close()


def _timeout_setting(method: str | None) -> str:
    """The name of the setting that bounds a call."""
    return "sample_timeout_s" if method in _QUICK else "env_runner_restore_timeout_s"


def _replacement(
    spec: RunnerSpec,
    index: int,
    next_episode: int,
    collector_specs: Mapping[str, CollectorSpec],
    mapping: PolicyMapping | None,
    temporary: dict[Any, Any] | None,
) -> Runner:
    """A replacement runner. It gets new seeds, as the old ones might bring the same fault again."""
    runner = Runner(dataclasses.replace(spec, recreated=True), index)
    if temporary is not None:
        runner.use_temporary_envs(temporary)
    if mapping is not None:
        runner.install(collector_specs, mapping)
    runner.start_over(next_episode - index)
    return runner
