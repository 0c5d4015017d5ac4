"""Whatever a config or a space holds, the result is a value or a RondoError."""

import json
import math
import re

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rondo import UNSET, AlgorithmConfig, ConfigError, PPOConfig, RondoError
from rondo.config.files import SettingsFile, parse_assignments
from rondo.config.serialisation import from_plain, to_plain
from tests.fuzz.mutating import examples, keys, mutated, scalars, trees

TEXT = """\
algorithm: DQN  # A comment.
env: "FrozenLake-v1"
env_config: &base {is_slippery: no, day: 2024-01-31, size: {$tuple: [1, 2e3]}}
evaluation_config:
  env_config:
    <<: *base
    note: |
      two lines
lr: [[0, 1e-3], [100_000, 0]]
model_config.fcnet_hiddens: [8, 8]
env_to_module:
  - FrameStacking: {num_frames: 2}
policies: {a: {explore: yes}, b: {config: {algorithm: ppo}}}
"""
PIECES = [*"[]{}:,-?#&*!|>'\"%@`=~\\. \t\n\r\x00\x85\xa0\u2028\u201c\ufeff_0é", ": ", "- ", "? "]
PIECES += ["<<: ", "*base", "&base ", "---\n", "...\n", "%YAML 1.1\n---\n", "%YAML 1.3\n---\n"]
PIECES += [f"!!{tag} " for tag in ("int", "float", "bool", "str", "set", "omap", "pairs", "map")]
PIECES += ["!!seq ", "!!binary ", "!!timestamp ", "!!merge ", "0x", "9" * 5000, '"\\UFFFFFFFF"']
PIECES += ["None", "off", ".nan", "$items", "$code", "$make", "$unset", "$unsaved", "[[]]: "]

SETTINGS = {
    "algorithm": "DQN",
    "env": "CartPole-v1",
    "env_config": {"g": 1},
    "lr": [[0, 1e-3], [9, 0]],
    "epsilon": 0.1,
    "encoder": "torch.nn:Identity",
    "rollout_fragment_length": 4,
    "model_config": {"fcnet_hiddens": [8], "conv_filters": [[1, [2, 2], 3, "same"]], "own": 1},
    "model_config.use_gru": True,
    "replay_buffer_config": {"type": "prioritized", "capacity": 9},
    "env_to_module": ["MeanStdFilter", {"ImagePreprocessing": {"size": [4, 4]}}],
    "learner": [{"ClipRewards": {"low": 0, "high": 1}}],
    "callbacks_class": ["rondo:Callback"],
    "policies": {
        "a": {"config": {"algorithm": "MAPPO", "critic_agents": ["a"]}, "spaces_of": "a"},
        "b": {"checkpoint": "run", "policy_id": "b", "overrides": {}, "env_to_module": []},
        "c": {"act": "random"},
        "d": {"config": {"lr": 1, "model_config.use_lstm": True}, "explore": True},
    },
    "policy_mapping": {"*": "a"},
    "policies_to_train": ["a"],
    "evaluation_config": {"explore": True},
}
SPACE = spaces.Dict(
    box=spaces.Box(np.float32([0, -np.inf]), np.float32([1, 2])),
    rest=spaces.Tuple(
        [spaces.Discrete(3), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary([2, 2])]
    ),
)
OBJECTS = [math.nan, UNSET, (), (1, 2), {1}, b"x", np.zeros((2, 2)), np.array(1), object(), int]
python_values = trees(scalars | st.sampled_from(OBJECTS), keys | st.sampled_from([1, None, (1,)]))


@st.composite
def mistyped(draw):
    text = TEXT
    for _ in range(draw(st.integers(1, 3))):
        gaps = [found.start() for found in re.finditer(r"\b|^|(?<= )", text, re.MULTILINE)]
        at, cut = draw(st.sampled_from(gaps)), draw(st.sampled_from([0, 0, 1, 4, 20]))
        text = text[:at] + draw(st.sampled_from(PIECES)) + text[at + cut :]
    return text


scraps = st.lists(st.sampled_from([*PIECES, "lr", "env_config"]), max_size=8).map("".join)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "a.yaml"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return SettingsFile(path).config(AlgorithmConfig.from_dict, {})

    return read


def test_the_samples_are_sound(read):
    assert read(TEXT).evaluation_config["env_config"]["is_slippery"] is False
    assert read(json.dumps(SETTINGS)) == AlgorithmConfig.from_dict(SETTINGS)
    assert from_plain(to_plain(SPACE)) == SPACE


@examples(150)
@given(mistyped() | scraps | st.binary(max_size=12) | mutated(SETTINGS).map(json.dumps))
def test_a_file_gives_a_config_or_a_line(read, content):
    try:
        config = read(content)
    except ConfigError as error:
        assert re.search(r"a\.yaml, line \d+", str(error))
    else:
        assert config.to_yaml()


@examples(100)
@given(scraps)
def test_an_assignment(text):
    try:
        assert list(parse_assignments([f"env_config.x={text}"])) == ["env_config.x"]
    except ConfigError as error:
        assert str(error).startswith("--set")


@examples(200)
@given(mutated(SETTINGS, python_values))
def test_a_dict(values):
    try:
        assert AlgorithmConfig.from_dict(values).to_yaml()
    except RondoError as error:
        assert str(error)


texts = st.text(max_size=5) | scraps | st.sampled_from(["no", "None", "1e5", "$tuple", "a b " * 60])


@examples(30)
@given(trees(texts | st.floats(allow_nan=False) | st.integers(), texts | st.integers()))
def test_what_is_written_reads_back_equal(read, value):
    entries = {"value": value, "max_episode_steps": 5, "is_slippery": value}
    config = PPOConfig().environment("FrozenLake-v1", env_config=entries)
    assert repr(read(config.to_yaml()).env_config) == repr(entries)


@pytest.mark.filterwarnings("ignore")
@examples(200)
@given(mutated(to_plain(SPACE)["$space"]))
def test_a_space(description):
    try:
        space = from_plain({"$space": description}, load=None)
    except RondoError as error:
        assert "Cannot read" in str(error)
    else:
        assert repr(from_plain(to_plain(space), load=None))
