"""From some columns of a table to rows of a space: one that they imply, or one that is given."""

import dataclasses
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.envs.spaces import Space, choices_of, space_tree
from rondo.errors import ConfigError
from rondo.maths.trees import Array, Tree, leaves
from rondo.offline.cells import Cells, warn_of_lookalikes
from rondo.offline.files import plain_name
from rondo.offline.forms import Codec, Field

MOST_CHOICES = 20  # An action column with more whole numbers than this is a quantity.


class FieldReader:
    """The reader of the columns `names`, which hold observations or else actions.

    Args:
        cells: the table.
        known: a codec to keep to, or one with only the space that the columns must fill.
        categories: the columns to read as categories, whatever they hold.
    """

    def __init__(
        self,
        cells: Cells,
        names: Sequence[str],
        is_action: bool,
        known: Codec | None,
        categories: Sequence[str] = (),
    ) -> None:
        self._cells, self._is_action, self._known = cells, is_action, known
        self._what = "action" if is_action else "observation"
        self.names = self._in_known_order(list(names))
        forced = set(map(plain_name, categories))
        if known is not None and known.fields:
            forced |= {
                plain_name(name)
                for name, field in zip(self.names, known.fields, strict=True)
                if field.kind == "category"
            }
        self.kinds = [self._kind(name, plain_name(name) in forced) for name in self.names]

    def _in_known_order(self, names: list[str]) -> list[str]:
        """Columns that have the names of a codec's fields, or of a Dict's keys, go by name, and
        the others take the places that are left."""
        if (known := self._known) is None:
            return names
        order = [field.name for field in known.fields]
        if order and len(order) != len(names):
            raise ConfigError(f"The policy's {self._what} has the columns {order}, not {names}.")
        if not order and isinstance(known.space, spaces.Dict):
            order = sorted(map(str, known.space.spaces))
        by_name = {plain_name(name): name for name in names}
        if not len(by_name) == len(names) == len(order):
            return names
        known_names = list(map(plain_name, order))
        others = (name for name in names if plain_name(name) not in known_names)
        return [by_name.get(name) or next(others) for name in known_names]

    def _kind(self, name: str, is_category: bool) -> str:
        kind = self._cells.kind_of(name)
        is_free = self._known is None or bool(self._known.fields)
        if is_category or (self._is_action and kind == "flag" and is_free):
            return "category"
        if kind == "category" and self._known is not None and self._known.fields:
            return "number"  # The error will then say where the text is.
        return "single" if kind == "number" and not self._is_action else kind

    def read(self) -> tuple[Codec, Tree]:
        """The codec, and the rows in its space."""
        fields, options = list[Field](), list[Array]()
        sizes = [self._cells.size(*key) for key in zip(self.names, self.kinds, strict=True)]
        width = sum(s for s, kind in zip(sizes, self.kinds, strict=True) if kind != "category")
        numbers, used = np.empty((self._cells.count, width), np.float32), 0
        for place, kind in enumerate(self.kinds):
            field, values = self._category(place) if kind == "category" else self._numbers(place)
            fields.append(field)
            if field.kind == "category":
                options.append(values)
            else:
                numbers[:, used : used + field.size] = values
                used += field.size
        numbers = numbers[:, :used]
        codec = self._codec(fields, numbers)
        if not options:
            self._require_members(codec, numbers, np.repeat(self.names, sizes))
        chosen = np.stack(options, 1) if options else np.zeros((len(numbers), 0), np.int64)
        return codec, codec.batch(numbers, chosen)

    def _category(self, place: int) -> tuple[Field, Array]:
        name, cells = self.names[place], self._cells
        texts, options = cells.labels(name)
        if self._known is not None and self._known.fields:
            field = self._known.fields[place]
            known = np.array([-1 if (at := field.place_of(t)) is None else at for t in texts])
            if known.min() < 0:
                fault = f"which the policy does not know. It has {str(list(field.labels))[:300]}"
                cells.refuse(int(known[options].argmin()), name, fault)
            return field, known[options]
        if values := _parsed_labels(texts, is_text=cells.type_of(name) == "VARCHAR"):
            distinct, places = np.unique(values, return_inverse=True)
            return Field(name, "category", labels=tuple(distinct.tolist())), places[options]
        if alike := _lookalikes(texts):
            warn_of_lookalikes(cells.name, name, alike)
        return Field(name, "category", labels=tuple(texts)), options

    def _numbers(self, place: int) -> tuple[Field, Array]:
        name, kind = self.names[place], self.kinds[place]
        values = self._cells.numbers(name, kind)
        if kind != "number":
            kind = {"single": "number", "flags": "list"}.get(kind, kind)
            return Field(name, kind, values.shape[1]), values
        if self._known is not None and isinstance(self._known.space, spaces.Box):
            return Field(name, "whole" if self._known.space.dtype.kind in "iu" else kind), values
        if (values != values.round()).any():
            return Field(name, "number"), values
        distinct, options = np.unique(values[:, 0], return_inverse=True)
        if self._known is None and len(distinct) <= MOST_CHOICES:
            return Field(name, "category", labels=tuple(map(int, distinct))), options
        return Field(name, "whole"), values

    def _codec(self, fields: list[Field], numbers: Array) -> Codec:
        if (known := self._known) is None:
            if not self._is_action or not numbers.shape[1]:
                return Codec.inferred(fields)
            low, high = numbers.min(0), numbers.max(0)
            return Codec.inferred(fields, low, np.where(low < high, high, low + 1))
        codec = known if known.fields else dataclasses.replace(known, fields=tuple(fields))
        texts = [field.name for field in fields if field.kind == "category"]
        if known.fields:
            fits = [field.size for field in fields] == [field.size for field in known.fields]
        elif texts:
            fits = Codec.inferred(fields).space == known.space
        else:
            fits = numbers.shape[1] == sum(math.prod(x.shape) for x in _leaves(known.space))
        if not fits:
            held = f"labels in {texts}" if texts else f"{numbers.shape[1]} number(s)"
            raise ConfigError(
                f"The {self._what} columns of {self._cells.name}, {self.names}, hold {held}, which "
                f"do not fit the {self._what} space {known.space}."
            )
        return codec

    def _require_members(self, codec: Codec, numbers: Array, names: Array) -> None:
        """Refuse values that are outside the codec's space.

        As in an env, an observation may stray past the bounds of a Box. So may the actions of a
        later table, since the bounds may be only the extremes of the first.
        """
        stop = 0
        for leaf in _leaves(codec.space):
            start, stop = stop, stop + math.prod(leaf.shape)
            values = numbers[:, start:stop]
            if not isinstance(leaf, spaces.Box):
                sizes, low = choices_of(leaf)
                is_out = (values < low) | (values >= low + sizes) | (values != values.round())
            elif self._is_action and not (self._known and self._known.fields):
                low, high = leaf.low.ravel().astype(float), leaf.high.ravel().astype(float)
                margin = 1e-6 * np.minimum(high - low, 1e6)
                is_out = (values < low - margin) | (values > high + margin)
            elif leaf.dtype.kind != "f":
                with np.errstate(invalid="ignore"):
                    is_out = values.astype(leaf.dtype) != values
            else:
                continue
            if is_out.any():
                row, place = np.argwhere(is_out)[0]
                name = str(names[stop - values.shape[1] + place])
                self._cells.refuse(row, name, f"which is outside the {self._what} space {leaf}")


def _parsed_labels(texts: Sequence[str], is_text: bool) -> list[Any] | None:
    """The truth values or the whole numbers that labels spell, if they all do."""
    if {text.lower() for text in texts} <= {"true", "false"}:
        return [text.lower() == "true" for text in texts]
    are_whole = not is_text and all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", t) for t in texts)
    return list(map(int, texts)) if are_whole else None


def _lookalikes(texts: Sequence[str]) -> tuple[str, str] | None:
    """Two labels that differ only in letter case, spaces, a full stop or the form of a letter."""
    seen: dict[str, str] = {}
    for text in texts:
        key = plain_name(unicodedata.normalize("NFKC", text)).rstrip(".")
        if seen.setdefault(key, text) != text:
            return seen[key], text
    return None


def _leaves(space: Space) -> list[Any]:
    return leaves(space_tree(space))
