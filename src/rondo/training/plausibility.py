"""Whether a run could have saved this state. `set_state` takes what it is given, so nonsense would
otherwise show only in training."""

from typing import Any

import numpy as np

from rondo.maths.trees import State
from rondo.sampling.rewind import LONGEST_REPLAY

_COUNTERS = {
    *("iteration", "seconds", "steps_sampled", "steps_trained", "lifetime", "next_episode"),
    *("num_updates", "num_target_updates", "steps_since_targets", "rows_earned", "steps_held"),
    *("restarts", "steps", "steps_stored", "added", "highest"),
}
_USERS_OWN = {"callbacks", "connectors", "policies"}  # Their kinds may change as a run goes on.
_NUMERIC = int | float | np.number | np.ndarray


def require_plausible(saved: State, live: State) -> None:
    """Raises a ValueError. `live` is the state of the run that is to take it."""
    loop, learners = saved["loop"], saved["learners"]
    replays = [learner["replay"] for learner in learners if learner.get("replay")]
    counting = [saved, loop, loop["episodes"], *saved["runners"], *learners, *replays]
    counting += [replay["priorities"] for replay in replays if replay.get("priorities")]
    counting += [optimiser for learner in learners for optimiser in learner.get("optimisers", ())]
    for state in counting:
        for key in _COUNTERS & state.keys():
            _require_numbers(key, [state[key]])
    # A new run has none of these to compare with.
    for length, by_policy, by_agent in loop["episodes"]["episodes"]:
        _require_numbers("episode's score", [length, *by_policy.values(), *by_agent.values()])
    for _, _, window, values in loop["episodes"]["series"]:
        _require_numbers("custom metric", [1 if window is None else window, *values])
    for key in "loop", "evaluator":
        _require_same_kinds(key, saved[key], live[key])
    for learner in learners:
        for own in live["learners"]:
            if own["subject"] == learner["subject"]:
                _require_same_kinds("learner", learner, own)
    for runner in saved["runners"]:
        log = runner.get("replay", {})
        if "steps" in log and log["steps"] - min(log["started_at"]) > LONGEST_REPLAY:
            raise ValueError("it has an unfinished episode longer than any that is saved")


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
