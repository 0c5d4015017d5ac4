"""Rejax: PPO and gymnax's CartPole, with each iteration one XLA program.

Its work differs in two ways: it clips gradients by element rather than by norm, and it clips the
value loss around the old values.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import rejax
from gymnax.wrappers.compat import LegacyStepAPIWrapper

from benchmarks.speed.contenders import Training, cache_folder
from benchmarks.speed.workloads import Workload


def _algorithm(workload: Workload) -> Any:
    settings = workload.settings
    network = settings["model_config"]
    return rejax.PPO.create(
        env="CartPole-v1",
        num_envs=workload.num_envs,
        num_steps=settings["train_batch_size"] // workload.num_envs,
        num_minibatches=settings["train_batch_size"] // settings["minibatch_size"],
        num_epochs=settings["num_epochs"],
        learning_rate=settings["lr"],
        gamma=settings["gamma"],
        gae_lambda=settings["lambda_"],
        clip_eps=settings["clip_param"],
        vf_coef=settings["vf_loss_coeff"],
        ent_coef=settings["entropy_coeff"],
        max_grad_norm=settings["grad_clip"],
        agent_kwargs={
            "hidden_layer_sizes": network["fcnet_hiddens"],
            "activation": network["fcnet_activation"],
        },
    )


@contextmanager
def start(workload: Workload, seed: int) -> Iterator[Training]:
    jax.config.update("jax_compilation_cache_dir", str(cache_folder()))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    algorithm = _algorithm(workload)
    state = jax.jit(algorithm.init_state)(jax.random.PRNGKey(seed))
    # Rejax expects gymnax's older `step`. The wrapper cannot be copied, which `init_state` does.
    algorithm = algorithm.replace(env=LegacyStepAPIWrapper(algorithm.env))
    # Ahead of time, so that no later call can compile again for a type that the first has changed.
    advance = jax.jit(algorithm.train_iteration).lower(state).compile()

    def iterate() -> int:
        nonlocal state
        state = jax.block_until_ready(advance(state))
        return int(state.global_step)

    @jax.jit
    def likeliest(weights: Any, obs: Any) -> Any:
        return algorithm.actor.apply(weights, obs[None], method="_action_dist").mode()[0]

    def greedy() -> Callable[[Any], int]:
        return lambda obs: int(likeliest(state.actor_ts.params, obs))

    yield Training(iterate, greedy)
