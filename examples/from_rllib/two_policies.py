"""A `MultiAgentEnv` with two policies, of which one trains."""

import gymnasium as gym

from rondo.rllib import FlattenObservations, MultiAgentEnv, PPOConfig


class RockPaperScissors(MultiAgentEnv):
    """The student is shown a move, which the teacher shifts, and is paid for beating it."""

    def __init__(self, config=None):
        super().__init__()
        self.agents = self.possible_agents = ["student", "teacher"]
        self.observation_spaces = dict.fromkeys(self.agents, gym.spaces.Discrete(3))
        self.action_spaces = dict.fromkeys(self.agents, gym.spaces.Discrete(3))
        self.rounds = (config or {}).get("rounds", 10)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.played, self.shown = 0, int(self.np_random.integers(3))
        return {"student": self.shown, "teacher": 0}, {}

    def step(self, actions):
        won = float(actions["student"] == (self.shown + 1) % 3)
        self.played, self.shown = self.played + 1, int(self.np_random.integers(3))
        self.shown = (self.shown + int(actions["teacher"])) % 3
        observations = {"student": self.shown, "teacher": int(actions["student"])}
        over = {"__all__": self.played == self.rounds}
        return observations, {"student": won, "teacher": -won}, over, {"__all__": False}, {}


config = (
    PPOConfig()
    .environment(RockPaperScissors, env_config={"rounds": 10})
    .env_runners(
        num_env_runners=0,
        env_to_module_connector=lambda env, spaces, device: FlattenObservations(multi_agent=True),
    )
    .multi_agent(
        policies={"student", "teacher"},
        policy_mapping_fn=lambda agent_id, episode, **kwargs: agent_id,
        policies_to_train=["student"],
    )
    .training(train_batch_size_per_learner=800, minibatch_size=100, num_epochs=6, lr=3e-3)
    .debugging(seed=0)
)

algo = config.build_algo()
for _ in range(5):
    returns = algo.train()["env_runners"]["module_episode_returns_mean"]
print("student:", returns["student"])
algo.stop()
