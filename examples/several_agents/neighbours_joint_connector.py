"""A joint connector builds each agent's input from its neighbours' observations.

Agents stand in a ring. Each sees a coin of its own, and is paid for naming the coin of the agent
to its left, which it can know only through the connector.
"""

import numpy as np
from gymnasium import spaces

from rondo import PPOConfig
from rondo.connectors import Connector


class Ring:
    """A one-step game, as an RLlib-style dict env."""

    possible_agents = ["north", "east", "south", "west"]
    observation_spaces = dict.fromkeys(possible_agents, spaces.Box(0, 1, (1,)))
    action_spaces = dict.fromkeys(possible_agents, spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        self.coins = np.random.default_rng(seed).integers(2, size=(4, 1)).astype(np.float32)
        return dict(zip(self.possible_agents, self.coins, strict=True)), {}

    def step(self, actions):
        agents = enumerate(self.possible_agents)
        rewards = {agent: float(actions[agent] == self.coins[i - 1, 0]) for i, agent in agents}
        return {}, rewards, {"__all__": True}, {"__all__": False}, {}


class Neighbours(Connector):
    """Gives each agent the observations of its left neighbour, itself and its right neighbour."""

    def output_space(self, space):
        self.absent = np.zeros_like(space[self.agent_ids[0]].low)
        wider = spaces.Box(-np.inf, np.inf, (3 * len(self.absent),))
        return spaces.Dict(dict.fromkeys(self.agent_ids, wider))

    def __call__(self, batch, context):
        # The batch holds only the living agents of one env.
        ring = [batch.get(agent, self.absent) for agent in self.agent_ids]
        return {
            agent: np.concatenate([ring[i - 1], ring[i], ring[(i + 1) % len(ring)]])
            for i, agent in enumerate(self.agent_ids)
            if agent in batch
        }


def main() -> None:
    config = PPOConfig().environment(Ring).training(train_batch_size=128, lr=3e-3).debugging(seed=0)
    for title, joint in ("Alone", []), ("With neighbours", [Neighbours()]):
        with config.connectors(joint=joint).build() as algo:
            algo.fit(iterations=6, progress=False)
            score = algo.evaluate(50, seed=0)["env_runners"]["episode_return_mean"]
            print(f"{title}: {score:.1f} of 4 agents are right")
            policy = algo.get_policy()

    # The policy carries the joint pipeline, and reads what that puts out.
    seen = policy.joint(Ring().reset(seed=1)[0])
    print(f"east sees {seen['east']} and answers {policy.act(seen['east'])}")


if __name__ == "__main__":
    main()
