"""Who takes part, and what each needs.

A contender's module has one context manager, `start(workload, seed, **options)`. It yields a
function that runs one iteration and returns the env steps taken so far. Each module is imported
only in the process that measures it, since the libraries live in separate environments.

For `benchmarks.time_to_score`, a library's module also has `train(settings, make_env, seed, done)`,
which trains until `done()`, asked after each batch, is true.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Iterate = Callable[[], int]


@dataclass(frozen=True)
class Contender:
    """A column of the table."""

    title: str
    module: str
    packages: tuple[str, ...]  # whose versions are reported
    options: dict[str, Any] = field(default_factory=dict)
    requirements: tuple[str, ...] = ()  # a peer's pins; none means this interpreter's environment
    torch_threads: tuple[int | None, ...] = (None,)  # the fastest is kept; None leaves it alone
    uses_ray: bool = False


_TORCH = "torch==2.13.0"
_SB3 = "stable-baselines3==2.9.2"
_LUNAR_LANDER = "box2d==2.3.10", "pygame-ce==2.5.8"

CONTENDERS = {
    "rondo": Contender("Rondo", "rondo", ("rondo-rl", "torch", "numba", "gymnasium")),
    "rondo-torch": Contender(
        "Rondo, torch", "rondo", ("rondo-rl", "torch", "gymnasium"), options={"compute": "torch"}
    ),
    "rondo-runners": Contender("Rondo, 2 runners", "rondo", (), options={"runners": 2}),
    "rllib": Contender(
        "RLlib",
        "rllib",
        ("ray", "torch", "gymnasium"),
        requirements=("ray[rllib]==2.61.0", _TORCH),
        torch_threads=(1, 2),
        uses_ray=True,
    ),
    "sb3": Contender(
        "SB3",
        "sb3",
        ("stable-baselines3", "sb3-contrib", "torch", "gymnasium"),
        requirements=(_SB3, "sb3-contrib==2.9.2", _TORCH, *_LUNAR_LANDER),
        torch_threads=(1, 2),
    ),
    "sbx": Contender(
        "SBX",
        "sbx",
        ("sbx-rl", "jax", "gymnasium"),
        requirements=("sbx-rl==0.28.0", _SB3, _TORCH, *_LUNAR_LANDER),
        torch_threads=(1,),  # torch only carries its batches; idle workers would compete with JAX
    ),
    "envs": Contender("Envs alone", "envs", ("gymnasium",)),
}
