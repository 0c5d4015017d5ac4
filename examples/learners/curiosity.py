"""Curiosity: PPO's learner holds a second model, with an optimiser of its own.

The model is random network distillation (Burda et al. 2018, arXiv:1810.12894). It learns to predict
a fixed random network's output, so its error is large on observations that it has rarely seen.
That error is added to the rewards, and leads the agent to a goal that chance does not find.
"""

import tempfile

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from rondo import Algorithm, Policy, PPOConfig
from rondo.algorithms import PPOLearner

RUNGS = 16


class Ladder(gymnasium.Env):
    """One of three actions climbs a rung, and the others fall to the ground. Only the top pays."""

    observation_space, action_space = spaces.Discrete(RUNGS + 1), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rung = self.time = 0
        return self.rung, {}

    def step(self, action):
        self.rung = self.rung + 1 if action == self.rung % 3 else 0
        self.time += 1
        at_top = self.rung == RUNGS
        return self.rung, 10.0 * at_top, at_top, self.time == RUNGS + 4, {}


class CuriousPPO(PPOLearner):
    needs_next_obs = True

    def __init__(self, spec):
        super().__init__(spec)
        # Rondo trains and saves the modules that a learner holds. Observations come one-hot.
        self.random = nn.Linear(RUNGS + 1, 16, bias=False).requires_grad_(False)
        self.predictor = nn.Linear(RUNGS + 1, 16, bias=False)

    def configure_optimizers(self):
        # Under plain SGD, an observation's error falls with the number of visits to it.
        return [torch.optim.SGD(self.predictor.parameters(), lr=1.0)]

    def surprise(self, obs):
        return (self.predictor(obs) - self.random(obs)).square().sum(1)

    def prepare(self, table):
        """Add the bonus before advantages are estimated. Reported returns stay the env's."""
        with torch.no_grad():
            bonus = self.surprise(self.tensors(table.columns["next_obs"]))
        table.columns["rewards"] = table.columns["rewards"] + bonus.cpu().numpy()
        return super().prepare(table)

    def loss(self, batch):
        loss, metrics = super().loss(batch)
        surprise = self.surprise(batch["next_obs"]).mean()
        return loss + surprise, {**metrics, "surprise": surprise}


def climb(policy: Policy) -> int:
    env = Ladder()
    rung, _ = env.reset()
    for _ in range(RUNGS):
        rung, *_ = env.step(policy.act(rung))
    return rung


def main() -> None:
    config = (
        PPOConfig()
        .environment(Ladder)
        .rl_module(model_config={"fcnet_hiddens": []})
        .training(train_batch_size=640, minibatch_size=320, num_epochs=3, lr=0.1, gamma=0.9)
        .training(use_kl_loss=False, entropy_coeff=0.01)
        .debugging(seed=0)
    )
    with config.build() as algo:
        algo.fit(iterations=40, progress=False)
        print(f"Plain PPO climbs {climb(algo.get_policy())} of {RUNGS} rungs.")

    with tempfile.TemporaryDirectory() as folder:
        with config.learners(learner_class=CuriousPPO).build() as algo:
            algo.fit(iterations=38, progress=False)
            algo.save(f"{folder}/run")
            algo.fit(iterations=40, progress=False)
            weights = algo.get_weights()

        with Algorithm.from_checkpoint(f"{folder}/run") as resumed:
            resumed.fit(iterations=40, progress=False)
            np.testing.assert_equal(resumed.get_weights(), weights)
            print("The resumed run is bit-identical.")
            resumed.get_policy().save(f"{folder}/policy")

        policy = Policy.from_checkpoint(f"{folder}/policy")
        print(f"With curiosity, the saved policy climbs {climb(policy)} of {RUNGS} rungs.")


if __name__ == "__main__":
    main()
