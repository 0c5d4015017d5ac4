"""An action of two parts, in which the second depends on the first: p(shelf) p(item | shelf).

The agent takes one item from a few shelves, and is paid its price. The module gives a
`distribution` of its own, whose second head looks only at the shelf that the first one chose.
"""

import tempfile

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.distributions import Categorical

from rondo import Algorithm, Module, Policy, PPOConfig

SHELVES, ITEMS = 3, 4


class Shelves(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (SHELVES, ITEMS))
    action_space = spaces.Dict(shelf=spaces.Discrete(SHELVES), item=spaces.Discrete(ITEMS))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prices = self.np_random.random((SHELVES, ITEMS), np.float32) ** 3
        return self.prices, {}

    def step(self, action):
        return self.prices, float(self.prices[action["shelf"], action["item"]]), True, False, {}


class ShelfThenItem:
    """A distribution needs `sample`, `log_prob` and `mode`. Rondo estimates its entropy and KL."""

    def __init__(self, shelf_logits, item_logits_of):
        self.shelves, self.item_logits_of = Categorical(logits=shelf_logits), item_logits_of

    def items(self, shelf):
        return Categorical(logits=self.item_logits_of(shelf))

    def sample(self):
        shelf = self.shelves.sample()
        return {"shelf": shelf, "item": self.items(shelf).sample()}

    def log_prob(self, actions):
        shelf, item = actions["shelf"], actions["item"]
        return self.shelves.log_prob(shelf) + self.items(shelf).log_prob(item)

    @property
    def mode(self):
        shelf = self.shelves.mode
        return {"shelf": shelf, "item": self.items(shelf).mode}


class Picker(Module):
    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        self.shelf_head = nn.Sequential(nn.Linear(ITEMS, 16), nn.ReLU(), nn.Linear(16, 1))
        self.item_head = nn.Linear(ITEMS, ITEMS)
        self.value_head = nn.Linear(SHELVES * ITEMS, 1)

    def forward(self, obs, state):
        prices, rows = 4 * obs - 1, torch.arange(obs.shape[0], device=obs.device)
        distribution = ShelfThenItem(
            self.shelf_head(prices).squeeze(2), lambda shelf: self.item_head(prices[rows, shelf])
        )
        return {"distribution": distribution, "value": self.value_head(obs.flatten(1)).squeeze(1)}


def main() -> None:
    config = (
        PPOConfig()
        .environment(Shelves)
        .rl_module(module=Picker)
        .training(train_batch_size=256, minibatch_size=128, num_epochs=3, lr=0.03)
        .debugging(seed=0)
    )
    with tempfile.TemporaryDirectory() as folder:
        with config.build() as algo:
            algo.fit(iterations=12, progress=False)
            algo.save(folder)
            algo.train()
        with Algorithm.from_checkpoint(folder) as resumed:
            resumed.train()
        policy = Policy.from_checkpoint(folder)  # It needs no env and no learner.
    np.testing.assert_equal(resumed.get_weights(), algo.get_weights())
    print("The resumed run has the same weights, bit for bit.")

    env, scores = Shelves(), []
    for seed in range(200):
        prices, _ = env.reset(seed=seed)
        scores.append([env.step(policy.act(prices))[1], prices.mean(), prices.max()])
    learnt, random, best = np.mean(scores, axis=0)
    print(f"Price of the item: learnt {learnt:.2f}, random {random:.2f}, best {best:.2f}")


if __name__ == "__main__":
    main()
