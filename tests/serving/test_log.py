"""`--log`: a table that takes late rewards, and that the offline tools read as it is."""

import json
import time

import numpy as np
import pandas as pd
import pytest

import rondo
from rondo import ConfigError, IQLConfig, Policy, PolicySpec
from rondo.offline.tables import read_table
from rondo.serving import models
from tests.serving.conftest import config_of
from tests.serving.test_acting import ROWS
from tests.serving.test_server import INFER, OBS
from tests.web import send


def read(path):
    return read_table(str(path), {}, (None, None), translates=True)


def test_episodes_are_held_together_by_states_or_names_and_rewards_outlive_a_restart(
    saved, serve, tmp_path
):
    path = tmp_path / "log.jsonl"
    url = serve(saved("plain"), log=path, explore=True)

    def act(number, **body):
        status, answer = send(url, "/act", {"obs": [number, 0, 0], **body})
        assert status == 200, answer
        return answer

    first, named = act(1), act(4, episode='=cmd|"\n')
    lost = act(2, state=first["state"], reward=-1.2345678901234567e-20)
    second = act(2, state=first["state"], reward=-1.2345678901234567e-20)  # Asked again.
    third, alone = act(3, state=second["state"], reward=2), act(6)
    act(5, episode='=cmd|"\n')
    assert send(url, "/act", {"obs": OBS, "state": first["state"]})[0] == 409
    assert "which decision" in send(url, "/act", {"obs": OBS, "reward": 1})[1]["error"]
    assert (~read(path).terminated).sum() == 1
    serve.stop()
    with path.open("ab") as file:
        file.write(b'{"rondo_id": "cut off by a cra')
    url = serve(saved("plain"), log=path)
    for answer, reward in (third, 3), (named, 9), (named, 4), (alone, 6):
        assert send(url, "/reward", {"id": answer["id"], "reward": reward}) == (200, {})
    for unknown in lost["id"], "0-" + "0" * 16, "f" * 12 + alone["id"][-17:], "../x":
        assert send(url, "/reward", {"id": unknown, "reward": 1})[0] == 404
    log = read(path)
    steps = list(zip(log.obs[:, 0].tolist(), log.rewards.round(3).tolist(), strict=True))
    episodes = sorted(steps[a:b] for a, b in zip(log.starts, log.starts[1:], strict=False))
    assert episodes == [[(1, 0), (2, 2), (3, 3)], [(4, 4), (5, 0)], [(6, 6)]]
    assert log.terminated.all()
    assert log.log_probs[log.obs[:, 0] == 3] == pytest.approx(third["logp"])


def test_a_policys_own_log_estimates_it_at_the_logs_return(saved, serve, tmp_path):
    path = tmp_path / "log.jsonl"
    url = serve(saved("plain"), log=path)
    tensor = {"name": "obs", "shape": [120, 3], "datatype": "FP32", "data": ROWS.tolist()}
    outputs = send(url, INFER, {"inputs": [tensor], "parameters": {"explore": True}})[1]["outputs"]
    actions, ids = (entry["data"] for entry in outputs)
    for action, decision_id in zip(actions, ids, strict=True):
        send(url, "/reward", {"id": decision_id, "reward": action})
    found = rondo.estimate(saved("plain"), path, explore=True)
    assert found["behaviour"] == "logged"
    assert found["wis"]["value"] == pytest.approx(np.mean(actions))
    assert found["effective_sample_size"] == pytest.approx(120)


def test_a_policy_from_a_table_is_served_and_logged_in_that_tables_terms(serve, tmp_path):
    day = np.arange(120)
    table = pd.DataFrame({"Who": day // 2, "Day": day % 2, "Visits": day % 7, "Profit": day % 3})
    table = table.assign(Plan=["gold", "free"] * 60, Offer=["call", "mail", "none"] * 40, P=1 / 3)
    table["Over"] = table["Day"] == 1
    columns = {"eps_id": "Who", "t": "Day", "obs": ["Visits", "Plan"], "actions": "Offer"}
    columns |= {"rewards": "Profit", "action_prob": "P"}
    config = IQLConfig().offline_data(input_=table, columns=columns | {"terminateds": "Over"})
    with config.build() as algo:
        policy = Policy.from_checkpoint(algo.save(tmp_path / "saved"))
    assert policy.act_batch(table)[0] == [policy.act(row) for _, row in table.iterrows()]
    path = tmp_path / "log.jsonl"
    url = serve(tmp_path / "saved", log=path, explore=True)
    assert '"enum": ["call", "mail", "none"]' in json.dumps(send(url, "/openapi.json")[1])
    for row in table.to_dict("records"):
        answer = send(url, "/act", {"obs": row, "episode": str(row["Who"])})[1]
        send(url, "/reward", {"id": answer["id"], "reward": float(answer["action"] == "mail")})
    logged = pd.read_json(path, lines=True)
    assert logged[["Who", "Visits", "Plan"]].equals(table[["Who", "Visits", "Plan"]])
    found = rondo.estimate(policy, path, explore=True)
    assert found["wis"]["value"] == pytest.approx(2 * (logged["Offer"] == "mail").mean())
    with IQLConfig().offline_data(input_=path, columns=columns).build() as algo:
        assert algo.get_policy().act([3, "gold"]) in ("call", "mail", "none")


def test_each_policy_has_a_table_and_no_other_file_is_touched(saved, serve, tmp_path):
    url = serve(saved("team"), log=tmp_path / "log.jsonl")
    answer = send(url, "/act", {"obs": [0] * 14, "policy": "prey", "agent": "agent_0"})[1]
    assert send(url, "/reward", {"id": answer["id"], "reward": 5})[0] == 200
    assert read(tmp_path / "log.prey.jsonl").rewards.tolist() == [5]
    assert (tmp_path / "log.a%2Fb.jsonl").read_text() == ""
    (tmp_path / "mine.jsonl").write_text('\n{"obs": 1}')
    for name, cause in ("log.prey", "Another server"), ("mine", "left as it is"):
        with pytest.raises(ConfigError, match=cause):
            serve(saved("plain"), log=tmp_path / f"{name}.jsonl")
    assert (tmp_path / "mine.jsonl").read_text() == '\n{"obs": 1}'
    with pytest.raises(ConfigError, match=r"Name it day\.jsonl"):
        serve(saved("plain"), log=tmp_path / "day.csv")


def test_all_rows_have_the_same_columns_and_belong_to_one_policy(saved, serve, tmp_path):
    masked = {"obs": OBS, "info": {"action_mask": [1, 0, 1]}}
    for number, (name, first, second, status) in enumerate(
        [
            ("plain", masked, {"obs": OBS}, 200),
            ("plain", {"obs": OBS}, masked, 409),
            ("box", {"obs": OBS, "explore": True}, {"obs": OBS}, 409),
        ]
    ):
        url = serve(saved(name), log=(path := tmp_path / f"{number}.jsonl"))
        assert [send(url, "/act", body)[0] for body in (first, second)] == [200, status]
        assert len({tuple(json.loads(line)) for line in path.read_text().splitlines()}) == 1
    serve.stop()
    with pytest.raises(ConfigError, match="no log of this policy"):
        serve(saved("plain"), log=path)


def test_callers_and_their_log_outlast_a_run_that_gains_a_policy(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(models, "WATCH_SECONDS", 0.02)
    with config_of("plain").build() as algo:
        url = serve(algo.save(tmp_path / "saved"), log=tmp_path / "log.jsonl", watch=True)
        algo.add_policy(
            "second",
            policy_mapping={"*": "default_policy"},
            spec=PolicySpec(spaces_of="default_agent"),
            train=False,
        )
        algo.save(tmp_path / "saved")
    deadline = time.monotonic() + 60
    while send(url, "/v2/models/second")[0] != 200:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    answer = send(url, "/act", {"obs": OBS})[1]
    serve.stop()
    url = serve(tmp_path / "saved", log=tmp_path / "log.jsonl")
    assert send(url, "/reward", {"id": answer["id"], "reward": 1})[0] == 200
