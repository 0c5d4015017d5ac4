"""Measurements of Rondo. Run the modules from the repository root, with `python -m`."""
