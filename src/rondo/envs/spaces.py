"""Gymnasium spaces as batches: allocating, filling, checking and splitting them."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from rondo.errors import ConfigError
from rondo.maths.trees import Array, Tree, leaves, map_tree

Space: TypeAlias = spaces.Space[Any]
_LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class SpaceMismatch(ValueError):
    """A value does not fit its space. The caller knows whose value it was, and says so."""

    def __init__(self, reason: str, row: int = 0) -> None:
        super().__init__(reason)
        self.row = row


class Unreadable(spaces.Box):
    """A stand-in for a Dict entry that no array can hold, such as text. Its rows are empty."""

    def __init__(self, kind: str) -> None:
        super().__init__(0, 0, (0,), np.float32)
        self.kind = kind

    def __repr__(self) -> str:
        return f"Unreadable({self.kind})"


def space_tree(space: Space) -> Tree:
    """The space as dicts and tuples of leaf spaces: the structure of a batch of it."""
    if isinstance(space, spaces.Dict):
        return {key: space_tree(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(space_tree, space.spaces))
    return space


def space_from_tree(tree: Tree) -> Space:
    """The inverse of `space_tree`."""
    if isinstance(tree, dict):
        return spaces.Dict([(key, space_from_tree(part)) for key, part in tree.items()])
    if isinstance(tree, tuple):
        return spaces.Tuple(map(space_from_tree, tree))
    leaf: Space = tree
    return leaf


def _leaves_with_paths(
    space: Any, path: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf space as (path, leaf). A path is the keys and positions that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts: Any = space.spaces
        for key, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
            yield from _leaves_with_paths(part, (*path, key))
    else:
        yield path, space


def check_supported(space: Any, owner: str) -> None:
    """Raise a `ConfigError` unless arrays can hold the space's values."""
    for path, part in _leaves_with_paths(space):
        if not isinstance(part, _LEAF_SPACES):
            where = f" at {'.'.join(map(str, path))!r}" if path else ""
            raise ConfigError(
                f"{owner} holds {part!r}{where}, which is no Gymnasium space of fixed size. Use "
                "Box, Discrete, MultiDiscrete and MultiBinary, or Dicts and Tuples of them."
            )
    if not _size(space):
        raise ConfigError(f"{owner} is empty: {space!r}.")


def _size(space: Space) -> int:
    return sum(int(np.prod(leaf.shape)) for _, leaf in _leaves_with_paths(space))


def with_stand_ins(space: Space) -> Space:
    """An observation space with `Unreadable` for each Dict entry of no fixed size. If nothing
    would be left to read, it stays as it is, for `check_supported` to refuse."""

    def replaced(part: Any, is_entry: bool) -> Any:
        if all(isinstance(leaf, _LEAF_SPACES) for _, leaf in _leaves_with_paths(part)):
            return part
        if isinstance(part, spaces.Dict):
            return spaces.Dict([(key, replaced(entry, True)) for key, entry in part.spaces.items()])
        return Unreadable(type(part).__name__) if is_entry else part

    result: Space = replaced(space, False)
    return result if result is space or _size(result) else space


def unreadable_entries(space: Space) -> dict[str, str]:
    """The kind of space that each `Unreadable` stands for, by its dotted key."""
    found = [
        (path, leaf) for path, leaf in _leaves_with_paths(space) if isinstance(leaf, Unreadable)
    ]
    return {".".join(map(str, path)): leaf.kind for path, leaf in found}


def readable_part(space: Space) -> Space:
    """The space without the Dict entries that hold no numbers."""
    if not isinstance(space, spaces.Dict):
        return space
    return spaces.Dict(
        [(k, readable_part(part)) for k, part in space.spaces.items() if _size(part)]
    )


def same_form(one: Space | None, other: Space | None) -> bool:
    """Whether rows of one can stand for rows of the other: Boxes may differ in bounds and dtype."""

    def form(leaf: Any) -> Any:
        return list(leaf.shape) if isinstance(leaf, spaces.Box) else leaf

    if one is None or other is None:
        return False
    return bool(map_tree(form, space_tree(one)) == map_tree(form, space_tree(other)))


def channel_axis(shape: tuple[int, ...]) -> int:
    """An image's channel axis: the third from the end if it is shorter than the last two, or else
    the last."""
    first = len(shape) > 2 and shape[-3] < min(shape[-2:])
    return len(shape) - (3 if first else 1)


def is_image(leaf: Space, generous: bool = False) -> bool:
    """Whether it is a Box of three or four axes whose sides are at least 5, or of two to four axes
    of bytes from 0 to 255. With `generous`, any Box of two to four axes counts."""
    if not isinstance(leaf, spaces.Box) or not 2 <= len(leaf.shape) <= 4:
        return False
    if generous or (leaf.dtype == np.uint8 and leaf.high.max() == 255):
        return True
    last = channel_axis(leaf.shape) == len(leaf.shape) - 1
    return len(leaf.shape) > 2 and min(leaf.shape[-3:-1] if last else leaf.shape[-2:]) >= 5


def choices_of(leaf: Space) -> tuple[Array, Array]:
    """The number of options and the first option of each choice in a discrete leaf, flat."""
    if isinstance(leaf, spaces.Discrete):
        return np.array([leaf.n], np.int64), np.array([leaf.start], np.int64)
    if isinstance(leaf, spaces.MultiDiscrete):
        return leaf.nvec.astype(np.int64).ravel(), leaf.start.astype(np.int64).ravel()
    size = int(np.prod(leaf.shape or ()))
    return np.full(size, 2), np.zeros(size, np.int64)


def allocate(space: Space, rows: int) -> Tree:
    """A batch of zeros."""
    return map_tree(lambda leaf: np.zeros((rows, *leaf.shape), leaf.dtype), space_tree(space))


def write(batch: Tree, row: int | slice, value: Any, name: str = "the observation") -> None:
    """Copy `value` into `batch[row]`. Unlike NumPy, this neither broadcasts nor rounds."""
    if type(value) is type(batch) is np.ndarray and type(row) is int:
        if value.dtype == batch.dtype and value.shape == batch.shape[1:]:
            batch[row] = value
        else:
            _write_leaf(batch, row, value, name)
    elif isinstance(batch, dict):
        if not isinstance(value, Mapping) or value.keys() != batch.keys():
            if isinstance(value, Mapping) and _lacks_only_empty_entries(value, batch):
                return write({key: batch[key] for key in value}, row, value, name)
            got = f"the keys {list(value)}" if isinstance(value, Mapping) else "no keys"
            raise SpaceMismatch(f"{name} has {got}, but its space has the keys {list(batch)}")
        for key, part in batch.items():
            write(part, row, value[key], f"{name}[{key!r}]")
    elif isinstance(batch, tuple):
        if not isinstance(value, tuple | list | np.ndarray):
            value = without_tensors(value)
        if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(batch):
            raise SpaceMismatch(f"{name} is not a tuple of {len(batch)} parts, as its space is")
        for index, part in enumerate(batch):
            write(part, row, value[index], f"{name}[{index}]")
    else:
        _write_leaf(batch, row, value, name)
    return None


def _lacks_only_empty_entries(value: Mapping[Any, Any], batch: dict[Any, Tree]) -> bool:
    lacking = tuple(part for key, part in batch.items() if key not in value)
    return value.keys() <= batch.keys() and not any(leaf.size for leaf in leaves(lacking))


def without_tensors(value: Any) -> Any:
    """`value` with arrays in place of torch's tensors, whatever their device and gradients."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        return (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(without_tensors, value))
    if isinstance(value, dict):
        return {key: without_tensors(part) for key, part in value.items()}
    return value


def _write_leaf(batch: Array, row: int | slice, value: Any, name: str) -> None:
    if not batch.size:  # An `Unreadable` entry.
        return
    try:
        try:
            array = np.asarray(value)
        except (RuntimeError, TypeError):
            array = np.asarray(without_tensors(value))
    except ValueError:
        raise SpaceMismatch(f"{name} has a ragged shape") from None
    if array.dtype.kind not in "biuf":
        raise SpaceMismatch(f"{name} is a {type(value).__name__} that does not hold numbers")
    shape = batch[row].shape if isinstance(row, slice) else batch.shape[1:]
    if array.shape != shape and not (array.ndim == 0 and shape == (1,)):
        raise SpaceMismatch(f"{name} has shape {array.shape}, but its space has shape {shape}")
    if array.dtype == batch.dtype or batch.dtype.kind == "f":
        batch[row] = array
        return
    with np.errstate(invalid="ignore"):
        converted = array.astype(batch.dtype)
    if (wrong := converted != array).any():
        raise SpaceMismatch(f"{name} holds {array[wrong][0]}, but its space is of {batch.dtype}")
    batch[row] = converted


class ValueChecker:
    """Finds NaN, infinity and unknown choices in batches of one space.

    A Box's bounds are not enforced: many sound envs stray past theirs.
    """

    def __init__(self, space: Space) -> None:
        self._is_float_box = isinstance(space, spaces.Box) and space.dtype.kind == "f"
        self._ranges: list[tuple[Array, Array] | None] = []
        for leaf in leaves(space_tree(space)):
            if isinstance(leaf, spaces.Box):
                self._ranges.append(None)
            else:
                sizes, starts = (part.reshape(leaf.shape) for part in choices_of(leaf))
                self._ranges.append((starts, starts + sizes))

    def check(self, batch: Tree, name: str = "the observation") -> None:
        """Raise `SpaceMismatch` for the first such value."""
        if self._is_float_box and np.isfinite(batch).tobytes().find(0) < 0:
            return  # A quicker form of the test below, for the commonest space.
        for values, bounds in zip(leaves(batch), self._ranges, strict=True):
            if bounds is not None:
                sound = (values >= bounds[0]) & (values < bounds[1])
            elif values.dtype.kind == "f":
                sound = np.isfinite(values)
            else:
                continue
            if np.count_nonzero(sound) < sound.size:
                value, row = values[~sound][0], int(np.argwhere(~sound)[0, 0])
                fault = "outside its space" if bounds else "not finite (NaN or infinity)"
                raise SpaceMismatch(f"{name} holds {value}, which is {fault}", row)


def split(space: Space, batch: Tree) -> list[Any]:
    """Each row as an env expects it: Python integers for Discrete, and otherwise fresh arrays."""
    if type(batch) is np.ndarray:
        if batch.ndim > 1:
            return list(batch.copy())
        return batch.tolist() if isinstance(space, spaces.Discrete) else list(map(np.array, batch))
    if isinstance(space, spaces.Dict):
        parts = {key: split(part, batch[key]) for key, part in space.spaces.items()}
        return [dict(zip(parts, row, strict=True)) for row in zip(*parts.values(), strict=True)]
    assert isinstance(space, spaces.Tuple)
    return list(zip(*map(split, space.spaces, batch), strict=True))


def stack(space: Space, values: list[Any], name: str = "the observation") -> Tree:
    """The inverse of `split`, with the checks of `write`."""
    batch = allocate(space, len(values))
    for row, value in enumerate(values):
        write(batch, row, value, name)
    return batch


def mask_rows(mask: Tree, rows: int, width: int | None = None) -> Array:
    """An action mask, whole or in a part for each choice, as a boolean matrix."""
    if type(mask) is not np.ndarray:
        mask = without_tensors(mask)
    is_ragged_list = isinstance(mask, list) and any(np.ndim(part) for part in mask)
    parts = leaves(tuple(mask) if is_ragged_list else mask)
    joined = np.concatenate([np.reshape(part, (rows, -1)) != 0 for part in parts], axis=1)
    if width not in (None, joined.shape[1]):
        raise SpaceMismatch(
            f"the action_mask has {joined.shape[1]} entries, but there are {width} discrete actions"
        )
    return joined


def checked_mask_rows(mask: Any, rows: int, width: int | None = None) -> Array:
    """`mask_rows` for untrusted input: anything but finite numbers raises `SpaceMismatch`."""
    mask = without_tensors(mask)
    try:
        parts = map(np.asarray, leaves(tuple(mask) if isinstance(mask, list) else mask))
        if all(part.dtype.kind in "biuf" and np.isfinite(part).all() for part in parts):
            return mask_rows(mask, rows, width)
    except SpaceMismatch:
        raise
    except ValueError:
        pass
    raise SpaceMismatch("the action_mask does not have a 0 or a 1 for each discrete action")


def num_options(space: Space) -> int:
    """The length of an action mask: the options of all the space's choices, end to end."""
    discrete = [leaf for leaf in leaves(space_tree(space)) if not isinstance(leaf, spaces.Box)]
    return sum(int(choices_of(leaf)[0].sum()) for leaf in discrete)
