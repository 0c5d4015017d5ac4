"""Logged experience: reading tables and Minari datasets, and writing tables."""
