"""Updates a second of IQL and CQL against d3rlpy's, on the same data, networks and batches.

Each library runs in a process of its own, on one thread, and the two take turns.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

PEER = "d3rlpy==2.8.1", "torch==2.13.0"
WORKLOADS = "iql-box", "cql-box", "cql-discrete"  # d3rlpy has no IQL for choices.
ROWS, LENGTH, OBSERVED, VALUES, OPTIONS = 100_000, 200, 17, 6, 4
BATCH, SAMPLED_ACTIONS, TARGET, SECONDS = 256, 3, 3.0, 2.0
UPDATES = 50


def data(workload: str) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(0)
    actions = generator.uniform(-1, 1, (ROWS, VALUES)).astype(np.float32)
    return {
        "obs": generator.standard_normal((ROWS, OBSERVED), np.float32),
        "actions": generator.integers(OPTIONS, size=ROWS) if "discrete" in workload else actions,
        "rewards": generator.standard_normal(ROWS, np.float32),
        "eps_id": np.arange(ROWS) // LENGTH,
    }


def rondo_run(workload: str, width: int) -> Callable[[], object]:
    import pandas as pd

    from rondo import AlgorithmConfig

    columns = {name: values.tolist() for name, values in data(workload).items()}
    settings = {"num_actions": SAMPLED_ACTIONS} if workload == "cql-box" else {}
    config = AlgorithmConfig.from_dict(
        {
            "algorithm": workload[:3].upper(),
            "input_": pd.DataFrame(columns),
            "train_batch_size": BATCH,
            "model_config": {"fcnet_hiddens": [width, width]},
            "min_sample_timesteps_per_iteration": UPDATES * BATCH,
            "held_out_share": 0,
            **settings,
        }
    )
    return config.build().train


def d3rlpy_run(workload: str, width: int) -> Callable[[], object]:
    import d3rlpy

    rows, ends = data(workload), np.arange(ROWS) % LENGTH == LENGTH - 1
    dataset = d3rlpy.dataset.MDPDataset(rows["obs"], rows["actions"], rows["rewards"], ends)
    layers = d3rlpy.models.VectorEncoderFactory([width, width])
    both = {"actor_encoder_factory": layers, "critic_encoder_factory": layers, "batch_size": BATCH}
    algo = {
        "iql-box": d3rlpy.algos.IQLConfig(value_encoder_factory=layers, **both),
        # Without a rate for it, the penalty's weight is fixed, as Rondo's is.
        "cql-box": d3rlpy.algos.CQLConfig(
            n_action_samples=SAMPLED_ACTIONS, alpha_learning_rate=0, **both
        ),
        "cql-discrete": d3rlpy.algos.DiscreteCQLConfig(encoder_factory=layers, batch_size=BATCH),
    }[workload].create()
    algo.build_with_dataset(dataset)
    # The loop of its `fit`, less the logging.
    return lambda: [algo.update(dataset.sample_transition_batch(BATCH)) for _ in range(UPDATES)]


def measure(library: str, width: int) -> dict[str, float]:
    import torch

    torch.set_num_threads(1)
    rates = {}
    for workload in WORKLOADS:
        run = {"rondo": rondo_run, "d3rlpy": d3rlpy_run}[library](workload, width)
        run()
        began, updates = time.process_time(), 0
        while time.process_time() - began < SECONDS:
            run()
            updates += UPDATES
        rates[workload] = updates / (time.process_time() - began)
    return rates


def main() -> int:
    """Return 0 if every ratio meets the target."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.offline.offline_speed", description=__doc__
    )
    parser.add_argument("--width", type=int, default=128, help="of the two hidden layers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["rondo", "d3rlpy"], help="print its rates, as JSON")
    args = parser.parse_args()
    if args.only:
        print(json.dumps(measure(args.only, args.width)))
        return 0
    from benchmarks.peers import interpreter

    def rates_of(python: object, library: str) -> dict[str, float]:
        command = [str(python), "-m", __spec__.name, f"--only={library}", f"--width={args.width}"]
        root = Path(__file__).parents[2]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
        return json.loads(done.stdout.splitlines()[-1])

    pythons = {"rondo": sys.executable, "d3rlpy": interpreter("d3rlpy", PEER)}
    rounds = [[rates_of(p, name) for name, p in pythons.items()] for _ in range(args.rounds)]
    print("| Workload | Rondo | d3rlpy | Ratio |\n| --- | --- | --- | --- |")
    ratios = {name: median(own[name] / peer[name] for own, peer in rounds) for name in WORKLOADS}
    for name, ratio in ratios.items():
        own, peer = (median(pair[side][name] for pair in rounds) for side in (0, 1))
        print(f"| `{name}` | {own:,.0f} | {peer:,.0f} | {ratio:.1f} |")
    return 0 if min(ratios.values()) >= TARGET else 1


if __name__ == "__main__":
    raise SystemExit(main())
