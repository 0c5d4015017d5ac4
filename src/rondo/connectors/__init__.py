"""Whole-batch transforms between env and network, and between experience and loss."""
