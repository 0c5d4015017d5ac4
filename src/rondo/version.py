"""The version of Rondo."""

__version__ = "0.1.0"
