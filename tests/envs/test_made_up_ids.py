"""`max_agents`: envs that make up their agents' ids."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from rondo import Algorithm, ConfigError, EnvError
from tests.support import DQN, PPO, QMIX, changed_policies, gathered, record_rows, train
from tests.toy_envs import GAMES, Life, box
from tests.training.helpers import untimed

# Cars come and go, two at a time. At step 3 both leave as two others arrive.
SPANS = [(0, 3), (0, 3, True), (3, 5), (3, 7), (5, 8, True), (7, 9), (8, 10)]


def traffic(kind="parallel", spans=SPANS, bus=True):
    """Its ids follow from the seed, and it lists only those of the episode so far."""

    class Traffic(type(GAMES[kind]())):
        def begin(self, seed):
            self.lives = {f"car_{seed}_{n}": Life(*span) for n, span in enumerate(spans)}
            self.lives |= {f"bus_{seed}": Life(2, 6, obs_size=4)} if bus else {}
            self.possible_agents = []
            super().begin(seed)

        def view(self, agent):
            obs = np.zeros(self.lives[agent].obs_size, np.float32)
            obs[:3] = self.tag, list(self.lives).index(agent), self.t
            return obs

        def pay(self, agent):
            return self.t + list(self.lives).index(agent) / 4

        def observation_space(self, agent):
            return box(4 if agent.startswith("bus") else 3)

        def action_space(self, agent):
            return Discrete(3)

        def action_masks(self, agent):
            return np.arange(3) != list(self.lives).index(agent) % 3

    env = GAMES[kind]()
    env.__class__, env.possible_agents = Traffic, []
    return env


KINDS = {"max_agents": {"car_*": 2, "bus_*": 1}}


@pytest.mark.parametrize("kind", ["parallel", "dict", "dict-lingering", "aec"])
@pytest.mark.parametrize("recipe", [PPO, DQN], ids=["PPO", "DQN"])
def test_each_agent_gives_its_own_rows_to_the_policy_of_its_kind(start, recipe, kind):
    spans = SPANS if kind != "aec" else [(0, 4), (0, 4, True), (4, 8), (4, 12), (8, 12)]
    limits = {"car_*": 3 if kind == "aec" else 2, "bus_*": 1}
    own = {"max_agents": limits, "policy_mapping": {"car_*": "car", "bus_*": "bus"}}
    algo = start(recipe, lambda: traffic(kind, spans), steps=120, **own)
    rows = record_rows(algo)
    result, ledger = algo.train(), gathered(algo, "ledger")
    assert sorted(rows["car"]) == sorted(row for row in ledger if len(row.obs) == 3) != []
    assert sorted(rows["bus"]) == sorted(row for row in ledger if len(row.obs) == 4) != []
    assert all(row.action != row.obs[1] % 3 for row in ledger)
    if kind != "aec":
        paid = sum(t + 1 + n / 4 for n, span in enumerate(spans) for t in range(*span[:2]))
        assert result["env_runners"]["module_episode_returns_mean"]["car"] == paid


@pytest.mark.parametrize("recipe", [PPO, QMIX], ids=["PPO", "QMIX"])
def test_with_memory_a_run_resumes_exactly(recipe, tmp_path):
    model = {"use_gru": True, "lstm_cell_size": 4, "max_seq_len": 4}
    with recipe.config(traffic, steps=14, model_config=model, **KINDS).build() as algo:
        assert algo.trained_policies == ["car", "bus"]
        algo.train()
        path, result = algo.save(tmp_path / "saved"), untimed(train(algo, 2))
        with Algorithm.from_checkpoint(path, trusted=True) as again:
            assert untimed(train(again, 2)) == result
            assert not changed_policies(again.get_weights(), algo.get_weights())


def test_one_number_serves_agents_of_one_kind(start):
    algo = start(PPO, lambda: traffic(bus=False), steps=20, max_agents=2)
    assert algo.train()["env_runners"]["episode_len_mean"] == 10


@pytest.mark.parametrize(
    ("env", "settings", "error", "message"),
    [
        (traffic, {}, EnvError, "possible_agents.*max_agents"),
        (traffic, {"max_agents": {"car_*": 1, "bus_*": 1}}, EnvError, "than 1 agents like 'car_"),
        (traffic, {"max_agents": {"car_*": 2}}, EnvError, r"'bus_\d+' matches none"),
        (traffic, {"max_agents": 3}, EnvError, r"'bus_\d+'.*shape \(4,\)"),
        (traffic, {"max_agents": 3, "policy_mapping": {"car_*": "a"}}, ConfigError, "each kind"),
        (traffic, {"max_agents": 0}, ConfigError, "at least 1"),
        ("CartPole-v1", {"max_agents": 3}, ConfigError, "dicts by agent"),
    ],
)
def test_faults_are_named(start, env, settings, error, message):
    with pytest.raises(error, match=message):
        start(PPO, env, **settings).train()
