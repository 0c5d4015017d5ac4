"""How sampling grows with the number of runners, when the env sleeps 10 ms a step.

Run it as `python -m benchmarks.ray_guard benchmarks.speed.scaling`, since it starts Ray.
"""

import argparse
import statistics
import time
from collections.abc import Sequence
from typing import Any

import gymnasium

import rondo
from benchmarks.output import grid, machine, parse, save, say, with_range
from benchmarks.ray_guard import require_isolation

STEP_SECONDS, FRAGMENT_STEPS, ROUNDS, TARGET = 0.01, 200, 3, 0.85


class Sleepy(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(STEP_SECONDS)
        return super().step(action)


def measure(backend: str, runners: int) -> dict[str, list[float]]:
    """PPO's defaults, with one env and the same fragment for each runner."""
    config = rondo.PPOConfig().environment(Sleepy).debugging(seed=0)
    config.env_runners(
        num_env_runners=runners, num_envs_per_env_runner=1, env_runner_backend=backend
    )
    figures: dict[str, list[float]] = {"rate": [], "learning_ms": [], "exchange_ms": []}
    with config.training(train_batch_size=FRAGMENT_STEPS * runners).build() as algo:
        algo.train()
        for _ in range(ROUNDS):
            began = time.process_time()
            result = algo.train()
            busy, learning = time.process_time() - began, result["timers"]["learner_update_timer"]
            figures["rate"].append(FRAGMENT_STEPS * runners / result["time_this_iter_s"])
            figures["learning_ms"].append(1000 * learning / runners)
            figures["exchange_ms"].append(1000 * (busy - learning) / runners)
    return figures


def markdown(rows: dict[str, dict[int, dict[str, list[float]]]]) -> str:
    lines = []
    for backend, by_count in rows.items():
        alone = statistics.median(by_count[1]["rate"])
        for runners, figures in by_count.items():
            share = statistics.median(figures["rate"]) / (runners * alone)
            costs = (f"{statistics.median(figures[n]):.1f}" for n in ("exchange_ms", "learning_ms"))
            verdict = f"{share:.0%}" + ", missed" * (share < TARGET)
            lines.append([backend, str(runners), with_range(figures["rate"]), verdict, *costs])
    header = ["Backend", "Runners", "Env steps a second", "Of linear"]
    return grid([*header, "Exchange, ms a runner", "Learning, ms a runner"], lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runners", type=int, nargs="+", default=[2, 4, 8, 16], help="besides 1")
    args = parse(parser, ["process", "ray"], argv)
    if "ray" in args.names:
        require_isolation()
    rows: dict[str, dict[int, dict[str, list[float]]]] = {}
    for backend in args.names:
        for runners in sorted({1, *args.runners}):
            say(f"{backend}: {runners}")
            rows.setdefault(backend, {})[runners] = measure(backend, runners)
            save(args.json, {"rows": rows}, markdown(rows))
    print(f"{markdown(rows)}\n\n- Machine: {machine()}")


if __name__ == "__main__":
    main()
