"""`Algorithm`: a built config, as users drive it."""

import math
import tempfile
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

from rondo import foreign_names
from rondo.checkpoint.configs import read_config
from rondo.checkpoint.locating import PathLike, as_path, open_checkpoint, returned_path
from rondo.checkpoint.paths import Url
from rondo.checkpoint.store import Checkpoint
from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import Changes, describe_changes
from rondo.config.fields import checked, flag, whole
from rondo.config.policy_spec import PolicySpec, as_spec
from rondo.config.serialisation import to_plain
from rondo.envs.spec import AgentId
from rondo.errors import ConfigError, RondoError, logger
from rondo.interrupts import StopRequests, plain_interrupts
from rondo.learning.devices import may_lack_gpu
from rondo.maths.trees import Array, State
from rondo.offline.data import keeping_to
from rondo.policy.policy import Policy
from rondo.policy.saving import data_form_in
from rondo.reporting.custom_metrics import LoggedMetrics, MetricsLogger
from rondo.reporting.metrics import Result
from rondo.reporting.progress import open_progress
from rondo.reporting.trackers import Tracker
from rondo.training.checkpoint_manager import CheckpointManager
from rondo.training.dataset_recorder import record
from rondo.training.engine import Engine
from rondo.training.overrides import refuse_uncalled_overrides, require_takes
from rondo.training.policy_changes import Function, Rules, with_mapping, with_policy, without_policy
from rondo.training.run_folder import Lineage, claim
from rondo.training.saving import restore_run, save_run
from rondo.training.stopping import StopCriteria
from rondo.training.threads import one_thread

_UNLOGGED_RESULTS = 1000  # Kept for a later `fit`, which a loop of `train` may never reach.


class Algorithm:
    """A training run: its policies, learners and env runners.

    Make one with `config.build()` or `from_checkpoint`. Use it in a `with` block, or call `stop`.
    A subclass may override `train`, `evaluate`, `save`, `restore` and `stop`, which Rondo calls.
    """

    def __init__(self, config: AlgorithmConfig) -> None:
        refuse_uncalled_overrides(type(self), Algorithm)
        self._engine = Engine(config)
        self._last_result: Result | None = None
        self._unreported_changes: Changes = {}
        self._lineage = Lineage()
        self._unlogged: deque[Result] = deque(maxlen=_UNLOGGED_RESULTS)
        self._logger, self._logged = MetricsLogger(), LoggedMetrics()
        self._stopped = self._mid_call = False
        self._trackers = [c for c in self._engine.hooks.callbacks if isinstance(c, Tracker)]
        # Weakly, so that an algorithm that is dropped ends its processes at once.
        announce = weakref.WeakMethod(self._announce_replaced)
        self._engine.supervisor.on_replaced = partial(_call_if_alive, announce)
        with ExitStack() as on_failure:
            on_failure.callback(self.stop)
            self._call("on_algorithm_init")
            # Runner processes get the callbacks again, with what that hook set up.
            self._engine.runners.set_hooks(self._engine.hooks)
            on_failure.pop_all()

    @property
    def config(self) -> AlgorithmConfig:
        """A frozen copy of the config, with the values in force."""
        return self._engine.config

    @property
    def iteration(self) -> int:
        """The number of iterations trained, across resumes."""
        return self._engine.iteration

    @property
    def _running(self) -> Engine:
        return self._usable(mid_call=False)

    def _usable(self, mid_call: bool) -> Engine:
        if self._stopped:
            raise RondoError("This algorithm has been stopped. Build another from algo.config.")
        if self._mid_call and not mid_call:
            raise RondoError(
                "After a fault, on_env_runners_recreated runs in the middle of an iteration. It "
                "can call foreach_env; leave other calls for on_train_result."
            )
        return self._engine

    def _announce_replaced(self, indices: list[int], evaluation: bool) -> None:
        before, self._mid_call = self._mid_call, True
        try:
            self._call(
                "on_env_runners_recreated", env_runner_indices=indices, is_evaluation=evaluation
            )
        finally:
            self._mid_call = before

    # Training

    def train(self) -> Result:
        """Run one iteration, with its evaluation if one is due, and return its result."""
        engine = self._running
        for tracker in self._trackers:
            if not tracker.is_open:
                tracker.open(self.config.to_dict())
        if self._last_result is not None and self._lineage.lacks(self.iteration):
            self._unlogged.append(self._last_result)
        began = time.perf_counter()
        interval = engine.config.settings.evaluation_interval
        evaluates = bool(interval and (engine.iteration + 1) % interval == 0)
        beside = engine.evaluator.beside_iteration(evaluates)
        with beside, one_thread() as available, plain_interrupts():
            progress = engine.loop.iterate(available)
        engine.iteration += 1
        try:
            if evaluates:
                progress["evaluation"] = self.evaluate()
        finally:  # The iteration has been trained, so it has a result for the log.
            engine.evaluator.cancel_parallel()
            if self._unreported_changes:
                changes, self._unreported_changes = self._unreported_changes, {}
                progress["changes"] = to_plain({key: list(pair) for key, pair in changes.items()})
            seconds = progress["timers"]["training_iteration"] = time.perf_counter() - began
            engine.seconds += seconds
            result = self._last_result = self._result(seconds, progress)
        if "evaluation" in result:
            self._require_result("evaluate", result["evaluation"], "env_runners")
        self._call("on_train_result", result=result)
        self._logged.add([self._logger.take()])
        self._logged.add_to(result)
        for tracker in self._trackers:
            tracker.log(result)
        return result

    def _require_result(self, method: str, result: object, *keys: str) -> None:
        if not isinstance(result, Mapping) or not all(key in result for key in keys):
            self._last_result = None
            raise ConfigError(
                f"{type(self).__name__}.{method} must return the dict that super().{method}() "
                "gives. It may add to it."
            )

    def _call(self, hook: str, **arguments: Any) -> None:
        self._engine.hooks.call(hook, algorithm=self, metrics_logger=self._logger, **arguments)

    def _result(self, seconds: float, progress: Result) -> Result:
        return {
            "training_iteration": self.iteration,
            "time_this_iter_s": seconds,
            "time_total_s": self._engine.seconds,
            **progress,
            "fault_tolerance": {
                "num_healthy_workers": self._engine.runners.num_healthy,
                "num_remote_worker_restarts": self._engine.supervisor.restarts,
            },
        }

    def fit(
        self,
        *,
        episode_return: float | None = None,
        env_steps: int | None = None,
        iterations: int | None = None,
        seconds: float | None = None,
        out: PathLike | Url | None = None,
        progress: bool = True,
    ) -> Result:
        """Train until the first limit is met, and return the last result with `stop_reason`.

        Limits are lifetime totals, checked between iterations; `episode_return` is the training
        mean. With no limit, it trains until Ctrl-C, or until a callback sets `result["done"]`.

        `out` is a folder or URL for the config, the logs and checkpoints: a new one, or the run
        that this algorithm was restored from. With it, Ctrl-C and SIGTERM take effect once the
        iteration has ended and been saved.
        """
        engine, limits = self._running, StopCriteria(episode_return, env_steps, iterations, seconds)
        if episode_return is not None and self.config.settings.dataset:
            raise ConfigError(
                "An offline run plays no training episodes, so episode_return would never be met. "
                "Limit env_steps, which counts the rows trained on."
            )
        with ExitStack() as resources:
            requests = resources.enter_context(StopRequests(defer=out is not None))
            most = math.inf if seconds is None else seconds
            engine.loop.gives_up = lambda taken: bool(requests) or engine.seconds + taken >= most
            resources.callback(setattr, engine.loop, "gives_up", None)
            checkpoints = None if out is None else self._checkpoint_manager(out, resources)
            title = f"{self.config.algorithm} on {engine.runners.env_spec.env_name}"
            title += "" if limits else ", until Ctrl-C"
            display = resources.enter_context(closing(open_progress(title))) if progress else None
            result = self._last_result or self._result(0.0, engine.loop.summary())
            reason, first = limits.met(result), None
            while reason is None and not requests:
                with (
                    checkpoints.saving_on_fault(lambda: self._last_result)
                    if checkpoints
                    else nullcontext()
                ):
                    result = self.train()
                self._require_result("train", result, "training_iteration", "env_runners")
                if checkpoints is not None:
                    checkpoints.record(result)
                if display is not None:
                    first = first or result  # The pace leaves out an iteration that compiles.
                    left = limits.seconds_left(result, first)
                    display.show(result, limits.fraction(result), left)
                reason = limits.met(result) or ("done" if result.get("done") else None)
            if checkpoints is not None:
                checkpoints.save()
        return {**result, "stop_reason": reason}

    def _checkpoint_manager(self, out: PathLike | Url, resources: ExitStack) -> CheckpointManager:
        require_takes(self.save, "save(path, replay)", out, True)
        lineage = self._lineage
        lineage.iteration = min(lineage.iteration, self.iteration)  # set_state can go back.
        folder = resources.enter_context(claim(as_path(out), lineage))
        for tracker in self._trackers:
            tracker.follow(str(out), folder.resumed)
        # The user's own calls to `train`, or an interrupt, may have kept results out of the log.
        results = [*self._unlogged, self._last_result]
        missed = [r for r in results if r and r["training_iteration"] > lineage.iteration]
        keys = {key for result in missed for key in result.get("changes", ())}
        changed = keys | self._unreported_changes.keys()
        checkpoints = CheckpointManager(folder, self._engine, lineage, self.save, changed)
        for result in missed:
            checkpoints.log(result)
        self._unlogged.clear()
        return checkpoints

    def evaluate(
        self,
        episodes: int | None = None,
        *,
        env_config: Mapping[Any, Any] | None = None,
        seed: int | None = None,
        explore: bool | None = None,
    ) -> Result:
        """Play exactly `episodes` whole episodes (by default `evaluation_duration`) with the latest
        weights, greedily unless told otherwise. `env_config` is merged into the evaluation's, for
        this call alone. With a `seed`, episode i is seeded `seed + i`; without, they are new.

        An offline run without an env, or with an `evaluation_estimator`, estimates the return from
        its held-out episodes instead, unless it is given `episodes` or `env_config`."""
        engine = self._running
        count = self.config.settings.evaluation_duration if episodes is None else episodes
        count = checked("episodes", count, whole, least=1)
        seed = None if seed is None else checked("seed", seed, whole, least=0)
        explore = None if explore is None else checked("explore", explore, flag)
        with one_thread():
            if self.config.settings.estimator and episodes is None and env_config is None:
                scores = engine.evaluator.estimate(seed, explore)
            else:
                scores = engine.evaluator.evaluate(count, seed, explore, env_config)
        self._call("on_evaluate_end", evaluation_metrics=scores)
        return scores

    def record(
        self,
        out: PathLike,
        episodes: int = 100,
        *,
        policy_id: str | None = None,
        seed: int = 0,
        explore: bool = False,
    ) -> str:
        """Play episodes, write one policy's raw observations and actions, and return their path.
        `out` is a new .csv, .parquet or .jsonl file for a table; or for a Minari dataset, a new
        folder or an id such as "cartpole/expert-v0"."""
        episodes, seed = checked("episodes", episodes, whole, 1), checked("seed", seed, whole, 0)
        policy_id = self._one_policy(policy_id, "record")
        explore = checked("explore", explore, flag)
        with one_thread():
            return str(record(self._running, out, policy_id, episodes, seed, explore))

    def foreach_env(self, fn: Callable[[Any], Any], evaluation: bool = False) -> list[Any]:
        """`fn(env)` for every env of every runner, each as its factory made it."""
        engine = self._usable(mid_call=True)
        runners = engine.evaluator.idle_runners() if evaluation else engine.runners
        return runners.foreach_env(fn)

    # Saving, restoring and changing

    def save(
        self,
        path: PathLike | Url | None = None,
        replay: bool = True,
        *,
        checkpoint_dir: PathLike | None = None,
    ) -> str:
        """Write a checkpoint to a new folder or URL, or over an old checkpoint, and return its
        path. With none given, it is a temporary folder. `checkpoint_dir` is RLlib's name for it."""
        engine, replay = self._running, checked("replay", replay, flag)
        if path is not None and checkpoint_dir is not None:
            raise ConfigError("path and checkpoint_dir are one argument: give only one of them.")
        if path is None:
            path = tempfile.mkdtemp(prefix="rondo-") if checkpoint_dir is None else checkpoint_dir
        save_run(engine, as_path(path), replay, self._last_result)
        return returned_path(path)

    @classmethod
    def from_checkpoint(
        cls,
        path: PathLike | Url | Checkpoint,
        overrides: Mapping[str, Any] | None = None,
        *,
        config: AlgorithmConfig | Mapping[str, Any] | None = None,
        trusted: bool = False,
        restore_envs: str = "replay",
    ) -> Self:
        """Open a saved run exactly where it was, with `overrides` applied to its settings.

        `path` is a checkpoint or a run, as a folder or a URL. With `trusted`, the checkpoint may
        import and call the code that it names. A whole `config` takes the saved one's place.
        """
        if isinstance(overrides, Mapping) and "restore_envs" in overrides:  # As --set gives it.
            overrides = dict(overrides)
            restore_envs = overrides.pop("restore_envs")
        checkpoint = open_checkpoint(path)
        if isinstance(config, AlgorithmConfig):
            config = config.copy().update_from_dict(overrides or {})
        else:
            overrides = {**config, **(overrides or {})} if config else overrides
            config = read_config(checkpoint, overrides, trusted, AlgorithmConfig.from_dict)
            if "device" not in (overrides or {}) and may_lack_gpu(config.settings):
                if config.device != "auto":
                    config.learners(device="auto")  # It was saved on a machine with another GPU.
                if config.act_on_gpu and "act_on_gpu" not in (overrides or {}):
                    config.env_runners(act_on_gpu=False)
        with ExitStack() as on_failure:
            with keeping_to(data_form_in(checkpoint), "input_" not in (overrides or {})):
                algorithm = cls(config)
            on_failure.callback(algorithm.stop)
            if cls.restore is Algorithm.restore:  # No need to test the files again.
                algorithm._restore(checkpoint, restore_envs, replay=True)
            else:
                options = {} if restore_envs == "replay" else {"restore_envs": restore_envs}
                require_takes(algorithm.restore, "restore(path, restore_envs=)", path, **options)
                algorithm.restore(checkpoint.folder, **options)  # type: ignore[arg-type]
            on_failure.pop_all()
        return algorithm

    def restore(
        self,
        path: PathLike | Url | Checkpoint,
        *,
        restore_envs: str = "replay",
        replay: bool = True,
    ) -> Changes:
        """Load a checkpoint's state under this algorithm's config, which wins wherever the two
        differ. Returns those differences."""
        return self._restore(open_checkpoint(path, thorough=replay), restore_envs, replay)

    def _restore(self, checkpoint: Checkpoint, restore_envs: str, replay: bool) -> Changes:
        changes = restore_run(self._running, checkpoint, restore_envs, replay)
        self._last_result, self._unreported_changes = None, dict(changes)
        self._unlogged.clear()
        self._lineage = Lineage(self.iteration, checkpoint.folder.resolve())
        if changes:
            logger.warning("Changed since the checkpoint: %s.", describe_changes(changes))
        self._call("on_checkpoint_loaded")
        return changes

    def reconfigure(self, changes: Mapping[str, Any] | AlgorithmConfig) -> Changes:
        """Change settings, all or none, and return {dotted key: (old, new)}. A new `env_config`
        reaches each env at its next reset. A whole config replaces the present one."""
        engine, runners = self._running, self._running.runners
        if not isinstance(changes, AlgorithmConfig):
            config = self.config.copy().update_from_dict(changes)
        else:
            self.config.copy().update_from_dict({"algorithm": changes.algorithm})  # Or it raises.
            seed = self.config.seed if changes.seed is None else changes.seed
            config = changes.copy().debugging(seed=seed)
        applied = engine.apply(config)
        for key, (old, new) in applied.items():
            self._unreported_changes[key] = self._unreported_changes.get(key, (old,))[0], new
        if engine.runners is not runners:
            indices = list(range(1, self.config.settings.num_env_runners + 1)) or [0]
            self._call("on_env_runners_recreated", env_runner_indices=indices, is_evaluation=False)
        return applied

    def get_state(self) -> State:
        """Everything that training has changed, as JSON values and arrays. It has no settings."""
        return self._running.get_state()

    def set_state(self, state: State) -> None:
        """Go on from what `get_state` gave, on an algorithm built from an equal config."""
        self._running.set_state(state)
        self._last_result = None
        self._unlogged.clear()

    # Policies

    @property
    def agents(self) -> list[AgentId]:
        """Every agent that may appear in the env."""
        return list(self._engine.runners.env_spec.agents)

    @property
    def policy_specs(self) -> dict[str, PolicySpec]:
        """Each policy's spec, by id."""
        return dict(self._engine.policy_manager.specs)

    @property
    def trained_policies(self) -> list[str]:
        """The ids of the policies that learn."""
        return list(self._engine.policy_manager.trained)

    def get_policy(self, policy_id: str | None = None) -> Policy:
        """A copy of a policy as it is now, to act with, edit or save. With one, no id is needed."""
        policy_id = self._one_policy(policy_id, "get_policy")
        policy = self._engine.policy_manager.policies[policy_id].portable_copy()
        policy.policy_id = policy_id  # A league's snapshots share one object until they are taken.
        return policy

    def _one_policy(self, policy_id: str | None, caller: str) -> str:
        policy_manager = self._engine.policy_manager
        if policy_id is None and len(policy_manager.policies) > 1:
            raise ConfigError(
                f"{caller} needs one of the policy ids {list(policy_manager.policies)}."
            )
        policy_id = next(iter(policy_manager.policies)) if policy_id is None else policy_id
        policy_manager.require(policy_id, caller)
        return policy_id

    def get_weights(self, policies: Iterable[str] | None = None) -> dict[str, dict[str, Array]]:
        """Copies of the weights of the given policies, or of all, by policy id and name."""
        policy_manager = self._engine.policy_manager
        chosen = policy_manager.policies if policies is None else policies
        chosen = [chosen] if isinstance(chosen, str) else list(chosen)
        for policy_id in chosen:
            policy_manager.require(policy_id, "get_weights")
        return {policy_id: policy_manager.policies[policy_id].get_weights() for policy_id in chosen}

    def set_weights(self, weights: Mapping[str, Mapping[str, Array]]) -> None:
        """Take what `get_weights` gave, for some policies or all. The weights reach the runners and
        the target networks; if any do not fit, nothing changes."""
        self._engine.policy_manager.set_weights(weights)

    def add_policy(
        self,
        policy_id: str,
        spec: PolicySpec | None = None,
        *,
        train: bool | None = None,
        policy_mapping: Rules = None,
        policy_mapping_fn: Function = None,
    ) -> Policy:
        """Add a policy, which learns unless it is scripted or `train` is False. A new mapping
        replaces the old one from each env's next episode on."""
        engine, spec = self._running, as_spec(policy_id, spec)
        train = spec.act is None if train is None else checked("train", train, flag)
        change = policy_id, spec, train, policy_mapping, policy_mapping_fn
        engine.apply(with_policy(engine.config, engine.policy_manager, *change))
        return self.get_policy(policy_id)

    def remove_policy(
        self, policy_id: str, *, policy_mapping: Rules = None, policy_mapping_fn: Function = None
    ) -> None:
        """Remove a policy that the mapping, or the new one given here, no longer uses. A runner in
        which it is still playing starts its episodes afresh."""
        engine, change = self._running, (policy_id, policy_mapping, policy_mapping_fn)
        engine.apply(without_policy(engine.config, engine.policy_manager, *change))

    def set_policy_mapping(
        self, policy_mapping: Rules = None, *, policy_mapping_fn: Function = None
    ) -> None:
        """Replace the mapping. Agents keep their policies until their episodes end."""
        engine = self._running
        engine.apply(
            with_mapping(engine.config, engine.policy_manager, policy_mapping, policy_mapping_fn)
        )

    def stop(self) -> None:
        """Close the envs and end the runner processes. Policies and weights can still be read."""
        if not self._stopped:
            self._stopped = True
            with ExitStack() as parts:
                for tracker in self._trackers:
                    parts.callback(tracker.close)
                self._engine.close()

    if not TYPE_CHECKING:  # Type checkers should go on finding misspelt attributes.

        def __getattr__(self, name: str) -> Any:
            if stand_in := foreign_names.method("algorithm method", name):
                return partial(stand_in, self)
            raise AttributeError(f"An Algorithm has no {name!r}.", name=name, obj=self)

    def __reduce__(self) -> NoReturn:
        raise ConfigError(
            "An Algorithm cannot be pickled or copied. For Ray Tune, write "
            "Tuner(rondo.tune.trainable(restore_from=algo.save(path))). Otherwise use algo.save "
            "and Algorithm.from_checkpoint."
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def _call_if_alive(reference: Callable[[], Callable[..., None] | None], *arguments: Any) -> None:
    if method := reference():
        method(*arguments)
