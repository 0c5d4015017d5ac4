"""Tuple spaces with a reward for each part are several agents; with one reward, one agent."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete, Tuple

from rondo import EnvError
from tests.envs.helpers import batch_of, kept_by, play, played
from tests.support import record_rows
from tests.toy_envs import box


class Crew(gymnasium.Env):
    """Each agent sees the step and its own last action, which is also its reward."""

    observation_space, action_space = Tuple([box(2), box(2)]), Tuple([Discrete(2), Discrete(3)])
    n_agents = 2

    def __init__(self, pay=list, ends=lambda t: t == 3):
        self.pay, self.ends, self.moves, self.closed = pay, ends, [], False

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return (np.zeros(2), np.zeros(2)), {}

    def step(self, actions):
        assert self.action_space.contains(actions)
        self.t += 1
        self.moves.append(actions)
        return [[self.t, a] for a in actions], self.pay(actions), self.ends(self.t), False, {}

    def close(self):
        self.closed = True


@pytest.mark.parametrize("pay", [list, tuple, np.array])
def test_each_agent_gets_its_own_observation_and_reward(pay):
    batch = batch_of(lambda: Crew(pay), count=1)
    seen, returns = play(batch, 6)
    assert batch.env_spec.spaces == {
        "agent_0": (box(2), Discrete(2)),
        "agent_1": (box(2), Discrete(3)),
    }
    assert all(sight.reward == sight.obs[1] for sight in seen)
    assert returns == np.reshape(kept_by(batch, "moves"), (2, 3, 2)).sum(axis=1).tolist()


def test_agents_may_end_one_by_one():
    seen, returns = played(lambda: Crew(ends=lambda t: [t >= 1, t == 3]), steps=3)
    assert [s.agent for s in seen if s.env == 0] == ["agent_0", *["agent_1"] * 3]
    assert len(returns) == 2


def test_a_time_limit_truncates_every_agent():
    seen, _ = played(lambda: gymnasium.wrappers.TimeLimit(Crew(), 2), steps=2)
    assert [s.obs[0] for s in seen if s.is_last] == [2] * 4


def test_one_reward_means_one_agent_and_the_trial_leaves_no_trace():
    made = []
    batch = batch_of(lambda: made.append(Crew(sum)) or made[-1])
    assert batch.env_spec.spaces == {"default_agent": (Crew.observation_space, Crew.action_space)}
    assert [(len(env.moves), env.closed) for env in made] == [(1, True), (0, False), (0, False)]


@pytest.mark.parametrize("masks", [([0, 1], [0, 0, 1]), np.array([0, 1, 0, 0, 1])])
@pytest.mark.parametrize("where", ["method", "info"])
def test_masks_are_shared_out(masks, where):
    info = {"action_mask": masks} if where == "info" else {}

    class Strict(Crew):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], info

        def step(self, actions):
            assert actions == (1, 2)
            return *super().step(actions)[:4], info

    if where == "method":
        Strict.action_masks = lambda self: masks
    assert played(Strict, steps=3)[1] == [[3, 6]] * 2


@pytest.mark.parametrize(
    ("pay", "message"),
    [
        (lambda env: [0, 0, 0], "Sum it in a wrapper"),
        (lambda env: [0, 0] if env.t == 1 else 0, "one reward for each of its 2 agents"),
        (lambda env: [0, None], "'agent_1'.*reward is None"),
    ],
)
def test_rewards_that_fit_neither_are_refused(pay, message):
    def make():
        env = Crew(lambda actions: pay(env))
        return env

    with pytest.raises(EnvError, match=message):
        played(make)


def test_a_run_trains_each_agent_on_its_own_rewards(build):
    algo = build(Crew)
    rows = record_rows(algo)
    assert algo.train()["learners"].keys() == rows.keys() == {"agent_0", "agent_1"}
    assert all(row.reward == row.action for policy in rows.values() for row in policy)
