import json
import shutil

import pytest

from rondo import Policy
from tests.interop.importing.helpers import FIXTURES


@pytest.fixture(autouse=True)
def checkpoint(tmp_path):
    shutil.copytree(FIXTURES / "toy-teams", tmp_path / "teams")


def test_other_commands_open_what_import_wrote(run):
    status, out, _ = run(
        "import teams --out new --agents attack=red --policy attack --policy scouts"
    )
    assert status == 0 and "'attack': PPO" in out and "Wrote new" in out
    facts = json.loads(run("inspect new --json")[1])
    filters = {name: policy["env_to_module"][0] for name, policy in facts["policies"].items()}
    assert filters == {"attack": "MeanStdFilter", "scouts": "PerAgentMeanStdFilter"}
    assert run("export new one --policy attack")[0] == 0
    assert Policy.from_checkpoint("one").agent_ids == ("red",)


def test_an_imported_policy_can_be_evaluated(run):
    shutil.copytree(FIXTURES / "ppo-cartpole", "cartpole")
    assert run("import cartpole --out new")[0] == 0
    assert json.loads(run("evaluate new --episodes 3 --json")[1])["episode_return_mean"] > 300
    short = json.loads(run("evaluate new --json --set env=CartPole-v0")[1])
    assert short["episode_return_max"] == 200

    assert run("import teams --out nameless")[0] == 0
    assert "--set env=ID" in run("evaluate nameless")[2]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("import nowhere --out new", "does not exist"),
        ("import teams --out teams", "already exists"),
        ("import teams --out new --agents red", "POLICY=AGENT"),
    ],
)
def test_a_mistake_is_one_message(run, line, named):
    status, _, error = run(line)
    assert status == 2 and named in error and "Traceback" not in error
