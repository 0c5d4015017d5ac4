"""The learning references: what each algorithm must score, and within how many env steps."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.recorded_cartpole import lead_over_cloning, recorded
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
    runners: int = 0  # Runner processes to add to the defaults.
    dataset: tuple[float, int] | None = None  # For offline rows, the arguments of `recorded`.

    def config(self, seed: int) -> AlgorithmConfig:
        if isinstance(self.source, str):
            return AlgorithmConfig.from_yaml(CONFIGS / self.source, {"seed": seed})
        algorithm, env = self.source
        config = AlgorithmConfig.from_dict({"algorithm": algorithm, "env": env, "seed": seed})
        config.env_runners(num_env_runners=self.runners)
        return config.offline_data(input_=recorded(*self.dataset)) if self.dataset else config


def _cartpole(algorithm: str, within: int, runners: int = 0) -> Reference:
    source = algorithm, "CartPole-v1"
    return Reference(source, 450, within, GreedyMean(450), 10_000, runners=runners)


def _from_an_expert(algorithm: str) -> Reference:
    source = algorithm, "CartPole-v1"
    return Reference(source, 450, 1_000_000, GreedyMean(450), 20_000, dataset=(1.0, 20))


REFERENCES = {
    "ppo-cartpole": Reference(("PPO", "CartPole-v1"), 450, 200_000),
    "ppo-acrobot": Reference(("PPO", "Acrobot-v1"), -100, 500_000),
    "ppo-small-2x1": Reference("ppo_cartpole_small.yaml", 450, 500_000, mean_within=157_600),
    "ppo-pendulum": Reference("ppo_pendulum.yaml", -200, 200_000, GreedyMean(-230), 10_000),
    "ppo-lunar-lander": Reference(
        ("PPO", "LunarLander-v3"), 200, 1_000_000, GreedyMean(200), 40_000
    ),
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
    "sac-pendulum": Reference(("SAC", "Pendulum-v1"), -200, 20_000, GreedyMean(-230), 1_000),
    "td3-pendulum": Reference(("TD3", "Pendulum-v1"), -200, 20_000, GreedyMean(-230), 1_000),
    "a2c-cartpole": _cartpole("A2C", 1_000_000),
    "a3c-cartpole": _cartpole("A3C", 1_000_000),
    "a3c-2-runners": _cartpole("A3C", 1_000_000, runners=2),
    "impala-cartpole": _cartpole("IMPALA", 2_000_000),
    "impala-2-runners": _cartpole("IMPALA", 2_000_000, runners=2),
    "appo-cartpole": _cartpole("APPO", 2_000_000),
    "appo-2-runners": _cartpole("APPO", 2_000_000, runners=2),
    "bc-cartpole": _from_an_expert("BC"),
    "marwil-cartpole": _from_an_expert("MARWIL"),
    "marwil-bad-data": Reference(
        ("MARWIL", "CartPole-v1"),
        1,
        100_000,
        lead_over_cloning,
        50_000,
        mark_text="beats BC",
        dataset=(0.4, 500),
    ),
}
