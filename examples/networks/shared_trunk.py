"""Two policies on one trunk, which the gradients of both train.

A dot lies on a grid. Both agents see the grid: one is paid for naming the dot's row, and the other
for naming its column. Each has its own heads, and even its own action space.
"""

import tempfile

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import nn

from rondo import Algorithm, Module, Policy, PPOConfig

GRID = {"row": 3, "column": 5}


class Dot(ParallelEnv):
    possible_agents = list(GRID)

    def observation_space(self, agent):
        return spaces.Box(0, 1, tuple(GRID.values()))

    def action_space(self, agent):
        return spaces.Discrete(GRID[agent])

    def reset(self, *, seed=None, options=None):
        rng, grid = np.random.default_rng(seed), np.zeros(tuple(GRID.values()), np.float32)
        self.place = {agent: rng.integers(size) for agent, size in GRID.items()}
        grid[self.place["row"], self.place["column"]] = 1
        self.agents, self.obs = list(GRID), dict.fromkeys(GRID, grid)
        return self.obs, {agent: {} for agent in GRID}

    def step(self, actions):
        rewards = {agent: float(actions[agent] == self.place[agent]) for agent in GRID}
        self.agents, infos = [], {agent: {} for agent in GRID}
        return self.obs, rewards, dict.fromkeys(GRID, True), dict.fromkeys(GRID, False), infos


class Trunk(nn.Sequential):
    width = 32

    def __init__(self):
        inputs = GRID["row"] * GRID["column"]
        super().__init__(nn.Flatten(), nn.Linear(inputs, self.width), nn.Tanh())


class Heads(Module):
    def __init__(self, observation_space, action_space, model_config, trunk):
        super().__init__()
        self.trunk = trunk  # The same instance in every policy of the run.
        self.policy_head = nn.Linear(trunk.width, int(action_space.n))
        self.value_head = nn.Linear(trunk.width, 1)

    def forward(self, obs, state):
        features = self.trunk(obs)
        return {"logits": self.policy_head(features), "value": self.value_head(features).squeeze(1)}


def main() -> None:
    config = (
        PPOConfig()
        .environment(Dot)
        .multi_agent(policies=list(GRID), policy_mapping={agent: agent for agent in GRID})
        .rl_module(module=Heads, shared_modules={"trunk": Trunk})
        .training(train_batch_size=128, num_epochs=3, lr=0.02)
        .debugging(seed=0)
    )
    with tempfile.TemporaryDirectory() as folder:
        with config.build() as algo:
            algo.fit(iterations=10, progress=False)
            algo.save(folder)
            algo.train()
        with Algorithm.from_checkpoint(folder) as resumed:
            resumed.train()
        # Each policy that is taken away has a copy of the trunk.
        policies = {agent: Policy.from_checkpoint(folder, agent) for agent in GRID}
    np.testing.assert_equal(resumed.get_weights(), algo.get_weights())
    print("The resumed run has the same weights, bit for bit.")
    np.testing.assert_equal(*(weights["trunk.1.weight"] for weights in algo.get_weights().values()))

    env, rewards = Dot(), []
    for seed in range(100):
        obs, _ = env.reset(seed=seed)
        rewards += env.step({agent: policies[agent].act(obs[agent]) for agent in GRID})[1].values()
    random = np.mean([1 / size for size in GRID.values()])
    print(f"Share named rightly: learnt {np.mean(rewards):.2f}, random {random:.2f}, best 1.00")


if __name__ == "__main__":
    main()
