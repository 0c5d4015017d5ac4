"""What a self-play pool of 200 costs against one of 8: to build, and to train with when full."""

import time
from contextlib import ExitStack
from statistics import median

from rondo import Algorithm, PPOConfig, SelfPlay

SIZES, ROUNDS = (8, 200), 15
MOST_BUILD_SECONDS, MOST_SLOWING = 5.0, 0.2


def built(pool_size: int) -> Algorithm:
    """A run that takes a snapshot in every iteration, which are short until the pool is full."""
    config = PPOConfig().environment("classic/tictactoe-v3").training(train_batch_size=8)
    league = SelfPlay(pool_size=pool_size, interval=1, matchmaking="pfsp")
    return config.callbacks(league).debugging(seed=0).build()


def main() -> int:
    """Return 0 if both targets are met."""
    built(1).stop()  # Imports and compiling are no part of a pool's cost.
    building, runs, seconds = {}, {}, {size: [] for size in SIZES}
    with ExitStack() as running:
        for size in SIZES:
            began = time.process_time()
            runs[size] = algo = running.enter_context(built(size))
            building[size] = time.process_time() - began
            algo.fit(iterations=size, progress=False)
            algo.reconfigure({"train_batch_size": PPOConfig().train_batch_size})
        for _ in range(ROUNDS):
            for size, algo in runs.items():
                began = time.process_time()
                algo.train()
                seconds[size].append(time.process_time() - began)
    for size in SIZES:
        each = median(seconds[size])
        print(
            f"A pool of {size} builds in {building[size]:.2f} s; an iteration takes {each:.2f} s."
        )
    slowing = median(large / small for small, large in zip(*seconds.values(), strict=True)) - 1
    print(f"The larger one is {slowing:.0%} slower.")
    return 0 if building[SIZES[1]] < MOST_BUILD_SECONDS and slowing < MOST_SLOWING else 1


if __name__ == "__main__":
    raise SystemExit(main())
