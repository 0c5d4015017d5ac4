"""The `Algorithm`: its policies and learners, its loop, and evaluation."""
