"""Experiments: a run for each seed and each point of a sweep, trained side by side."""
