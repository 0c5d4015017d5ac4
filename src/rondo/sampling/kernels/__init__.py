"""Kernels for sampling: whole fragments of compiled envs, and episodes' seeds."""
