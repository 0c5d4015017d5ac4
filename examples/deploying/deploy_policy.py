"""Take a policy away with its filter and its memory, and keep using it when the env changes."""

import argparse
import tempfile
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeAwareObservation

from rondo import Policy, PPOConfig
from rondo.connectors import FrameStacking, MeanStdFilter, ObservationLambda


def train(folder: str, steps: int) -> None:
    config = PPOConfig().environment("CartPole-v1").debugging(seed=0)
    with config.connectors(env_to_module=[MeanStdFilter(), FrameStacking(2)]).build() as algo:
        algo.fit(env_steps=steps, progress=False)
        algo.get_policy().save(folder)


def play(policy: Policy, env: gymnasium.Env[Any, Any]) -> float:
    actor = policy.actor()  # The memory of one episode.
    obs, info = env.reset(seed=0)
    total, reward, done = 0.0, 0.0, False
    while not done:
        obs, earned, terminated, truncated, info = env.step(actor.act(obs, reward, info))
        reward, done = float(earned), terminated or truncated
        total += reward
    return total


def play_onnx(path: str, env: gymnasium.Env[Any, Any]) -> float:
    """This needs neither Rondo nor torch."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    states = {
        entry.name: np.zeros((1, *entry.shape[1:]), np.float32)
        for entry in session.get_inputs()
        if entry.name.startswith("state_in_")
    }
    obs, _ = env.reset(seed=0)
    total, done = 0.0, False
    while not done:
        actions, *after = session.run(None, {"obs": obs[None], **states})
        states = dict(zip(states, after, strict=True))
        obs, reward, terminated, truncated, _ = env.step(actions[0])
        total, done = total + float(reward), terminated or truncated
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_000, help="env steps to train for")
    parser.add_argument("--onnx", metavar="FILE", help="also export to this file, and play it")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        train(folder, args.steps)
        policy = Policy.from_checkpoint(folder)
    env = gymnasium.make("CartPole-v1")
    print(f"Loaded policy: {play(policy, env):.0f}")
    if args.onnx:
        print(f"ONNX file: {play_onnx(policy.export_onnx(args.onnx), env):.0f}")

    # The env's next version observes {"obs": ..., "time": ...}.
    unnest = ObservationLambda(lambda batch: batch["obs"], space=policy.observation_space)
    policy.env_to_module.prepend(unnest)
    print(f"In the changed env: {play(policy, TimeAwareObservation(env, flatten=False)):.0f}")


if __name__ == "__main__":
    main()
