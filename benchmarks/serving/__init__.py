"""Serving a policy, and simulators that call in."""
