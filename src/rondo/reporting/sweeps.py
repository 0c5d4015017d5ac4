"""A run folder's `sweeps.jsonl`: a line for each row that `rondo evaluate --sweep` has scored."""

from typing import Any

from pydantic import BaseModel, Field

SWEEPS_FILE = "sweeps.jsonl"


class SweepRow(BaseModel):
    """The scores of one checkpoint at one point of a sweep."""

    checkpoint: str  # Its path within the run folder.
    training_iteration: int
    seed: int
    explore: bool
    overrides: dict[str, Any]
    env_config: dict[str, Any] = Field(min_length=1)  # Only the entries that were swept.
    episode_returns: list[float] = Field(min_length=1)
    episode_lengths: list[int]
    module_episode_returns: dict[str, list[float]]
