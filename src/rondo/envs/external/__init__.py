"""Envs that Rondo cannot step: simulators that call in."""
