"""MAgent2's battle: a MADDPG team learns to beat a frozen, pre-trained DQN team, and is filmed.

It takes about four minutes, and needs `pip install magent2 pygame-ce`.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from rondo import AlgorithmConfig, DQNConfig, MADDPGConfig, Policy, PolicySpec, PPOConfig

ENV = "magent2.environments.battle_v4:parallel_env"
ENV_CONFIG = {"map_size": 16, "max_cycles": 100}
TEAMS = {"red_*": "red", "blue_*": "blue"}
DENSE = {"conv_filters": []}  # The 13x13 view would get a CNN, which is slower on a CPU.
LEARNERS = {
    "MADDPG": MADDPGConfig().training(
        train_batch_size=64,
        training_intensity=4,
        n_step=3,
        tau=0.05,
        replay_buffer_config={"capacity": 30_000},
    ),
    "PPO": PPOConfig().training(gamma=0.95, train_batch_size=1024, minibatch_size=512, lr=1e-3),
}


def pretrain_red(folder: Path, steps: int, seed: int) -> str:
    """Train red against a team that moves at random, and return the path of its policy."""
    config = (
        DQNConfig()
        .environment(ENV, env_config=ENV_CONFIG)
        .multi_agent(
            policies={"red": PolicySpec(), "blue": PolicySpec(act="random")}, policy_mapping=TEAMS
        )
        .training(gamma=0.95, train_batch_size=64, td_error_loss_fn="huber")
        .training(normalize_observations=False, normalize_rewards=False)
        .training(replay_buffer_config={"capacity": 100_000})
        .rl_module(model_config={**DENSE, "fcnet_hiddens": [64, 64]})
        .debugging(seed=seed)
    )
    with config.build() as algo:
        algo.fit(env_steps=steps, progress=False)
        return algo.get_policy("red").save(folder / "red")


def count_survivors(env: Any, metrics_logger: Any) -> None:
    red, blue = map(env.unwrapped.env.get_num, env.unwrapped.handles)
    metrics_logger.log_value("blue_wins", blue > red)


def against(red: str, learner: str, seed: int) -> AlgorithmConfig:
    """Blue learns. Red is frozen, and makes one move in twenty at random, so that games differ."""
    return (
        LEARNERS[learner]
        .copy()
        .environment(ENV, env_config=ENV_CONFIG)
        .multi_agent(
            policies={"red": PolicySpec(checkpoint=red, explore=True), "blue": PolicySpec()},
            policy_mapping=TEAMS,
            policies_to_train=["blue"],
        )
        .rl_module(model_config=DENSE)
        .callbacks(on_episode_end=count_survivors)
        .debugging(seed=seed)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learner", choices=LEARNERS, default="MADDPG")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pretrain-steps", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=150_000)
    parser.add_argument("--episodes", type=int, default=20, help="for each point of the curve")
    parser.add_argument("--video", default="battle.gif", help="a .gif, .mp4 or .webm to write")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        red = pretrain_red(Path(scratch), args.pretrain_steps, args.seed)
        with against(red, args.learner, args.seed).build() as algo:
            print("env steps   blue's return   red's return   blue wins")
            for stage in range(1, 6):
                steps = max(1, args.steps * stage // 5)
                algo.fit(env_steps=steps, progress=False)
                scores = algo.evaluate(args.episodes, explore=True)["env_runners"]
                blue, theirs = (scores["module_episode_returns_mean"][p] for p in ("blue", "red"))
                print(f"{steps:9,} {blue:15.1f} {theirs:14.1f} {scores['blue_wins']:11.0%}")

            before, after = Policy.from_checkpoint(red).get_weights(), algo.get_weights()["red"]
            assert all(np.array_equal(after[name], array) for name, array in before.items())
            print("Red's weights are bit-identical.")
            saved = algo.save(Path(scratch, "run"), replay=False)

        film = ["evaluate", saved, "--episodes", "1", "--explore", "--video", args.video]
        without_hook = ["--set", "callbacks_on_episode_end=null", "--trusted"]
        subprocess.run([sys.executable, "-m", "rondo", *film, *without_hook], check=True)


if __name__ == "__main__":
    main()
