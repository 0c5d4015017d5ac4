"""The path under which runs from an earlier example config have stored their env."""

from benchmarks.envs.stateless_cartpole import make

__all__ = ["make"]
