"""Diagnostics: the signs that a run is not learning, and what to change for each."""
