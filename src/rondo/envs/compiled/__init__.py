"""Envs written as two plain functions, which Numba compiles. `env.py` is what users see."""
