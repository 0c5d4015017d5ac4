"""An exception in an env's own code is given with its file and line."""

import sys

import gymnasium
import pytest

from rondo import ConfigError, RondoError
from tests.envs.helpers import batch_of

HEAD = "import gymnasium\nclass Robot(gymnasium.Env):\n"
FAULTS = {
    "constructor": HEAD + "    def __init__(self): assert False",
    "constructor-key": HEAD + "    def __init__(self, config): config['arm']",
    "constructor-import": HEAD + "    def __init__(self): import no_such_simulator",
    "factory": "\ndef Robot():\n    1 / 0",
    "import": "\n\n1 / 0",
    "import-of-another": "\n\nimport no_such_simulator",
    "import-of-a-name": "\n\nfrom os import no_such_name",
    "syntax": "\n\ndef (",
    "space": HEAD + "    observation_space = property(lambda self: 1 / 0)",
    "space-attribute": HEAD + "    observation_space = property(lambda self: self.typo)",
    "agents": HEAD + "    possible_agents = property(lambda self: 1 / 0)",
}


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield (tmp_path / "robot.py").write_text
    sys.modules.pop("robot", None)
    gymnasium.registry.pop("Robot-v0", None)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_line_is_named(module, fault):
    module(FAULTS[fault])
    with pytest.raises(RondoError, match=r"robot\.py:3\)") as caught:
        batch_of("robot:Robot")
    assert "PYTHONPATH" not in str(caught.value)


def test_a_fault_in_an_entry_point_is_no_missing_package(module):
    module(FAULTS["import"])
    gymnasium.register("Robot-v0", "robot:Robot")
    with pytest.raises(ConfigError, match=r"raised ZeroDivisionError.*robot\.py:3"):
        batch_of("Robot-v0")


def test_an_id_whose_package_is_not_imported(module):
    module("import gymnasium\ngymnasium.register('Robot-v0', 'tests.toy_envs:Chain')")
    for env, advice in [
        ("Robot-v0", "write 'robot:Robot-v0'"),
        ("Android-v0", "write 'package:Android-v0'"),
        (lambda: gymnasium.make("Robot-v0"), "'package:Id'"),
        ("robot:Robbot-v0", "no env id 'Robbot-v0'. Did you mean 'Robot-v0'"),
    ]:
        with pytest.raises(ConfigError, match=advice):
            batch_of(env)
    assert batch_of("robot:Robot-v0").num_envs == 2
