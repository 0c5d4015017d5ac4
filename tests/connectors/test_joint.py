"""Joint connectors see all the living agents of an env."""

import numpy as np
import pytest
from gymnasium import spaces

from rondo import ConfigError
from rondo.connectors import Connector, MeanStdFilter
from tests.connectors.helpers import floats, observed_in, spy_on_loss
from tests.support import PPO
from tests.toy_envs import GAMES, Counter, Life, ParallelGame, box

LIVES = {"a": Life(0, 2), "b": Life(0, 5), "c": Life(0, 5)}


class SumOfOthers(Connector):
    """Adds the sum of the other agents' observations."""

    def output_space(self, space):
        return spaces.Dict({agent: box(6) for agent in space})

    def __call__(self, batch, context):
        total = sum(batch.values())
        return {agent: np.append(obs, total - obs) for agent, obs in batch.items()}


@pytest.mark.parametrize("api", ["parallel", "aec", "dict", "dict-lingering"])
def test_each_agents_input_comes_from_the_living_agents_of_its_own_env(recipe, build, api):
    spy, batches = spy_on_loss(recipe)
    build(lambda: GAMES[api](LIVES), joint=[SumOfOthers()], learner_class=spy).train()
    rows = np.vstack([observed_in(batch) for batch in batches])
    rows = rows[rows[:, 2] != 2]  # At step 2, agent a may have a last observation.
    assert {0, 3} <= set(rows[:, 2])
    for tag, number, step, *others in rows:
        count = 2 if step < 2 else 1
        assert others == pytest.approx([count * tag, 3 - number, count * step], abs=1e-5)


def test_a_policy_carries_its_joint_pipeline_and_says_how_to_feed_it(start):
    policy = start(PPO, ParallelGame, joint=[SumOfOthers()]).get_policy()
    with pytest.raises(ConfigError, match=r"policy\.joint\("):
        policy.act(floats(1, 2, 3))
    seen = policy.joint({"a": floats(1, 2, 3), "b": floats(4, 5, 6)})
    assert seen["b"].tolist() == [4, 5, 6, 1, 2, 3]
    assert policy.act(seen["b"]) in range(3)


def test_statistics_and_single_agent_envs_are_refused(start):
    with pytest.raises(ConfigError, match=r"MeanStdFilter.*env_to_module"):
        start(PPO, ParallelGame, joint=[MeanStdFilter()])
    with pytest.raises(ConfigError, match="env_to_module"):
        start(PPO, Counter, joint=[SumOfOthers()])
