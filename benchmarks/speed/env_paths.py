"""What each way of writing an env gains: the same training on plain, vector and compiled envs.

The runs of one game take turns, an iteration at a time, so that the machine's drift falls on all.
A form whose package is missing is left out. EnvPool is `pip install envpool==1.2.5`.
"""

import argparse
import importlib.util
import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median
from typing import Any

import gymnasium

from benchmarks.envs import inventory
from benchmarks.speed.workloads import WORKLOADS
from examples.envs import compiled_envs
from rondo import Algorithm, AlgorithmConfig
from rondo.connectors import FrameStacking, ImagePreprocessing

Settings = dict[str, Any]
_PPO, _PONG = WORKLOADS["ppo"].settings, WORKLOADS["pong"].settings
_NEEDS = {"EnvPool": "envpool", "ALE vector": "ale_py", "ALE plain": "ale_py"}


def _envpool(task: str) -> Callable[[], Any]:
    def make() -> Any:
        import envpool

        return envpool.make_gymnasium(task, num_envs=_PPO["num_envs_per_env_runner"], num_threads=1)

    return make


def _numpy_carts() -> Any:
    return gymnasium.make_vec("CartPole-v1", _PPO["num_envs_per_env_runner"])


def _pongs() -> Any:
    from ale_py.vector_env import AtariVectorEnv

    # As in ALE/Pong-v5: four frames to a step, and sticky actions.
    count = _PONG["num_envs_per_env_runner"]
    return AtariVectorEnv("pong", count, repeat_action_probability=0.25)


# By game: the settings that its forms share, and each form's own. The first form is the plain one.
GAMES: dict[str, tuple[Settings, dict[str, Settings]]] = {
    "CartPole": (
        _PPO,
        {
            "plain": {"env": "CartPole-v1"},
            "NumPy vector": {"env": _numpy_carts},
            "EnvPool": {"env": _envpool("CartPole-v1")},
            "compiled, with a hook": {
                "env": compiled_envs.CartPole,
                "callbacks_on_episode_end": lambda: None,
            },
            "compiled": {"env": compiled_envs.CartPole},
        },
    ),
    "Pendulum": (
        _PPO,
        {
            "plain": {"env": "Pendulum-v1"},
            "EnvPool": {"env": _envpool("Pendulum-v1")},
            "compiled": {"env": compiled_envs.Pendulum},
        },
    ),
    "Inventory": (
        _PPO,
        {"plain": {"env": inventory.Inventory}, "compiled": {"env": compiled_envs.Inventory}},
    ),
    "Pong": (
        _PONG | {"num_epochs": 1, "train_batch_size": 256},
        {
            "ALE plain": {
                "env": "ALE/Pong-v5",
                "env_to_module": [ImagePreprocessing(grey=True, size=84), FrameStacking(4)],
            },
            "ALE vector": {"env": _pongs, "env_to_module": []},
        },
    ),
}


def _iterate(algo: Algorithm) -> tuple[float, float, str]:
    """An iteration's seconds for each env step, in all and in sampling; and its path."""
    began = time.perf_counter()
    result = algo.train()
    seconds, runners = time.perf_counter() - began, result["env_runners"]
    steps, sampling = (
        runners["num_env_steps_sampled"],
        result["timers"]["env_runner_sampling_timer"],
    )
    return seconds / steps, sampling / steps, runners["sampling_path"]


def measure(game: str, seconds: float) -> list[str]:
    """A row of a Markdown table for each form of the game."""
    shared, forms = GAMES[game]
    with ExitStack() as running:
        runs = {
            form: running.enter_context(
                AlgorithmConfig.from_dict(shared | own | {"seed": 0}).build()
            )
            for form, own in forms.items()
            if importlib.util.find_spec(_NEEDS.get(form, "rondo"))
        }
        paths = {form: _iterate(algo)[2] for form, algo in runs.items()}
        timed: dict[str, list[Any]] = {form: [] for form in runs}
        end = time.perf_counter() + seconds
        while runs and (time.perf_counter() < end or not all(timed.values())):
            for form, algo in runs.items():
                timed[form].append(_iterate(algo)[:2])
    medians = {form: [*map(median, zip(*times, strict=True))] for form, times in timed.items()}
    return [
        f"| {game} | {form} | `{paths[form]}` | {1e6 * sampling:,.2f} | {1 / total:,.0f} "
        f"| {next(iter(medians.values()))[0] / total:.1f} |"
        for form, (total, sampling) in medians.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed.env_paths", description=__doc__
    )
    parser.add_argument("--games", nargs="+", choices=GAMES, default=list(GAMES))
    parser.add_argument("--seconds", type=float, default=5, help="for each game")
    arguments = parser.parse_args()
    print("| Env | Form | Path | Sampling, µs a step | Training, steps a second | Gain |")
    print("|---|---|---|---:|---:|---:|")
    for game in arguments.games:
        print(*measure(game, arguments.seconds), sep="\n", flush=True)


if __name__ == "__main__":
    main()
