"""Train, then go on with other runners, another learning rate and another env config."""

import argparse
import tempfile
from typing import Any

from rondo import Algorithm, PPOConfig


def report(result: dict[str, Any]) -> None:
    print(
        f"{result['num_env_steps_sampled_lifetime']:,} steps, "
        f"{result['fault_tolerance']['num_healthy_workers']} runner processes, "
        f"lr {result['learners']['default_policy']['lr']}, "
        f"return {result['env_runners']['episode_return_mean']:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50_000, help="env steps in each stage")
    parser.add_argument("--runners", type=int, default=2, help="processes to resume with")
    args = parser.parse_args()

    config = PPOConfig().environment("Pendulum-v1").training(gamma=0.9).debugging(seed=0)
    config.env_runners(num_envs_per_env_runner=8)
    with tempfile.TemporaryDirectory() as run:
        with config.build() as algo:
            report(algo.fit(env_steps=args.steps, out=run, progress=False))

        changes = {"num_env_runners": args.runners, "lr": 3e-4, "env_config": {"g": 12.0}}
        with Algorithm.from_checkpoint(run, overrides=changes) as algo:
            # Limits are lifetime totals, and the run's log goes on where it stopped.
            report(algo.fit(env_steps=2 * args.steps, out=run, progress=False))

            print("Changed while running:", algo.reconfigure({"lr": 1e-4}))
            report(algo.fit(env_steps=3 * args.steps, out=run, progress=False))


if __name__ == "__main__":
    main()
