"""Episodes' seeds in compiled code."""

import numpy as np

from rondo.maths import seeds
from rondo.maths.compiling import helper, kernel
from rondo.maths.trees import Array

episode_seed = helper(seeds.episode_seed)


@kernel
def episode_seeds(key: int, first: int, stride: int, count: int) -> Array:
    """The seeds of `count` episodes, whose numbers go from `first` in steps of `stride`."""
    drawn = np.empty(count, np.int64)
    for index in range(count):
        drawn[index] = episode_seed(key, first + stride * index)
    return drawn
