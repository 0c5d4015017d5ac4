"""Runners, which step envs with their own copies of the policies, and groups of them."""
