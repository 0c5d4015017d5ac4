"""The table that `rondo serve --log` writes: JSON Lines, with a row for each decision.

A row is written before its action is sent, with a reward of 0 and some spare room. Its id holds its
place in the file, so a reward that comes later, even after a restart, is written into that row.
The file is therefore a whole table at every moment, and the server remembers nothing.
"""

import json
import math
import os
import re
import secrets
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import filelock
import numpy as np

from rondo.config.inputs import JSON_LINES
from rondo.envs.batch import Observations
from rondo.envs.spaces import space_tree, split
from rondo.errors import ConfigError
from rondo.maths.trees import leaves
from rondo.offline.forms import Codec
from rondo.offline.writing import as_cell
from rondo.policy.neural import NeuralPolicy
from rondo.web.guard import Refusal
from rondo.web.schemas import as_json

_START = b'{"rondo_id": "'
_SPARE = 64  # Bytes, for a longer reward and for the next id.
_ID = re.compile("([0-9a-f]{1,12})-[0-9a-f]{16}")


class Decision(NamedTuple):
    """One row's content. `action` is a member of the action space, or a table's own values."""

    seen: Observations
    action: Any
    logp: float | None  # None if it is not known, or is that of a greedy Box action.
    version: str


def _owner_of(policy: NeuralPolicy) -> str:
    """The policy's id, and a checksum of the form of its rows."""
    form = policy.data_form
    parts = space_tree(policy.observation_space), space_tree(policy.action_space)  # type: ignore[arg-type]
    names = [field.name for field in (*form.obs.fields, *form.actions.fields)] if form else []
    shapes = repr([names, [leaf.shape for leaf in leaves(parts)], policy.layout.num_logits])
    return f"{policy.policy_id}:{zlib.crc32(shapes.encode()):08x}"


def _first_line(path: Path) -> bytes:
    """A file's first line that is not blank. It is empty if there is none, or no file to read."""
    with suppress(OSError), path.open("rb") as file:
        return next((line for line in file if line.strip()), b"")
    return b""


def _owner_in(line: bytes) -> Any:
    with suppress(ValueError):
        return json.loads(line).get("rondo_policy") if line.startswith(_START) else None
    return None


class _Table:
    """One policy's file. Its columns have the names of any table that the policy learnt from."""

    def __init__(self, path: Path, policy: NeuralPolicy) -> None:
        self._path, self._policy = path, policy
        self._columns = policy.data_form.columns if policy.data_form else {}
        self._rewards, self._episodes, self._truncateds = (
            self._columns.get(role) or role for role in ("rewards", "eps_id", "truncateds")
        )
        self._time, self._owner = 0, _owner_of(policy)
        self._keys: set[str] = set()  # Those of the first row, which all must have.
        with ExitStack() as on_failure:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                lock = filelock.FileLock(f"{path}.lock", timeout=0, thread_local=False)
                on_failure.enter_context(lock)
                path.touch()
                self._file = on_failure.enter_context(path.open("r+b", buffering=0))
            except filelock.Timeout:
                raise ConfigError(f"Another server writes {path}. Give each its own log.") from None
            except OSError as error:
                raise ConfigError(f"Cannot write the log {path}: {error.strerror}.") from None
            self._size = self._drop_partial_row()
            self.close = on_failure.pop_all().close

    def _drop_partial_row(self) -> int:
        """Drop any row that a crash cut short, and return the size. Another's file is refused."""
        first = _first_line(self._path)
        is_ours = _START.startswith(first[: len(_START)])
        if first.endswith(b"\n"):
            is_ours &= _owner_in(first) == self._owner
        if not is_ours:
            raise ConfigError(
                f"{self._path} is no log of this policy, and is left as it is. Name another file."
            )
        if first.endswith(b"\n"):
            self._keys = set(json.loads(first))
        with self._path.open("rb") as file:
            size = sum(len(line) for line in file if line.endswith(b"\n"))
        self._file.truncate(size)
        return size

    def _line_at(self, offset: int) -> bytes:
        with open(self._file.fileno(), "rb", closefd=False) as reader:
            reader.seek(offset)
            return reader.readline()

    def _write_at(self, offset: int, line: bytes) -> None:
        self._file.seek(offset)
        if self._file.write(line) != len(line):
            raise OSError(0, "the disk is full")

    def find(self, decision_id: str) -> dict[str, Any] | None:
        """The row of that id, if this file has it."""
        if (parts := _ID.fullmatch(decision_id)) is None:
            return None
        line = self._line_at(int(parts[1], 16)) if int(parts[1], 16) < self._size else b""
        return json.loads(line) if line.startswith(_START + decision_id.encode()) else None

    def _rewrite(self, row: dict[str, Any], erase: bool = False) -> None:
        offset = int(row["rondo_id"].partition("-")[0], 16)
        text = b"" if erase else json.dumps(row).encode()
        self._write_at(offset, text.ljust(len(self._line_at(offset)) - 1))

    def reward(self, row: dict[str, Any], reward: float, truncated: bool) -> None:
        """Give a row its reward, in place of any that it has."""
        if truncated and row["rondo_next_id"]:
            raise Refusal(409, "The episode went on after this decision, so it was not truncated.")
        self._rewrite(
            row | {self._rewards: reward, "rondo_rewarded": True, self._truncateds: truncated}
        )

    def add(
        self, decision: Decision, episode: str | None, after: str | None, reward: float | None
    ) -> str:
        """Write a row and return its id. It follows the row `after`, which earned `reward`."""
        previous = repeat = None
        if after is not None and (previous := self.find(after)) is None:
            raise Refusal(
                404,
                f"The state follows a decision that is not in {self._path.name}. With --log, all "
                "steps of an episode must go to one server.",
            )
        if previous is not None:
            if episode not in (None, previous[self._episodes]):
                raise Refusal(409, f"The state is of the episode {previous[self._episodes]!r}.")
            repeat = self.find(previous["rondo_next_id"] or "")
            if repeat is not None and (repeat["rondo_next_id"] or repeat["rondo_rewarded"]):
                raise Refusal(409, "The episode has gone on since this state. Send the latest.")
        decision_id = f"{self._size:x}-{secrets.token_hex(8)}"
        # In an episode linked by `state` alone, a row counts as truncated until its reward comes.
        is_open = previous is not None and episode is None
        episode = previous[self._episodes] if previous else episode or decision_id
        row: dict[str, Any] = {
            "rondo_id": decision_id,
            "rondo_next_id": None,
            "rondo_rewarded": False,
        }
        row |= {self._rewards: 0.0, self._truncateds: is_open, self._episodes: episode}
        row |= self._cells(decision)
        if self._keys and (odd := self._keys ^ row.keys()):
            raise Refusal(
                409,
                f"This row would differ from the log's in {sorted(odd)}. If any request has an "
                "action_mask, the log's first must. For Box actions, all or none must explore.",
            )
        line = json.dumps(row).encode() + b" " * _SPARE + b"\n"
        try:
            self._write_at(self._size, line)
        except OSError:
            self._file.truncate(self._size)
            raise
        self._size, self._keys = self._size + len(line), self._keys or set(row)
        if repeat is not None:  # The caller asked again, so the first answer never arrived.
            self._rewrite(repeat, erase=True)
        if previous is not None:
            paid = {} if reward is None else {self._rewards: reward, "rondo_rewarded": True}
            self._rewrite(previous | paid | {"rondo_next_id": decision_id, self._truncateds: False})
        return decision_id

    def _cells(self, decision: Decision) -> dict[str, Any]:
        policy, columns, seen = self._policy, self._columns, decision.seen
        self._time = max(self._time + 1, time.time_ns() // 1000)
        cells = {columns.get("t") or "rondo_time_us": self._time, "rondo_version": decision.version}
        cells["rondo_policy"] = self._owner
        if decision.logp is not None and columns.get("action_logp"):
            cells[columns["action_logp"]] = decision.logp
        elif decision.logp is not None:
            cells[columns.get("action_prob") or "action_prob"] = math.exp(min(decision.logp, 700))
        names = columns.get("action_mask") or "action_mask"
        has_column = (names if isinstance(names, str) else names[0]) in self._keys
        if policy.layout.num_logits and (seen.masks is not None or policy.masked or has_column):
            everything = np.ones((1, policy.layout.num_logits), bool)
            mask = policy.layout.usable_mask(everything if seen.masks is None else seen.masks)
            cells |= _spread(names, as_cell(mask[0]))
        space, form = policy.observation_space, policy.data_form
        assert space is not None
        obs = split(space, seen.obs)[0]
        if form is None or not form.obs.fields:
            return cells | {"obs": as_cell(obs), "actions": as_cell(decision.action)}
        action = decision.action if form.translates else form.actions.decode(decision.action)
        return cells | _by_column(form.obs, form.obs.decode(obs)) | _by_column(form.actions, action)


def _spread(names: str | list[str], values: list[Any]) -> dict[str, Any]:
    names = [names] if isinstance(names, str) else names
    return dict(zip(names, values if len(names) == len(values) > 1 else [values], strict=False))


def _by_column(codec: Codec, values: Any) -> dict[str, Any]:
    values = [values] if len(codec.fields) == 1 else values
    return {field.name: as_json(value) for field, value in zip(codec.fields, values, strict=True)}


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(507, f"The log cannot be written: {error.strerror}.") from None


class DecisionLog:
    """The tables of a server's policies. With several, each file's name has its policy's id.

    Raises:
        ConfigError: a file is in use, cannot be written, or is not such a table.
    """

    def __init__(self, path: str | os.PathLike[str], policies: dict[str, NeuralPolicy]) -> None:
        self._path = Path(path).expanduser()
        if self._path.suffix.lower() not in JSON_LINES or "://" in str(path):
            raise ConfigError(
                f"The log is a local file of JSON Lines, into whose rows rewards are written "
                f"later. Name it {self._path.stem or 'decisions'}.jsonl, not {path}."
            )
        self._tables: dict[str, _Table] = {}
        # A run that has gained policies since the log began goes on with the same file.
        logged_id = str(_owner_in(_first_line(self._path))).rpartition(":")[0]
        self._id_at_path = next(iter(policies)) if len(policies) == 1 else logged_id
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for policy in policies.values():
                self._table_of(policy)
            on_failure.pop_all()

    def _table_of(self, policy: NeuralPolicy) -> _Table:
        name, path = policy.policy_id, self._path
        if name not in self._tables:
            if policy.observation_space is None:
                raise ConfigError("To log, give the first ObservationLambda an input_space.")
            own = path.with_name(f"{path.stem}.{quote(name, safe='')}{path.suffix}")
            self._tables[name] = _Table(path if name == self._id_at_path else own, policy)
        return self._tables[name]

    def add(
        self,
        policy: NeuralPolicy,
        decision: Decision,
        episode: str | None = None,
        after: str | None = None,
        reward: float | None = None,
    ) -> str:
        """Write a decision, and return its id.

        Args:
            episode: the caller's name for its episode.
            after: the id of the episode's previous decision.
            reward: what that one earned.
        """
        with _writing():
            return self._table_of(policy).add(decision, episode, after, reward)

    def reward(self, decision_id: str, reward: float, truncated: bool) -> None:
        """Write what a decision earned."""
        for table in self._tables.values():
            if (row := table.find(decision_id)) is not None:
                with _writing():
                    return table.reward(row, reward, truncated)
        raise Refusal(404, f"This server's log has no decision with the id {decision_id!r}.")

    def close(self) -> None:
        """Close the files."""
        while self._tables:
            self._tables.popitem()[1].close()
