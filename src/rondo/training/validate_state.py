"""Whether a run could have saved this state. `set_state` takes what it is given, so nonsense would
otherwise show only in training."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rondo.learning.learner import Learner
from rondo.maths.trees import State
from rondo.sampling.action_log import LONGEST_REPLAY

_COUNTERS = {
    *("iteration", "seconds", "steps_sampled", "steps_trained", "lifetime", "next_episode"),
    *("num_updates", "num_target_updates", "steps_since_targets", "rows_earned", "steps_held"),
    *("restarts", "steps", "steps_stored", "added", "highest"),
}
# Users' code writes these, so their kinds may change as a run goes on.
_USERS_OWN = {"callbacks", "connectors", "policies", "modules", "extra_optimisers"}
_NUMERIC = int | float | np.number | np.ndarray


def require_plausible(saved: State, live: State, learners: Sequence[Learner[Any]]) -> None:
    """Raise a ValueError if no run could have saved `saved`. `live` and `learners` belong to the
    run that is to load it."""
    loop = saved["loop"]
    counting = [saved, loop, loop["episodes"], *saved["runners"]]
    for learner, state in zip(learners, live["learners"], strict=True):
        built_in = _built_in_state(learner, state)
        for other in saved["learners"]:
            if other["subject"] == state["subject"]:
                _require_same_kinds("learner", other, built_in)
                counting += _shared_dicts(other, built_in)
    for state in counting:
        for key in _COUNTERS & state.keys():
            _require_numbers(key, [state[key]])
    # A new run has none of these to compare with.
    for length, by_policy, by_agent, *success in loop["episodes"]["episodes"]:
        _require_numbers("episode's success", success)
        _require_numbers("episode's score", [length, *by_policy.values(), *by_agent.values()])
    for _, _, window, values in loop["episodes"]["series"]:
        _require_numbers("custom metric", [1 if window is None else window, *values])
    for key in "loop", "evaluator":
        _require_same_kinds(key, saved[key], live[key])
    for runner in saved["runners"]:
        log = runner.get("replay", {})
        if "steps" in log and log["steps"] - min(log["started_at"]) > LONGEST_REPLAY:
            raise ValueError("it has an unfinished episode longer than any that is saved")


def _built_in_state(learner: Any, state: State) -> State:
    """What Rondo's own class of learner saves. What a user's subclass adds may be anything."""
    base: Any = next(c for c in type(learner).__mro__ if c.__module__.startswith("rondo."))
    added = learner.get_state().keys() - base.get_state(learner).keys()
    return {key: value for key, value in state.items() if key not in added}


def _shared_dicts(saved: Any, live: Any) -> Iterator[State]:
    """Each dict in `saved`, cut down to the keys that `live` has in the same place."""
    if isinstance(live, dict) and isinstance(saved, dict):
        yield (shared := {key: saved[key] for key in (live.keys() & saved.keys()) - _USERS_OWN})
        for key, entry in shared.items():
            yield from _shared_dicts(entry, live[key])
    elif isinstance(live, list) and isinstance(saved, list):
        for pair in zip(saved, live, strict=False):
            yield from _shared_dicts(*pair)


def _require_numbers(name: str, values: list[Any]) -> None:
    if any(type(value) not in (int, float) for value in values):
        raise ValueError(f"its {name} is not a number")


def _require_same_kinds(name: str, saved: Any, live: Any) -> None:
    """Wherever both have an entry and the live one is a number or an array, so is the saved one."""
    if isinstance(live, dict) and isinstance(saved, dict):
        for key in (live.keys() & saved.keys()) - _USERS_OWN:
            _require_same_kinds(key, saved[key], live[key])
    elif isinstance(live, list | tuple) and isinstance(saved, list | tuple):
        for pair in zip(saved, live, strict=False):
            _require_same_kinds(name, *pair)
    elif isinstance(live, _NUMERIC) and not isinstance(saved, _NUMERIC | None):
        raise ValueError(f"its {name} is not a number")
