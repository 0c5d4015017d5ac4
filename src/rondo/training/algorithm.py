"""`Algorithm`: a built config, with its runners, policies and learners."""

import copy
import os
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from rondo.callbacks import HOOK_ARGUMENTS, Callback, Hooks
from rondo.config.builder import AlgorithmConfig
from rondo.config.fields import checked, flag, whole
from rondo.config.policy_spec import PolicySpec, as_spec
from rondo.config.settings import Settings
from rondo.envs.roster import AgentId
from rondo.envs.sources import resolve
from rondo.errors import ConfigError, RondoError, describe, logger
from rondo.maths.trees import Array, State
from rondo.policy.policy import Policy
from rondo.reporting.metrics import Result
from rondo.reporting.progress import open_progress
from rondo.reporting.run_folder import RunLog, create_run_folder
from rondo.sampling.runner import RunnerSpec
from rondo.sampling.starting import start_runners
from rondo.training.evaluation import Evaluator
from rondo.training.fitting import Limits
from rondo.training.lineup import Lineup
from rondo.training.loop import TrainingLoop
from rondo.training.policy_changes import Function, Rules, with_mapping, with_policy, without_policy
from rondo.training.threads import one_thread


class Algorithm:
    """Made by `config.build()`. Use it in a `with` block, or call `stop`."""

    def __init__(self, config: AlgorithmConfig) -> None:
        config = config.copy()
        if config.seed is None:
            config.debugging(seed=secrets.randbits(31))
        settings = config.settings
        settings.check()
        self._hooks = _hooks_of(settings)
        self._spec = RunnerSpec(
            resolve(settings.env),
            settings.env_config,
            settings.num_envs_per_env_runner,
            config.was_given("num_envs_per_env_runner"),
            settings.num_env_runners,
            config.seed,
            self._hooks.for_runners(),
            settings.joint,
        )
        self.iteration = 0
        self._seconds = 0.0
        self._last_result: Result | None = None
        self._run_folders: set[Path] = set()
        self._stopped = False
        with ExitStack() as resources:
            self._runners = resources.enter_context(closing(start_runners(self._spec)))
            config.env_runners(num_envs_per_env_runner=self._runners.envs_per_runner)
            self._config = config.copy(frozen=True)
            with one_thread():
                self._lineup = Lineup(self._config, self._runners)
            self._runners.install(self._lineup.roles(recording=True), self._lineup.mapping)
            self._loop = TrainingLoop(settings, self._lineup, self._runners)
            self._evaluator = Evaluator(
                self._spec, settings.evaluation_num_env_runners, self._lineup
            )
            resources.callback(self._evaluator.close)
            self._resources = resources
            self._hooks.call("on_algorithm_init", algorithm=self)
            self._runners.call("set_hooks", self._spec.hooks)  # With what that hook set up.
            self._resources = resources.pop_all()

    @property
    def config(self) -> AlgorithmConfig:
        """A frozen copy of the config, with the values in force."""
        return self._config

    def train(self) -> Result:
        """Run one iteration."""
        self._require_running()
        settings, began = self._config.settings, time.perf_counter()
        with one_thread() as available:
            progress = self._loop.iterate(available)
        self.iteration += 1
        if settings.evaluation_interval and self.iteration % settings.evaluation_interval == 0:
            progress["evaluation"] = self.evaluate()
        seconds = progress["timers"]["training_iteration"] = time.perf_counter() - began
        self._seconds += seconds
        result = self._last_result = self._result(seconds, progress)
        self._hooks.call("on_train_result", algorithm=self, result=result)
        return result

    def _result(self, seconds: float, progress: Result) -> Result:
        return {
            "training_iteration": self.iteration,
            "time_this_iter_s": seconds,
            "time_total_s": self._seconds,
            **progress,
            "fault_tolerance": {
                "num_healthy_workers": self._config.settings.num_env_runners,
                "num_remote_worker_restarts": 0,
            },
        }

    def fit(
        self,
        *,
        episode_return: float | None = None,
        env_steps: int | None = None,
        iterations: int | None = None,
        seconds: float | None = None,
        out: str | os.PathLike[str] | None = None,
        progress: bool = True,
    ) -> Result:
        """Train until the first limit is met, and return the last result with `stop_reason`.

        Limits are lifetime totals, checked between iterations; `episode_return` is the training
        mean. With no limit, it trains until Ctrl-C. `out` is a folder for the config and the logs.
        """
        self._require_running()
        limits = Limits(episode_return, env_steps, iterations, seconds)
        with ExitStack() as resources:
            log = None if out is None else resources.enter_context(closing(self._open_log(out)))
            title = f"{self._config.algorithm} on {self._spec.source.name}"
            title += "" if limits else ", until Ctrl-C"
            display = resources.enter_context(closing(open_progress(title))) if progress else None
            result = self._last_result or self._result(0.0, self._loop.standing())
            while (reason := limits.met(result)) is None:
                result = self.train()
                if log is not None:
                    log.write(result)
                if display is not None:
                    display.show(result, limits.fraction(result))
        return {**result, "stop_reason": reason}

    def _open_log(self, out: str | os.PathLike[str]) -> RunLog:
        path = Path(out).expanduser()
        # A later call may go on with the folder that an earlier one began.
        if path.resolve() not in self._run_folders or not path.is_dir():
            create_run_folder(path, self._config.to_yaml())
            self._run_folders.add(path.resolve())
        return RunLog(path)

    def evaluate(
        self, episodes: int | None = None, *, seed: int | None = None, explore: bool = False
    ) -> Result:
        """Play exactly `episodes` whole episodes (by default `evaluation_duration`) with the
        latest weights. With a `seed`, episode i is seeded `seed + i`; without, they are new."""
        self._require_running()
        count = self._config.settings.evaluation_duration if episodes is None else episodes
        count = checked("episodes", count, whole, least=1)
        seed = None if seed is None else checked("seed", seed, whole, least=0)
        with one_thread():
            scores = self._evaluator.evaluate(count, seed, checked("explore", explore, flag))
        self._hooks.call("on_evaluate_end", algorithm=self, evaluation_metrics=scores)
        return scores

    def foreach_env(self, fn: Callable[[Any], Any], evaluation: bool = False) -> list[Any]:
        """`fn(env)` for every env of every runner, each as its factory made it."""
        self._require_running()
        runners = self._evaluator.runners if evaluation else self._runners
        return [answer for answers in runners.call("foreach_env", fn) for answer in answers]

    def get_weights(self, policies: Iterable[str] | None = None) -> dict[str, dict[str, Array]]:
        """Copies of the weights of the given policies, or of all, by policy id and name."""
        known = self._lineup.policies
        chosen = (
            [policies]
            if isinstance(policies, str)
            else list(known if policies is None else policies)
        )
        for policy_id in chosen:
            self._lineup.require(policy_id, "get_weights")
        return {policy_id: known[policy_id].get_weights() for policy_id in chosen}

    def set_weights(self, weights: Mapping[str, Mapping[str, Array]]) -> None:
        """Take what `get_weights` gave, for some policies or all. The weights reach the runners and
        the target networks; if any do not fit, nothing changes."""
        if not isinstance(weights, Mapping):
            raise ConfigError("set_weights takes {policy_id: {name: array}}, as get_weights gives.")
        for policy_id, own in weights.items():
            self._lineup.require(policy_id, "set_weights")
            self._lineup.policies[policy_id].check_weights(own, f"policy {policy_id!r}")
        for policy_id, own in weights.items():
            self._lineup.policies[policy_id].set_weights(own)
            if learner := self._lineup.learner_of(policy_id):
                learner.weights_replaced(policy_id)

    @property
    def agents(self) -> list[AgentId]:
        """Every agent that may appear in the env."""
        return list(self._runners.roster.agents)

    @property
    def policy_specs(self) -> dict[str, PolicySpec]:
        return dict(self._lineup.specs)

    @property
    def trained_policies(self) -> list[str]:
        return list(self._lineup.trained)

    def get_policy(self, policy_id: str | None = None) -> Policy:
        """A copy of a policy as it is now, to act with, edit or save. With one, no id is needed."""
        policies = self._lineup.policies
        if policy_id is None and len(policies) > 1:
            raise ConfigError(f"get_policy needs one of the ids {list(policies)}.")
        policy_id = next(iter(policies)) if policy_id is None else policy_id
        self._lineup.require(policy_id, "get_policy")
        return copy.deepcopy(policies[policy_id])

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
        spec = as_spec(policy_id, spec)
        train = spec.act is None if train is None else checked("train", train, flag)
        change = policy_id, spec, train, policy_mapping, policy_mapping_fn
        self._change_policies(with_policy(self._config, self._lineup, *change))
        return self.get_policy(policy_id)

    def remove_policy(
        self, policy_id: str, *, policy_mapping: Rules = None, policy_mapping_fn: Function = None
    ) -> None:
        """Remove a policy that the mapping, or the new one given here, no longer uses. A runner in
        which it is still playing starts its episodes afresh."""
        change = policy_id, policy_mapping, policy_mapping_fn
        self._change_policies(without_policy(self._config, self._lineup, *change))

    def set_policy_mapping(
        self, policy_mapping: Rules = None, *, policy_mapping_fn: Function = None
    ) -> None:
        """Replace the mapping. Agents keep their policies until their episodes end."""
        change = policy_mapping, policy_mapping_fn
        self._change_policies(with_mapping(self._config, self._lineup, *change))

    def _change_policies(self, config: AlgorithmConfig) -> None:
        self._require_running()
        config = config.copy(frozen=True)
        config.settings.check()
        with one_thread():
            lineup = Lineup(config, self._runners, self._lineup)
        self._runners.install(lineup.roles(recording=True), lineup.mapping)
        lineup.take_over()
        self._config, self._lineup = config, lineup
        self._loop.attach(config.settings, lineup, self._runners)
        self._evaluator.attach(lineup)

    def get_state(self) -> State:
        """Everything that training has changed, as JSON values and arrays. It has no settings."""
        self._require_running()
        return {
            "iteration": self.iteration,
            "seconds": self._seconds,
            "loop": self._loop.get_state(),
            **self._lineup.get_state(),
            "runners": self._runners.call("get_state"),
            "evaluator": self._evaluator.get_state(),
            "callbacks": [copy.deepcopy(c.get_state()) for c in self._hooks.callbacks],
        }

    def set_state(self, state: State) -> None:
        """Go on from what `get_state` gave, on an algorithm built from an equal config."""
        self._require_running()
        self._lineup.set_state(state)
        self.iteration, self._seconds = state["iteration"], state["seconds"]
        self._last_result = None
        self._loop.set_state(state["loop"])
        self._evaluator.set_state(state["evaluator"])
        for callback, saved in zip(self._hooks.callbacks, state["callbacks"], strict=True):
            callback.set_state(copy.deepcopy(saved))
        obstacles = self._runners.call_each("set_state", [[saved] for saved in state["runners"]])
        for obstacle in sorted(set(obstacles) - {None}):
            logger.warning("The unfinished episodes start afresh: %s.", obstacle)

    def stop(self) -> None:
        """Close the envs and end the runner processes. The weights can still be read."""
        self._stopped = True
        self._resources.close()

    def _require_running(self) -> None:
        if self._stopped:
            raise RondoError("This algorithm has been stopped. Build another from algo.config.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def _hooks_of(settings: Settings) -> Hooks:
    callbacks: list[Callback] = []
    for given in settings.callbacks_class:
        try:
            callbacks.append(given() if isinstance(given, type) else given.for_run())
        except TypeError as error:
            raise ConfigError(
                f"Cannot make the callback {given.__name__} ({describe(error)}). If it takes "
                "arguments, pass an instance."
            ) from error
    functions = {hook: getattr(settings, f"callbacks_{hook}") for hook in HOOK_ARGUMENTS}
    return Hooks(callbacks, functions)
