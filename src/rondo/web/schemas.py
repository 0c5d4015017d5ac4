"""The members of Gymnasium spaces as JSON: their schemas, reading them and writing them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from pydantic import BaseModel

from rondo.envs.spaces import Space, ValueChecker, choices_of, split, stack
from rondo.offline.forms import Codec, Field

Schema: TypeAlias = dict[str, Any]


def as_json(value: Any) -> Any:
    """A member of a space, with lists in place of its arrays and tuples."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {str(key): as_json(part) for key, part in value.items()}
    return list(map(as_json, value)) if isinstance(value, tuple | list) else value


def with_own_keys(space: Space | None, value: Any) -> Any:
    """A JSON value with the keys of the space's Dicts, which unlike JSON's need not be strings."""
    if isinstance(space, spaces.Dict) and isinstance(value, dict):
        own = {str(key): key for key in space.spaces}
        keyed: dict[Any, Any] = {own.get(name, name): part for name, part in value.items()}
        return {key: with_own_keys(space.spaces.get(key), part) for key, part in keyed.items()}
    if isinstance(space, spaces.Tuple) and isinstance(value, list) and len(value) == len(space):
        return list(map(with_own_keys, space.spaces, value))
    return value


class SpaceReader:
    """A reader of one space's members from JSON values."""

    def __init__(self, space: Space) -> None:
        self.space, self._checker = space, ValueChecker(space)

    def read(self, value: Any, name: str) -> Any:
        """The member, or a `SpaceMismatch` that calls it `name`."""
        with np.errstate(over="ignore"):
            batch = stack(self.space, [with_own_keys(self.space, value)], name)
        self._checker.check(batch, name)
        return split(self.space, batch)[0]


def object_schema(properties: Mapping[str, Schema], optional: Collection[str] = ()) -> Schema:
    """An object with these keys and no others."""
    required = [key for key in properties if key not in optional]
    closed = {"required": required, "additionalProperties": False}
    return {"type": "object", "properties": dict(properties), **closed}


def array_schema(items: Schema, shape: Sequence[int]) -> Schema:
    """Lists of `items`, nested to this shape."""
    for size in reversed(shape):
        items = {"type": "array", "items": items, "minItems": size, "maxItems": size}
    return items


def any_of(schemas: Sequence[Schema]) -> Schema:
    """A value that fits one of the schemas."""
    distinct = [schema for place, schema in enumerate(schemas) if schema not in schemas[:place]]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def body_schema(model: type[BaseModel], **details: Schema) -> Schema:
    """A model's schema, with `details` for the fields that depend on the spaces."""
    schema = model.model_json_schema()
    for name, detail in details.items():
        schema["properties"][name] = detail | schema["properties"][name]
    return schema


def space_schema(space: Space | None) -> Schema:
    """The JSON form of a space's members. A leaf's bounds are the widest of its entries'."""
    if space is None:
        return {}
    if isinstance(space, spaces.Dict):
        return object_schema({str(key): space_schema(part) for key, part in space.spaces.items()})
    if isinstance(space, spaces.Tuple):
        parts, size = list(map(space_schema, space.spaces)), len(space)
        return {"type": "array", "prefixItems": parts, "minItems": size, "maxItems": size}
    if isinstance(space, spaces.Box):
        if not space.low.size:
            return {}  # An entry that the policy does not read.
        low, high = float(space.low.min()), float(space.high.max())
    else:
        sizes, starts = choices_of(space)
        low, high = int(starts.min()), int((starts + sizes).max()) - 1
    entry: Schema = {"type": "number" if np.dtype(space.dtype).kind == "f" else "integer"}
    entry |= {key: end for key, end in (("minimum", low), ("maximum", high)) if abs(end) < 1e38}
    return array_schema(entry, space.shape or ()) | {"title": " ".join(repr(space).split())[:200]}


def _field_schema(field: Field) -> Schema:
    if field.kind == "category":
        return {"enum": list(field.labels)}
    entry = {"type": {"flag": "boolean", "whole": "integer"}.get(field.kind, "number")}
    return array_schema(entry, [field.size] if field.kind == "list" else [])


def row_schema(codec: Codec) -> Schema:
    """An observation as an object with a table's columns. Further keys are ignored."""
    columns = object_schema({field.name: _field_schema(field) for field in codec.fields})
    return columns | {"additionalProperties": True}


def values_schema(codec: Codec) -> Schema:
    """An action in a table's own values: that of its one column, or a list."""
    parts = list(map(_field_schema, codec.fields))
    return parts[0] if len(parts) == 1 else array_schema(any_of(parts), [len(parts)])
