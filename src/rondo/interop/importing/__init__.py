"""Importing the policies of RLlib's checkpoints, without Ray."""

from rondo.interop.importing.policies import import_rllib

__all__ = ["import_rllib"]
