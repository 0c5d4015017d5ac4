"""An algorithm of your own: Munchausen DQN (Vieillard et al. 2020, arXiv:2007.14430).

In this folder, the command line knows it by its path:

    rondo train CartPole-v1 --algorithm own_algorithm:MunchausenConfig --stop-steps 20000
"""

import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import torch

import rondo
from rondo.learning import Fraction, Positive, ReplayLearner, ReplayLearnerSettings, setting
from rondo.networks import QNetwork

SETTINGS = """
algorithm: Munchausen
env: FrozenLake-v1
env_config: {is_slippery: false}
temperature: 0.01
gamma: 0.9
lr: 0.003
seed: 0
"""


class MunchausenSettings(ReplayLearnerSettings):
    network_class = QNetwork
    defaults = {"train_batch_size": 64, "tau": 0.1, "min_sample_timesteps_per_iteration": 1000}

    temperature: Positive = setting(0.03, "training", "Softness of the policy in the targets.")
    bonus: Fraction = setting(0.9, "training", "Weight of the log-policy added to each reward.")

    def check_actions(self, layout):
        if not layout.is_one_choice:
            raise rondo.ConfigError(f"Munchausen needs Discrete actions, not {layout.space}.")

    def exploration_at(self, env_steps):
        return max(0.1, 1 - env_steps / 8000)  # A QNetwork takes this as its epsilon.


class MunchausenLearner(ReplayLearner):
    def __init__(self, spec):
        super().__init__(spec)
        self.target = self.target_of(self.network)

    def loss(self, batch):
        actions, scale = batch["actions"][:, None], self.reward_scale
        temperature = self.settings.temperature * scale

        def logits(obs, mask):
            return self.target(obs).masked_fill(~mask, -torch.inf) / temperature

        log_policy = logits(batch["obs"], batch["action_mask"]).log_softmax(1).gather(1, actions)
        bonus = self.settings.bonus * (temperature * log_policy[:, 0]).clamp(min=-scale)
        future = temperature * logits(batch["next_obs"], batch["next_action_mask"]).logsumexp(1)
        targets = batch["rewards"] + bonus + batch["discounts"] * future
        errors = self.network(batch["obs"]).gather(1, actions)[:, 0] - targets
        return (batch["weights"] * (errors / scale).square()).mean(), {"td_error": errors}


@rondo.register_algorithm
class MunchausenConfig(rondo.AlgorithmConfig):
    algorithm = "Munchausen"
    settings_class = MunchausenSettings
    default_learner = MunchausenLearner


def main(folder: Path) -> None:
    (folder / "lake.yaml").write_text(SETTINGS)
    with rondo.AlgorithmConfig.from_yaml(folder / "lake.yaml").build() as algo:
        algo.fit(iterations=4, out=folder / "run", progress=False)
        algo.train()
        weights = algo.get_weights()

    with rondo.Algorithm.from_checkpoint(folder / "run") as resumed:
        resumed.train()
        np.testing.assert_equal(resumed.get_weights(), weights)
        print("The resumed run is bit-identical.")

    policy = rondo.Policy.from_checkpoint(folder / "run")
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    path, over = [env.reset()[0]], False
    while not over:
        cell, reward, terminated, truncated, _ = env.step(policy.act(path[-1]))
        path, over = [*path, cell], terminated or truncated
    print(f"The saved policy walks {path}, and earns {reward:.0f}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
