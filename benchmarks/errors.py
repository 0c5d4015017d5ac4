"""The failure that a benchmark reports without a traceback."""


class BenchmarkError(Exception):
    """A library could not be installed, isolated or measured."""
