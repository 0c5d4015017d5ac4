"""Ids that were registered in the main process work in runners."""

import subprocess
import sys

SCRIPT = """
import threading
import gymnasium, pettingzoo
from rondo import ConfigError
from tests.support import PPO
from tests.toy_envs import Chain, ParallelGame

class Homemade(Chain):
    pass

class Game(ParallelGame):
    pass

gymnasium.register("ByClass-v0", Homemade, kwargs={"rewards": [2.0, 3.0]})
gymnasium.register("ByPath-v0", "__main__:Homemade")
gymnasium.register("Imported-v0", Chain)
gymnasium.register("Locked-v0", Chain, kwargs={"rewards": threading.Lock()})
gymnasium.register("CartPole-v1", Homemade)
pettingzoo.register("parallel", "home/game-v0", Game)

def probe(env):
    try:
        gymnasium.registry["Locked-v0"].entry_point()
    except ConfigError as error:
        assert "main process" in str(error) and "lock" in str(error)
    else:
        raise AssertionError("an id that could not be sent was made")
    made = [gymnasium.make(name) for name in ("ByPath-v0", "Imported-v0", "CartPole-v1")]
    made.append(pettingzoo.make("parallel", "home/game-v0"))
    return [type(env.unwrapped).__name__ for env in made]

make = lambda: gymnasium.wrappers.ClipReward(gymnasium.make("ByClass-v0"), 0, 2.5)
config = PPO.config(make, num_env_runners=1, num_envs_per_env_runner=1, compute="torch")
with config.build() as algo:
    assert algo.train()["env_runners"]["episode_return_mean"] == 4.5
    assert algo.foreach_env(probe) == [["Homemade", "Chain", "Homemade", "Game"]]
"""


def test_a_runner_knows_the_ids_of_the_main_process():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
