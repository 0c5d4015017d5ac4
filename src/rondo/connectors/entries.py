"""Leaving entries out of Dict observations."""

from collections.abc import Sequence
from typing import Any

from rondo.connectors.base import Connector
from rondo.envs.spaces import Space, space_from_tree, space_tree, unreadable_entries
from rondo.errors import ConfigError, ConnectorError, suggest
from rondo.maths.trees import Tree


class DropEntries(Connector):
    """A connector that leaves entries out of a Dict observation, such as text.

    Args:
        keys: a key or a list of them. `"outer.inner"` names an entry of a nested Dict.
    """

    places = ("env_to_module",)
    ignores_context = True

    def __init__(self, keys: str | Sequence[str]) -> None:
        self.keys = [keys] if isinstance(keys, str) else keys
        is_list = isinstance(self.keys, list | tuple) and len(self.keys) > 0
        if not (is_list and all(isinstance(key, str) for key in self.keys)):
            raise ConfigError(f"DropEntries takes a key or a list of keys, not {keys!r}.")

    def output_space(self, space: Space) -> Space:
        tree = space_tree(space)
        known = _dotted_keys(tree)
        for key in self.keys:
            if key not in known:
                raise ConnectorError(
                    f"DropEntries finds no entry {key!r} in {space}. {suggest(key, known)}"
                )
        return space_from_tree(self._without(tree, ""))

    def __call__(self, batch: Tree, context: Any) -> Tree:
        return self._without(batch, "")

    def _without(self, tree: Tree, prefix: str) -> Tree:
        if not isinstance(tree, dict):
            return tree
        kept = {
            key: self._without(branch, f"{prefix}{key}.")
            for key, branch in tree.items()
            if f"{prefix}{key}" not in self.keys
        }
        return {key: part for key, part in kept.items() if not isinstance(part, dict) or part}


def _dotted_keys(tree: Tree, prefix: str = "") -> list[str]:
    keys = []
    if isinstance(tree, dict):
        for key, branch in tree.items():
            keys += [f"{prefix}{key}", *_dotted_keys(branch, f"{prefix}{key}.")]
    return keys


def require_readable(space: Space) -> None:
    """Raise a `ConnectorError` that names the entries which must be dropped first, if any."""
    if entries := unreadable_entries(space):
        named = ", ".join(f"{key!r} (a {kind})" for key, kind in entries.items())
        keys = list(entries)
        raise ConnectorError(
            f"The observation space holds {named}, which no network can read, since it is no space "
            f"of fixed size. Begin env_to_module with DropEntries({keys!r}) from rondo.connectors "
            f"(in YAML, env_to_module: [{{DropEntries: {{keys: [{', '.join(keys)}]}}}}]), or turn "
            "it into numbers in a wrapper of the env."
        )
