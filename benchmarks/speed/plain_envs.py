"""Makes a workload's env as its own package does, with no help from any library measured."""

import importlib
from typing import Any

import gymnasium


def make(name: str, **arguments: Any) -> Any:
    """`name` is a Gymnasium id, an MPE id or `module:factory`."""
    if ":" in name:
        module, _, factory = name.partition(":")
        return getattr(importlib.import_module(module), factory)(**arguments)
    if name.startswith("mpe/"):
        importlib.import_module("mpe2")  # It registers the ids.
        return importlib.import_module("pettingzoo").make("parallel", name, **arguments)
    if name.startswith("ALE/"):
        importlib.import_module("ale_py")  # Likewise.
    return gymnasium.make(name, **arguments)
