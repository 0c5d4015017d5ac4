"""The form of logged experience: its spaces, and how a table's own values map to them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.config.serialisation import from_plain, to_plain
from rondo.envs.spaces import Space, same_form, space_tree, split
from rondo.errors import ConfigError, suggest
from rondo.maths.trees import Array, Tree, from_leaves, leaves

FLAG_WORDS = {"true": 1, "yes": 1, "1": 1, "1.0": 1, "false": 0, "no": 0, "0": 0, "0.0": 0}


def _shortest_decimal(number: float) -> float:
    """The shortest decimal that gives the same float32, so that 0.1 stays 0.1."""
    return float(str(np.float32(number)))


@dataclass(frozen=True)
class Field:
    """One column of an observation or an action.

    kind: "number", "whole" (a number that always is), "flag", "list" (of `size`) or "category".
    labels: a category's values, in the order of its options.
    """

    name: str
    kind: str
    size: int = 1
    labels: tuple[Any, ...] = ()

    def place_of(self, value: Any) -> int | None:
        """The option that a value stands for, be it given as text or as what the text spells."""
        if isinstance(self.labels[0], str):
            text = str(value).lower() if isinstance(value, bool | np.bool_) else str(value).strip()
            return self.labels.index(text) if text in self.labels else None
        try:
            return self.labels.index(float(FLAG_WORDS.get(str(value).strip().lower(), value)))
        except (OverflowError, TypeError, ValueError):
            return None


@dataclass(frozen=True)
class Codec:
    """The map between some columns' own values and a `space`.

    Without categories, the columns' numbers fill the space's leaves in order. With some, the space
    is a choice for each, beside a Box of any `numbers`.
    """

    fields: tuple[Field, ...]
    space: Space

    @classmethod
    def inferred(cls, fields: Sequence[Field], low: Any = -np.inf, high: Any = np.inf) -> "Codec":
        """The codec whose space follows from the fields, with these bounds on their numbers."""
        parts, labels = dict[str, Space](), [f.labels for f in fields if f.kind == "category"]
        if width := sum(field.size for field in fields if field.kind != "category"):
            parts["numbers"] = spaces.Box(low, high, (width,))
        if len(labels) > 1:
            parts["categories"] = spaces.MultiDiscrete(list(map(len, labels)))
        elif labels:
            # Whole numbers in a row stand for themselves, so an env would take the same.
            first, count = labels[0][0], len(labels[0])
            is_run = type(first) is int and labels[0][-1] == first + count - 1
            parts["categories"] = spaces.Discrete(count, start=first if is_run else 0)
        return cls(tuple(fields), spaces.Dict(parts) if len(parts) > 1 else parts.popitem()[1])

    def batch(self, numbers: Array, options: Array) -> Tree:
        """Rows of the space, from the fields' numbers and their categories' options."""
        tree = space_tree(self.space)
        if options.shape[1]:
            choice = tree["categories"] if isinstance(tree, dict) else tree
            chosen = (options + choice.start).reshape(-1, *choice.shape)
            return {"categories": chosen, "numbers": numbers} if isinstance(tree, dict) else chosen
        sizes = np.cumsum([math.prod(leaf.shape) for leaf in leaves(tree)])[:-1]
        parts = zip(np.split(numbers, sizes, axis=1), leaves(tree), strict=True)
        return from_leaves(
            tree, [x.reshape(-1, *leaf.shape).astype(leaf.dtype, copy=False) for x, leaf in parts]
        )

    def encode(self, given: Any) -> Any:
        """A member of the space, from a dict by column or a list in the columns' order.

        Raises:
            ConfigError: a column is missing, or holds what it never does in the table.
        """
        numbers, options = list[float](), []
        for field, value in zip(self.fields, self._by_field(given), strict=True):
            if field.kind == "category":
                if (place := field.place_of(value)) is None:
                    advice = suggest(value, list(map(str, field.labels)))
                    raise ConfigError(f"The table had no {value!r} in {field.name!r}. {advice}")
                options.append(place)
                continue
            try:
                value = FLAG_WORDS[str(value).strip().lower()] if field.kind == "flag" else value
                numbers += np.asarray(value, float).reshape(field.size).tolist()
            except (KeyError, OverflowError, TypeError, ValueError):
                wanted = "true or false" if field.kind == "flag" else f"{field.size} number(s)"
                raise ConfigError(f"{field.name!r} must hold {wanted}, not {value!r}.") from None
        rows = self.batch(np.array([numbers], np.float32), np.array([options], np.int64))
        return split(self.space, rows)[0]

    def _by_field(self, given: Any) -> list[Any]:
        names = [field.name for field in self.fields]
        if hasattr(given, "keys"):  # A dict, or a row of a DataFrame.
            if missing := [name for name in names if name not in given]:
                raise ConfigError(f"The observation lacks {missing}. It needs the columns {names}.")
            return [given[name] for name in names]
        values = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
        if len(names) == 1 and self.fields[0].kind == "list":
            return [values]
        if len(values) != len(names):
            raise ConfigError(f"There must be a value for each of {names}, not {given!r}.")
        return values

    def decode(self, member: Any) -> Any:
        """The columns' own values for a member of the space: that of the only one, or a list."""
        numbers, options = np.concatenate([np.ravel(x) for x in leaves(member)]), np.zeros(0, int)
        if count := sum(field.kind == "category" for field in self.fields):
            options = numbers[:count].astype(int) - getattr(self.space, "start", 0)
            if isinstance(self.space, spaces.Dict):
                options = options - getattr(self.space["categories"], "start", 0)
            numbers = numbers[count:]
        values: list[Any] = []
        for field in self.fields:
            if field.kind == "category":
                values.append(field.labels[options[0]])
                options = options[1:]
                continue
            part, numbers = numbers[: field.size], numbers[field.size :]
            kinds: dict[str, Any] = {"whole": round, "flag": bool, "number": _shortest_decimal}
            values.append(part if field.kind == "list" else kinds[field.kind](part.item()))
        return values[0] if len(values) == 1 else values


@dataclass(frozen=True)
class DataForm:
    """What a policy keeps of the data that it learnt from.

    obs, actions: the codecs. Those of a Minari dataset have no fields.
    columns: the setting of that name, with any episodes and rewards that were found without it.
    translates: whether the spaces came from the table, so that users give and get its values.
    """

    obs: Codec
    actions: Codec
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    translates: bool = False

    @classmethod
    def of(cls, observations: Space, actions: Space) -> "DataForm":
        """The form of data that is in these spaces as it is."""
        return cls(Codec((), observations), Codec((), actions))

    def observation(self, given: Any, space: Space | None) -> Any:
        """A user's observation, encoded for a policy that observes `space` if the codec applies."""
        is_by_column = isinstance(given, Mapping) and not isinstance(space, spaces.Dict)
        applies = self.obs.fields and (self.translates or is_by_column)
        return self.obs.encode(given) if applies and same_form(space, self.obs.space) else given

    def answer(self, action: Any, space: Space) -> Any:
        """An action in `space`, decoded into the table's values if the codec applies."""
        applies = self.translates and same_form(space, self.actions.space)
        return self.actions.decode(action) if applies else action

    @property
    def labels(self) -> list[tuple[Any, ...]]:
        """The labels of each category, among the observations and then the actions."""
        return [field.labels for field in (*self.obs.fields, *self.actions.fields) if field.labels]

    def to_plain(self) -> Any:
        """The form as JSON values."""
        return to_plain(
            {
                role: {"space": codec.space, "fields": list(map(dataclasses.asdict, codec.fields))}
                for role, codec in (("obs", self.obs), ("actions", self.actions))
            }
            | {"columns": dict(self.columns), "translates": self.translates}
        )

    @classmethod
    def from_plain(cls, plain: Any) -> "DataForm":
        """The form that `to_plain` described."""
        saved = from_plain(plain, load=None)
        obs, actions = (
            Codec(tuple(Field(**field) for field in saved[role]["fields"]), saved[role]["space"])
            for role in ("obs", "actions")
        )
        return cls(obs, actions, saved["columns"], saved["translates"])
