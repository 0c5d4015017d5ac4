"""Files as people type them give the clean file's result, or the line and the cause."""

import json
import logging
import math

import gymnasium
import pytest

from rondo import AlgorithmConfig, ConfigError, PolicySpec, PPOConfig
from rondo.config.files import SettingsFile, parse_assignments
from rondo.config.yaml_syntax import MOST_BYTES
from rondo.connectors import ClipRewards

CLEAN = {
    "algorithm": "DQN",
    "env": "FrozenLake-v1",
    "env_config": {"is_slippery": False, "max_episode_steps": 1000, "note": "café \U0001f600"},
    "lr": 0.0003,
    "train_batch_size": 100000,
    "dueling": False,
    "grad_clip": None,
    "model_config": {"use_lstm": True},
    "learner": [{"ClipRewards": {"sign": False}}],
    "evaluation_config": {"explore": True, "env_config": {"is_slippery": True}},
    "policies": {"no": {"explore": True, "spaces_of": "on", "config": {"double_q": False}}},
    "policy_mapping": {"off": "no"},
    "policies_to_train": ["no"],
}
TYPED = """\
algorithm: dQn
env: FrozenLake-v1
env_config: {is_slippery: no, max_episode_steps: 1e3, note: café \U0001f600}
lr: 3e-4
train_batch_size: 100_000
dueling: Off
grad_clip: None
model_config.use_lstm: YES
learner:
  - ClipRewards: {sign: no}
evaluation_config: {explore: on, env_config: {is_slippery: yes}}
policies:
  no: {explore: True, spaces_of: on, config: {double_q: no}}
policy_mapping: {off: no}
policies_to_train: [no]
"""


class Declaring(gymnasium.Env):
    def __init__(self, mode="on", windy: bool | None = None, size=3, mass=1.0, **rest):
        pass


@pytest.fixture
def read(tmp_path):
    def read(text, **overrides):
        path = tmp_path / "réglages.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return SettingsFile(path).config(AlgorithmConfig.from_dict, overrides)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_each_spelling_gives_the_clean_result(read, caplog, encoding, line_end):
    for text in TYPED, f"---\n{TYPED}---\n", json.dumps(CLEAN, indent="\t", separators=",:"):
        config = read(text.replace("\n", line_end).encode(encoding))
        assert config == AlgorithmConfig.from_dict(CLEAN)
        assert repr(config.env_config) == repr(CLEAN["env_config"])
    assert not caplog.records


def test_json_as_python_writes_it(read):
    config = read(json.dumps({"grad_clip": math.inf, "env_config": {"low": -math.inf}}))
    assert (config.grad_clip, config.env_config) == (None, {"low": -math.inf})


def test_a_signature_decides_what_an_argument_means(read, caplog):
    given = "{mode: off, windy: off, size: 1e2, mass: 1e2, lands: [dk, no]}"
    meant = {"mode": "off", "windy": False, "size": 100, "mass": 100.0, "lands": ["dk", "no"]}
    env = f"{__name__}:Declaring"
    assert repr(read(f"env: {env}\nenv_config: {given}").env_config) == repr(meant)
    assert repr(parse_assignments([f"env_config={given}"], env)["env_config"]) == repr(meant)
    assert not caplog.records


def test_a_guess_is_never_silent(read, caplog):
    config = read(f"env: {__name__}:Declaring\nenv_config:\n a: no\n b: 'no'\n windy: 'no'")
    assert config.env_config == {"a": False, "b": "no", "windy": "no"}
    guess, quoted = caplog.messages
    assert "line 3: no is read as false" in guess
    assert 'line 5: "no" is text' in quoted


def test_format_1_keeps_its_bare_text(read, caplog):
    entries = {"is_slippery": "no", "quote": "\u201ca\u201d", "max_episode_steps": 1e22}
    config = PPOConfig().environment("FrozenLake-v1", env_config=entries)
    config.connectors(learner=[ClipRewards(sign="off")])
    header, written = config.to_yaml().split("\n", 1)
    bare = written.replace('"', "").replace("use_kl_loss: true", "use_kl_loss: yes")
    assert read(bare) == config
    assert repr(read(bare).env_config) == repr(entries)
    assert "no stays text" in caplog.text
    edited = written.replace('"no"', "no")
    assert read(f"{header}\n{edited}").env_config["is_slippery"] is False


def test_names_that_look_like_values_read_back(read):
    names = ["no", "None", "1e5", "null"]
    config = PPOConfig().multi_agent(
        policies={name: PolicySpec(spaces_of=name) for name in names},
        policy_mapping={name: name for name in names},
        policies_to_train=names,
    )
    assert read(config.to_yaml()) == config
    assert list(read("policies: [yes, no]").policies) == ["yes", "no"]


def test_merges(read):
    text = "env_config:\n a: &a {x: 1, y: 1}\n b: &b {y: 2, z: 2}\n c: {x: 3, <<: [*a, *b]}"
    assert read(text).env_config["c"] == {"x": 3, "y": 1, "z": 2}


def doubling(entry):
    levels = (f" a{n + 1}: &a{n + 1} {entry.replace('*', f'*a{n}')}\n" for n in range(70))
    return "env_config:\n a0: &a0 {x: 1}\n" + "".join(levels)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "must hold settings"),
        ("lr: 1\ngama: 1", 2, "gama"),
        ('{"lr": 1,\n\t"gamma": "high"}', 2, "gamma"),
        ("double_q: 3\nalgorithm: DQN", 1, "double_q"),
        ("lr: 1\nalgorithm: PP0", 2, "PP0"),
        ("model_config:\n use_lstm: yes\n fcnet_hidden: [8]", 3, "fcnet_hiddens"),
        ("model_config:\n own: 1\n use_gru: 3\nencoder: torch.nn:Identity", 3, "use_gru"),
        ("policies:\n a:\n b:\n  act: random\n  explor: no", 5, "explore"),
        ("policies:\n a:\n  config:\n   lr: 1\n   gama: 1", 5, "gama"),
        ("policies:\n a:\n  config:\n   tau: 1\n   n_step: 0\n   algorithm: dqn", 5, "n_step"),
        ("policies:\n a:\n b:\n  act: random\n  explore: yes", 3, "scripted"),
        ("policies:\n - a\n - b: {explore: yes}", 3, "policy id"),
        ("env_to_module:\n - MeanStdFilter\n - FrameStaking", 3, "FrameStacking"),
        ("lr:\n - [0, 1]\n - [0, 2]", 1, "increase"),
        ("lr: 1\nlr.x: 2\nseed: 1", 2, "no entries"),
        ("lr: 1\nenv_config: {$array: [1], dtype: U999999999}", 2, "dtype"),
        ("lr: 1\nenv_config: {$space: {type: MultiBinary, n: [99999, 99999]}}", 2, "entries"),
        ("env_config:\n a: 1\n b: {$tuple: 3}", 3, "Cannot read"),
        ("env_config: &e\n lr: -1\npolicies:\n a: {config: {<<: *e}}", 2, "negative"),
        ("lr: 1\nseed: 1\nlr: 1", 3, "duplicate key 'lr': line 1"),
        ('{"lr": 1,\n"lr": 2}', 2, "duplicate"),
        ("env_config:\n <<: {a: 1}\n b: 1\n b: 2", 4, "duplicate"),
        ("env_config: {g: 1}\nenv_config.g: 2", 2, "duplicate"),
        ("env_config:\n $items: [[1, a], [1, b]]", 2, "duplicate"),
        ("lr: 1\n---\nlr: 2", 3, "second document"),
        ("lr: 1\r\n# café".encode("latin-1"), 2, "UTF-8"),
        ("lr: 1\nseed: \x1b", 2, "U\\+001B"),
        ("env_config:\n\tg: 1", 2, "tabs"),
        ("env_config:\n g: \u201c4x4\u201d", 2, "curly quotes"),
        ("env_config:\n g: 9.8\xa0", 2, "non-breaking"),
        ("env_config:\n\xa0\xa0g: 9.8", 2, "non-breaking"),
        ("env_config: {g:\xa09.8}", 1, "non-breaking"),
        ("env_config:\n g: \u22129.8", 2, "minus"),
        ('// Mine\n{\n"lr": 1}', 3, "comment starts with #"),
        ("policy_mapping:\n *: a", 2, "quotes"),
        ("lr: 1\nenv_config: {day: 2024-13-45}", 2, "month"),
        ("lr: 1\nenv_config: !!python/object:os.system {}", 2, "python/object"),
        ("lr: 1\nenv_config: &a {b: *a}", 2, "inside"),
        ("lr: 1\nseed: 0x" + "f" * 5000, 2, "1,000 digits"),
        ("lr: 1\nseed: " + "9" * 400, 2, "seed"),
        ("lr: 1\nenv_config: " + "[" * 100, 2, "64 levels"),
        ("lr: 1\nenv_config" + ".a" * 100 + ": 1", 2, "64 levels"),
        (doubling("[*]"), 63, "64 levels"),
        (doubling("[*, *]"), 16, "100,000 values"),
        (doubling("{<<: [*, *]}"), 16, "100,000 values"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_mistake_has_its_line_and_cause(read, text, line, cause):
    with pytest.raises(ConfigError, match=rf"^\S*réglages.yaml, line {line}: .*{cause}"):
        read(text)


def test_each_of_several_mistakes_has_its_line_and_warnings_come_once(read, caplog):
    text = "lr: -1\npolicies: {a: {config: {algorithm: DQN, seed: 1}}}\ngamma: 2"
    with pytest.raises(ConfigError, match=r"line 1: lr .*\n.*line 3: gamma "):
        read(text)
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_the_file_is_not_blamed_for_an_override(read):
    assert read("gamma: 2", gamma=1).gamma == 1
    for overrides in {"gamma": 3}, {"gama": 1}, {"algorithm": "PP0"}:
        with pytest.raises(ConfigError) as caught:
            read("algorithm: DQN\ngamma: 0.5", **overrides)
        assert ", line" not in str(caught.value)


def test_the_size_limit(read):
    with pytest.raises(ConfigError, match="larger than 4 MiB"):
        read(b"#" * (MOST_BYTES + 1))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("use_kl_loss=no", False),
        ("model_config.use_lstm=On", True),
        ("policies.no.spaces_of=no", "no"),
        ("policies_to_train=[no]", ["no"]),
        ("env_config.a=100_000", 100000),
        ("env_config.max_episode_steps=[1e2, 2e2]", [100, 200]),
        ("env_config.a=[yes, no]", [True, False]),
        ("env_config.a='no'", "no"),
        ("env_config.a=''", ""),
        ("env_config.a=!!str None", "None"),
    ],
)
def test_set_takes_the_same_forms(text, value):
    assert repr(list(parse_assignments([text]).values())) == repr([value])
