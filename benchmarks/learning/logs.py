"""The data of the offline references, and the scores that compare a policy with its data."""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import gymnasium
import numpy as np
import pandas as pd

from benchmarks.envs.inventory import LARGEST_ORDER, MEAN_DEMAND, Inventory, base_stock
from benchmarks.learning.scores import EPISODES, Score, share_of_base_stock
from rondo import Algorithm, BCConfig, PolicySpec, PPOConfig, SACConfig


def _record(env: Any, rule: Callable[[Any], Any], name: str, episodes: int) -> str:
    parent = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, parent)
    config = PPOConfig().environment(env).multi_agent(policies={"rule": PolicySpec(act=rule)})
    with config.build() as algo:
        return algo.record(parent / name, episodes)


@cache
def cartpole(good_share: float, episodes: int) -> str:
    """A Minari dataset in which that share of the actions is a perfect rule's, and the rest its
    opposite."""
    generator = np.random.default_rng(0)

    def play(obs: np.ndarray) -> int:
        good = int(obs @ [0.02, 0.1, 1.0, 0.5] > 0)
        return good if generator.random() < good_share else 1 - good

    return _record("CartPole-v1", play, "cartpole", episodes)


@cache
def noisy_base_stock() -> str:
    """500 episodes, in which each order is off by a Gaussian as wide as a day's mean demand."""
    generator = np.random.default_rng(0)

    def play(obs: np.ndarray) -> np.ndarray:
        order = generator.normal(base_stock(obs), MEAN_DEMAND)
        return order.clip(0, LARGEST_ORDER).astype(np.float32)

    return _record(Inventory, play, "orders.parquet", 500)


class _Logged(gymnasium.Wrapper):
    """Appends each step to `rows`, with RLlib's names for the columns."""

    def __init__(self, env: gymnasium.Env, rows: list[dict[str, Any]]) -> None:
        super().__init__(env)
        self._rows = rows

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._obs, info = self.env.reset(seed=seed, options=options)
        self._episode = seed
        return self._obs, info

    def step(self, action: Any) -> Any:
        obs, reward, terminated, _, _ = step = self.env.step(action)
        row = {"eps_id": self._episode, "obs": self._obs.tolist(), "actions": action.tolist()}
        self._rows.append(
            row | {"rewards": float(reward), "terminateds": terminated, "new_obs": obs.tolist()}
        )
        self._obs = obs
        return step


@cache
def sac_replay() -> pd.DataFrame:
    """Every step of the `sac-pendulum` reference's run, from the first random one."""
    rows: list[dict[str, Any]] = []
    config = SACConfig().environment(lambda: _Logged(gymnasium.make("Pendulum-v1"), rows))
    with config.debugging(seed=0).build() as algo:
        rows.clear()  # What building played to check the env.
        algo.fit(env_steps=8000, progress=False)
    return pd.DataFrame(rows)


def _beside_cloning(algo: Algorithm, steps: int) -> tuple[float, float]:
    """The greedy means of a run and of BC, on the same data and number of rows."""
    own = algo.config
    config = BCConfig().environment(own.env).debugging(seed=own.seed)
    with config.offline_data(input_=own.input_, held_out_share=own.held_out_share).build() as bc:
        bc.fit(env_steps=steps, progress=False)
        learnt, cloned = (
            run.evaluate(EPISODES, seed=0)["env_runners"]["episode_return_mean"]
            for run in (algo, bc)
        )
    return learnt, cloned


def lead_over_cloning(algo: Algorithm, steps: int) -> Score:
    """How far the greedy mean is above BC's."""
    own, cloned = _beside_cloning(algo, steps)
    return Score(own - cloned, f"{own:,.1f} against {cloned:,.1f}")


def mean_if_above_cloning(algo: Algorithm, steps: int) -> Score:
    """The greedy mean, which counts only if it is above BC's."""
    own, cloned = _beside_cloning(algo, steps)
    return Score(own if own > cloned else -np.inf, f"{own:,.0f} against {cloned:,.0f}")


def share_if_above_log(algo: Algorithm, steps: int) -> Score:
    """`share_of_base_stock`, which counts only if the greedy profit is above the log's."""
    query = "SELECT sum(rewards) / count(DISTINCT eps_id) FROM read_parquet(?)"
    (logged,) = duckdb.execute(query, [algo.config.input_]).fetchone()
    own = algo.evaluate(EPISODES, seed=10_000)["env_runners"]["episode_return_mean"]
    share = share_of_base_stock(algo, steps)
    text = f"{share.text} against {share.value * logged / own:.1f}%"
    return Score(share.value * (own > logged), text)
