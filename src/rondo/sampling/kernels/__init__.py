"""The kernel that samples whole fragments of compiled envs."""
