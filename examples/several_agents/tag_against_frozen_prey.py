"""MPE's simple_tag: three MADDPG chasers learn to catch a frozen, pre-trained DQN prey.

Only catches pay. It takes about four minutes, and needs `pip install mpe2`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from rondo import Algorithm, AlgorithmConfig, DQNConfig, MADDPGConfig, Policy, PolicySpec

ENV = "mpe/simple_tag-v4"
ROLES = {"adversary_*": "chasers", "agent_*": "prey"}


def pretrain_prey(folder: Path, steps: int, seed: int) -> str:
    """Train the prey to flee random chasers, and return the path of its policy."""
    config = (
        DQNConfig()
        .environment(ENV)
        .multi_agent(
            policies={"prey": PolicySpec(), "chasers": PolicySpec(act="random")},
            policy_mapping=ROLES,
        )
        .training(gamma=0.9, train_batch_size=64)
        .training(normalize_observations=False, normalize_rewards=False)
        .rl_module(model_config={"fcnet_hiddens": [64, 64]})
        .debugging(seed=seed)
    )
    with config.build() as algo:
        algo.fit(env_steps=steps, progress=False)
        return algo.get_policy("prey").save(folder / "prey")


def against(prey: str, seed: int) -> AlgorithmConfig:
    """The chasers learn. Their critic reads only the agents that it trains."""
    return (
        MADDPGConfig()
        .environment(ENV)
        .multi_agent(
            policies={"prey": PolicySpec(checkpoint=prey), "chasers": PolicySpec()},
            policy_mapping=ROLES,
            policies_to_train=["chasers"],
        )
        .env_runners(num_envs_per_env_runner=32)
        .training(gamma=0.9, n_step=5, lr=5e-4, tau=0.05)
        .debugging(seed=seed)
    )


def chasers_return(algo: Algorithm, episodes: int) -> float:
    """The three chasers' summed greedy return, from the same starts every time."""
    scores = algo.evaluate(episodes, seed=0)["env_runners"]
    return scores["module_episode_returns_mean"]["chasers"]


def random_return(config: AlgorithmConfig, episodes: int) -> float:
    """What random chasers earn from the prey of that config."""
    at_random = {"policies.chasers": PolicySpec(act="random"), "policies_to_train": []}
    with config.copy().update_from_dict(at_random).build() as algo:
        return chasers_return(algo, episodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pretrain-steps", type=int, default=15_000)
    parser.add_argument("--steps", type=int, default=120_000)
    parser.add_argument("--episodes", type=int, default=100, help="for each point of the curve")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        prey = pretrain_prey(Path(scratch), args.pretrain_steps, args.seed)
        config = against(prey, args.seed)
        print(f"Random chasers earn {random_return(config, args.episodes):.1f}.")
        with config.build() as algo:
            print("env steps   chasers' return")
            for stage in range(1, 5):
                steps = max(1, args.steps * stage // 4)
                algo.fit(env_steps=steps, progress=False)
                print(f"{steps:9,} {chasers_return(algo, args.episodes):17.1f}")

            before, after = Policy.from_checkpoint(prey).get_weights(), algo.get_weights()["prey"]
            assert all(np.array_equal(after[name], array) for name, array in before.items())
            print("The prey's weights are bit-identical.")


if __name__ == "__main__":
    main()
