"""Small runs of the replay algorithms."""

import numpy as np

import rondo
from rondo.learning.transitions import with_histories


def config_of(name, env, **settings):
    """Each iteration has 32 env steps, and 2 updates of 32 rows."""
    small = {
        "seed": 0,
        "num_envs_per_env_runner": 4,
        "model_config": {} if "module" in settings else {"fcnet_hiddens": [16]},
        "train_batch_size": 32,
        "training_intensity": 2,
        "min_sample_timesteps_per_iteration": 32,
        "num_steps_sampled_before_learning_starts": 0,
        "replay_buffer_config": {"capacity": 2000},
    }
    config = rondo.AlgorithmConfig.from_dict({"algorithm": name, "env": env, **small})
    return config.update_from_dict(settings)


def sample_of(learner, count=None):
    """Some transitions, and the batch that the loss would get of them."""
    settings, generator = learner.settings, np.random.default_rng(0)
    count = count or settings.train_batch_size
    sampled = learner.feed.sampler.sample(generator, count, settings.n_step, settings.gamma)
    return sampled, with_histories(learner.tensors(learner.feed.batch_of(sampled)))
