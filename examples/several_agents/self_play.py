"""PPO learns tic-tac-toe by playing itself and frozen snapshots of its past.

`rondo train examples/configs/ppo_tictactoe.yaml` runs the same training.
"""

import argparse
from collections import Counter

from rondo import Algorithm, PolicySpec, PPOConfig, SelfPlay


def play_against_random(algo: Algorithm, games: int) -> None:
    (learner,) = algo.trained_policies
    algo.add_policy("random", PolicySpec(act="random"))
    for seat, agent in zip(("first", "second"), algo.agents, strict=True):
        algo.set_policy_mapping({agent: learner, "*": "random"})
        ends = Counter(algo.evaluate(games)["env_runners"]["module_episode_returns"][learner])
        print(f"Moving {seat} against random play: {ends[1]} won, {ends[0]} drawn, {ends[-1]} lost")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=80_000, help="moves to learn from")
    parser.add_argument("--episodes", type=int, default=500, help="games in each seat at the end")
    args = parser.parse_args()

    config = (
        PPOConfig()
        .environment("classic/tictactoe-v3")  # Its action mask is found and used by itself.
        .callbacks(SelfPlay(pool_size=20, interval=4, mirror=0.5))
        .env_runners(num_envs_per_env_runner=64)
        .training(train_batch_size=1024, minibatch_size=128, lr=2e-3, lambda_=0.7)
        # A policy that settles on one line never meets the boards that others play.
        .training(entropy_coeff=0.1, use_kl_loss=False)
        .rl_module(model_config={"fcnet_hiddens": [128, 128], "fcnet_activation": "relu"})
        .debugging(seed=args.seed)
    )
    with config.build() as algo:
        for stage in range(1, 6):
            result = algo.fit(env_steps=max(1, args.steps * stage // 5), progress=False)
            pool = result["env_runners"]["self_play"]
            print(
                f"{result['num_env_steps_sampled_lifetime']:7,} moves: wins {pool['win_rate']:.0%}"
                f" and loses {pool['loss_rate']:.0%} against a pool of {pool['pool_size']}"
            )
        play_against_random(algo, args.episodes)


if __name__ == "__main__":
    main()
