"""A feature whose extra is missing says which to install."""

import sys

import pytest

from rondo import ConfigError
from tests.checkpoint.helpers import saved_run

ABSENT = "ale_py", "Box2D", "fastapi", "magent2", "minari", "mpe2", "mujoco", "onnx", "ray"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return saved_run(tmp_path_factory.mktemp("extras") / "saved", "CartPole-v1")


@pytest.fixture(autouse=True)
def no_extras(monkeypatch):
    users = (*ABSENT, "gymnasium.envs.box2d", "gymnasium.envs.mujoco", "rondo.tune")
    users += "rondo.serving", "rondo.web"
    for name in [name for name in sys.modules if name.startswith(users)]:
        monkeypatch.delitem(sys.modules, name)
    for name in ABSENT:
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("train mpe/simple_spread-v4", "envs"),
        ("train ALE/Pong-v5", "envs"),
        ("train LunarLander-v3", "envs"),
        ("train HalfCheetah-v5", "envs"),
        ("train magent2.environments.battle_v4:parallel_env", "envs"),
        ("train CartPole-v1 --set env_runner_backend=ray --set num_env_runners=1", "ray"),
        ("train CartPole-v1 --algorithm BC --set input_=some/data-v0", "offline"),
        ("serve SAVED", "serve"),
        ("record SAVED --out data", "offline"),
        ("export SAVED policy.onnx", "onnx"),
    ],
)
def test_a_command_names_the_extra(run, saved, line, extra):
    code, _, errors = run(line.replace("SAVED", saved))
    assert (code, f"[{extra}]'" in errors, "Traceback" in errors) == (2, True, False)


def test_tune_names_the_extra():
    with pytest.raises(ConfigError, match=r"\[ray\]"):
        __import__("rondo.tune")
