"""The learning references: what each algorithm must score, and after how many env steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.envs.inventory import Inventory
from benchmarks.envs.two_step_game import TwoStepGame
from benchmarks.envs.units import LARGE, SMALL
from benchmarks.learning import logs
from benchmarks.learning.contests import (
    battle_config,
    battles_won,
    connect_four,
    tag_config,
    times_random,
    wins_against_look_ahead,
)
from benchmarks.learning.scores import (
    GreedyMean,
    Scorer,
    lead_over_plain_replay,
    share_of_base_stock,
    share_that_arrive,
)
from benchmarks.learning.tictactoe import LossMargin
from rondo import AlgorithmConfig, QMIXConfig

CONFIGS = Path(__file__).parents[2] / "examples" / "configs"
_GREEDY_MEAN = GreedyMean()


@dataclass(frozen=True)
class Reference:
    # A file in CONFIGS; an algorithm and an env for the defaults; or a function of the seed.
    source: str | tuple[str, Any] | Callable[[int], AlgorithmConfig]
    mark: float
    budget: int
    scorer: Scorer = _GREEDY_MEAN
    seeds: int = 5  # Three, where a run takes minutes. All but one must reach the mark.
    mark_text: str | None = None
    runners: int = 0  # Runner processes to add to the defaults.
    dataset: Callable[[], Any] | None = None  # For offline rows, it gives `input_`.

    def config(self, seed: int) -> AlgorithmConfig:
        if callable(self.source):
            return self.source(seed)
        if isinstance(self.source, str):
            return AlgorithmConfig.from_yaml(CONFIGS / self.source, {"seed": seed})
        algorithm, env = self.source
        config = AlgorithmConfig.from_dict({"algorithm": algorithm, "env": env, "seed": seed})
        config.env_runners(num_env_runners=self.runners)
        return config.offline_data(input_=self.dataset()) if self.dataset else config


def _in_three_units(name: str, algorithm: str, env: str, mark: float, budget: int) -> dict:
    rows = {name: Reference((algorithm, env), mark, budget)}
    for suffix, units in {"large": LARGE, "small": SMALL}.items():
        source, scorer = (algorithm, partial(units.make, env)), GreedyMean(unit=units.reward_factor)
        rows[f"{name}-{suffix}-units"] = Reference(source, mark, budget, scorer)
    return rows


def _cartpole(algorithm: str, budget: int, **options: Any) -> Reference:
    return Reference((algorithm, "CartPole-v1"), 450, budget, **options)


def _inventory(algorithm: str, percent: int, budget: int) -> Reference:
    text = f"{percent}% of base-stock"
    return Reference((algorithm, Inventory), percent, budget, share_of_base_stock, mark_text=text)


def _from_replay(algorithm: str, budget: int) -> Reference:
    source, scorer = (algorithm, "Pendulum-v1"), logs.mean_if_above_cloning
    text = "-250, and above BC"
    return Reference(source, -250, budget, scorer, mark_text=text, dataset=logs.sac_replay)


def _two_step(mixer: str, mark: int) -> Reference:
    def config(seed: int) -> AlgorithmConfig:
        uniform = QMIXConfig().environment(TwoStepGame).training(mixer=mixer, epsilon=1.0)
        return uniform.debugging(seed=seed)

    return Reference(config, mark, 30_000)


def _battle(learner: str, budget: int, seeds: int) -> Reference:
    return Reference(partial(battle_config, learner), 70, budget, battles_won, seeds, "wins 70%")


REFERENCES = {
    **_in_three_units("ppo-cartpole", "PPO", "CartPole-v1", 475, 100_000),
    "ppo-inventory": _inventory("PPO", 97, 400_000),
    "ppo-pendulum": Reference(("PPO", "Pendulum-v1"), -200, 200_000),
    "ppo-acrobot": Reference(("PPO", "Acrobot-v1"), -100, 500_000),
    "ppo-lunar-lander": Reference(("PPO", "LunarLander-v3"), 240, 600_000),
    "ppo-hopper": Reference(("PPO", "Hopper-v5"), 2400, 500_000),
    "ppo-half-cheetah": Reference(("PPO", "HalfCheetah-v5"), 4000, 500_000),
    "ppo-small-2x1": Reference("ppo_cartpole_small.yaml", 450, 157_600),
    "ppo-lstm": Reference("ppo_lstm_stateless_cartpole.yaml", 350, 100_000),
    "ppo-self-play": Reference(
        "ppo_tictactoe.yaml",
        0,
        60_000,
        LossMargin(first=0.02, second=0.05),
        mark_text="loses at most 2% / 5%",
    ),
    "ppo-league": Reference(
        connect_four.league, 80, 800_000, wins_against_look_ahead, 3, "wins 80%"
    ),
    "ppo-curiosity": Reference("ppo_curiosity_mountain_car.yaml", -120, 300_000),
    **_in_three_units("dqn-cartpole", "DQN", "CartPole-v1", 450, 100_000),
    "dqn-acrobot": Reference("dqn_acrobot.yaml", -100, 50_000),
    "dqn-battle": Reference("dqn_battle.yaml", 15, 40_000, GreedyMean(policy="red")),
    "dqn-lstm": Reference("dqn_lstm_stateless_cartpole.yaml", 350, 150_000),
    "dqn-hindsight": Reference(
        "dqn_hindsight_bit_flip.yaml",
        90,
        100_000,
        lead_over_plain_replay,
        mark_text="90% arrive, against under 10%",
    ),
    "dqn-rainbow": Reference("dqn_rainbow_breakout.yaml", 12, 400_000, seeds=3),
    "maddpg-speaker-listener": Reference(
        "maddpg_speaker_listener.yaml", -12, 100_000, GreedyMean(unit=2)
    ),
    "maddpg-battle": _battle("MADDPG", 150_000, seeds=3),
    "ppo-battle": _battle("PPO", 100_000, seeds=5),
    "maddpg-tag": Reference(tag_config, 3, 120_000, times_random, 5, "3 times random"),
    "mappo-spread": Reference(
        "mappo_simple_spread.yaml", -17, 300_000, GreedyMean(unit=3), seeds=3
    ),
    "qmix-two-step": _two_step("qmix", 8),
    "vdn-two-step": _two_step("vdn", 7),
    "qmix-foraging": Reference("qmix_foraging.yaml", 0.9, 700_000, seeds=3),
    **_in_three_units("sac-pendulum", "SAC", "Pendulum-v1", -200, 8_000),
    "sac-inventory": _inventory("SAC", 90, 30_000),
    "sac-half-cheetah": Reference(("SAC", "HalfCheetah-v5"), 5500, 100_000, seeds=3),
    "sac-lstm": Reference("sac_lstm_stateless_pendulum.yaml", -250, 20_000),
    "sac-hindsight": Reference(
        "sac_hindsight_point_maze.yaml", 80, 30_000, share_that_arrive, mark_text="80% arrive"
    ),
    "tqc-hopper": Reference(("TQC", "Hopper-v5"), 1500, 100_000, seeds=3),
    **_in_three_units("td3-pendulum", "TD3", "Pendulum-v1", -200, 8_000),
    "a2c-cartpole": _cartpole("A2C", 300_000),
    "a3c-cartpole": _cartpole("A3C", 300_000),
    "a3c-2-runners": _cartpole("A3C", 300_000, runners=2),
    "impala-cartpole": _cartpole("IMPALA", 300_000),
    "impala-2-runners": _cartpole("IMPALA", 300_000, runners=2),
    "appo-cartpole": _cartpole("APPO", 200_000),
    "appo-2-runners": _cartpole("APPO", 200_000, runners=2),
    "bc-cartpole": _cartpole("BC", 400_000, dataset=partial(logs.cartpole, 1.0, 20)),
    "marwil-cartpole": _cartpole("MARWIL", 150_000, dataset=partial(logs.cartpole, 1.0, 20)),
    "marwil-bad-data": Reference(
        ("MARWIL", "CartPole-v1"),
        1,
        100_000,
        logs.lead_over_cloning,
        mark_text="beats BC",
        dataset=partial(logs.cartpole, 0.4, 500),
    ),
    "iql-pendulum": _from_replay("IQL", 1_536_000),
    "cql-pendulum": _from_replay("CQL", 1_024_000),
    "iql-inventory": Reference(
        ("IQL", Inventory),
        95,
        1_280_000,
        logs.share_if_above_log,
        mark_text="95% of base-stock, and above the log",
        dataset=logs.noisy_base_stock,
    ),
}
