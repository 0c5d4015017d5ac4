"""Evaluation: whole episodes on envs and runners of its own, so training is never disturbed."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from rondo.callbacks import Hooks
from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import differences
from rondo.config.fields import checked, flag
from rondo.config.resources import requests_of
from rondo.envs.spaces import same_form
from rondo.envs.spec import EnvSpec
from rondo.errors import ConfigError, Problem, logger, suggest
from rondo.estimation.estimates import LEAST_EPISODES, estimate_on, is_supported, json_ready
from rondo.maths.seeds import derive_seed, episode_seed
from rondo.maths.trees import State
from rondo.offline.data import OfflineData
from rondo.reporting.metrics import EpisodeMetrics, Result
from rondo.sampling.faults import Supervisor
from rondo.sampling.groups import RunnerGroup
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Fragment
from rondo.sampling.spec import RunnerSpec
from rondo.sampling.starting import start_runners
from rondo.training.parallel_evaluation import ParallelEvaluation
from rondo.training.policy_manager import PolicyManager

_FIRST_EPISODE = 2**30  # Training numbers its episodes from 0, so the two share no seed.
_ENV_KEYS = ("env", "env_config", "num_envs_per_env_runner")
_KEYS = (*_ENV_KEYS, "policy_mapping", "policy_mapping_fn", "explore", "seed")


class Evaluator:
    """A run's evaluation: its config, its runners, and the count of episodes drawn so far.

    At `commit` it inherits a `previous` evaluator's runners, if their envs still apply.
    """

    def __init__(
        self,
        config: AlgorithmConfig,
        hooks: Hooks,
        policy_manager: PolicyManager,
        supervisor: Supervisor,
        previous: "Evaluator | None" = None,
    ) -> None:
        changes = dict(config.settings.evaluation_config)
        if unknown := [key for key in changes if key.partition(".")[0] not in _KEYS]:
            raise ConfigError.of(
                Problem(
                    ("evaluation_config", key),
                    f"evaluation_config cannot set {key!r}. {suggest(key, _KEYS)}",
                )
                for key in unknown
            )
        self._explores = checked("evaluation_config.explore", changes.pop("explore", False), flag)
        # With one env a runner, an episode plays out the same whatever the number of runners.
        defaults: dict[str, Any] = {"num_envs_per_env_runner": 1}
        if any(key.startswith("policy_mapping") for key in changes):
            defaults |= {"policies": policy_manager.specs}
        self._config = config.copy().update_from_dict(defaults).update_from_dict(changes)
        self._fixed_seed = self._config.seed if "seed" in changes else None
        self._hooks, self._policy_manager, self._previous = hooks, policy_manager, previous
        self._supervisor, self._warned_untrusted = supervisor, False
        self._episodes_drawn: int = previous._episodes_drawn if previous else 0
        self._runners: RunnerGroup | None = None
        self._parallel: ParallelEvaluation | None = None
        # By policy id and uid, the states that this iteration's parallel evaluation scored.
        self._scored_states: dict[tuple[str, str], State] = (
            previous._scored_states if previous else {}
        )
        self._lineup = policy_manager.mapping.lineup  # The league's, when the runners were told.
        self._inherits = (
            previous is not None
            and previous._runners is not None
            and not differences(previous._runner_settings(), self._runner_settings())
        )
        if config.settings.estimator and config.evaluation_interval:
            self._require_held_out()
        if self._inherits and previous is not None and previous._runners is not None:
            self._mapping_for(previous._runners.env_spec)
        elif (
            (changes and not config.settings.estimator)
            or (config.settings.dataset and config.env)
            or (config.evaluation_interval and policy_manager.mapping.env_spec.is_external)
            or (config.evaluation_num_env_runners and config.env_runner_backend == "ray")
        ):
            self.runners  # noqa: B018  A mistake in them should show now, not hours into training.

    def _runner_settings(self) -> dict[str, Any]:
        """The settings that cannot change without new evaluation runners."""
        request = requests_of(self._config.settings)["evaluation runner"]
        place = (request.backend, request.cpus, request.gpus) if request.count else None
        envs = {key: getattr(self._config, key) for key in (*_ENV_KEYS, "max_agents", "pad_spaces")}
        return envs | {"runners": request.count, "place": place}

    def commit(self) -> None:
        """Replace the previous evaluator, which is closed."""
        previous, self._previous = self._previous, None
        if previous is not None and self._inherits:
            self._runners, previous._runners = previous._runners, None
            self.runners.set_hooks(self._hooks)
            self._install(self.runners, self.runners.env_spec)
        if previous is not None:
            previous.close()

    @property
    def runners(self) -> RunnerGroup:
        """The evaluation runners, started on first use."""
        if self._runners is None:
            with ExitStack() as on_failure:
                spec = RunnerSpec.of(self._config, self._hooks, evaluation=True)
                replacing = self._previous._runners if self._previous else None
                runners = start_runners(spec, self._supervisor, replacing)
                on_failure.callback(runners.close)
                self._install(runners, runners.env_spec)
                on_failure.pop_all()
            self._runners = runners
        return self._runners

    def _mapping_for(self, env_spec: EnvSpec) -> PolicyMapping:
        if dataset := self._config.settings.dataset:
            (recorded,) = self._policy_manager.mapping.env_spec.spaces.values()
            for observations, actions in env_spec.spaces.values():
                if not same_form(observations, recorded[0]) or actions != recorded[1]:
                    raise ConfigError(
                        f"The dataset {dataset} has the observation and action spaces {recorded}, "
                        f"but {env_spec.env_name} has {(observations, actions)}."
                    )
        return self._policy_manager.mapping_for(self._config.settings, env_spec)

    def _install(self, runners: RunnerGroup, env_spec: EnvSpec) -> None:
        mapping = self._mapping_for(env_spec)
        runners.install(self._policy_manager.collector_specs(mapping, training=False), mapping)
        self._lineup = mapping.lineup

    @contextmanager
    def _temporary_envs(self, env_config: Mapping[Any, Any]) -> Iterator[None]:
        """The same runners, on envs made for this one call."""
        runners = self.runners
        merged = self._config.copy().environment(env_config=env_config).settings.env_config
        with ExitStack() as afterwards:
            afterwards.callback(runners.close_temporary_envs)
            env_spec = runners.use_temporary_envs(merged)
            if env_spec != runners.env_spec:
                afterwards.callback(self._install, runners, runners.env_spec)
                self._install(runners, env_spec)
            yield

    def evaluate(
        self,
        episodes: int,
        seed: int | None,
        explore: bool | None,
        env_config: Mapping[Any, Any] | None,
    ) -> Result:
        """Play episodes and return their scores. The arguments are `Algorithm.evaluate`'s."""
        usual = self._config.settings.evaluation_duration, None, None, None
        parallel = self._parallel
        is_usual = (episodes, seed, explore, env_config) == usual
        if parallel is not None and is_usual and not parallel.is_cancelled:
            fragments = parallel.result()
            self._scored_states = parallel.states
            self._parallel = None
        else:
            self.cancel_parallel()
            fragments = self.play(episodes, seed, explore, env_config)
        return {"env_runners": _scores(fragments)}

    @contextmanager
    def beside_iteration(self, is_due: bool) -> Iterator[None]:
        """A block that trains. If an evaluation is due and may run beside it, that starts now, and
        the next `evaluate` returns its scores."""
        self._scored_states = {}
        self.cancel_parallel()  # A second Ctrl-C may have cut the last cancelling short.
        if is_due and self._config.settings.evaluates_in_parallel:
            manager, duration = self._policy_manager, self._config.settings.evaluation_duration
            trained = {name: manager.policies[name] for name in manager.trained}
            states = {(name, one.uid): one.get_state() for name, one in trained.items()}
            runners, seeds, exploring = self._prepare(duration, None, None)
            self._parallel = ParallelEvaluation(runners, seeds, exploring, states)
        try:
            yield
        except BaseException:
            self.cancel_parallel()
            raise

    def cancel_parallel(self) -> None:
        """Stop an evaluation beside training, if one has not been collected."""
        if self._parallel is not None:
            self._parallel.cancel()
            self._parallel = None

    def idle_runners(self) -> RunnerGroup:
        """The runners, once any evaluation beside training has been played."""
        if self._parallel is not None:
            self._parallel.wait()
        return self.runners

    @contextmanager
    def weights_scored(self) -> Iterator[None]:
        """A block in which the policies have the weights that the iteration's evaluation scored."""
        policies = self._policy_manager.policies
        with ExitStack() as afterwards:
            for name, policy in policies.items():
                if scored := self._scored_states.get((name, policy.uid)):
                    afterwards.callback(policy.set_state, policy.get_state())
                    policy.set_state(scored | {"masked": policy.masked})
            yield

    def _require_held_out(self) -> OfflineData:
        data = self._policy_manager.data
        assert data is not None
        if data.form.obs.fields and not data.form.columns.get("rewards"):
            raise ConfigError(
                f"An estimate needs rewards. Name their column in {data.name} with "
                "columns={'rewards': ...}, or evaluate in an env."
            )
        if len(data.held_out) < LEAST_EPISODES and not data.is_absent:
            raise ConfigError(
                f"An estimate needs {LEAST_EPISODES} held-out episodes, and {data.name} gives "
                f"{len(data.held_out)}. Raise held_out_share, or evaluate in an env."
            )
        return data

    def estimate(self, seed: int | None, explore: bool | None) -> Result:
        """An offline run's `estimates`, with the chosen one in the place of the mean return."""
        data = self._require_held_out()
        manager, estimator = self._policy_manager, self._config.settings.estimator
        policy = manager.policies[(manager.trained or list(manager.policies))[0]]
        explore = self._explores if explore is None else explore
        seed = (self._fixed_seed or 0) if seed is None else seed
        found = json_ready(estimate_on(policy, data.held_out_log, 1.0, explore, seed))
        if not found["trusted"] and not self._warned_untrusted:
            self._warned_untrusted = True
            logger.warning("On the held-out episodes: %s", found["notes"][0])
        # Where the log does not support the policy, the estimate is capped at the logged return.
        most = math.inf if is_supported(found) else found["logged"]["value"]
        scores = {"episode_return_mean": min(found[str(estimator)]["value"], most)}
        return {"env_runners": scores, "estimator": estimator, "estimates": found}

    def play(
        self,
        episodes: int,
        seed: int | None,
        explore: bool | None = None,
        env_config: Mapping[Any, Any] | None = None,
    ) -> list[Fragment]:
        """The fragments that `evaluate` sums up, with the episodes in order."""
        runners, seeds, exploring = self._prepare(episodes, seed, explore)
        with self._temporary_envs(env_config) if env_config is not None else ExitStack():
            return runners.play(seeds, exploring)

    def _prepare(
        self, episodes: int, seed: int | None, explore: bool | None
    ) -> tuple[RunnerGroup, list[int], Collection[str]]:
        """The runners, the episodes' seeds, and the policies that explore."""
        runners = self.runners
        lineup = self._policy_manager.mapping.lineup
        if lineup and self._lineup != lineup.for_evaluation:
            self._install(runners, runners.env_spec)
        seed = self._fixed_seed if seed is None else seed
        if seed is None:
            key, first = derive_seed(self._config.seed, "episodes"), self._episodes_drawn
            seeds = [episode_seed(key, _FIRST_EPISODE + first + i) for i in range(episodes)]
            self._episodes_drawn += episodes
        else:
            seeds = list(range(seed, seed + episodes))
        exploring = self._policy_manager.exploring(self._explores if explore is None else explore)
        return runners, seeds, exploring

    def get_state(self) -> State:
        """The count of episodes drawn, so that a resumed run goes on to new ones."""
        return {"episodes_drawn": self._episodes_drawn}

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self._episodes_drawn = state["episodes_drawn"]

    def close(self) -> None:
        """End the evaluation runners, if they were started."""
        self.cancel_parallel()
        if self._runners is not None:
            self._runners.close()
            self._runners = None


def _scores(fragments: list[Fragment]) -> Result:
    played = [episode for fragment in fragments for episode in fragment.episodes]
    metrics = EpisodeMetrics(len(played))
    metrics.add([played], [fragment.logged for fragment in fragments])
    scores = metrics.report()
    del scores["num_episodes_lifetime"]
    scores["num_env_steps_sampled"] = sum(fragment.env_steps for fragment in fragments)
    scores["episode_returns"] = [sum(episode.by_policy.values()) for episode in played]
    scores["episode_lengths"] = [episode.length for episode in played]
    scores["module_episode_returns"] = {
        policy_id: [e.by_policy[policy_id] for e in played if policy_id in e.by_policy]
        for policy_id in scores["module_episode_returns_mean"]
    }
    return scores
