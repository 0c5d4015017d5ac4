"""The ways in which a run is scored at the end of its budget. Higher is better in all of them."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.envs.inventory import Inventory, base_stock
from rondo import Algorithm, PolicySpec, PPOConfig

EPISODES = 100


@dataclass(frozen=True)
class Score:
    value: float
    text: str


Scorer = Callable[[Algorithm, int], Score]  # From a run, and the env steps that it has taken.


@dataclass(frozen=True)
class GreedyMean:
    """The mean return of 100 new episodes without exploration."""

    policy: str | None = None  # Whose return counts; None for everyone's.
    unit: float = 1  # What the return is divided by: the agents, or a factor on the rewards.

    def __call__(self, algo: Algorithm, steps: int) -> Score:
        scores = algo.evaluate(EPISODES)["env_runners"]
        by_policy = scores["module_episode_returns_mean"]
        mean = scores["episode_return_mean"] if self.policy is None else by_policy[self.policy]
        mean /= self.unit
        digits = 2 if abs(mean) < 2 else 1 if abs(mean) < 100 else 0
        return Score(mean, f"{mean:,.{digits}f}")


def share_that_arrive(algo: Algorithm, steps: int) -> Score:
    """The percentage of 100 greedy episodes that end at their goal."""
    share = algo.evaluate(EPISODES)["env_runners"]["is_success"]
    return Score(100 * share, f"{share:.0%}")


def lead_over_plain_replay(algo: Algorithm, steps: int) -> Score:
    """`share_that_arrive`, if under 10% arrive after the same run without hindsight; else 0."""
    plain = algo.config.copy().training(replay_buffer_config={"type": "uniform"})
    with plain.build() as other:
        other.fit(env_steps=steps, progress=False)
        own, theirs = (share_that_arrive(run, steps) for run in (algo, other))
    return Score(own.value * (theirs.value < 10), f"{own.text} against {theirs.text}")


def share_of_base_stock(algo: Algorithm, steps: int) -> Score:
    """The greedy profit, in percent of what the base-stock rule earns on the same 100 episodes."""
    config = PPOConfig().environment(Inventory)
    with config.multi_agent(policies={"rule": PolicySpec(act=base_stock)}).build() as rule:
        learnt, classic = (
            run.evaluate(EPISODES, seed=10_000)["env_runners"]["episode_return_mean"]
            for run in (algo, rule)
        )
    return Score(100 * learnt / classic, f"{learnt / classic:.1%}")
