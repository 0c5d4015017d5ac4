"""`rondo resume`, `evaluate`, `inspect` and `export`."""

import json
import shlex
import signal
from pathlib import Path

import numpy as np
import pytest

from rondo import Policy
from tests.checkpoint.helpers import Dial, Trio, contents, edit, file_of, saved_run
from tests.support import PPO
from tests.training.test_runs import kept, log_of


@pytest.fixture(autouse=True)
def trained(run):
    with PPO.config(Dial, checkpoint_interval=1).build() as algo:
        algo.fit(iterations=2, out="run", progress=False)


def test_resume_goes_on_in_the_run_with_changes(run):
    assert run("resume run --stop-steps 96 --set lr=0 --set env_config.pay=2")[0] == 0
    log = log_of(Path("run"))
    assert [line["training_iteration"] for line in log] == [1, 2, 3, 4]
    assert [line["learners"]["default_policy"]["lr"] > 0 for line in log] == [1, 1, 0, 0]
    assert run("resume run --stop-steps 96")[0] == 0
    assert log_of(Path("run")) == log
    assert json.loads(run("inspect run --json")[1])["config"]["env_config"] == {"pay": 2}


def test_resuming_an_older_checkpoint_branches(run):
    before = contents("run")
    assert run("resume run/checkpoints/000001 --stop-iterations 2")[0] == 0
    (branch,) = Path("runs").iterdir()
    assert log_of(branch) == log_of(Path("run"))[1:]
    assert contents("run") == before


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_and_says_how_to_go_on(run, monkeypatch, number, status):
    def step(env, action, step=Dial.step):
        if pending:
            signal.raise_signal(pending.pop())
        return step(env, action)

    def arm(algorithm):
        pending.append(number)

    pending = []
    monkeypatch.setattr(Dial, "step", step)
    monkeypatch.setattr(Dial, "arm", staticmethod(arm), raising=False)
    hook = f"--set callbacks_on_train_result={Dial.__module__}:Dial.arm"
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        code, _, errors = run(f"resume run --stop-iterations 9 --set checkpoint_interval=99 {hook}")
    finally:
        signal.signal(signal.SIGINT, before)
    assert (code, kept(Path("run"))[-1], len(log_of(Path("run")))) == (status, 4, 4)
    assert Path(shlex.split(errors.partition("rondo resume ")[2])[0]).samefile("run")


def test_evaluate_and_a_sweep(run):
    before = contents("run")
    assert json.loads(run("evaluate run --episodes 3 --json")[1])["episode_returns"] == [1, 2, 3]
    assert contents("run") == before
    sweep = "--episodes 1 --sweep pay=1,2.5 --sweep env_config.length=2,4"
    rows = json.loads(run(f"evaluate run {sweep} --json")[1])
    assert [(row["env_config"], row["episode_returns"]) for row in rows] == [
        ({"pay": pay, "length": length}, [pay * length]) for pay in (1, 2.5) for length in (2, 4)
    ]
    table = [line.split()[:4] for line in run(f"evaluate run {sweep}")[1].splitlines()]
    assert table[::4] == [["pay", "length", "episodes", "return"], ["2.5", "4", "1", "10.00"]]
    Path("run/sweeps.jsonl").unlink()
    assert contents("run") == before


def test_evaluate_plays_the_saved_weights(run, recipe):
    with recipe.config(Dial, env_config={"bonus": 1.0, "length": 20}, lr=0.1).build() as algo:
        algo.train()
        algo.save("saved")
        expected = algo.evaluate(3, seed=4)["env_runners"]["episode_returns"]
    scores = json.loads(run("evaluate saved --episodes 3 --seed 4 --json")[1])
    assert scores["episode_returns"] == expected


def test_inspect_needs_no_trust_and_the_others_take_it(run):
    edit("run/checkpoints/000002", "config", lambda config: config.update(env=f"{__name__}:make"))
    facts = json.loads(run("inspect run --json")[1])
    assert (facts["training_iteration"], facts["format_version"], facts["kind"]) == (2, 2, "run")
    assert facts["policies"]["default_policy"]["action_space"] == "Discrete(3)"
    assert "num_env_steps_sampled_lifetime: 48" in run("inspect run")[1]
    for line in "evaluate run --episodes 1", "resume run --stop-iterations 3":
        code, _, errors = run(line)
        assert (code, "--trusted" in errors) == (2, True)
        assert run(f"{line} --trusted")[0] == 0


def make():
    return Dial()


def test_export(run):
    saved_run("game", Trio, policies=["a", "b", "c"])
    assert run("export game --policy b --out alone")[0] == 0
    weights = Policy.from_checkpoint("game", "b").get_weights()
    np.testing.assert_equal(Policy.from_checkpoint("alone").get_weights(), weights)
    assert json.loads(run("inspect alone --json")[1])["kind"] == "policy"
    onnxruntime = pytest.importorskip("onnxruntime")
    assert run("export alone")[0] == 0
    obs = np.ones((1, 3), np.float32)
    (action,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": obs})
    assert action.tolist() == [Policy.from_checkpoint("alone").act(obs[0])]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        *((f"{name} nowhere", "nowhere") for name in ("resume", "evaluate", "inspect", "export")),
        ("resume run --set model_config.fcnet_hiddens=[3]", "fcnet_hiddens"),
        ("resume run/checkpoints/000001 --out run", "left as it is"),
        ("evaluate run --sweep pay", "KEY=A,B,C"),
        ("evaluate run --sweep pya=1,2", "'pay'"),
        ("evaluate run --sweep size=3,4", "observation space"),
        ("export run --policy nobody", "nobody"),
        ("export run run", "other things"),
    ],
)
def test_a_mistake_exits_with_2_and_changes_nothing(run, line, words):
    before = contents(".")
    code, _, errors = run(line)
    assert (code, words in errors, "Traceback" in errors) == (2, True, False), errors
    assert contents(".") == before


def test_inspect_finds_damage(run):
    (path := file_of("run/best", "training")).write_text("{}")
    code, _, errors = run("inspect run/best")
    assert (code, path.name in errors) == (2, True)
