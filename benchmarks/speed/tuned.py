"""What `time_to_score` asks for and gets, and the settings that each library brings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

WINDOW = 100  # The episodes whose mean is a score.


@dataclass(frozen=True)
class Goal:
    env: str
    mark: float
    cap_seconds: float
    settings: dict[str, dict[str, Any]]  # by library, in its own names
    # A workload on compiled envs, whose settings every library then takes. See `greedy_run`.
    workload: str | None = None
    cached: bool = True  # whether a run finds the code that an earlier process has compiled

    @property
    def title(self) -> str:
        compiled = f", compiled, {'warm' if self.cached else 'empty'} caches"
        return f"{self.env}, {self.mark:g}{compiled if self.workload else ''}"


@dataclass(frozen=True)
class Outcome:
    reached: bool
    seconds: float  # from the start of the process to the mark, or else to the end of the run
    steps: int  # that had been taken by then; on Python envs, in episodes that had ended
    best_mean: float | None  # None until there is a mean of WINDOW episodes


def _falling_from(first: float) -> Callable[[float], float]:
    return lambda share_remaining: first * share_remaining


# The RL Baselines3 Zoo's hyperparams/ppo.yml, at commit 00128b5. Its networks are the default ones.
_ZOO_CARTPOLE = {
    "n_envs": 8,
    "n_timesteps": 100_000,
    "n_steps": 32,
    "batch_size": 256,
    "n_epochs": 20,
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "ent_coef": 0.0,
    "learning_rate": _falling_from(1e-3),
    "clip_range": _falling_from(0.2),
}

# The same file, which lists these for LunarLander-v2. It stops at a million steps, but no schedule
# depends on that, so here the run may go on.
_ZOO_LUNAR_LANDER = {
    "n_envs": 16,
    "n_timesteps": 10**9,
    "n_steps": 1024,
    "batch_size": 64,
    "n_epochs": 4,
    "gamma": 0.999,
    "gae_lambda": 0.98,
    "ent_coef": 0.01,
}

# Ray's rllib/tuned_examples/ppo/cartpole_ppo.py, at commit 00ff334. The rest are RLlib's defaults.
_RLLIB_CARTPOLE = {
    "lr": 3e-4,
    "num_epochs": 6,
    "vf_loss_coeff": 0.01,
    "model_config": {"fcnet_hiddens": [32], "fcnet_activation": "linear", "vf_share_layers": True},
}

_COMPILED = Goal("CartPole-v1", 475, 180, {"rondo": {}, "rltools": {}, "rejax": {}}, "compiled")

# On Python envs Rondo keeps its defaults. RLlib enters only where its tuned settings are known.
GOALS = {
    "compiled": _COMPILED,
    "compiled-first-run": replace(_COMPILED, cached=False),
    "cartpole": Goal(
        "CartPole-v1",
        450,
        cap_seconds=180,
        settings={
            "rondo": {},
            "rllib": _RLLIB_CARTPOLE,
            "sb3": _ZOO_CARTPOLE,
            "sbx": _ZOO_CARTPOLE,
        },
    ),
    "lunar-lander": Goal(
        "LunarLander-v3",
        200,
        cap_seconds=600,
        settings={"rondo": {}, "sb3": _ZOO_LUNAR_LANDER, "sbx": _ZOO_LUNAR_LANDER},
    ),
}
