import json
import re
import shutil
from pathlib import Path

from rondo import Policy

ROOT = Path(__file__).parents[2]


def test_the_manuals_way_from_a_spreadsheet_to_a_better_policy(run):
    shutil.copytree(ROOT / "examples/offers", ".", dirs_exist_ok=True)
    page = (ROOT / "docs/spreadsheet.md").read_text().replace("\\\n", "")
    trained, estimated, _ = (run(line) for line in re.findall(r"^rondo (.*)", page, re.MULTILINE))
    assert re.search(r"held-out loss \S+  estimated return \d", trained[1])
    assert float(re.search(r"gain over the log +\S+  (\S+) to", estimated[1])[1]) > 0
    assert "trusted" not in estimated[1]
    policy = Policy.from_checkpoint("offers-policy")
    assert policy.act({"Visits": 2, "Member": True}) in ("coupon", "call")

    assert "IQL" in run("train january.csv --algorithm PPO")[2]
    status, _, complaint = run("evaluate runs/offers")
    assert status == 2
    assert "rondo estimate" in complaint
    Path("other.csv").write_text(Path("february.csv").read_text().replace("Profit", "Margin"))
    assert "--column rewards=" in run("estimate offers-policy other.csv")[2]
    found = json.loads(run("estimate offers-policy *ary.csv --column action_prob= --json")[1])
    assert (found["episodes"], found["behaviour"]) == (1000, "fitted")
