"""The arithmetic that a workload cannot avoid, and how fast one core can do it.

Only matrix products count, each multiply-add as two operations. Leaving out activations and Adam
raises the limit that follows from the count, so it flatters no one.
"""

import math
import time
from collections.abc import Sequence
from itertools import pairwise

from benchmarks.workloads import Workload


def _forward(widths: Sequence[int]) -> int:
    return sum(2 * inputs * outputs for inputs, outputs in pairwise(widths))


def _trained(widths: Sequence[int]) -> int:
    """Forward, and the gradients of the weights and of every layer's inputs but the first's."""
    return 3 * _forward(widths) - _forward(widths[:2])


def flops_per_step(workload: Workload) -> float | None:
    """Acting and learning, for each env step; None where the workload states no sizes."""
    if workload.sizes is None:
        return None
    count = {"PPO": _ppo, "DQN": _dqn, "SAC": _sac}[workload.settings["algorithm"]]
    return count(workload, *workload.sizes)


def _ppo(workload: Workload, inputs: int, actions: int) -> float:
    model = workload.settings["model_config"]
    trunk, gates = [inputs, *model["fcnet_hiddens"]], 0
    width = trunk[-1]
    if model.get("use_lstm"):
        cells = model["lstm_cell_size"]
        gates, width = _forward([width + cells, 4 * cells]), cells
    trunks = 1 if model["vf_share_layers"] else 2
    later = trunks * gates + _forward([width, actions + 1])
    # One pass gives a row its action and its value; each epoch then trains on it.
    sampling = trunks * _forward(trunk) + later
    return sampling + workload.settings["num_epochs"] * (trunks * _trained(trunk) + 3 * later)


def _dqn(workload: Workload, inputs: int, actions: int) -> float:
    network = [inputs, *workload.settings["model_config"]["fcnet_hiddens"], actions]
    row = _forward(network) + _trained(network)  # the target, then the online network
    return _forward(network) + workload.settings["training_intensity"] * row


def _sac(workload: Workload, inputs: int, actions: int) -> float:
    hiddens = workload.settings["model_config"]["fcnet_hiddens"]
    actor, critic = [inputs, *hiddens, 2 * actions], [inputs + actions, *hiddens, 1]
    targets = _forward(actor) + 2 * _forward(critic)
    # The actor's gradient passes forward and back through both critics, sparing their weights.
    row = targets + 2 * _trained(critic) + _trained(actor) + 4 * _forward(critic)
    return _forward(actor) + workload.settings["training_intensity"] * row


def one_core_gflops(size: int = 512, repeats: int = 40) -> float:
    """The best rate of a float32 matrix product on one thread."""
    import numpy as np
    from threadpoolctl import threadpool_limits

    left, right, product = np.random.default_rng(0).random((3, size, size), np.float32)
    best = math.inf
    with threadpool_limits(1):
        for _ in range(repeats):
            began = time.perf_counter()
            np.matmul(left, right, out=product)
            best = min(best, time.perf_counter() - began)
    return 2 * size**3 / best / 1e9
