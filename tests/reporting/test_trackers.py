"""MLflow's local store and W&B's offline mode, with their telemetry off."""

import json
import struct
import sys
from pathlib import Path

import pytest

import rondo
from rondo import Algorithm, AlgorithmConfig, ConfigError, MLflowLogger, WandbLogger
from rondo.config.files import parse_assignments
from tests.checkpoint.helpers import Dial
from tests.support import PPO

RETURN = "env_runners/episode_return_mean"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store') / 'mlflow.db'}"


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch, store):
    monkeypatch.chdir(tmp_path)
    folders = [f"WANDB_{name}DIR" for name in ("", "CACHE_", "CONFIG_", "DATA_")]
    variables = dict.fromkeys(folders, str(tmp_path)) | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": store,
        "WANDB_MODE": "offline",
        "WANDB_BASE_URL": "http://127.0.0.1:9",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_X_DISABLE_STATS": "true",
        "WANDB_X_DISABLE_META": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


class Late(rondo.Callback):
    def on_train_result(self, *, metrics_logger):
        metrics_logger.log_value("../profit ($)", 7)


def config_with(*callbacks):
    return PPO.config(Dial, env_config={"length": 2}, lr=0.5, callbacks_class=list(callbacks))


def train_and_resume(tracker):
    with config_with(tracker, Late).build() as algo:
        algo.fit(iterations=2, out="run", progress=False)
    with Algorithm.from_checkpoint("run", {"env_config.pay": 3.0, "lr": 0.25}) as algo:
        algo.fit(iterations=3, out="run", progress=False)
    lines = Path("run/metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["env_runners"]["episode_return_mean"] for line in lines]


def runs_of(experiment):
    import mlflow

    client = mlflow.MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return client, {run.info.run_name: run for run in runs}


def test_mlflow_has_one_run_across_a_resume_and_another_for_a_branch():
    given = (
        "callbacks_class={$make: rondo:MLflowLogger, with: {experiment_name: one, tags: {a: 1}}}"
    )
    returns = train_and_resume(parse_assignments([given])["callbacks_class"])
    with Algorithm.from_checkpoint("run") as algo:
        algo.evaluate(1)  # It opens no run.
    with Algorithm.from_checkpoint("run") as algo:
        algo.fit(iterations=4, out="branch", progress=False)
    client, runs = runs_of("one")
    histories = {
        name: sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, RETURN))
        for name, run in runs.items()
    }
    assert histories.pop("run") == list(zip([24, 48, 72], returns, strict=True))
    assert [step for step, _ in histories.pop("branch")] == [96] and not histories
    info, data = runs["run"].info, runs["run"].data
    assert (info.status, data.params["lr"], data.params["env_config.length"]) == (
        *("FINISHED", "0.5", "2"),
    )
    assert (data.tags["a"], data.tags["changed.lr"]) == ("1", "0.25")
    assert [value for key, value in data.metrics.items() if "profit" in key] == [7]


@pytest.mark.parametrize(("error", "status"), [(OSError, "FAILED"), (KeyboardInterrupt, "KILLED")])
def test_mlflow_is_told_how_a_run_ended(error, status):
    with pytest.raises(error), config_with(MLflowLogger(status, run_name="a")).build() as algo:
        algo.train(), algo.train()
        raise error
    run = runs_of(status)[1]["a"]
    assert (run.info.status, run.data.metrics["training_iteration"]) == (status, 2)


def test_an_outage_stops_nothing_and_loses_nothing(monkeypatch, caplog):
    def refuse(*arguments, **options):
        raise OSError("the server is away")

    with config_with(MLflowLogger("outage", run_name="a")).build() as algo:
        algo.train()
        with monkeypatch.context() as patch:
            patch.setattr("mlflow.MlflowClient.log_batch", refuse)
            algo.fit(iterations=3, out="run", progress=False)
    client, runs = runs_of("outage")
    assert len(client.get_metric_history(runs["a"].info.run_id, RETURN)) == 3
    assert caplog.text.count("the server is away") == 1
    client.delete_run(runs["a"].info.run_id)
    with Algorithm.from_checkpoint("run") as algo:
        algo.train()
    assert "a new one starts" in caplog.text and runs_of("outage")[1]


def test_a_store_that_cannot_be_opened_is_an_error_before_any_training():
    with config_with(MLflowLogger(tracking_uri="nonsense://x")).build() as algo:
        with pytest.raises(ConfigError, match="MLflowLogger cannot start a run"):
            algo.train()
        assert algo.iteration == 0


def records_of(path):
    """A .wandb file is a LevelDB log: blocks of 32 KiB, which hold pieces of records."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, record = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, at)
        record, at = record + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(record)
            record = b""
        at += -at % 2**15 if -at % 2**15 < 7 else 0


def test_wandb_has_one_run_across_a_resume():
    returns = train_and_resume(WandbLogger("tests"))
    __import__("wandb").teardown()
    records = [
        r for path in sorted(Path("wandb").glob("offline*/*.wandb")) for r in records_of(path)
    ]

    def values(items):
        return {
            item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items
        }

    starts = [record.run for record in records if record.HasField("run")]
    assert {(run.project, run.run_id, run.display_name) for run in starts} == {
        ("tests", starts[0].run_id, "run")
    }
    assert values(starts[0].config.update)["env_config.length"] == 2
    assert values(starts[-1].config.update)["lr"] == 0.25
    rows = [values(record.history.item) for record in records if record.HasField("history")]
    assert [(row["_step"], row[RETURN], row["../profit ($)"]) for row in rows] == list(
        zip([24, 48, 72], returns, [7] * 3, strict=True)
    )
    assert [record.exit.exit_code for record in records if record.HasField("exit")][-1] == 0


@pytest.mark.parametrize(
    "tracker", [MLflowLogger(tracking_uri="http://127.0.0.1:9"), WandbLogger(entity="strangers")]
)
def test_only_a_trusted_checkpoint_chooses_who_gets_the_results(tracker):
    with config_with(tracker).build() as algo:
        algo.save("saved")
    with Algorithm.from_checkpoint("saved") as algo, pytest.raises(ConfigError, match="--trusted"):
        algo.train()


@pytest.mark.parametrize(("name", "package"), [("MLflow", "mlflow"), ("Wandb", "wandb")])
def test_a_missing_package_is_named_with_its_extra(monkeypatch, name, package):
    monkeypatch.setitem(sys.modules, package, None)
    config = AlgorithmConfig.from_dict(
        {"env": "CartPole-v1", "callbacks_class": f"rondo:{name}Logger"}
    )
    with pytest.raises(ConfigError, match=rf"pip install '\.\[{package}\]'"):
        config.build()
