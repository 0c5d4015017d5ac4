"""RLtools: PPO and a CartPole, compiled together from C++, with MKL and its approximate tanh.

Its work differs in two ways: the policy is one Gaussian, whose sign is the push, and gradients are
not clipped.
"""

import hashlib
import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.speed.contenders import Training, cache_folder
from benchmarks.speed.workloads import Workload

_ENV = Path(__file__).with_name("rltools_cartpole")


def _compiled(workload: Workload) -> Any:
    tempfile.tempdir = str(cache_folder())  # On import, it chooses to build there.
    import rltools

    settings = workload.settings
    hiddens = settings["model_config"]["fcnet_hiddens"]
    (width,) = set(hiddens)
    activation = {"tanh": "FAST_TANH"}[settings["model_config"]["fcnet_activation"]]
    constants = {
        "N_ENVIRONMENTS": workload.num_envs,
        "ON_POLICY_RUNNER_STEPS_PER_ENV": settings["train_batch_size"] // workload.num_envs,
        "BATCH_SIZE": settings["minibatch_size"],
        "N_EPOCHS": settings["num_epochs"],
        "OPTIMIZER_ALPHA": settings["lr"],
        "GAMMA": settings["gamma"],
        "LAMBDA": settings["lambda_"],
        "EPSILON_CLIP": settings["clip_param"],
        "ACTION_ENTROPY_COEFFICIENT": settings["entropy_coeff"],
        "STEP_LIMIT": 10**9,  # Iterations.
    }
    for network in "ACTOR", "CRITIC":
        constants[f"{network}_HIDDEN_DIM"] = width
        constants[f"{network}_NUM_LAYERS"] = len(hiddens) + 1
        constants[f"{network}_ACTIVATION_FUNCTION"] = activation
    # It caches a build by name, and would not notice an edit of the env.
    source = f"{constants}{(_ENV / 'environment.h').read_text()}"
    return rltools.PPO(
        {"path": str(_ENV), "observation_dim": 4, "action_dim": 1},
        interface_name=hashlib.sha256(source.encode()).hexdigest()[:12],
        enable_evaluation=False,
        force_blas=True,  # Or a missing MKL would leave it slow, with no error.
        **constants,
    )


@contextmanager
def start(workload: Workload, seed: int) -> Iterator[Training]:
    state, batch = _compiled(workload).State(seed), workload.steps_per_iteration
    steps = itertools.count(batch, batch)

    def iterate() -> int:
        state.step()
        return next(steps)

    yield Training(iterate, lambda: lambda obs: int(state.action(obs)[0] > 0))
