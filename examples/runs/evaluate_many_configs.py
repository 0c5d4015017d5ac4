"""Score one trained pendulum under several gravities, building the algorithm only once.

On the command line, that is `rondo evaluate RUN --sweep g=2,6,10,14,18`.
"""

import argparse
import tempfile

from rondo import Algorithm, PPOConfig


def train(run: str, steps: int) -> None:
    config = PPOConfig().environment("Pendulum-v1").training(gamma=0.9).debugging(seed=0)
    with config.build() as algo:
        algo.fit(env_steps=steps, out=run, progress=False)


def sweep(run: str, episodes: int) -> None:
    with Algorithm.from_checkpoint(run, overrides={"num_env_runners": 0}) as algo:
        for gravity in 2.0, 6.0, 10.0, 14.0, 18.0:
            # One seed gives every gravity the same starting positions.
            scores = algo.evaluate(episodes, env_config={"g": gravity}, seed=0)["env_runners"]
            mean, worst = scores["episode_return_mean"], scores["episode_return_min"]
            print(f"g = {gravity:4}: mean return {mean:5.0f}, worst {worst:5.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000, help="env steps to train for")
    parser.add_argument("--episodes", type=int, default=10, help="episodes for each gravity")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as run:
        train(run, args.steps)
        sweep(run, args.episodes)


if __name__ == "__main__":
    main()
