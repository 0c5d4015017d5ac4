"""MAgent2's battle: a MADDPG team learns to fight a frozen, pre-trained DQN team.

Needs `pip install magent2`.
"""

import argparse
from typing import Any

import numpy as np

from rondo import DQNConfig, MADDPGConfig, PolicySpec

ENV = "magent2.environments.battle_v4:parallel_env"
ENV_CONFIG = {"map_size": 16, "max_cycles": 100}
TEAMS = {"red_*": "red", "blue_*": "blue"}
DENSE = {"conv_filters": []}  # The 13x13 view would get a CNN, which is slower on a CPU.
# The settings below were tuned, and the figures in docs/learning.md measured, without these.
NO_NORMALISERS = {"normalize_observations": False, "normalize_rewards": False}


def dqn() -> DQNConfig:
    return (
        DQNConfig()
        .training(gamma=0.95, replay_buffer_config={"capacity": 100_000}, **NO_NORMALISERS)
        .training(train_batch_size=64, td_error_loss_fn="huber")
        .rl_module(model_config={**DENSE, "fcnet_hiddens": [64, 64]})
    )


def pretrain_red(steps: int, seed: int) -> dict[str, Any]:
    """Red's weights, after it has learnt against a team that moves at random."""
    config = (
        dqn()
        .environment(ENV, env_config=ENV_CONFIG)
        .multi_agent(
            policies={"red": PolicySpec(), "blue": PolicySpec(act="random")}, policy_mapping=TEAMS
        )
        .debugging(seed=seed)
    )
    with config.build() as algo:
        algo.fit(env_steps=steps, progress=False)
        return algo.get_weights(["red"])


def train_blue(weights: dict[str, Any], steps: int, seed: int, episodes: int) -> None:
    config = (
        MADDPGConfig()  # Its critic reads only the agents that it trains: the blue team.
        .environment(ENV, env_config=ENV_CONFIG)
        .multi_agent(
            policies={"red": PolicySpec(config=dqn()), "blue": PolicySpec()},
            policy_mapping=TEAMS,
            policies_to_train=["blue"],
        )
        .callbacks(on_algorithm_init=lambda algorithm, **_: algorithm.set_weights(weights))
        .rl_module(model_config=DENSE)
        .training(
            train_batch_size=64,
            training_intensity=8,
            n_step=3,
            tau=0.05,
            policy_regularization=0.1,  # Small logits keep blue trying its attacks.
            replay_buffer_config={"capacity": 20_000},
            **NO_NORMALISERS,
        )
        .debugging(seed=seed)
    )
    with config.build() as algo:
        print("env steps   blue (MADDPG)   red (frozen DQN)")
        for stage in range(6):
            if stage:
                algo.fit(env_steps=max(1, steps * stage // 5), progress=False)
            scores = algo.evaluate(episodes)["env_runners"]["module_episode_returns_mean"]
            print(f"{steps * stage // 5:9,} {scores['blue']:15.1f} {scores['red']:18.1f}")

        after = algo.get_weights(["red"])["red"]
        assert all(np.array_equal(after[name], array) for name, array in weights["red"].items())
        print("Red's weights are bit-identical.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pretrain-steps", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--episodes", type=int, default=10, help="for each point of the curve")
    args = parser.parse_args()
    train_blue(pretrain_red(args.pretrain_steps, args.seed), args.steps, args.seed, args.episodes)


if __name__ == "__main__":
    main()
