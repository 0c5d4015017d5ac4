"""Writing a Table a vector step at a time."""

import numpy as np

from rondo.experience.linking import TERMINATED, link_rows
from rondo.experience.table import Table, join_columns
from rondo.maths.trees import (
    Array,
    Columns,
    State,
    Tree,
    concatenate,
    put,
    take,
    tree_from_state,
    tree_to_state,
)

_NO_ENDINGS = np.zeros((0, 2), np.int64)


class TableWriter:
    """Rows for the agents of one policy. A slot is one agent of one env.

    A row opens when its agent observes, and closes when that agent observes again or ends.
    A step only keeps references to its arrays, so they must not change afterwards. `cut` links
    them all at once, hands out the closed rows, and keeps the open ones for the next table.
    """

    def __init__(self) -> None:
        self._clear()
        # Compiled now, so that it is never taken for a hang of the env.
        link_rows(np.zeros(1, np.int64), np.ones(1, bool), np.zeros(1, bool), _NO_ENDINGS)

    def _clear(self) -> None:
        self._size = 0
        self._observed: list[Columns] = []
        self._rewards: list[Array] = []
        self._decided: list[Columns] = []
        self._awaits_decision = False
        self._last_looks: list[slice | Array] = []
        # A slot, the number of rows when it ended, and its last reward: the latest terminations one
        # by one, and those before them in blocks.
        self._terminations: list[tuple[int, int, float | Array]] = []
        self._blocks: list[tuple[Array, Array, Array]] = []
        self._num_terminations = 0
        self._abandoned: list[tuple[int, int]] = []  # A slot, and the number of rows at the time.

    def write_observations(self, observed: Columns, rewards: Array) -> None:
        """Open rows, with at least the columns `slots` and `first`. `rewards`, gathered since
        each slot's last row, close that one."""
        self._observed.append(observed)
        self._rewards.append(rewards)
        self._size += len(rewards)
        self._awaits_decision = True

    def write_decisions(self, decided: Columns) -> None:
        """Record what was decided for the rows that were opened last."""
        self._decided.append(decided)
        self._awaits_decision = False

    def terminate(self, slot: int, reward: float | Array) -> None:
        """Close the slot's open row, as the last of its episode."""
        self._terminations.append((slot, self._size, reward))
        self._num_terminations += 1

    def terminate_many(self, slots: Array, rewards: Array, after: Array | None = None) -> None:
        """`terminate` for each slot: now, or `after` that many of the next rows."""
        when = np.full(len(slots), self._size) if after is None else self._size + after
        self._gather_terminations().append((slots, when, rewards))
        self._num_terminations += len(slots)

    def _gather_terminations(self) -> list[tuple[Array, Array, Array]]:
        if self._terminations:
            slots, when, rewards = map(np.array, zip(*self._terminations, strict=True))
            self._blocks.append((slots, when, rewards))
            self._terminations = []
        return self._blocks

    def write_steps(self, observed: Columns, rewards: Array, last_looks: Array) -> None:
        """Open the rows of many steps, whose decisions are written already. Those in `last_looks`
        end their episodes, as with `truncate`."""
        self._last_looks.append(self._size + last_looks)
        self.write_observations(observed, rewards)
        self._awaits_decision = False

    def truncate(self, observed: Columns, rewards: Array) -> None:
        """End the slots' episodes with a last observation, on which no one acts."""
        self._last_looks.append(slice(self._size, self._size + len(rewards)))
        self.write_observations(observed, rewards)
        self._awaits_decision = False

    def abandon(self, slot: int) -> None:
        """Truncate the slot's episode at its open row, whose decision is dropped."""
        self._abandoned.append((slot, self._size))

    def cut(self, weights_version: int = 0) -> Table | None:
        """Take the closed rows out, if there are any."""
        if not self._decided:
            return None
        size = self._size
        observed, decided = join_columns(self._observed), join_columns(self._decided)
        is_final = np.zeros(size + self._num_terminations, bool)
        for rows in self._last_looks:
            is_final[rows] = True
        endings, rewards = _NO_ENDINGS, self._rewards
        if blocks := self._gather_terminations():
            slots, when, last_rewards = blocks[0] if len(blocks) == 1 else concatenate(blocks)
            endings, rewards = np.column_stack([slots, when]), [*rewards, last_rewards]
        closed, decisions, reward_rows, successors, tail, waiting = link_rows(
            observed["slots"], observed["first"], is_final, endings
        )
        gathered = np.concatenate(rewards, dtype=np.float32)
        ends_here = is_final
        if self._abandoned:
            ends_here = is_final.copy()
            for slot, when in self._abandoned:
                ends_here[waiting[(observed["slots"][waiting] == slot) & (waiting < when)]] = True
            waiting = waiting[~ends_here[waiting]]
        columns = {
            **take(observed, closed),
            **take(decided, decisions),
            "rewards": gathered.take(reward_rows, axis=0),
            "terminateds": successors == TERMINATED,
            "truncateds": ends_here[reward_rows],
            **self._outcome_columns(observed, closed, reward_rows),
        }
        table = Table(columns, take(observed, tail), successors, weights_version)

        undecided = (self._observed[-1], self._rewards[-1]) if self._awaits_decision else None
        acted = size - (len(undecided[1]) if undecided else 0)
        self._clear()
        if len(waiting) and waiting[0] < acted:
            waiting = waiting[waiting < acted]
            self.write_observations(take(observed, waiting), gathered[waiting])
            self.write_decisions(take(decided, np.cumsum(~is_final)[waiting] - 1))
        if undecided:
            self.write_observations(*undecided)
        return table if len(closed) else None

    def _outcome_columns(self, observed: Columns, closed: Array, closers: Array) -> Columns:
        """Further columns for the `closed` rows. `closers` names what closed each: an observed
        row, or after all of those the number of a termination."""
        return {}

    def held(self, column: str) -> Array:
        """One observed column of the rows that are still here."""
        return np.concatenate([np.zeros(0, np.int64), *(rows[column] for rows in self._observed)])

    def get_state(self) -> State:
        """The rows that no table has taken yet."""
        ended = [one for block in self._gather_terminations() for one in zip(*block, strict=True)]
        blocks = self._observed, self._rewards, self._decided, ended
        last_looks = [row for rows in self._last_looks for row in np.r_[rows].tolist()]
        return {
            "blocks": [[tree_to_state(block) for block in part] for part in blocks],
            "last_looks": [[row, row + 1] for row in last_looks],
            "awaits_decision": self._awaits_decision,
        }

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self._observed, self._rewards, self._decided, self._terminations = (
            [tree_from_state(block) for block in part] for part in state["blocks"]
        )
        self._blocks, self._num_terminations = [], len(self._terminations)
        self._last_looks = [slice(*rows) for rows in state["last_looks"]]
        self._awaits_decision = state["awaits_decision"]
        self._size = sum(map(len, self._rewards))


class OutcomeWriter(TableWriter):
    """A writer whose tables also say what each action led to, in the columns `next_obs` (if asked
    for) and `infos` (if any are noted).

    A note is filed under the event that closes a row: an observation, by its row number, or a
    termination, by -1 - its number.
    """

    def __init__(self, next_obs: bool) -> None:
        super().__init__()
        self._next_obs = next_obs

    def _clear(self) -> None:
        super()._clear()
        self._final_obs: list[tuple[Array, Tree]] = []
        self._infos: list[tuple[Array, Columns]] = []

    def note_infos(self, rows: Array, infos: Columns) -> None:
        """Record the infos that came with these `rows` of the latest observations."""
        self._infos.append((self._size - len(self._rewards[-1]) + rows, infos))

    def note_final(self, obs: Tree | None, infos: Columns | None, count: int = 1) -> None:
        """Record what came with the latest `count` terminations, as batches of as many rows."""
        event = -1 - np.arange(self._num_terminations - count, self._num_terminations)
        if obs is not None:
            self._final_obs.append((event, obs))
        if infos is not None:
            self._infos.append((event, infos))

    def _outcome_columns(self, observed: Columns, closed: Array, closers: Array) -> Columns:
        size, columns = self._size, Columns()

        def gather(notes: list[tuple[Array, Tree]]) -> tuple[Array, Tree]:
            """The notes' values, and for each closed row its place among them, or -1."""
            events, values = concatenate(notes)
            places = np.full(size + self._num_terminations, -1)
            places[np.where(events < 0, size - 1 - events, events)] = np.arange(len(events))
            return places[closers], values

        if self._next_obs:
            columns["next_obs"] = take(observed["obs"], np.where(closers < size, closers, closed))
            if self._final_obs:
                places, final_obs = gather(self._final_obs)
                rows = np.flatnonzero(places >= 0)
                put(columns["next_obs"], rows, take(final_obs, places[rows]))
        if self._infos:
            places, infos = gather(self._infos)
            columns["infos"] = take(infos, places)
        return columns

    def get_state(self) -> State:
        """The rows that no table has taken yet, with their notes."""
        notes = tuple(self._final_obs), tuple(self._infos)
        return super().get_state() | {"outcomes": tree_to_state(notes)}

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        super().set_state(state)
        self._final_obs, self._infos = map(list, tree_from_state(state["outcomes"]))
