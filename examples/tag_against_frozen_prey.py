"""MPE's simple_tag: three MADDPG chasers learn to catch a frozen, pre-trained DQN prey.

Needs `pip install mpe2`.
"""

import argparse
from typing import Any

import mpe2  # noqa: F401  (registers the env)
import numpy as np
import pettingzoo
from pettingzoo.utils import BaseParallelWrapper

from rondo import Algorithm, DQNConfig, MADDPGConfig, PolicySpec

ROLES = {"adversary_*": "chasers", "agent_*": "prey"}
# The settings below were tuned, and the figures in docs/learning.md measured, without these.
NO_NORMALISERS = {"normalize_observations": False, "normalize_rewards": False}


class Tag(BaseParallelWrapper):
    """simple_tag, in which each chaser also pays `shaping` for its distance from the prey.
    Catches alone are so rare that learning from them takes far longer."""

    def __init__(self, shaping: float = 0.0) -> None:
        super().__init__(pettingzoo.make("parallel", "mpe/simple_tag-v4"))
        self.shaping = shaping

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        obs, rewards, *rest = self.env.step(actions)
        for agent in rewards:
            if agent.startswith("adversary"):
                to_prey = obs[agent][12:14]
                rewards[agent] -= self.shaping * float(np.hypot(*to_prey))
        return obs, rewards, *rest


def dqn() -> DQNConfig:
    return (
        DQNConfig()
        .training(gamma=0.9, train_batch_size=64, **NO_NORMALISERS)
        .rl_module(model_config={"fcnet_hiddens": [64, 64]})
    )


def chasers_return(algo: Algorithm, episodes: int) -> float:
    """By the game's own rewards, and from the same starts for every kind of chaser."""
    scores = algo.evaluate(episodes, seed=0, env_config={"shaping": 0.0})["env_runners"]
    return scores["module_episode_returns_mean"]["chasers"]


def pretrain_prey(steps: int, seed: int, episodes: int) -> tuple[dict[str, Any], float]:
    """The prey's weights after it has learnt to flee random chasers, and what they then earn."""
    config = (
        dqn()
        .environment(Tag)
        .multi_agent(
            policies={"prey": PolicySpec(), "chasers": PolicySpec(act="random")},
            policy_mapping=ROLES,
        )
        .debugging(seed=seed)
    )
    with config.build() as algo:
        algo.fit(env_steps=steps, progress=False)
        return algo.get_weights(["prey"]), chasers_return(algo, episodes)


def train_chasers(
    weights: dict[str, Any], steps: int, seed: int, episodes: int, shaping: float
) -> float:
    config = (
        MADDPGConfig()  # Its critic reads only the agents that it trains: the chasers.
        .environment(Tag, env_config={"shaping": shaping})
        .multi_agent(
            policies={"prey": PolicySpec(config=dqn()), "chasers": PolicySpec()},
            policy_mapping=ROLES,
            policies_to_train=["chasers"],
        )
        .callbacks(on_algorithm_init=lambda algorithm, **_: algorithm.set_weights(weights))
        .env_runners(num_envs_per_env_runner=32)
        .training(gamma=0.9, n_step=3, lr=2e-3, tau=0.05, **NO_NORMALISERS)
        .training(policy_regularization=0.1)  # Small logits keep the chasers exploring.
        .debugging(seed=seed)
    )
    with config.build() as algo:
        print("env steps   chasers' return")
        for stage in range(1, 5):
            algo.fit(env_steps=max(1, steps * stage // 4), progress=False)
            earned = chasers_return(algo, episodes if stage == 4 else max(1, episodes // 4))
            print(f"{steps * stage // 4:9,} {earned:17.1f}")

        after = algo.get_weights(["prey"])["prey"]
        assert all(np.array_equal(after[name], array) for name, array in weights["prey"].items())
        print("The prey's weights are bit-identical.")
        return earned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pretrain-steps", type=int, default=15_000)
    parser.add_argument("--steps", type=int, default=12_000)
    parser.add_argument("--episodes", type=int, default=100, help="for the final comparison")
    parser.add_argument("--shaping", type=float, default=3.0, help="0 trains on catches alone")
    args = parser.parse_args()
    weights, at_random = pretrain_prey(args.pretrain_steps, args.seed, args.episodes)
    learnt = train_chasers(weights, args.steps, args.seed, args.episodes, args.shaping)
    print(f"From the same prey, random chasers earn {at_random:.1f} and MADDPG's {learnt:.1f}.")


if __name__ == "__main__":
    main()
