"""The examples in which one side must beat another, as learning references."""

import tempfile
from functools import cache
from pathlib import Path

from benchmarks.learning.scores import EPISODES, Score
from examples.several_agents import battle_against_frozen_dqn as battle
from examples.several_agents import connect_four_league as connect_four
from examples.several_agents import tag_against_frozen_prey as tag
from rondo import Algorithm, AlgorithmConfig, tournament


@cache
def _scratch(game: str, seed: int) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def battle_config(learner: str, seed: int) -> AlgorithmConfig:
    red = battle.pretrain_red(Path(_scratch("battle", seed).name), 20_000, seed)
    return battle.against(red, learner, seed)


def tag_config(seed: int) -> AlgorithmConfig:
    return tag.against(tag.pretrain_prey(Path(_scratch("tag", seed).name), 15_000, seed), seed)


def battles_won(algo: Algorithm, steps: int) -> Score:
    """The percentage of games that blue ends with more survivors, both teams exploring."""
    share = algo.evaluate(EPISODES, explore=True)["env_runners"]["blue_wins"]
    return Score(100 * share, f"{share:.0%}")


def times_random(algo: Algorithm, steps: int) -> Score:
    """The chasers' greedy return over that of random chasers, from the same starts."""
    learnt, random = tag.chasers_return(algo, EPISODES), tag.random_return(algo.config, EPISODES)
    return Score(learnt / random, f"{learnt:.1f} against {random:.1f}")


def wins_against_look_ahead(algo: Algorithm, steps: int) -> Score:
    """The percentage of games that the greedy policy wins, moving first in half of them."""
    players = {"learnt": algo.get_policy("default_policy"), "bot": connect_four.LookAhead()}
    share = tournament(connect_four.ENV, players, EPISODES)["win_rates"]["learnt"]["bot"]
    return Score(100 * share, f"{share:.0%}")
