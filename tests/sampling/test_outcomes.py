"""The columns `next_obs` and `infos`, in envs whose observations and infos tell the time."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from rondo import EnvError
from rondo.connectors import FrameStacking, MeanStdFilter
from rondo.experience.table import Table
from rondo.sampling.data_spec import DataSpec
from tests.sampling.helpers import POLICY, group_for, policy_of, tables_of
from tests.toy_envs import Counter, DictGame, Life, ParallelGame, TurnGame, vector_of
from tests.training.helpers import small

BOTH = DataSpec(next_obs=True, info_keys=("time",))
CUTS = [1, 2, 1, 7, 3, 20]
LIVES = {"a": Life(0, 4), "b": Life(0, 9, truncated=True), "c": Life(1, 7)}


class Timed(Counter):
    """Its reset gives no info. Its steps use one dict and one array over and over."""

    def __init__(self):
        super().__init__()
        self.info = {"pair": np.zeros(2)}

    def step(self, action):
        *result, _ = super().step(action)
        self.info["pair"][:] = self.tag, self.t
        self.info |= {"time": self.t, "cost": 0.5 if self.t == 4 else 0}
        return *result, self.info


class TimedParallel(ParallelGame):
    def step(self, actions):
        obs, *rest, _ = super().step(actions)
        return obs, *rest, {agent: {"time": self.t} for agent in obs}


class TimedDict(DictGame):
    def step(self, actions):
        obs, *rest, _ = super().step(actions)
        return obs, *rest, {agent: {"time": self.t} for agent in obs}


class TimedTurns(TurnGame):
    def _select(self):
        super()._select()
        self.infos = {agent: {"time": self.t} for agent in self.lives}


class Silent(TimedDict):
    """It gives the terminated an info, but no observation."""

    def step(self, actions):
        obs, rewards, terminated, *rest = super().step(actions)
        return {a: obs[a] for a in obs if not terminated.get(a)}, rewards, terminated, *rest


def sample(env, data_spec=BOTH, **settings):
    config = small(env, **settings)
    return Table.join(tables_of(group_for(config, policy_of(config), data_spec), CUTS))


def assert_successors(table):
    """Wherever a row has a successor, `next_obs` is its observation."""
    every = np.concatenate([table.columns["obs"], table.tail["obs"]])
    linked = table.next >= 0
    np.testing.assert_array_equal(table.columns["next_obs"][linked], every[table.next[linked]])
    assert table.columns["terminateds"].any() and table.columns["truncateds"].any()


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_every_action_leads_to_the_next_step_of_its_episode(mode):
    table = sample(Timed if mode is None else vector_of(Timed, mode, width=2))
    columns = table.columns
    assert_successors(table)
    np.testing.assert_array_equal(columns["next_obs"], columns["obs"] + [0, 1])
    np.testing.assert_array_equal(columns["infos"]["time"], columns["next_obs"][:, 1])
    assert not {"next_obs", "infos"} & table.tail.keys()


@pytest.mark.parametrize(
    "game",
    [
        lambda: TimedParallel(LIVES),
        lambda: TimedDict(LIVES),
        lambda: TimedDict(LIVES, turns=True),
        lambda: TimedTurns(LIVES),
    ],
    ids=["parallel", "dict", "dict-turns", "aec"],
)
def test_each_agent_gets_its_own_next_and_final_observation(game):
    table = sample(game)
    obs, next_obs, ended = (table.columns[name] for name in ("obs", "next_obs", "terminateds"))
    assert_successors(table)
    np.testing.assert_array_equal(next_obs[:, :2], obs[:, :2])
    assert {tuple(row) for row in next_obs[ended, 1:].tolist()} == {(0, 4), (2, 7)}
    np.testing.assert_array_equal(table.columns["infos"]["time"], next_obs[:, 2])


def test_with_no_final_observation_a_row_keeps_its_own():
    columns = sample(lambda: Silent(LIVES), env_to_module=[FrameStacking(2)]).columns
    ended = columns["terminateds"]
    np.testing.assert_array_equal(columns["next_obs"][ended], columns["obs"][ended])
    assert set(columns["infos"]["time"][ended].tolist()) == {4, 7}


def test_next_obs_has_the_form_of_obs():
    stacked = sample(Timed, env_to_module=[FrameStacking(2)]).columns
    np.testing.assert_array_equal(stacked["next_obs"][:, :2], stacked["obs"][:, 2:])
    np.testing.assert_array_equal(stacked["next_obs"][:, 2:], stacked["obs"][:, 2:] + [0, 1])
    stored = sample(Timed, DataSpec(0, next_obs=True), env_to_module=[FrameStacking(2)]).columns
    np.testing.assert_array_equal(stored["next_obs"], stored["obs"] + [0, 1])
    assert "infos" not in stored


def test_infos_are_copied_and_are_float32():
    columns = sample(Timed, DataSpec(info_keys=("time", "pair", "cost"))).columns
    infos = columns["infos"]
    assert [values.dtype for values in infos.values()] == [np.float32] * 3
    np.testing.assert_array_equal(infos["pair"], columns["obs"] + [0, 1])
    np.testing.assert_array_equal(infos["cost"], np.where(infos["time"] == 4, 0.5, 0))
    assert "next_obs" not in columns


def test_asking_changes_no_other_column_and_no_statistics():
    config = small(Timed, env_to_module=[MeanStdFilter(), FrameStacking(2)])
    policy = policy_of(config)
    plain, asking = (
        group_for(config, policy, data_spec).sample(40, [POLICY], 0)[0]
        for data_spec in (DataSpec(), BOTH)
    )
    columns = plain.tables[POLICY].columns
    np.testing.assert_equal({n: asking.tables[POLICY].columns[n] for n in columns}, columns)
    one, other = (each.deltas[POLICY][0]["MeanStdFilter"][0] for each in (plain, asking))
    np.testing.assert_equal(one.get_state(), other.get_state())


@pytest.mark.parametrize("env", [Timed, lambda: TimedTurns(LIVES)], ids=["gymnasium", "aec"])
def test_rows_that_wait_in_a_runner_resume_exactly(env):
    config = small(env)
    policy = policy_of(config)
    first, second = (group_for(config, policy, BOTH) for _ in range(2))
    first.sample(12, [], 0)
    states = first.get_states()
    assert second.set_states(states) == [None]
    (expected,), (resumed,) = tables_of(first, [5]), tables_of(second, [5])
    np.testing.assert_equal(resumed.columns, expected.columns)
    assert "have changed" in group_for(config, policy, DataSpec()).set_states(states)[0]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (lambda time: {"other": 1}, r"asks for info\['cost'\].*\['other'\]"),
        (lambda time: {"cost": "high"}, r"info\['cost'\] is 'high', not a number"),
        (lambda time: {"cost": 2**24 + 1}, r"info\['cost'\] is 16777217, which float32 would"),
        (lambda time: {"cost": None}, r"info\['cost'\] is None, not a number"),
        (lambda time: {"cost": [[1], [1, 2]]}, r"info\['cost'\] is .*, not a number"),
        (lambda time: {"cost": [1] * time}, r"info\['cost'\] has the shape \(2,\), and had \(1,\)"),
    ],
)
def test_a_bad_entry_names_the_key_and_the_env(entry, message):
    class Careless(Counter):
        def step(self, action):
            return *super().step(action)[:4], entry(self.t)

    with pytest.raises(EnvError, match=f"Careless.*{message}"):
        sample(Careless, DataSpec(info_keys=("cost",)))
