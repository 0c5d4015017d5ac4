"""Learners are given exactly the steps that single-agent and vector envs took."""

from statistics import fmean

import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from tests.envs.helpers import pairs
from tests.support import ALGORITHMS, gathered, record_rows, train
from tests.toy_envs import Chain, Counter, vector_of

KINDS = {"single": Counter} | {mode.name: vector_of(Counter, mode) for mode in AutoresetMode}
KINDS["uncopied"] = lambda: SyncVectorEnv([Counter] * 3, copy=False)
each_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


@pairs(recipe=ALGORITHMS, make=KINDS, fragment=["auto", 1], num_envs=[1, 6])
def test_every_step_is_one_row_and_no_reset_is(build, make, num_envs, fragment):
    algo = build(make, num_envs_per_env_runner=num_envs, rollout_fragment_length=fragment)
    rows = record_rows(algo)
    result = train(algo, 4)
    ledger = gathered(algo, "ledger")
    assert {(row.terminated, row.truncated) for row in ledger} == {(0, 0), (1, 0), (0, 1)}
    assert sorted(rows["default_policy"]) == sorted(ledger)
    assert result["num_env_steps_sampled_lifetime"] == len(ledger)

    returns, lengths = zip(*gathered(algo, "scores"), strict=True)
    reported = result["env_runners"]
    assert reported["num_episodes_lifetime"] == len(returns)
    assert reported["episode_return_mean"] == pytest.approx(fmean(returns))
    assert reported["episode_len_mean"] == pytest.approx(fmean(lengths))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_all_members_may_end_on_the_last_step_of_a_fragment(build, mode):
    result = train(build(vector_of(lambda: Chain([1.0, 2.0]), mode)), 2)
    assert result["num_env_steps_sampled_lifetime"] == 48
    assert result["env_runners"]["num_episodes_lifetime"] == 24
    assert result["env_runners"]["episode_return_mean"] == 3


@each_kind
@pytest.mark.only("PPO", "MADDPG")
def test_evaluation_plays_the_episodes_of_its_seeds(build, make):
    env, lengths = Counter(), []
    for seed in range(40, 47):
        env.reset(seed=seed)
        lengths.append(env.length)
    algo = build(make)
    first, second = (algo.evaluate(7, seed=40)["env_runners"] for _ in range(2))
    assert first["episode_lengths"] == lengths
    assert first == second
    played = gathered(algo, "scores", evaluation=True)
    assert set(zip(first["episode_returns"], lengths, strict=True)) <= set(played)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.only("PPO")
def test_vector_envs_are_seeded_once_and_count_as_their_members(build, mode):
    algo = build(vector_of(Counter, mode), num_envs_per_env_runner=5)
    train(algo, 2)
    assert algo.foreach_env(lambda env: env.num_envs) == [3, 3]
    assert algo.config.num_envs_per_env_runner == 6
    seeds = [seed for seed in gathered(algo, "seeds") if seed is not None]
    assert len(seeds) == len(set(seeds)) == 6
