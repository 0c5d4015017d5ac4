"""The parts of a run, how they are put together, and how a changed config is applied to them."""

import copy
import secrets
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

from rondo import registry
from rondo.callbacks import HOOK_ARGUMENTS, Callback, Hooks
from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import Changes, differences
from rondo.config.settings import Settings
from rondo.distributed.learner_group import LearnerGroup
from rondo.errors import ConfigError, describe, logger
from rondo.experience.lending import lending
from rondo.maths.trees import State
from rondo.offline.data import keeping_to
from rondo.sampling.faults import Supervisor
from rondo.sampling.groups import RunnerGroup
from rondo.sampling.opponents import Lineup, OpponentDraw
from rondo.sampling.spec import RunnerSpec
from rondo.sampling.starting import start_runners
from rondo.training.auto_runners import with_runners_chosen
from rondo.training.evaluation import Evaluator
from rondo.training.loop import TrainingLoop
from rondo.training.policy_manager import PolicyManager
from rondo.training.threads import one_thread

_NEEDS_NEW_RUNNERS = {
    "env",
    "input_",
    "columns",
    "action_space",
    "held_out_share",
    "max_agents",
    "pad_spaces",
    "num_env_runners",
    "num_envs_per_env_runner",
    "env_runner_backend",
    "num_cpus_per_env_runner",
    "num_gpus_per_env_runner",
    "seed",
}


class Engine:
    """The runners, policies, learners, evaluator and callbacks of one run."""

    def __init__(self, config: AlgorithmConfig) -> None:
        self.seed_was_drawn = config.seed is None
        config = _seeded_and_checked(config)
        self.hooks = _hooks_of(config.settings, _callbacks_of(config.settings))
        config, lineup = _for_league(config, self.hooks)
        config = with_runners_chosen(config, self.hooks)
        self.iteration, self.seconds = 0, 0.0
        self.supervisor = Supervisor(config.settings)
        with ExitStack() as on_failure:
            self.runners = self._start_runners(config, self.hooks)
            on_failure.callback(self.runners.close)
            self.config = config.copy(frozen=True)
            with one_thread():
                self.policy_manager = PolicyManager(self.config, self.runners, None, lineup)
            self.learner_group = LearnerGroup(config.settings)
            on_failure.callback(self.learner_group.close)
            self.learner_group.start()
            self.policy_manager.commit(self.learner_group)
            _install(self.runners, self.policy_manager, ())
            self.loop = TrainingLoop(config.settings, self.policy_manager, self.runners)
            self.evaluator = Evaluator(
                self.config, self.hooks, self.policy_manager, self.supervisor
            )
            on_failure.pop_all()

    def _start_runners(
        self, config: AlgorithmConfig, hooks: Hooks, replacing: RunnerGroup | None = None
    ) -> RunnerGroup:
        runners = start_runners(RunnerSpec.of(config, hooks), self.supervisor, replacing)
        config.env_runners(num_envs_per_env_runner=runners.envs_per_runner)  # For vector envs.
        return runners

    def apply(self, config: AlgorithmConfig, lineup: Lineup | None = None) -> Changes:
        """Go on under another config, and perhaps with a league's new lineup. Everything that can
        fail is tried first, beside the parts in use, and only then swapped in."""
        self.evaluator.cancel_parallel()
        lineup = lineup or self.policy_manager.mapping.lineup
        config = _seeded_and_checked(config)
        hooks = _hooks_of(config.settings, self.hooks.callbacks)
        config = with_runners_chosen(config, hooks)
        changes = differences(self.config.to_dict(), config.to_dict())
        touched = {key.partition(".")[0] for key in changes}
        if "callbacks_class" in touched:
            raise ConfigError(
                "callbacks_class cannot change on a live run, as a callback starts with its run. "
                "Save, and pass it to Algorithm.from_checkpoint in overrides."
            )
        with ExitStack() as on_failure:
            on_failure.callback(setattr, self.supervisor, "settings", self.supervisor.settings)
            self.supervisor.settings = config.settings
            runners, renew = self.runners, bool(touched & _NEEDS_NEW_RUNNERS)
            # It may be impossible to restart a runner that is down under the old env_config.
            renew |= "env_config" in touched and runners.num_healthy < runners.spec.num_processes
            if "env_config" in touched and not renew:
                on_failure.callback(self.runners.drop_prepared_envs)
                renew = not self.runners.prepare_envs(config.settings.env_config)
            if renew:
                data = self.runners.spec.data
                is_missing = data is not None and data.is_absent and "input_" not in touched
                with keeping_to(None if data is None else data.form, may_be_missing=is_missing):
                    runners = self._start_runners(config, hooks, self.runners)
                on_failure.callback(runners.close)
            config = config.copy(frozen=True)
            with one_thread(), lending():  # A new learner copies straight from the old ring.
                policy_manager = PolicyManager(config, runners, self.policy_manager, lineup)
            learner_group = self.learner_group
            if not learner_group.suit(config.settings):
                learner_group = LearnerGroup(config.settings, self.learner_group)
                on_failure.callback(learner_group.close)
                learner_group.start()
            evaluator = Evaluator(config, hooks, policy_manager, self.supervisor, self.evaluator)
            on_failure.callback(evaluator.close)
            if any(name.startswith("callbacks_") for name in touched):
                runners.set_hooks(hooks)
                on_failure.callback(self.runners.set_hooks, self.hooks)
            states = self.runners.get_states(with_episodes=False) if renew else []
            _install(runners, policy_manager, runners.playing() if lineup and not renew else ())
            on_failure.pop_all()

        if learner_group is not self.learner_group:
            self.learner_group.close()
            self.learner_group = learner_group
        learner_group.wait_for_placement(config.settings.placement_timeout_s)
        policy_manager.commit(learner_group)
        evaluator.commit()
        retired, self.runners = self.runners, runners
        self.config, self.hooks = config, hooks
        self.policy_manager, self.evaluator = policy_manager, evaluator
        self.loop.attach(config.settings, policy_manager, runners)
        if renew:
            retired.close()
            self._resume_runners(states, "the runners were replaced", "seed" in touched)
        elif "env_config" in touched:
            runners.commit_envs(config.settings.env_config)
        return changes

    def set_lineup(self, lineup: Lineup) -> None:
        """Have a league's next episodes played against other opponents."""
        if lineup != self.policy_manager.mapping.lineup:
            self.policy_manager.set_lineup(lineup)
            with one_thread():
                _install(self.runners, self.policy_manager, self.runners.playing(), True)

    def get_state(self, replay: bool = True) -> State:
        """A snapshot of everything that training changes, with or without the replays."""
        return {
            "iteration": self.iteration,
            "seconds": self.seconds,
            "restarts": self.supervisor.restarts,
            "loop": self.loop.get_state(),
            **self.policy_manager.get_state(replay),
            "runners": self.runners.get_states(),
            "evaluator": self.evaluator.get_state(),
            "callbacks": [
                [type(callback).__name__, copy.deepcopy(callback.get_state())]
                for callback in self.hooks.callbacks
            ],
        }

    def set_state(self, state: State, restart: str | None = None, reseed: bool = False) -> None:
        """Restore what applies of a state under the present config. `restart` is a reason to drop
        the unfinished episodes, and `reseed` drops the saved random generators."""
        self.policy_manager.set_state(state, reseed)
        self.iteration, self.seconds = state["iteration"], state["seconds"]
        self.supervisor.restarts = state.get("restarts", 0)
        self.loop.set_state(state["loop"])
        self.evaluator.set_state(state["evaluator"])
        saved = list(state["callbacks"])
        for callback in self.hooks.callbacks:
            entry = next((each for each in saved if each[0] == type(callback).__name__), None)
            if entry is not None:
                saved = [other for other in saved if other is not entry]
                callback.set_state(copy.deepcopy(entry[1]))
        self.runners.set_hooks(self.hooks)
        self.runners.drop_streamed()
        self._resume_runners(state["runners"], restart, reseed)

    def _resume_runners(self, states: list[State], restart: str | None, reseed: bool) -> None:
        runners = self.runners
        layout = [runners.envs_per_runner] * runners.size
        same_layout = [state["num_envs"] for state in states] == layout
        if runners.spec.data is not None and runners.spec.data.is_absent:
            restart = "the data is not there"
        if not same_layout:
            restart = "the number of runners or envs has changed"
        obstacles: list[Any] = [restart] if any(state["in_play"] for state in states) else []
        if restart is None and not reseed:
            if self.policy_manager.mapping.lineup is not None:
                held = {policy_id for state in states for policy_id in state["generators"]}
                _install(runners, self.policy_manager, held)
            obstacles = runners.set_states(states)
        else:
            # Episode numbers go on from the highest so far, so that no seed comes twice.
            runners.start_over(max(state["next_episode"] for state in states))
        if obstacles := sorted(set(obstacles) - {None}):
            self.loop.forget_undelivered()
        for obstacle in obstacles:
            logger.warning("The unfinished episodes restart: %s.", obstacle)

    def close(self) -> None:
        """Stop every worker and close every env."""
        with ExitStack() as parts:
            for part in self.runners, self.learner_group, self.evaluator:
                parts.callback(part.close)


def _install(
    runners: RunnerGroup,
    manager: PolicyManager,
    playing: Collection[str],
    keeps_streamed: bool = False,
) -> None:
    specs = manager.collector_specs(manager.mapping, training=True, playing=playing)
    runners.install(specs, manager.mapping, keeps_streamed)


def _for_league(config: AlgorithmConfig, hooks: Hooks) -> tuple[AlgorithmConfig, Lineup | None]:
    """The config and lineup that a league starts with, until its callback sets its own. The config
    gets some mapping, and a reopened run gets a lineup that keeps its snapshots out of play."""
    settings = config.settings
    if not any(getattr(callback, "replaces_mapping", False) for callback in hooks.callbacks):
        return config, None
    ids, draw = list(settings.policies or ()), settings.policy_mapping_fn
    if isinstance(draw, OpponentDraw):
        owners = [draw.policy, *draw.rivals]
    else:
        owners = [policy_id for policy_id in ids if f"{policy_id}_v0" in ids]
    if owners:
        return config, Lineup({owner: {owner: 1.0} for owner in owners})
    if len(ids) > 1 and not (draw or settings.policy_mapping):
        config.multi_agent(policy_mapping_fn=OpponentDraw(ids[0], ids[:1], [], 0.0))
    return config, None


def _seeded_and_checked(config: AlgorithmConfig) -> AlgorithmConfig:
    config = config.copy()
    if config.seed is None:
        config.debugging(seed=secrets.randbits(31))
    registry.note_algorithm(type(config))
    config.settings.check()
    return config


def _callbacks_of(settings: Settings) -> list[Callback]:
    callbacks: list[Callback] = []
    for given in settings.callbacks_class:
        try:
            callbacks.append(given() if isinstance(given, type) else given.for_run())
        except TypeError as error:
            raise ConfigError(
                f"Cannot make the callback {given.__name__} ({describe(error)}). If it takes "
                "arguments, pass an instance."
            ) from error
    return callbacks


def _hooks_of(settings: Settings, callbacks: list[Callback]) -> Hooks:
    return Hooks(
        callbacks, {hook: getattr(settings, f"callbacks_{hook}") for hook in HOOK_ARGUMENTS}
    )
