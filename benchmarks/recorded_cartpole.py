"""The datasets of the offline references: CartPole, played by a rule that never drops the pole."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.scores import Score
from rondo import Algorithm, BCConfig, PolicySpec, PPOConfig


@cache
def recorded(good_share: float, episodes: int) -> str:
    """The folder of a dataset in which that share of the actions is the rule's, and the rest its
    opposite."""
    generator = np.random.default_rng(0)

    def play(obs: np.ndarray) -> int:
        good = int(obs @ [0.02, 0.1, 1.0, 0.5] > 0)
        return good if generator.random() < good_share else 1 - good

    parent = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, parent)
    config = PPOConfig().environment("CartPole-v1")
    with config.multi_agent(policies={"rule": PolicySpec(act=play)}).build() as algo:
        return algo.record(parent / "cartpole", episodes)


def lead_over_cloning(algo: Algorithm, steps: int) -> Score:
    """How far the greedy mean of 100 episodes is above BC's, on the same data and row count."""
    config = BCConfig().environment(algo.config.env).offline_data(input_=algo.config.input_)
    with config.debugging(seed=algo.config.seed).build() as cloning:
        cloning.fit(env_steps=steps, progress=False)
        own, theirs = (
            run.evaluate(100, seed=0)["env_runners"]["episode_return_mean"]
            for run in (algo, cloning)
        )
    return Score(own - theirs, f"{own:,.1f} against {theirs:,.1f}")
