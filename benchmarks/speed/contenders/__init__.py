"""Who takes part, and what each needs.

A contender's module has one context manager, `start(workload, seed, **options)`, which yields a
`Training`. Each module is imported only in the process that measures it, since the libraries live
in separate environments.

For `benchmarks.speed.time_to_score` on Python envs, a library's module also has
`train(settings, make_env, seed, done)`, which trains until `done()`, asked after each batch, is
true.
"""

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

CACHE_VARIABLE = "BENCHMARK_CACHE"


class Training(NamedTuple):
    """A run that has been built."""

    iterate: Callable[[], int]  # Runs one iteration, and returns the env steps taken so far.
    greedy: Callable[[], Callable[[Any], Any]] | None = None  # Gives `act(obs)`, as of now.


def cache_folder() -> Path:
    """Where a peer keeps the code that it compiles: by default, in its own environment."""
    folder = Path(os.environ.get(CACHE_VARIABLE, Path(sys.prefix, "cache")))
    folder.mkdir(exist_ok=True)
    return folder


@dataclass(frozen=True)
class Contender:
    """A column of the table."""

    title: str
    module: str
    packages: tuple[str, ...]  # whose versions are reported
    options: dict[str, Any] = field(default_factory=dict)
    requirements: tuple[str, ...] = ()  # a peer's pins; none means this interpreter's environment
    threads: tuple[int | None, ...] = (None,)  # the fastest is kept; None leaves it alone
    pool: str = "torch"  # whose threads those are: torch's or MKL's
    uses_ray: bool = False

    def load(self, threads: int | None) -> ModuleType:
        """Import its module, with so many threads in its pool."""
        if threads is not None and self.pool == "MKL":
            os.environ["MKL_NUM_THREADS"] = str(threads)
        elif threads is not None:
            importlib.import_module("torch").set_num_threads(threads)
        return importlib.import_module(f"{__name__}.{self.module}")


_TORCH = "torch==2.13.0"
_SB3 = "stable-baselines3==2.9.2"
_LUNAR_LANDER = "box2d==2.3.10", "pygame-ce==2.5.8"
_ATARI = "ale-py==0.12.1", "opencv-python-headless==5.1.0.95"

CONTENDERS = {
    "rondo": Contender("Rondo", "rondo", ("rondo-rl", "torch", "numba", "gymnasium")),
    "rondo-torch": Contender(
        "Rondo, torch", "rondo", ("rondo-rl", "torch", "gymnasium"), options={"compute": "torch"}
    ),
    "rondo-runners": Contender("Rondo, 2 runners", "rondo", (), options={"runners": 2}),
    "rondo-ppo": Contender("Rondo on ppo", "rondo", (), options={"instead": "ppo"}),
    "rllib": Contender(
        "RLlib",
        "rllib",
        ("ray", "torch", "gymnasium"),
        requirements=("ray[rllib]==2.61.0", _TORCH),
        threads=(1, 2),
        uses_ray=True,
    ),
    "sb3": Contender(
        "SB3",
        "sb3",
        ("stable-baselines3", "sb3-contrib", "torch", "gymnasium"),
        requirements=(_SB3, "sb3-contrib==2.9.2", _TORCH, *_LUNAR_LANDER, *_ATARI),
        threads=(1, 2),
    ),
    "sbx": Contender(
        "SBX",
        "sbx",
        ("sbx-rl", "jax", "gymnasium"),
        requirements=("sbx-rl==0.28.0", _SB3, _TORCH, *_LUNAR_LANDER),
        threads=(1,),  # torch only carries its batches; idle workers would compete with JAX
    ),
    "rltools": Contender(
        "RLtools",
        "rltools",
        ("rltools", "mkl"),
        requirements=("rltools[mkl]==2.2.1", "gymnasium==1.4.0"),
        threads=(2, 1),
        pool="MKL",
    ),
    "rejax": Contender(
        "Rejax",
        "rejax",
        ("rejax", "jax", "gymnax"),
        requirements=("rejax==0.1.3", "gymnax==1.1.0"),
    ),
    "envs": Contender("Envs alone", "envs", ("gymnasium",)),
}
