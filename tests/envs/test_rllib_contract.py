"""Envs that were written for RLlib: their config, their space getters and their rewards."""

import dataclasses
import pickle
import subprocess
import sys

import pytest
from gymnasium.spaces import Discrete

from rondo import ConfigError, EnvError
from rondo.callbacks import Hooks
from rondo.rllib import EnvContext, MultiAgentEnv
from rondo.sampling.spec import RunnerSpec
from tests.envs.helpers import batch_of, played
from tests.support import PPO
from tests.toy_envs import Chain


def sized(size):
    return Chain([1.0] * size)


class Required(Chain):
    def __init__(self, anything):
        self.given = anything
        self.build()

    def build(self):
        super().__init__([1.0] * self.given.get("size", 2))


class Optional(Chain):
    def __init__(self, banana=None):
        super().__init__([1.0] * (banana or {}).get("size", 2))


class IgnoresKeywords(Chain):
    def __init__(self, cfg=None, **kwargs):
        super().__init__([1.0] * (cfg or {}).get("size", 2))


class PassesKeywordsUp(Chain):
    def __init__(self, cfg=None, **kwargs):
        super().__init__([1.0] * (cfg or {}).get("size", 2), **kwargs)


class NeedsItsOptional(Chain):
    def __init__(self, env_cfg=None):
        super().__init__([1.0] * env_cfg.get("size", 2))


class ReadsKeywords(Chain):
    def __init__(self, render_mode=None, **kwargs):
        assert render_mode is None
        super().__init__([1.0] * kwargs.get("size", 2))


class NamesItsKeyword(Chain):
    def __init__(self, cfg=None, size=2):
        assert cfg is None
        super().__init__([1.0] * size)


def annotated(given: dict):
    return Required(given)


@pytest.mark.parametrize(
    "env",
    [
        *(Required, Optional, IgnoresKeywords, PassesKeywordsUp, NeedsItsOptional, annotated),
        *(ReadsKeywords, NamesItsKeyword, lambda c: Required(c), lambda size=2: sized(size)),
    ],
)
def test_the_config_goes_where_the_env_reads_it(env, caplog):
    assert len(batch_of(env, {"size": 5}).envs[0].rewards) == 5
    assert len(batch_of(env).envs[0].rewards) == 2
    assert not caplog.records


@pytest.mark.parametrize(
    "env", [lambda size=None: sized(2), lambda size=3: sized(size), lambda size: sized(size)]
)
def test_an_ordinary_argument_does_not_swallow_a_misspelt_key(env):
    with pytest.raises(ConfigError, match=r"'sise'.*Did you mean 'size'.*`config`"):
        batch_of(env, {"sise": 5})


def test_a_failure_says_which_parameter_got_the_dict():
    with pytest.raises(ConfigError, match="`size` got the whole dict"):
        batch_of(lambda size: sized(size), {"walls": 5})


def test_keywords_that_bypass_a_config_parameter_are_pointed_out(caplog):
    batch = batch_of(lambda cfg=None, **kwargs: sized(kwargs["size"]), {"size": 5})
    assert len(batch.envs[0].rewards) == 5
    assert caplog.text.count("nothing for `cfg`") == 1


@pytest.mark.parametrize(("runners", "recreated"), [(0, False), (3, True)])
def test_the_context_says_where_the_env_runs(runners, recreated):
    config = PPO.config(Required, env_config={"size": 3}, num_env_runners=runners)
    spec = dataclasses.replace(RunnerSpec.of(config, Hooks([], {})), recreated=recreated)
    context = spec.make_envs(max(0, runners - 1), spec.env_config, 2).envs[1].given
    assert context == {"size": 3}
    assert vars(pickle.loads(pickle.dumps(context))) == {
        "worker_index": runners,
        "vector_index": 1,
        "num_workers": runners,
        "remote": False,
        "recreated_worker": recreated,
    }


def test_a_context_has_rllibs_methods():
    context = EnvContext({"a": [1]}, worker_index=2, num_workers=4)
    context.set_defaults({"a": 0, "b": 2})
    other = context.copy_with_overrides(vector_index=7)
    other["a"].append(2)
    assert context == {"a": [1], "b": 2}
    assert (other.worker_index, other.vector_index, other.num_workers) == (2, 7, 4)


class Game(MultiAgentEnv):
    possible_agents = agents = ["a", "b"]
    observation_space = action_space = Discrete(2)

    def get_action_space(self, agent):
        return Discrete(5 if agent == "b" else 2)

    def reset(self, *, seed=None, options=None):
        return {"a": 0, "b": 0}, {}

    def step(self, actions):
        return {"a": 0, "b": 0}, {"a": 1, "b": None}, {"__all__": True}, {}, {}


def test_the_space_getters_are_asked_first():
    assert batch_of(Game).env_spec.spaces == {
        "a": (Discrete(2), Discrete(2)),
        "b": (Discrete(2), Discrete(5)),
    }


def test_a_getter_that_raises_is_located():
    class Faulty(Game):
        def get_observation_space(self, agent):
            return {}[agent]

    with pytest.raises(EnvError, match=r"agent 'a'.*KeyError.*test_rllib_contract.py:\d+"):
        batch_of(Faulty)


def test_a_reward_of_none_is_no_reward():
    assert played(Game, steps=1)[1] == [[1, 0], [1, 0]]


def test_names_from_ray_tune_are_found_only_if_the_program_imported_it():
    script = """
import sys, gymnasium
from rondo import ConfigError
from rondo.envs.sources import resolve
try:
    resolve("cart")
except ConfigError:
    assert "ray" not in sys.modules
else:
    sys.exit("found too early")
import ray.tune
ray.tune.register_env("cart", lambda given: gymnasium.make("CartPole-v1", **given))
assert resolve("cart").make({"max_episode_steps": 7}, 0, 0).spec.max_episode_steps == 7
assert not ray.is_initialized()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
