"""Batches of nested values: arrays, or dicts and tuples of them, with a leading row axis."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
Tree: TypeAlias = Any
Columns: TypeAlias = dict[str, Tree]
State: TypeAlias = dict[str, Any]  # JSON values and arrays


def map_tree(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to corresponding leaves. Dicts are matched by key."""
    if isinstance(tree, dict):
        return {
            key: map_tree(function, branch, *(other[key] for other in others))
            for key, branch in tree.items()
        }
    if isinstance(tree, tuple):
        return tuple(map_tree(function, *branches) for branches in zip(tree, *others, strict=True))
    return function(tree, *others)


def leaves(tree: Tree) -> list[Any]:
    """The leaves, in an order that does not depend on the order of any dict's keys."""
    if isinstance(tree, dict):
        return [leaf for key in sorted(tree, key=str) for leaf in leaves(tree[key])]
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [tree]


def from_leaves(like: Tree, values: Iterable[Any]) -> Tree:
    """The inverse of `leaves`: `values` in the structure of `like`."""
    remaining = iter(values)
    if isinstance(like, dict):
        filled = {key: from_leaves(like[key], remaining) for key in sorted(like, key=str)}
        return {key: filled[key] for key in like}
    if isinstance(like, tuple):
        return tuple(from_leaves(branch, remaining) for branch in like)
    return next(remaining)


def take(tree: Tree, rows: Array | slice) -> Tree:
    """The given rows: a view for a slice, a copy for indices."""
    if type(tree) is np.ndarray:
        return tree[rows] if isinstance(rows, slice) else tree.take(rows, axis=0)
    if type(tree) is dict:
        return {key: take(branch, rows) for key, branch in tree.items()}
    return map_tree(lambda leaf: take(np.asarray(leaf), rows), tree)


def put(tree: Tree, rows: Array | slice | int, values: Tree) -> None:
    if type(tree) is np.ndarray:
        tree[rows] = values
    else:
        map_tree(lambda leaf, value: leaf.__setitem__(rows, value), tree, values)


def concatenate(trees: Sequence[Tree]) -> Tree:
    if type(trees[0]) is np.ndarray:
        return np.concatenate(trees)
    return map_tree(lambda *parts: np.concatenate(parts), *trees)


def zeros_like(tree: Tree, rows: int) -> Tree:
    return map_tree(lambda leaf: np.zeros((rows, *leaf.shape[1:]), leaf.dtype), tree)


def count_rows(tree: Tree) -> int:
    return len(leaves(tree)[0])


def tree_to_state(tree: Tree, copy: bool = True) -> Any:
    """The tree in a form that survives JSON, which turns tuples into lists and keys into text."""
    if isinstance(tree, dict):
        return {"dict": [[key, tree_to_state(branch, copy)] for key, branch in tree.items()]}
    if isinstance(tree, tuple):
        return [tree_to_state(branch, copy) for branch in tree]
    return np.array(tree, copy=copy or None)


def tree_from_state(state: Any, copy: bool = True) -> Tree:
    """The inverse of `tree_to_state`."""
    if isinstance(state, dict):
        return {key: tree_from_state(branch, copy) for key, branch in state["dict"]}
    if isinstance(state, list):
        return tuple(tree_from_state(branch, copy) for branch in state)
    return np.array(state, copy=copy or None)
