"""The learning references: what each algorithm must score, and within how many env steps."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.scores import GreedyMean, Scorer, training_mean
from benchmarks.tictactoe import LossMargin
from rondo import AlgorithmConfig

CONFIGS = Path(__file__).parent.parent / "examples" / "configs"


@dataclass(frozen=True)
class Reference:
    source: str | tuple[str, str]  # A file in CONFIGS, or an algorithm and an env for the defaults.
    mark: float
    within: int
    scorer: Scorer = training_mean
    interval: int = 1  # Env steps between checks, which wait for an iteration to end.
    seeds: int = 5  # Three, where a run takes minutes. All but one must reach the mark.
    mean_within: int | None = None  # If set, all must, and this bounds the mean of their steps.
    mark_text: str | None = None

    def config(self, seed: int) -> AlgorithmConfig:
        if isinstance(self.source, str):
            return AlgorithmConfig.from_yaml(CONFIGS / self.source, {"seed": seed})
        algorithm, env = self.source
        return AlgorithmConfig.from_dict({"algorithm": algorithm, "env": env, "seed": seed})


REFERENCES = {
    "ppo-cartpole": Reference(("PPO", "CartPole-v1"), 450, 200_000),
    "ppo-acrobot": Reference(("PPO", "Acrobot-v1"), -100, 500_000),
    "ppo-small-2x1": Reference("ppo_cartpole_small.yaml", 450, 500_000, mean_within=157_600),
    "ppo-pendulum": Reference("ppo_pendulum.yaml", -200, 200_000, GreedyMean(-230), 10_000),
    "ppo-lunar-lander": Reference("ppo_lunar_lander.yaml", 200, 1_000_000, GreedyMean(200), 40_000),
    "ppo-half-cheetah": Reference(
        "ppo_half_cheetah.yaml", 4000, 1_000_000, GreedyMean(4100, 3), 40_000, seeds=3
    ),
    "ppo-lstm": Reference(
        "ppo_lstm_stateless_cartpole.yaml", 350, 1_000_000, GreedyMean(400, 5), 10_000
    ),
    "ppo-self-play": Reference(
        "ppo_tictactoe.yaml",
        0,
        1_000_000,
        LossMargin(first=0.02, second=0.05),
        20_000,
        mark_text="loses at most 2% / 5%",
    ),
    "dqn-cartpole": Reference(("DQN", "CartPole-v1"), 450, 200_000, GreedyMean(450), 5_000),
    "dqn-acrobot": Reference("dqn_acrobot.yaml", -100, 100_000, GreedyMean(-100), 5_000),
    "dqn-battle": Reference("dqn_battle.yaml", 15, 300_000, GreedyMean(15, policy="red"), 10_000),
    "maddpg-speaker-listener": Reference(
        "maddpg_speaker_listener.yaml", -12, 500_000, GreedyMean(-13, 20, agents=2), 10_000
    ),
    "mappo-spread": Reference(
        "mappo_simple_spread.yaml", -17, 2_000_000, GreedyMean(-17.5, 20, agents=3), 20_000, seeds=3
    ),
}
