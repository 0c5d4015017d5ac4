"""The runs that `benchmarks.speed.growth` compares, and the process that measures one of them."""

import argparse
import json
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.speed import memory, plain_envs
from benchmarks.speed.workloads import WORKLOADS

SCALES = 1, 10

# With nothing learnt, episodes are as long in a large run as in a small one.
_PPO = WORKLOADS["ppo"].settings | {"lr": 0.0}
_DQN = WORKLOADS["dqn"].settings | {"lr": 0.0, "num_envs_per_env_runner": 32}
_BATTLE = "magent2.environments.battle_v4:parallel_env"


@dataclass(frozen=True)
class Plan:
    size: int  # of what grows
    settings: dict[str, Any]
    iterations: int  # that are timed


@dataclass(frozen=True)
class Dimension:
    plan: Callable[[int], Plan]  # for a scale
    grows_time: bool = True  # whether the work that takes time grows with the size
    grows_memory: bool = True  # and whether what must be held does


@dataclass(frozen=True)
class Usage:
    size: int
    seconds: float
    peak_mib: float
    added_mib: float  # over a process that has loaded the same code


def _envs(scale: int) -> Plan:
    # Each env takes as many steps as before.
    sizes = {"num_envs_per_env_runner": 32 * scale, "train_batch_size": 4096 * scale}
    return Plan(32 * scale, _PPO | sizes, 5)


def _agents(scale: int) -> Plan:
    env_config = {"map_size": {1: 16, 10: 45}[scale], "max_cycles": 50}  # 12 agents, or 162
    with closing(plain_envs.make(_BATTLE, **env_config)) as env:
        agents = len(env.possible_agents)
    settings = _PPO | {
        "env": _BATTLE,
        "env_config": env_config,
        "num_envs_per_env_runner": 1,
        "train_batch_size": 100,
        "minibatch_size": 100,
        "model_config": _PPO["model_config"] | {"conv_filters": []},
    }
    return Plan(agents, settings, 3)


def _batch(scale: int) -> Plan:
    return Plan(4096 * scale, _PPO | {"train_batch_size": 4096 * scale}, 5)


def _replay(scale: int) -> Plan:
    capacity = 50_000 * scale
    filled = {
        "replay_buffer_config": {"capacity": capacity},
        "num_steps_sampled_before_learning_starts": capacity,
    }
    return Plan(capacity, _DQN | filled, 20)


def _run_length(scale: int) -> Plan:
    return Plan(15 * scale, _PPO, 15 * scale)


DIMENSIONS = {
    "envs": Dimension(_envs),
    "agents": Dimension(_agents),
    "batch": Dimension(_batch),
    "replay": Dimension(_replay, grows_time=False),
    "iterations": Dimension(_run_length, grows_memory=False),
}


def measure(plan: Plan, seed: int) -> Usage:
    import rondo  # Here, so that the process which only compares does without it.

    def build(settings: dict[str, Any]) -> rondo.Algorithm:
        return rondo.AlgorithmConfig.from_dict(settings | {"seed": seed, "device": "cpu"}).build()

    # Loads the kernels and all else that a run of any size needs.
    with build(WORKLOADS[plan.settings["algorithm"].lower()].settings) as algo:
        algo.train()
    memory.forget_peak()
    loaded = memory.peak()
    with build(plan.settings) as algo:
        while not algo.train()["num_env_steps_trained_lifetime"]:
            pass
        began = time.perf_counter()
        for _ in range(plan.iterations):
            algo.train()
        seconds, peak = time.perf_counter() - began, memory.peak()
    return Usage(plan.size, seconds, peak, peak - loaded)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dimension", choices=DIMENSIONS)
    parser.add_argument("scale", type=int, choices=SCALES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--launched", help="unused: starting is not timed")
    args = parser.parse_args()
    usage = measure(DIMENSIONS[args.dimension].plan(args.scale), args.seed)
    args.out.write_text(json.dumps(asdict(usage)))


if __name__ == "__main__":
    main()
