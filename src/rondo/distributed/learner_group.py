"""The further learners of `num_learners` > 1, as the first one, in the main process, sees them.

Each keeps a copy of the first learner and takes the same steps, so only the batch travels. The
copy is sent again after anything but an update has changed the first. So saving, changing settings
and replacing one that died need nothing of them.
"""

import dataclasses
import math
import time
from functools import partial
from typing import Any

import torch

from rondo.config.resources import requests_of
from rondo.config.settings import Settings
from rondo.distributed.collectives import (
    LearnerLost,
    ProcessGroup,
    SharedGradients,
    connect_to_store,
    create_store,
)
from rondo.errors import ConfigError, logger
from rondo.learning.devices import is_present
from rondo.learning.learner import Learner
from rondo.learning.on_policy import OnPolicyLearner
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Columns, State
from rondo.networks.modes import has_batch_statistics, is_built_in
from rondo.workers.pool import Request, Workers
from rondo.workers.starting import workers_for
from rondo.workers.worker_loop import Failure

_ATTEMPTS = 3
_TIME_TO_COMPILE = 60.0  # Seconds more for a learner's first update.
_TIME_TO_EXPLAIN = 5.0  # Seconds for the further learners to say why an exchange broke.


class LearnerGroup:
    """The further learners of a run. One that dies or hangs is replaced, and the update redone.

    `env_runner_restore_timeout_s` bounds their start, and `sample_timeout_s` each gradient step.
    """

    def __init__(self, settings: Settings, previous: "LearnerGroup | None" = None) -> None:
        self._request = _request_of(settings)
        self._start_timeout, self._step_timeout = _timeouts_of(settings)
        self._workers: Workers | None = None
        if self._request.count:
            self._workers = workers_for(self._request, previous._workers if previous else None)
        self._process_group: ProcessGroup | None = None
        self._specs_sent: dict[str, LearnerSpec] = {}
        self._edits_sent: dict[str, int] = {}

    def suit(self, settings: Settings) -> bool:
        """Whether these learners are the ones that `settings` ask for."""
        if (self._start_timeout, self._step_timeout) != _timeouts_of(settings):
            return False
        return self._request == dataclasses.replace(
            _request_of(settings), placement_timeout=self._request.placement_timeout
        )

    def wait_for_placement(self, seconds: float) -> None:
        """Wait until the cluster has room for the further learners."""
        if self._workers is not None:
            self._workers.wait_for_placement(seconds)

    def start(self) -> None:
        """Start the further learners, or restart them, and connect them to this process."""
        if (workers := self._workers) is None:
            return
        backend, size = self._request.backend, self._request.count + 1
        self._specs_sent.clear()
        workers.start(
            {index: (LearnerWorker, (index + 1, size, backend)) for index in range(size - 1)},
            self._start_timeout,
        )
        self._await_answers()
        if self._request.gpus and backend == "ray":
            self._tell_all("gpu", [])
            _require_own_gpus([_gpu_in_use(), *self._await_answers()])
        store, port = create_store(host := _own_address(backend), size)
        # In two steps: while it connects, this process hears of no other learner's failure.
        self._tell_all("join", [host, port])
        self._await_answers()
        self._tell_all("connect", [])
        process_group = ProcessGroup(store, 0, size, host)
        self._await_answers()
        self._process_group = process_group

    def update(self, learner: OnPolicyLearner[Any], batch: Columns) -> None:
        """`learner.update(batch)`, with each minibatch shared out."""
        before = learner.snapshot()
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return self._update(learner, batch)
            except LearnerLost as loss:
                if attempt == _ATTEMPTS:
                    raise LearnerLost(
                        f"{loss} That has happened {attempt} times in a row. Use num_learners=1."
                    ) from None
                logger.warning("%s The further learners restart, and redo the update.", loss)
                learner.roll_back(before)

    def _update(self, learner: OnPolicyLearner[Any], batch: Columns) -> None:
        if self._process_group is None:
            self.start()
        assert self._workers is not None and self._process_group is not None
        # It is put back only on success, since any error leaves the learners out of step.
        process_group, self._process_group = self._process_group, None
        timeout = self._step_timeout
        try:
            if self._specs_sent.get(learner.policy_id) is not learner.spec:
                on_gpu = learner.device.type == "cuda"
                self._tell_all(
                    "setup",
                    [learner.policy, learner.spec.shared_modules, learner.spec.seed, on_gpu],
                )
                self._await_answers()
                self._specs_sent[learner.policy_id] = learner.spec
                self._edits_sent.pop(learner.policy_id, None)
                timeout = timeout and timeout + _TIME_TO_COMPILE
            process_group.set_timeout(timeout)
            payload = self._workers.share((learner.policy_id, self._state_to_send(learner), batch))
            for index in range(self._request.count):
                # An update may take long, so only handing it over and each exchange have a limit.
                self._workers.submit(index, "update", [], [payload], send_timeout=timeout)
            try:
                _update_together(learner, process_group, batch)
            except LearnerLost:
                process_group.close()
                self._await_answers(_TIME_TO_EXPLAIN)  # It raises the cause, if one is known.
                raise
            self._await_answers(timeout)
        except BaseException:
            process_group.close()
            raise
        self._process_group = process_group

    def _state_to_send(self, learner: OnPolicyLearner[Any]) -> State:
        runtime = learner.runtime
        state = {
            "lifetime_steps": learner.lifetime_steps,
            "generator": learner.generator.bit_generator.state,
            "learner": learner.get_state(),
            "normalisers": learner.policy.normaliser_state(),
        }
        # Other learners move shared modules, and each copy's buffers follow its own rows.
        drifts = bool(runtime.shared_modules) or any(list(m.buffers()) for m in runtime.trained)
        drifts |= not is_built_in(learner)  # A user's `prepare` runs here alone.
        if drifts or self._edits_sent.get(learner.policy_id) != runtime.edits:
            self._edits_sent[learner.policy_id] = runtime.edits
            state |= {"network": learner.network.get_state(), "runtime": runtime.get_state()}
        return state

    def _tell_all(self, method: str, arguments: list[Any]) -> None:
        assert self._workers is not None
        for index in range(self._request.count):
            self._workers.submit(index, method, arguments, timeout=self._start_timeout)

    def _await_answers(self, timeout: float | None = None) -> list[Any]:
        assert self._workers is not None
        answers: dict[int, Any] = {}
        deadline = time.monotonic() + (timeout or math.inf)
        while self._workers.busy and (left := deadline - time.monotonic()) > 0:
            answers |= self._workers.poll(left)
        hung = Failure(lost=f"stopped answering (sample_timeout_s is {self._step_timeout})")
        answers |= dict.fromkeys(self._workers.busy, hung)
        failures = {index + 2: a for index, a in answers.items() if isinstance(a, Failure)}
        for number, failure in failures.items():
            if failure.error is not None and not isinstance(failure.error, LearnerLost):
                failure.error.add_note(f"\nIn learner {number}:\n{failure.trace}")
                raise failure.error
        for number, failure in failures.items():
            if failure.lost:
                raise LearnerLost(f"Learner {number} {failure.lost}.")
        for failure in failures.values():
            raise LearnerLost(str(failure.error))
        return list(answers.values())

    def close(self) -> None:
        """End the further learners."""
        if self._process_group is not None:
            self._process_group.close()
        if self._workers is not None:
            self._workers.close()


class LearnerWorker:
    """One further learner, in its own process, for all the policies that train."""

    def __init__(self, rank: int, size: int, backend: str) -> None:
        self._rank, self._size, self._backend = rank, size, backend
        self._learners: dict[str, OnPolicyLearner[Any]] = {}

    def join(self, host: str, port: int) -> None:
        """Reach the first learner's rendezvous store."""
        self._store = connect_to_store(host, port, self._size)

    def connect(self) -> None:
        """Form the process group with the other learners."""
        self._process_group = ProcessGroup(
            self._store, self._rank, self._size, _own_address(self._backend)
        )

    def gpu(self) -> str:
        """The UUID of the GPU that this learner would use."""
        return _gpu_in_use()

    def setup(self, policy: Any, shared: dict[str, Any], seed: int, on_gpu: bool) -> None:
        """Make a policy's learner, from the config that the policy brings: its own settings."""
        config = policy.config.copy()
        if not on_gpu:
            config.learners(device="cpu")
        else:  # Ray shows each actor its own GPU alone.
            config.learners(device=f"cuda:{self._rank if self._backend == 'process' else 0}")
        spec = LearnerSpec.detached({policy.policy_id: policy}, config.settings, seed)
        spec = dataclasses.replace(spec, shared_modules=shared)
        self._learners[policy.policy_id] = config.learner_type().create(spec)

    def update(self, shared_refs: list[Any]) -> None:
        """Take this learner's part in one update."""
        ((policy_id, state, batch),) = shared_refs
        try:
            learner = self._learners[policy_id]
            with learner.runtime.computing():
                if "network" in state:
                    learner.network.set_state(state["network"])
                    learner.runtime.set_state(state["runtime"])
                learner.generator.bit_generator.state = state["generator"]
                learner.set_state(state["learner"])
                learner.policy.set_normaliser_state(state["normalisers"])
                learner.follow_schedules(state["lifetime_steps"])
                with learner.runtime.checking_at_the_end():
                    _update_together(learner, self._process_group, batch)
        except BaseException:
            self._process_group.close()
            raise

    def close(self) -> None:
        """Drop its learners."""
        self._learners.clear()


def _update_together(
    learner: OnPolicyLearner[Any], process_group: ProcessGroup, batch: Columns
) -> None:
    learner.share_gradients = partial(SharedGradients, process_group, learner.runtime.optimisers)
    try:
        with learner.reproducibly("update"):
            learner.update(batch)
    finally:
        learner.share_gradients = None


def require_shareable(learner: Learner[Any], algorithm: str, run: Settings) -> None:
    """Refuse a learner whose update, split over several, would differ from that of one."""
    whose = f"num_learners={run.num_learners}, but policy {learner.policy_id!r}"
    if not learner.shares_updates:
        raise ConfigError(
            f"{whose} is trained by {algorithm}. Only PPO, APPO, A2C, IMPALA, BC and MARWIL can "
            "share out an update: use num_learners=1."
        )
    if any(map(has_batch_statistics, learner.runtime.trained)):
        raise ConfigError(
            f"{whose} has batch normalisation, which would see only a share of each minibatch. "
            "Use layer normalisation, or num_learners=1."
        )
    if learner.runtime.steps_by_hand:
        raise ConfigError(
            f"{whose} has an optimiser that its learner steps by itself, whose gradients would not "
            "be shared. Return it from configure_optimizers, or use num_learners=1."
        )
    if (learner.device.type == "cuda") != (run.device == "cuda"):
        raise ConfigError(f"{whose} has a device of its own. Set device for the whole run.")
    last_gpu = f"cuda:{run.num_learners - 1}"
    if run.device == "cuda" and run.env_runner_backend == "process" and not is_present(last_gpu):
        raise ConfigError(f"{whose} needs a GPU for each, and there is no {last_gpu}.")


def _gpu_in_use() -> str:
    return str(torch.cuda.get_device_properties(torch.cuda.current_device()).uuid)


def _require_own_gpus(gpus: list[str]) -> None:
    if len(set(gpus)) < len(gpus):
        raise ConfigError(
            "Ray gave a further learner the GPU of the main process, and NCCL needs one for each. "
            "Reserve that one with `ray job submit --entrypoint-num-gpus 1`, or on a single "
            "machine use env_runner_backend='process'."
        )


def _timeouts_of(settings: Settings) -> tuple[float | None, float | None]:
    return settings.env_runner_restore_timeout_s, settings.sample_timeout_s


def _request_of(settings: Settings) -> Request:
    request = requests_of(settings)["learner"]
    return request if request.count else Request(request.role, 0, "process")


def _own_address(backend: str) -> str:
    if backend != "ray":
        return "127.0.0.1"
    import ray

    return str(ray.util.get_node_ip_address())
