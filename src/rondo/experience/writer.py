"""Writing a Table a vector step at a time."""

import numpy as np

from rondo.experience.table import TERMINATED, Table, join_columns
from rondo.maths.trees import Array, Columns, State, take, tree_from_state, tree_to_state

_OPEN = -2


class TableWriter:
    """Rows for the agents of one policy. A slot is one agent of one env.

    A row opens when its agent observes, and closes when that agent observes again or ends.
    A step only files its arrays away, uncopied, so they must not change afterwards. `cut` links
    them all at once, hands out the closed rows, and keeps the open ones for the next table.
    """

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._size = 0
        self._observed: list[Columns] = []
        self._rewards: list[Array] = []
        self._decided: list[Columns] = []
        self._awaits_decision = False
        self._last_looks: list[slice] = []
        self._terminations: list[tuple[int, int, float | Array]] = []

    def observe(self, observed: Columns, rewards: Array) -> None:
        """Open rows, with at least the columns `slots` and `first`. `rewards`, gathered since
        each slot's last row, close that one."""
        self._observed.append(observed)
        self._rewards.append(rewards)
        self._size += len(rewards)
        self._awaits_decision = True

    def decide(self, decided: Columns) -> None:
        """Record what was decided for the rows that were opened last."""
        self._decided.append(decided)
        self._awaits_decision = False

    def terminate(self, slot: int, reward: float | Array) -> None:
        self._terminations.append((slot, self._size, reward))

    def truncate(self, observed: Columns, rewards: Array) -> None:
        """End the slots' episodes with a last observation, on which no one acts."""
        self._last_looks.append(slice(self._size, self._size + len(rewards)))
        self.observe(observed, rewards)
        self._awaits_decision = False

    def cut(self, weights_version: int = 0) -> Table | None:
        """Take the closed rows out, if there are any."""
        if not self._decided:
            return None
        size = self._size
        observed, decided = join_columns(self._observed), join_columns(self._decided)
        successors, rewards = self._link(observed["slots"], observed["first"])
        is_last_look = np.zeros(size + 1, bool)  # The extra entry answers for TERMINATED.
        for rows in self._last_looks:
            is_last_look[rows] = True
        is_open, was_acted_on = successors == _OPEN, ~is_last_look[:size]
        decision = np.cumsum(was_acted_on) - 1

        closed, tail = np.flatnonzero(~is_open), np.flatnonzero(is_open & ~observed["first"])
        place = np.full(size + 1, TERMINATED)
        place[np.concatenate([closed, tail])] = np.arange(len(closed) + len(tail))
        successors = successors[closed]
        columns = {
            **take(observed, closed),
            **take(decided, decision[closed]),
            "rewards": rewards[closed].astype(np.float32),
            "terminateds": successors == TERMINATED,
            "truncateds": is_last_look[successors],
        }
        table = Table(columns, take(observed, tail), place[successors], weights_version)

        undecided = (self._observed[-1], self._rewards[-1]) if self._awaits_decision else None
        acted = size - (len(undecided[1]) if undecided else 0)
        waiting = np.flatnonzero((is_open & was_acted_on)[:acted])
        self._clear()
        if len(waiting):
            self.observe(take(observed, waiting), rewards[waiting])
            self.decide(take(decided, decision[waiting]))
        if undecided:
            self.observe(*undecided)
        return table if len(closed) else None

    def held(self, column: str) -> Array:
        """One observed column of the rows that are still here."""
        return np.concatenate([np.zeros(0, np.int64), *(rows[column] for rows in self._observed)])

    def _link(self, slots: Array, first: Array) -> tuple[Array, Array]:
        """Each row's successor, and its reward if it has one."""
        order = np.argsort(slots, kind="stable")
        ordered = slots[order]
        goes_on = (ordered[1:] == ordered[:-1]) & ~first[order[1:]]
        successors = np.full(self._size, _OPEN)
        successors[order[:-1][goes_on]] = order[1:][goes_on]
        rewards = np.concatenate(self._rewards).take(successors, axis=0, mode="clip")
        if self._terminations:
            ended, when, last_rewards = map(np.array, zip(*self._terminations, strict=True))
            # The slot's latest row at the time, found in a list sorted by slot and then by time.
            stride = self._size + 1
            rows = order[np.searchsorted(ordered * stride + order, ended * stride + when) - 1]
            successors[rows], rewards[rows] = TERMINATED, last_rewards
        return successors, rewards

    def get_state(self) -> State:
        blocks = self._observed, self._rewards, self._decided, self._terminations
        return {
            "blocks": [[tree_to_state(block) for block in part] for part in blocks],
            "last_looks": [[rows.start, rows.stop] for rows in self._last_looks],
            "awaits_decision": self._awaits_decision,
        }

    def set_state(self, state: State) -> None:
        self._observed, self._rewards, self._decided, self._terminations = (
            [tree_from_state(block) for block in part] for part in state["blocks"]
        )
        self._last_looks = [slice(*rows) for rows in state["last_looks"]]
        self._awaits_decision = state["awaits_decision"]
        self._size = sum(map(len, self._rewards))
