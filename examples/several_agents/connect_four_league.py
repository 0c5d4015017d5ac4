"""PPO learns connect four in a league of its past selves, and then plays a tournament.

It takes about four minutes.
"""

import argparse
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import rondo

ENV = "classic/connect_four-v3"
ROWS, COLUMNS = 6, 7


class ColumnScorer(rondo.Module):
    """One small network judges every column, by the 7x7 cells around where a stone would land.
    So what it learns of a threat in one place holds in all."""

    def __init__(self, observation_space: Any, action_space: Any, model_config: Any) -> None:
        super().__init__()
        self.judge = nn.Sequential(nn.Linear(3 * 49, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU())
        self.score = nn.Linear(64, 1)
        self.value = nn.Sequential(nn.Linear(2 * 64, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, obs: dict[str, Tensor], state: None) -> dict[str, Tensor]:
        stones = obs["observation"].float()  # The mover's, and the other side's.
        board = torch.cat([stones, 1 - stones.sum(3, keepdim=True)], 3)
        windows = nn.functional.pad(board, (0, 0, 3, 3, 3, 3)).unfold(1, 7, 1).unfold(2, 7, 1)
        landing = (ROWS - 1 - stones.sum((1, 3))).clamp(min=0).long()
        around = windows[torch.arange(len(board))[:, None], landing, torch.arange(COLUMNS)]
        columns = self.judge(around.flatten(2))
        whole = torch.cat([columns.amax(1), columns.mean(1)], 1)
        return {"logits": self.score(columns)[:, :, 0], "value": self.value(whole)[:, 0]}


class LookAhead:
    """A player that wins if one move does, or else blocks a move that would win for the other side,
    or else plays at random."""

    def __init__(self, seed: int = 0) -> None:
        self.generator = np.random.default_rng(seed)

    def __call__(self, obs: dict[str, np.ndarray]) -> int:
        board, legal = obs["observation"], np.flatnonzero(obs["action_mask"])
        landing = ROWS - 1 - board.sum((0, 2))
        for side in 0, 1:
            for column in legal:
                if makes_four(board[:, :, side], landing[column], column):
                    return int(column)
        return int(self.generator.choice(legal))


def makes_four(stones: np.ndarray, row: int, column: int) -> bool:
    def run(down: int, right: int) -> int:
        r, c, length = row + down, column + right, 0
        while 0 <= r < ROWS and 0 <= c < COLUMNS and stones[r, c]:
            r, c, length = r + down, c + right, length + 1
        return length

    return any(run(d, r) + run(-d, -r) >= 3 for d, r in ((0, 1), (1, 0), (1, 1), (1, -1)))


def league(seed: int) -> rondo.PPOConfig:
    self_play = rondo.SelfPlay(matchmaking="pfsp", pool_size=50, interval=5, in_play=4, mirror=0.5)
    return (
        rondo.PPOConfig()
        .environment(ENV)
        .callbacks(self_play)
        .rl_module(module=ColumnScorer)
        .env_runners(num_envs_per_env_runner=128)
        .training(train_batch_size=2048, minibatch_size=256, num_epochs=3, lr=2e-3)
        .training(gamma=0.95, lambda_=0.7, entropy_coeff=0.05, use_kl_loss=False)
        .debugging(seed=seed)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=800_000, help="moves to learn from")
    parser.add_argument("--episodes", type=int, default=100, help="games for each pair of players")
    args = parser.parse_args()

    players: dict[str, Any] = {"random": "random", "look-ahead": LookAhead()}
    with league(args.seed).build() as algo:
        for name, share in ("early", 0.1), ("final", 1):
            result = algo.fit(env_steps=max(1, int(args.steps * share)), progress=False)
            print(
                f"The {name} policy has an Elo of {result['env_runners']['self_play']['elo']:.0f}."
            )
            players[name] = algo.get_policy("default_policy")

    table = rondo.tournament(ENV, players, args.episodes)
    for name, rating in table["ratings"].items():
        wins = ", ".join(f"{rate:.0%} against {b}" for b, rate in table["win_rates"][name].items())
        print(f"{name:>10} {rating:5.0f}  wins {wins}")


if __name__ == "__main__":
    main()
