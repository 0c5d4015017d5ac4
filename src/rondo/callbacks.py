"""Hooks into a run, with RLlib's names and keyword arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rondo.errors import ConfigError, RondoError, suggest, users_place
from rondo.foreign_names import advice_on
from rondo.signatures import signature


class Callback:
    """The base class of hooks into a run. Each hook that you override gets the arguments it names.

    Episode hooks run where the episode does: with runner processes, on a copy of the callback.
    They report through `metrics_logger`, and can also name `env`, `env_index`, `env_runner` (which
    has a `worker_index`) and `rl_module` (that runner's policies, by id). What the other hooks give
    their `metrics_logger` appears at the top level of the result.
    """

    def on_algorithm_init(self, *, algorithm: Any, **kwargs: Any) -> None:
        """The algorithm is built, and has not sampled yet."""

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **kwargs: Any) -> None:
        """An iteration has ended. What is added to `result` is returned and logged."""

    def on_evaluate_end(
        self, *, algorithm: Any, evaluation_metrics: dict[str, Any], **kwargs: Any
    ) -> None:
        """An evaluation has ended."""

    def on_checkpoint_loaded(self, *, algorithm: Any, **kwargs: Any) -> None:
        """A checkpoint has been restored."""

    def on_env_runners_recreated(
        self, *, algorithm: Any, env_runner_indices: list[int], **kwargs: Any
    ) -> None:
        """A change or a fault has replaced runners, and with them whatever `foreach_env` had set.
        They have not sampled yet."""

    def on_episode_start(self, *, episode: Any, metrics_logger: Any, **kwargs: Any) -> None:
        """An env has been reset."""

    def on_episode_step(self, *, episode: Any, metrics_logger: Any, **kwargs: Any) -> None:
        """An env has stepped."""

    def on_episode_end(self, *, episode: Any, metrics_logger: Any, **kwargs: Any) -> None:
        """An episode is over, and its env not yet reset."""

    def for_run(self) -> "Callback":
        """The callback that a run uses: `self`. Override it if runs must not share its state."""
        return self

    def get_state(self) -> dict[str, Any]:
        """What the run's state should hold for this callback, as JSON values and arrays."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the state that `get_state` returned."""


_RUN_ARGUMENTS = ("algorithm", "metrics_logger")
_EPISODE_ARGUMENTS = ("episode", "metrics_logger", "env", "env_index", "env_runner", "rl_module")
HOOK_ARGUMENTS = {
    "on_algorithm_init": _RUN_ARGUMENTS,
    "on_train_result": (*_RUN_ARGUMENTS, "result"),
    "on_evaluate_end": (*_RUN_ARGUMENTS, "evaluation_metrics"),
    "on_checkpoint_loaded": _RUN_ARGUMENTS,
    "on_env_runners_recreated": (*_RUN_ARGUMENTS, "env_runner_indices", "is_evaluation"),
    "on_episode_start": _EPISODE_ARGUMENTS,
    "on_episode_step": _EPISODE_ARGUMENTS,
    "on_episode_end": _EPISODE_ARGUMENTS,
}


class Hooks:
    """A run's callbacks and hook functions, callable by hook name."""

    def __init__(
        self, callbacks: Sequence[Callback], functions: Mapping[str, Callable[..., Any] | None]
    ) -> None:
        self.callbacks = list(callbacks)
        self._listeners: dict[str, list[tuple[Callable[..., Any], list[str]]]] = {}
        for callback in callbacks:
            for hook in dir(callback):
                method = getattr(type(callback), hook, None)
                overridden = callable(method) and method is not getattr(Callback, hook, None)
                if hook.startswith("on_") and overridden:
                    self._listen(hook, getattr(callback, hook))
        for hook, function in functions.items():
            if function is not None:
                self._listen(hook, function)

    def _listen(self, hook: str, function: Callable[..., Any]) -> None:
        if hook not in HOOK_ARGUMENTS:
            raise ConfigError(
                f"{function.__qualname__} would never be called: there is no hook {hook!r}. "
                + (advice_on("hook", hook) or suggest(hook, HOOK_ARGUMENTS))
            )
        offered = HOOK_ARGUMENTS[hook]
        declared = signature(function)
        takes_all = any(p.kind is p.VAR_KEYWORD for p in declared.parameters.values())
        wanted = [name for name in offered if takes_all or name in declared.parameters]
        try:
            declared.bind(**dict.fromkeys(wanted))
        except TypeError as error:
            raise ConfigError(
                f"{hook} is called with the keyword arguments {', '.join(offered)}; "
                f"yours is {error}. Use those names, and **kwargs for the rest."
            ) from None
        self._listeners.setdefault(hook, []).append((function, wanted))

    def __contains__(self, hook: str) -> bool:
        return hook in self._listeners

    def call(self, hook: str, **arguments: Any) -> None:
        """Call each listener of a hook with the arguments that it names."""
        for function, wanted in self._listeners.get(hook, ()):
            try:
                function(**{name: arguments[name] for name in wanted})
            except RondoError as error:
                # Other exceptions keep their tracebacks; the command line shows only this message.
                if (place := users_place(error)) and place not in str(error):
                    error.args = (f"{error} (in {hook}, at {place})",)
                raise

    def for_runners(self) -> "Hooks":
        """The episode hooks alone, so that the others need not survive pickling."""
        hooks = Hooks([], {})
        hooks._listeners = {
            hook: listeners for hook, listeners in self._listeners.items() if "episode" in hook
        }
        return hooks
