"""From a table of past decisions to a `Log`."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.config.inputs import ROLES
from rondo.envs.spaces import num_options
from rondo.errors import ConfigError, logger
from rondo.maths.trees import Array, take
from rondo.offline.cells import Cells
from rondo.offline.fields import FieldReader
from rondo.offline.files import database, parts_of, plain_name
from rondo.offline.forms import Codec, DataForm, Field
from rondo.offline.log import Log

_SCALARS = "rewards", "action_prob", "action_logp"
_FLAGS = "terminateds", "truncateds"


def read_table(
    source: Any,
    columns: Mapping[str, Any],
    known: tuple[Codec | None, Codec | None],
    translates: bool,
    needs_rewards: bool = True,
    optional: Collection[str] = (),
) -> Log:
    """The episodes of a table.

    Args:
        source, columns: the settings `input_` and `columns`.
        known: for observations and actions, a codec to keep to, or one with only a space to fill.
        translates: see `DataForm`.
        needs_rewards: if not, a table without them has rewards of 0.
        optional: the roles whose columns the table may lack, though `columns` names them.

    Raises:
        ConfigError: with the row and the column of what is wrong, and the fix.
    """
    given = {role: [n] if isinstance(n, str) else n or [] for role, n in columns.items()}
    wanted = [name for role in (*ROLES, "dones") for name in given.get(role, [role])]
    with database(f"Cannot read {source}") as connection:
        cells = Cells(connection, parts_of(connection, source, wanted))
        given = {r: n for r, n in given.items() if r not in optional or all(map(cells.has, n))}
        names = _names(cells, given, needs_rewards)
        found: dict[str, str] = {
            role: names[role][0] for role in ("eps_id", "rewards") if role in names
        }
        return _TableReader(cells, names, known).read({**columns, **found}, translates)


def _names(cells: Cells, given: dict[str, list[str]], needs_rewards: bool) -> dict[str, list[str]]:
    """The columns of each role that the table has. By default one has its role's name."""
    # A temperature in the observations, called T, is no step.
    taken = {plain_name(name) for names in given.values() for name in names}
    names = {
        role: [spelt]
        for role in ROLES[:-1]
        if (spelt := cells.has(role)) and (spelt == role or role not in taken)
    }
    if cells.has("dones"):  # RLlib's earlier name.
        names.setdefault("terminateds", ["dones"])
    names = {role: found for role, found in (names | given).items() if found}
    for role in "obs", "actions", *(["rewards"] if needs_rewards else []):
        names.setdefault(role, [role])
    for role, found in names.items():
        for name in found:
            cells.require(name, role)
    read = {plain_name(name) for name in (*names["obs"], *names["actions"])}
    if stray := [name for name in names.get("categories", ()) if plain_name(name) not in read]:
        raise ConfigError(f"columns['categories'] has {stray}, which are not in obs or actions.")
    if "t" in names and "eps_id" not in names:
        raise ConfigError(
            f"{cells.name} has steps in {names['t'][0]!r}, but no episodes. Name their column with "
            "columns={'eps_id': ...}, or for rows that do not bear on each other, set 't' to None."
        )
    return names


class _TableReader:
    def __init__(
        self, cells: Cells, names: dict[str, list[str]], known: tuple[Codec | None, Codec | None]
    ) -> None:
        self._cells, self._names, self._known = cells, names, known
        categories = names.get("categories", [])
        self._obs = FieldReader(cells, names["obs"], False, known[0], categories)
        self._actions = FieldReader(cells, names["actions"], True, known[1], categories)
        self._kinds = {role: [self._kind(role, name) for name in names[role]] for role in names}
        self._kinds |= {"obs": self._obs.kinds, "actions": self._actions.kinds, "categories": []}
        if "new_obs" in names:
            if len(names["new_obs"]) != len(names["obs"]):
                raise ConfigError("columns['new_obs'] must have a column for each one of obs.")
            order = map(names["obs"].index, self._obs.names)
            names["new_obs"] = [names["new_obs"][place] for place in order]
            self._kinds["new_obs"] = self._obs.kinds
        names |= {"obs": self._obs.names, "actions": self._actions.names, "categories": []}
        keys = ((role, zip(names[role], self._kinds[role], strict=True)) for role in names)
        cells.load({key: role for role, pairs in keys for key in pairs})

    def _kind(self, role: str, name: str) -> str:
        kind = self._cells.kind_of(name)
        if role == "t":
            is_whole = self._cells.type_of(name) == "BIGINT"
            return "whole" if is_whole else "number" if kind == "number" else "date"
        if role == "action_mask":
            return kind if kind in ("list", "flags") else "flag"
        if role in _SCALARS:
            return "flag" if kind == "flag" and role == "rewards" else "number"
        return "flag" if role in _FLAGS else "category"

    def _column(self, role: str) -> Array | None:
        if role not in self._names:
            return None
        return self._cells.numbers(self._names[role][0], self._kinds[role][0])[:, 0]

    def read(self, columns: Mapping[str, Any], translates: bool) -> Log:
        cells, names = self._cells, self._names
        starts = np.arange(cells.count)
        if "eps_id" in names:
            step = (names["t"][0], self._kinds["t"][0]) if "t" in names else None
            starts = cells.sort(names["eps_id"][0], step)
        starts = np.append(starts, cells.count)
        obs_codec, obs = self._obs.read()
        action_codec, actions = self._actions.read()
        finals = None
        if "new_obs" in names:
            reader = FieldReader(cells, names["new_obs"], False, obs_codec)
            reader.names, reader.kinds = names["new_obs"], self._kinds["new_obs"]
            finals = take(reader.read()[1], starts[1:] - 1)
        rewards = self._column("rewards")
        return Log(
            cells.name,
            DataForm(obs_codec, action_codec, dict(columns), translates),
            obs,
            actions,
            np.zeros(cells.count) if rewards is None else rewards.astype(np.float64, copy=False),
            starts,
            self._terminated(starts[1:] - 1),
            finals,
            self._masks(action_codec, actions),
            log_probs=self._log_probs(is_density=num_options(action_codec.space) == 0),
        )

    def _terminated(self, lasts: Array) -> Array:
        """Whether each episode terminated. It did, unless a flag says that it was cut off."""
        ended = {}
        for role in _FLAGS:
            if (flags := self._column(role)) is not None:
                ended[role], flags = flags[lasts] > 0, flags.copy()
                flags[lasts] = 0
                if flags.any():
                    fault = "but its episode goes on. Give what follows another eps_id"
                    self._cells.refuse(int(flags.argmax()), self._names[role][0], fault)
        terminated: Array = ended.get("terminateds", ~ended.get("truncateds", lasts < 0))
        if not {"eps_id", "new_obs"} & self._names.keys() and not terminated.all():
            raise ConfigError(
                f"{self._cells.place(int(terminated.argmin()))} does not end an episode, but "
                "nothing says what follows it. Name a column for eps_id or for new_obs."
            )
        return terminated

    def _masks(self, codec: Codec, actions: Array) -> Array | None:
        if "action_mask" not in self._names:
            return None
        keys = zip(self._names["action_mask"], self._kinds["action_mask"], strict=True)
        masks: Array = np.hstack([self._cells.numbers(*key) != 0 for key in keys])
        if masks.shape[1] != (width := num_options(codec.space)):
            raise ConfigError(
                f"The action_mask of {self._cells.name} has {masks.shape[1]} entries, and there "
                f"are {width} options. If some never occur in the table, give action_space=."
            )
        if isinstance(codec.space, spaces.Discrete) and (labels := codec.fields[0].labels):
            is_allowed = masks[np.arange(len(masks)), actions - codec.space.start]
            if not is_allowed.all():
                fault = f"which its action_mask forbids. Put the mask in the order {list(labels)}"
                self._cells.refuse(int(is_allowed.argmin()), self._names["actions"][0], fault)
        return masks

    def _log_probs(self, is_density: bool) -> Array | None:
        if (chances := self._column("action_prob")) is None:
            logs = self._column("action_logp")
            if logs is not None and not is_density and logs.max() > 1e-6:
                fault = "which is above 0, so it is no logarithm of a probability"
                self._cells.refuse(int(logs.argmax()), self._names["action_logp"][0], fault)
            return logs
        if (is_out := (chances <= 0) | ((chances > 1 + 1e-6) & (not is_density))).any():
            row = int(is_out.argmax())
            fault = "but an action that was taken cannot have had a probability of 0 or less"
            fault = fault if chances[row] <= 0 else "which is above 1, so it is no probability"
            self._cells.refuse(row, self._names["action_prob"][0], fault)
        return np.log(chances)


def announce(log: Log) -> None:
    """Say what a table was taken to hold."""

    def described(field: Field) -> str:
        labels = ", ".join(map(repr, field.labels[:6])) + (", ..." if field.labels[6:] else "")
        kinds = {
            "category": f"one of {labels}",
            "list": f"{field.size} numbers",
            "flag": "true or false",
        }
        return f"{field.name!r} is {kinds.get(field.kind, 'a number')}"

    form, is_bandit = log.form, log.size == len(log) and log.terminated.all()
    episodes = "each an episode by itself" if is_bandit else f"in {log.size:,} episodes"
    lines = [f"Read {len(log):,} rows of {log.name}, {episodes}."]
    for title, codec in ("Observations", form.obs), ("Actions", form.actions):
        lines.append(f"{title}, in {codec.space}: {'; '.join(map(described, codec.fields))}.")
    if log.finals is None and (cut := int((~log.terminated).sum())):
        lines.append(f"{cut:,} episodes are cut off, with no new_obs to value their last steps by.")
    logger.warning("%s", "\n  ".join(lines))
