"""A pointer network (Vinyals et al. 2015, arXiv:1506.03134) orders a set of jobs.

One machine runs the jobs one at a time, and each costs its weight for as long as it waits. The
network scores every job with the same layers, so neither their order nor their number matters.
The best schedule is known: it takes the jobs by weight / duration.
"""

import tempfile

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn

from rondo import Algorithm, Module, Policy, PPOConfig

MOST_JOBS = 6


class Jobs(gymnasium.Env):
    observation_space = spaces.Dict(
        jobs=spaces.Box(0, 1, (MOST_JOBS, 2)),  # Each one's duration and weight.
        action_mask=spaces.MultiBinary(MOST_JOBS),  # Which are waiting.
    )
    action_space = spaces.Discrete(MOST_JOBS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.jobs = self.np_random.uniform(0.05, 1, (MOST_JOBS, 2)).astype(np.float32)
        self.waiting = np.arange(MOST_JOBS) < self.np_random.integers(3, MOST_JOBS + 1)
        return self.observe(), {}

    def step(self, action):
        self.waiting[action] = False
        cost = self.jobs[action, 0] * self.jobs[self.waiting, 1].sum()
        return self.observe(), -float(cost), not self.waiting.any(), False, {}

    def observe(self):
        return {"jobs": self.jobs, "action_mask": self.waiting.astype(np.int8)}


class Pointer(Module):
    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        width = model_config["width"]
        self.embed = nn.Sequential(nn.Linear(2, width), nn.Tanh())
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.score = nn.Linear(width, 1)
        self.value = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, obs, state):
        jobs = self.embed(4 * obs["jobs"] - 2)  # (rows, jobs, width)
        summary = (jobs * obs["action_mask"][..., None]).mean(1)
        scores = self.score((self.key(jobs) + self.query(summary)[:, None]).tanh())
        # Rondo applies the mask to the logits.
        return {"logits": scores.squeeze(2), "value": self.value(summary).squeeze(1)}


def mean_cost(choose, episodes=100):
    env, total = Jobs(), 0.0
    for seed in range(episodes):
        (obs, _), done = env.reset(seed=seed), False
        while not done:
            obs, reward, done, _, _ = env.step(choose(obs))
            total -= reward
    return total / episodes


def main() -> None:
    config = (
        PPOConfig()
        .environment(Jobs)
        .rl_module(module=Pointer, model_config={"width": 16})
        .training(train_batch_size=512, minibatch_size=128, num_epochs=3, lr=0.01, lambda_=0.8)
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

    rng = np.random.default_rng(0)
    random = mean_cost(lambda obs: rng.choice(np.flatnonzero(obs["action_mask"])))
    best = mean_cost(lambda o: np.argmax(o["action_mask"] * o["jobs"][:, 1] / o["jobs"][:, 0]))
    learnt = mean_cost(policy.act)
    print(f"Cost of waiting: learnt {learnt:.2f}, random {random:.2f}, best {best:.2f}")


if __name__ == "__main__":
    main()
