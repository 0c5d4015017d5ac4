"""Every way to name an env and to give it arguments, and the mistakes in doing so."""

import sys
from functools import partial

import gymnasium
import pytest

import rondo
from rondo import ConfigError, EnvError
from tests.envs.helpers import batch_of, played
from tests.support import DQN, MADDPG, MAPPO, PPO, train
from tests.toy_envs import AnySpaces, Chain, Counter, box

BATTLE = "magent2.environments.battle_v4:parallel_env"


class Paying(Chain):
    def __init__(self, wage=1.0):
        super().__init__([wage] * 3)


class PayingByConfig(Chain):
    def __init__(self, config=None):
        super().__init__([config["wage"]] * 3)
        self.config = config


def make_paying(wage):
    return Paying(wage)


def passes_on(**arguments):
    return Paying(**arguments)


rondo.register_env("paying", lambda anything: Paying(**anything))
rondo.register_env("paying-by-config", PayingByConfig)
gymnasium.register("toy/Paying-v3", f"{__name__}:Paying")

NAMES = {
    "id": "toy/Paying-v3",
    "id-without-version": "toy/Paying",
    "module:id": f"{__name__}:toy/Paying-v3",
    "registered": "paying",
    "module:class": f"{__name__}:Paying",
    "module:factory": f"{__name__}:make_paying",
    "class": Paying,
    "factory": make_paying,
    "factory-passing-on": passes_on,
    "partial": partial(Paying, wage=0.0),
}
DICT_TAKERS = {
    "registered": "paying-by-config",
    "class": PayingByConfig,
    "module:class": f"{__name__}:PayingByConfig",
    "config": lambda config: PayingByConfig(config),
    "env_config": lambda env_config: PayingByConfig(env_config),
}


@pytest.mark.parametrize("env", NAMES.values(), ids=NAMES)
def test_env_config_reaches_an_env_by_any_name(env):
    assert played(env, {"wage": 2.5}, steps=3)[1] == [[7.5], [7.5]]


@pytest.mark.parametrize("env", ["module:id", "registered", "partial"])
def test_env_config_reaches_training_and_evaluation(start, env):
    algo = start(PPO, NAMES[env], env_config={"wage": 2.5})
    assert algo.train()["env_runners"]["episode_return_mean"] == 7.5
    assert algo.evaluate(1)["env_runners"]["episode_returns"] == [7.5]


@pytest.mark.parametrize("env", DICT_TAKERS.values(), ids=DICT_TAKERS)
@pytest.mark.only("PPO")
def test_each_env_gets_its_own_dict_with_its_indices(build, env):
    given = {"wage": 2.0, 7: [(1, 2)]}
    algo = build(env, env_config=given, num_envs_per_env_runner=3)
    configs = algo.foreach_env(lambda env: env.config)
    assert configs == [given] * 3
    assert [(c.worker_index, c.vector_index) for c in configs] == [(0, 0), (0, 1), (0, 2)]
    configs[0][7].append("scribble")
    assert configs[1] == algo.config.env_config == {"wage": 2.0, 7: [(1, 2)]}


@pytest.mark.parametrize(
    ("recipe", "env", "env_config", "length", "policies"),
    [
        (MADDPG, "Pendulum-v1", {"max_episode_steps": 4, "g": 3.0}, 4, {"default_policy"}),
        (DQN, "CliffWalking-v1", {"max_episode_steps": 4}, 4, {"default_policy"}),
        (PPO, "ALE/Pong-v5", {"obs_type": "ram", "max_episode_steps": 4}, 4, {"default_policy"}),
        (MAPPO, "mpe/simple_tag-v4", {"max_cycles": 4}, 4, {"adversary", "agent"}),
        (MADDPG, "mpe/simple_tag_v4", {"max_cycles": 3, "num_good": 2}, 3, {"adversary", "agent"}),
        (DQN, BATTLE, {"map_size": 12, "max_cycles": 4}, 4, {"default_policy"}),
    ],
)
@pytest.mark.filterwarnings("error:The `.*_spaces` dictionary is deprecated")
def test_published_envs_train(build, env, env_config, length, policies):
    result = build(env, env_config=env_config, steps=8, num_envs_per_env_runner=1).train()
    assert result["num_env_steps_sampled_lifetime"] == 8
    assert result["env_runners"]["episode_len_mean"] == length
    assert result["learners"].keys() == policies
    assert all(report["num_gradient_updates_lifetime"] for report in result["learners"].values())


def test_a_native_vector_env_trains(build):
    algo = build(lambda: gymnasium.make_vec("CartPole-v1", 4), steps=100)
    scores = train(algo, 2)["env_runners"]
    assert scores["episode_return_mean"] == scores["episode_len_mean"] >= 8


@pytest.mark.turn_based
def test_tictactoe_is_played_by_its_rules(build):
    """An illegal move would end the game early, with a total of -1."""
    scores = train(build("classic/tictactoe-v3", steps=40), 2)["env_runners"]
    assert scores["episode_return_min"] == scores["episode_return_max"] == 0
    assert 5 <= scores["episode_len_mean"] <= 9


@pytest.mark.parametrize(
    ("env", "env_config", "message"),
    [
        ("CartPol-v1", {}, "'CartPol-v1'.*Did you mean 'CartPole-v1'"),
        ("CartPole-v7", {}, "'CartPole-v7'.*Did you mean 'CartPole-v"),
        ("payng", {}, "'payng'.*Did you mean 'paying'"),
        ("mpe/simple_tag-v3", {}, "Did you mean 'mpe/simple_tag-v4'"),
        ("ALE/Pongg-v5", {}, "Did you mean 'ALE/Pong-v5'"),
        ("classic/tictactoe", {}, "Did you mean 'classic/tictactoe-v3'"),
        ("", {}, "env"),
        ("not an id!", {}, "Unknown env id"),
        ("no_such_module:Env", {}, "Cannot import 'no_such_module'"),
        (f"{__name__}:Payin", {}, "Did you mean 'Paying'"),
        (f"{__name__}:BATTLE", {}, "not a class or a function"),
        (None, {}, "No env"),
        (Paying(), {}, "a class or a factory"),
        (lambda: None, {}, "no env"),
        (gymnasium.Env, {}, "no observation_space"),
        (make_paying, {}, "wage"),
        (PayingByConfig, {}, "wage"),
        ("Pendulum-v1", {"gg": 1}, r"env_config\.gg.*Did you mean 'g'"),
        ("CartPole-v1", {"max_episode_step": 9}, "Did you mean 'max_episode_steps'"),
        ("mpe/simple_tag-v4", {"max_cycle": 9}, "'max_cycle'.*Did you mean 'max_cycles'"),
        ("ALE/Pong-v5", {"obs_typ": "ram"}, "'obs_typ'.*Did you mean 'obs_type'"),
        (BATTLE, {"map_siz": 12}, "'map_siz'.*Did you mean 'map_size'"),
        *((env, {"wag": 1}, "'wag'.*Did you mean 'wage'") for env in NAMES.values()),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else type(value).__name__,
)
def test_mistakes_are_refused_with_a_hint(env, env_config, message):
    with pytest.raises(ConfigError, match=message):
        config = PPO.config(env, env_config=env_config)
        batch_of(config.env, config.env_config)


@pytest.mark.parametrize(
    ("env", "module", "package"),
    [("mpe/simple_tag-v4", "mpe2", "mpe2"), ("ALE/Pong-v5", "ale_py", "ale-py")],
)
def test_a_missing_family_says_what_to_install(monkeypatch, env, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=f"pip install {package}"):
        batch_of(env)


def test_a_factory_must_make_a_new_env_each_time():
    env = Counter()
    with pytest.raises(ConfigError, match="same env twice"):
        batch_of(lambda: env)


def test_copies_with_other_spaces_are_refused_and_closed():
    closed = []

    def make(config):
        env = AnySpaces(box(2 + config.vector_index))
        env.close = lambda: closed.append(config.vector_index)
        return env

    with pytest.raises(ConfigError, match=r"same agents and spaces.*\(2,\).*\(3,\)"):
        batch_of(make)
    assert sorted(closed) == [0, 1]


def test_a_failing_constructor_keeps_its_cause():
    def broken():
        raise OSError("no licence")

    with pytest.raises(EnvError, match=r"broken.*no licence") as caught:
        batch_of(broken)
    assert isinstance(caught.value.__cause__, OSError)
