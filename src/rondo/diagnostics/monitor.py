"""`Monitor`: it runs the diagnostics as a run goes on, and warns of each once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import BaseModel

from rondo.config.settings import Settings
from rondo.diagnostics.checks import CHECKS, LONG_EPISODE, note_kl
from rondo.diagnostics.evidence import Evidence, History, Rows
from rondo.diagnostics.slow_envs import SamplingClock
from rondo.errors import logger
from rondo.learning.learner import Learner
from rondo.maths.trees import State
from rondo.reporting.metrics import EpisodeSummary, Result
from rondo.sampling.messages import Fragment

_STEPS_BETWEEN_CHECKS = 1000
_MOST_NAMES = 5


class _Memory(BaseModel):
    histories: dict[str, History] = {}  # By policy.
    warned: dict[str, list[str]] = {}  # By code, the policies that a warning has named.


class Monitor:
    """A run's diagnostics. It only reads, so it never changes what is learnt."""

    def __init__(self) -> None:
        self._memory = _Memory()
        self._rows: dict[str, Rows] = defaultdict(Rows)
        self._has_time_limit = False
        self._clock = SamplingClock()

    def observe(self, fragments: Sequence[Fragment]) -> None:
        """Take note of fragments, before any learner has changed them."""
        for fragment in fragments:
            self._has_time_limit = fragment.has_time_limit
            for key, table in fragment.tables.items():
                self._rows[key].add(table.columns)
            for key, columns in fragment.excerpts.items():
                self._rows[key].add(columns)

    def diagnose(
        self,
        result: Result,
        settings: Settings,
        learners: Sequence[Learner[Any]],
        episodes: Iterable[EpisodeSummary],
    ) -> list[dict[str, str]]:
        """End an iteration, and warn of what is new.

        Args:
            result: the iteration's result.
            settings: the run's settings.
            learners: the run's learners.
            episodes: the latest finished episodes.

        Returns:
            A `code` and a `message` for each diagnostic that holds now and is not silenced.
        """
        rows, self._rows = self._rows, defaultdict(Rows)
        runners = result["env_runners"]
        steps = runners["num_env_steps_sampled_lifetime"]
        is_due = steps % _STEPS_BETWEEN_CHECKS < runners["num_env_steps_sampled"]
        found: dict[str, dict[str, str]] = {}  # By code and policy; the whole run's is "".
        if message := self._no_episode_ended(result):
            found["no_episode_ended"] = {"": message}
        histories, self._memory.histories = self._memory.histories, {}
        for learner in learners:
            for policy_id in learner.policies:
                history = self._memory.histories[policy_id] = histories.get(policy_id) or History()
                own = rows[learner.policy_id]
                seen = Evidence(learner, policy_id, history, own, result, bool(settings.dataset))
                seen.remember(episodes)
                note_kl(seen)
                if is_due and len(seen.rewards):
                    _run_checks(seen)
                for code, message in history.messages.items():
                    found.setdefault(code, {})[policy_id] = f"Policy {policy_id!r} {message}"
        if not settings.dataset and (message := self._clock.check(result, settings)):
            found["slow_envs"] = {"": f"Sampling for {_named(result['learners'])} {message}"}
        return [
            self._entry(code, messages)
            for code, messages in found.items()
            if code not in settings.silenced_diagnostics
        ]

    def _entry(self, code: str, messages: dict[str, str]) -> dict[str, str]:
        warned = self._memory.warned.setdefault(code, [])
        if new := {name: message for name, message in messages.items() if name not in warned}:
            warned += new
            logger.warning("%s [%s]", _joined(new), code)
        return {"code": code, "message": _joined(messages)}

    def _no_episode_ended(self, result: Result) -> str | None:
        runners = result["env_runners"]
        length = runners["running_episode_len_mean"] or 0
        if runners["num_episodes_lifetime"] or length <= LONG_EPISODE or self._has_time_limit:
            return None
        return (
            f"No episode of {_named(result['learners'])} has ended after {length:,.0f} steps of "
            "each env, so there is no episode_return_mean, and no env has been reset. Give the env "
            "a time limit: env_config.max_episode_steps for a Gymnasium id, or return "
            "truncated=True."
        )

    def forget_rows(self) -> None:
        """Drop what an interrupted iteration has delivered."""
        self._rows.clear()

    def get_state(self) -> State:
        """The policies' histories and what has been warned of, as JSON values."""
        return self._memory.model_dump(mode="json")

    def set_state(self, state: State) -> None:
        """Take back what `get_state` gave. An empty state is that of a new run."""
        self._memory = _Memory.model_validate(state)


def _run_checks(seen: Evidence) -> None:
    streaks, messages = {}, {}
    for check, patience in CHECKS.items():
        if message := check(seen):
            code = check.__name__
            streaks[code] = seen.history.streaks.get(code, 0) + 1
            if streaks[code] >= patience:
                messages[code] = message
    seen.history.streaks, seen.history.messages = streaks, messages


def _joined(messages: dict[str, str]) -> str:
    """One policy's message, and the names of the others."""
    first, *others = messages
    return messages[first] + (f" The same goes for {_named(others)}." if others else "")


def _named(policy_ids: Iterable[str]) -> str:
    names = [repr(policy_id) for policy_id in policy_ids]
    if not names:
        return "this run"
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f"{'policies' if names[1:] else 'policy'} {', '.join(names[:_MOST_NAMES])}{more}"
