"""References of the remaining algorithms."""

from dataclasses import dataclass

from benchmarks.recorded_cartpole import lead_over_cloning, recorded
from benchmarks.references import Reference
from benchmarks.scores import GreedyMean
from rondo import AlgorithmConfig


@dataclass(frozen=True)
class Offline(Reference):
    dataset: tuple[float, int] = (1.0, 20)  # The arguments of `recorded`.

    def config(self, seed: int) -> AlgorithmConfig:
        return super().config(seed).offline_data(input_=recorded(*self.dataset))


FAMILY = {
    **{
        f"{name.lower()}-pendulum": Reference(
            (name, "Pendulum-v1"), -200, 20_000, GreedyMean(-230), 1_000
        )
        for name in ("SAC", "TD3")
    },
    **{
        f"{name.lower()}-cartpole": Reference(
            (name, "CartPole-v1"), 450, within, GreedyMean(450), 10_000
        )
        for name, within in (
            ("A2C", 10**6),
            ("A3C", 10**6),
            ("IMPALA", 2 * 10**6),
            ("APPO", 2 * 10**6),
        )
    },
    **{
        f"{name.lower()}-cartpole": Offline(
            (name, "CartPole-v1"), 450, 1_000_000, GreedyMean(450), 20_000
        )
        for name in ("BC", "MARWIL")
    },
    "marwil-bad-data": Offline(
        ("MARWIL", "CartPole-v1"),
        1,
        100_000,
        lead_over_cloning,
        50_000,
        mark_text="beats BC",
        dataset=(0.4, 500),
    ),
}
