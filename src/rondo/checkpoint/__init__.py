"""The format on disk, and what may be loaded from it."""
