"""Serving and simulators that call in: rates against an empty route, memory, and learning.

python -m benchmarks.serving [rates] [memory] [node]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import psutil
from gymnasium import spaces

from benchmarks.output import grid, machine, three_digits
from benchmarks.serving.http_load import measure, request_bytes
from rondo import AlgorithmConfig, ExternalEnv, PPOConfig
from rondo.client import PolicyClient

SIMULATORS = Path(__file__).parents[2] / "examples/simulators"
OBS, ROUNDS, SECONDS = [0.01, -0.02, 0.03, 0.04], 5, 1.0
TRAINER = sys.executable, "-c", "from benchmarks.serving.__main__ import train; train()"
LEAST_RATIO, EPISODES, MOST_GROWTH = 0.5, 100_000, 0.02


@contextmanager
def child(*command: object) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def port_of(process: subprocess.Popen[str]) -> int:
    return int(process.stdout.readline().split("127.0.0.1:")[1].split(",")[0])


def train() -> None:
    """A trainer, for another process to call. It says its address, and then trains for ever."""
    env = ExternalEnv(spaces.Box(-5, 5, (4,)), spaces.Discrete(2), port=0)
    config = PPOConfig().environment(env).reporting(silenced_diagnostics=["no_episode_ended"])
    with config.build() as algo:
        print(*algo.foreach_env(lambda env: env.url), flush=True)
        algo.fit(progress=False)


def compared(name: str, port: int, requests: list[bytes], empty: str) -> list[str]:
    """A row of medians over rounds, in which the route and the empty one take turns."""
    idle = [request_bytes(empty)] * len(requests)
    measure(port, requests, SECONDS)
    pairs = [[measure(port, r, SECONDS) for r in (requests, idle)] for _ in range(ROUNDS)]
    figures = [(one.rate, one.p99_ms, other.rate, other.p99_ms) for one, other in pairs]
    ratio = median(one.rate / other.rate for one, other in pairs)
    medians = map(three_digits, map(median, zip(*figures, strict=True)))
    return [name, str(len(requests)), *medians, f"{ratio:.2f}"]


def rates() -> bool:
    tensor = {"name": "obs", "shape": [1, 4], "datatype": "FP32", "data": OBS}
    act, rows = request_bytes("/act", {"obs": OBS}), []
    infer = request_bytes("/v2/models/default_policy/infer", {"inputs": [tensor]})
    with tempfile.TemporaryDirectory() as folder:
        with PPOConfig().environment("CartPole-v1").build() as algo:
            saved = algo.save(f"{folder}/saved")
        for options, routes in (
            ([], {"/act": act, "infer": infer}),
            (["--explore", f"--log={folder}/log.jsonl"], {"/act, exploring and logged": act}),
        ):
            with child(
                sys.executable, "-m", "rondo", "serve", saved, "--port=0", *options
            ) as server:
                port = port_of(server)
                for name, request in routes.items():
                    for count in 1, 64:
                        rows.append(compared(name, port, [request] * count, "/v2/health/live"))
    with child(*TRAINER) as server:
        client = PolicyClient(f"127.0.0.1:{(port := port_of(server))}")
        for count in 1, 64:
            bodies = [{"episode_id": client.start_episode(), "obs": OBS} for _ in range(count)]
            requests = [request_bytes("/get_action", body | {"reward": 1}) for body in bodies]
            rows.append(compared("/get_action, while PPO learns", port, requests, "/status"))
    header = "Route", "Clients", "Requests/s", "p99, ms", "Empty route", "Its p99", "Ratio"
    print(grid(header, rows))
    return all(float(row[-1]) >= LEAST_RATIO for row in rows)


def memory() -> bool:
    """Episodes of one step from 8 threads. One in a hundred is ended without its outcome."""

    def play(number: int) -> None:
        client.get_action(episode := client.start_episode(), OBS)
        client.end_episode(episode, truncated=number % 100 == 0, reward=number % 2)

    with child(*TRAINER) as server, ThreadPoolExecutor(8) as threads:
        client, sizes = PolicyClient(f"127.0.0.1:{port_of(server)}"), []
        for _ in range(5):
            list(threads.map(play, range(EPISODES // 5)))
            sizes.append(psutil.Process(server.pid).memory_info().rss / 2**20)
    print(f"The trainer's MiB after each fifth of {EPISODES:,} episodes:", *map(round, sizes))
    return sizes[-1] <= (1 + MOST_GROWTH) * sizes[0]


def node() -> bool:
    """Eight carts play throughout. Every 5 s, a process with two more is killed and replaced."""
    config = AlgorithmConfig.from_yaml(SIMULATORS / "cartpole.yaml")
    config.env.port, stop, abandoned = 0, threading.Event(), []
    config.callbacks(on_train_result=lambda result, **_: abandoned.append(result["env_runners"]))

    def disturb() -> None:
        while not stop.is_set():
            with child(*script, 2):
                stop.wait(5)

    with config.build() as algo, ExitStack() as running:
        script = "node", SIMULATORS / "cartpole.js", algo.foreach_env(lambda env: env.url)[0]
        running.enter_context(child(*script, 8))
        running.enter_context(ThreadPoolExecutor()).submit(disturb)
        running.callback(stop.set)
        began, result = time.monotonic(), algo.fit(episode_return=450, seconds=600, progress=False)
    figures = {
        "return": result["env_runners"]["episode_return_mean"],
        "steps": result["num_env_steps_sampled_lifetime"],
        "seconds": round(time.monotonic() - began),
        "abandoned": sum(scores.get("num_episodes_abandoned", 0) for scores in abandoned),
    }
    print("CartPole in JavaScript:", json.dumps(figures))
    return result["stop_reason"] == "episode_return"


def main() -> int:
    """Return 0 if all targets are met."""
    parts = {part.__name__: part for part in (rates, memory, node)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(parts))
    print(machine())
    met = [parts[name]() for name in parser.parse_args().names or parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
