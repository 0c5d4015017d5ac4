"""A module with memory of its own: attention over a window of the latest observations.

At each step the agent sees a new symbol, and is asked for the one that it saw 1, 2 or 3 steps ago.
The module writes only one step. Rondo keeps each agent's window, clears it between episodes, and
unrolls the module over sequences to learn.
"""

import tempfile

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from rondo import Algorithm, Module, Policy, PPOConfig

SYMBOLS, LONGEST_LAG, STEPS = 4, 3, 12


class Recall(gymnasium.Env):
    observation_space = spaces.Dict(
        symbol=spaces.Discrete(SYMBOLS), lag=spaces.Discrete(LONGEST_LAG, start=1)
    )
    action_space = spaces.Discrete(SYMBOLS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.symbols = self.np_random.integers(SYMBOLS, size=STEPS + 1)
        self.lags = self.np_random.integers(1, LONGEST_LAG + 1, size=STEPS + 1)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        # The first steps pay nothing, since there may be nothing to recall yet.
        is_right = self.t >= LONGEST_LAG and action == self.symbols[self.t - self.lags[self.t]]
        self.t += 1
        return self.observe(), float(is_right), self.t == STEPS, False, {}

    def observe(self):
        return {"symbol": self.symbols[self.t], "lag": self.lags[self.t]}


class Attender(Module):
    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        self.length, self.width = model_config["window"], model_config["width"]
        self.embed = nn.Embedding(SYMBOLS, self.width)
        self.query = nn.Embedding(LONGEST_LAG + 1, self.width)
        self.keys = nn.Parameter(torch.zeros(self.length, self.width))  # One for each position.
        self.policy_head = nn.Linear(self.width, int(action_space.n))
        self.value_head = nn.Linear(self.width, 1)

    def initial_state(self):
        return {"window": torch.zeros(self.length, self.width)}

    def forward(self, obs, state):
        window = state["window"]  # (rows, length, width), with the oldest first.
        attention = (self.query(obs["lag"]) @ self.keys.T / self.width**0.5).softmax(1)
        recalled = (attention[..., None] * window).sum(1)
        return {
            "logits": self.policy_head(recalled),
            "value": self.value_head(recalled).squeeze(1),
            "state": {"window": torch.cat([window[:, 1:], self.embed(obs["symbol"])[:, None]], 1)},
        }


def main() -> None:
    config = (
        PPOConfig()
        .environment(Recall)
        .rl_module(module=Attender, model_config={"window": 4, "width": 16, "max_seq_len": 6})
        .training(train_batch_size=384, minibatch_size=192, num_epochs=3, lr=0.03, gamma=0)
        .debugging(seed=0)
    )
    with tempfile.TemporaryDirectory() as folder:
        with config.build() as algo:
            algo.fit(iterations=10, progress=False)
            algo.save(folder)
            algo.train()
        with Algorithm.from_checkpoint(folder) as resumed:
            resumed.train()
        policy = Policy.from_checkpoint(folder)  # It needs no env and no learner.
    np.testing.assert_equal(resumed.get_weights(), algo.get_weights())
    print("The resumed run has the same weights, bit for bit.")

    env, episodes, total = Recall(), 30, 0.0
    for seed in range(episodes):
        (obs, _), actor, done = env.reset(seed=seed), policy.actor(), False  # A new memory.
        while not done:
            obs, reward, done, _, _ = env.step(actor.act(obs))
            total += reward
    learnt = total / (episodes * (STEPS - LONGEST_LAG))
    print(f"Share recalled: learnt {learnt:.2f}, random {1 / SYMBOLS:.2f}, best 1.00")


if __name__ == "__main__":
    main()
