"""An exception in a user's code is shown with its file and line."""

from pathlib import Path

import pytest

CODE = """
import json
from torch import nn

def make_env():
    json.loads("")

class Encoder(nn.Module):
    def __init__(self, *arguments, **keywords):
        assert False
"""


@pytest.mark.parametrize(
    ("module", "line", "number"),
    [
        ("faulty_env", "faulty_env:make_env", 6),
        ("faulty_net", "CartPole-v1 --set encoder=faulty_net:Encoder", 10),
    ],
)
def test_the_place_is_shown(run, module, line, number):
    Path(f"{module}.py").write_text(CODE)
    status, _, errors = run(f"train {line} --stop-iterations 1")
    assert status == 2
    assert f"{module}.py:{number}" in errors


def test_a_module_that_fails_on_import(run):
    Path("faulty_module.py").write_text("\n1 / 0\n")
    status, _, errors = run("train faulty_module:Env")
    assert (status, "faulty_module.py:2" in errors) == (2, True)
