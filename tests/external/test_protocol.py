"""Bad requests, repeats, silence and restarts."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import rondo.client
from rondo import Algorithm, AlgorithmConfig, ConfigError, ExternalEnv, PPOConfig
from rondo.client import PolicyClient, PolicyClientError
from rondo.sampling import external_collector
from tests.external.conftest import CHOICE, NUMBER, Trainer, external
from tests.external.test_learning import RAW, count_up
from tests.support import DQN, PPO, Row
from tests.web import free_port, fuzz, send


def test_a_repeat_counts_once_and_a_bad_request_changes_nothing(trainer):
    run, actions = trainer(PPO, **RAW), []

    def call(route, **body):
        return send(run.url, f"/{route}", {"episode_id": "e", **body})

    def twice(route, **body):
        answer = call(route, **body)
        assert answer == call(route, **body) and answer[0] == 200
        return answer[1]

    def simulator():
        twice("start_episode")
        actions.append(twice("get_action", seq=1, obs=[1])["action"])
        call("log_returns", info={"action_mask": [1, 0]})
        twice("log_returns", seq=2, reward=5, info={"score": float("nan")})
        for route, body, status, cause in [
            ("get_action", {"obs": [1, 2], "reward": 100}, 422, "shape (2,)"),
            ("get_action", {"obs": [float("nan")], "reward": 100}, 422, "not finite"),
            ("get_action", {"obs": None}, 422, "must have an observation"),
            ("get_action", {"obs": [2], "info": {"action_mask": [1]}}, 422, "1 entries"),
            ("get_action", {"obs": [2], "episode_id": "f"}, 404, "'f' is unknown"),
            ("get_action", {"obs": [2], "seq": 1}, 409, "at seq 2"),
            ("log_returns", {"reward": 6, "seq": 2}, 409, "at seq 2"),
            ("log_returns", {"reward": float("nan")}, 422, "reward"),
            ("log_returns", {"reward": {"a": 1}}, 422, "one agent"),
            ("log_action", {"obs": [2], "action": 2}, 422, "outside its space"),
            ("log_action", {"obs": [2], "action": 1}, 422, "action_mask forbids"),
            ("end_episode", {"obs": "x", "reward": 100}, 422, "does not hold numbers"),
            ("start_episode", {}, 409, "open already"),
        ]:
            answer = call(route, **body)
            assert answer[0] == status and cause in answer[1]["error"], (body, answer)
        twice("end_episode", seq=3, reward=1)
        assert call("get_action", obs=[1])[0] == 410

    result = run.during(simulator)[-1]
    assert run.rows["default_policy"] == [Row((1,), actions[0], 6, True, False, ())]
    assert result["env_runners"]["num_episodes_lifetime"] == 1


@pytest.mark.parametrize("agents", [None, ["a", "b"]])
def test_no_request_from_the_schema_or_near_it_breaks_the_run(trainer, agents):
    run, statuses = trainer(PPO, external(agents=agents, max_open_episodes=999), steps=16), {}

    def in_an_episode(path, body):
        if path == "/start_episode":
            return body
        name = send(run.url, "/start_episode", {})[1]["episode_id"]
        obs = dict.fromkeys(agents, 0) if agents else 0
        assert send(run.url, "/get_action", {"episode_id": name, "obs": obs})[0] == 200
        return body | {"episode_id": name}

    run.during(lambda: statuses.update(fuzz(run.url, in_an_episode, examples=10)))
    assert {200, 422} <= statuses["/end_episode"] and {200, 422} <= statuses["/log_returns"]


def test_a_slow_client_and_an_idle_runner_stall_no_one(trainer):
    port = free_port(2)
    run = trainer(DQN, external(port=port), steps=8, num_env_runners=2, rollout_fragment_length=1)
    assert run.urls == [f"http://127.0.0.1:{port + n}" for n in range(2)]

    def simulator():
        run.client.get_action(slow := run.client.start_episode(), [500])
        with socket.create_connection(("127.0.0.1", port)) as stuck:
            stuck.sendall(
                b"POST /get_action HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
            )
            count_up(run.client, 0, 20, [])
        count_up(PolicyClient(run.urls[1]), 100, 5, [])
        run.client.end_episode(slow)
        time.sleep(0.3)

    run.during(simulator)
    replay = run.algo._engine.policy_manager.learners[0].feed.replay
    obs, after = replay.columns["obs"][: len(replay), 0], replay.next[: len(replay)]
    assert sorted(obs) == [*range(20), *range(100, 105), 500]
    assert (obs[after[after >= 0]] == obs[after >= 0] + 1).all() and (after >= 0).sum() == 23


def test_a_client_rides_out_a_change_a_save_and_a_restart(tmp_path, monkeypatch):
    monkeypatch.delenv("RONDO_TOKEN", raising=False)
    env, stop, steps = external(port=free_port(), token="s3cret"), threading.Event(), []
    client = PolicyClient(f"127.0.0.1:{env.port}", token="s3cret", timeout=60)

    def simulator():
        episode = client.start_episode()
        while not stop.is_set():
            steps.append(client.get_action(episode, [0], reward=1))
        client.end_episode(episode)
        steps.append("ended")

    threading.Thread(target=simulator, daemon=True).start()
    with PPOConfig().environment(env).training(train_batch_size=8).build() as algo:
        algo.train()
        algo.reconfigure({"seed": 5})  # New runners take the port over.
        algo.fit(iterations=2, out=tmp_path / "run", progress=False)
    assert not any(b"s3cret" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())
    with pytest.raises(ConfigError, match="set up with a token"):
        Algorithm.from_checkpoint(tmp_path / "run")
    monkeypatch.setenv("RONDO_TOKEN", "s3cret")
    assert AlgorithmConfig.from_yaml(tmp_path / "run/config.yaml").env.port == env.port
    with Algorithm.from_checkpoint(tmp_path / "run") as algo:
        assert algo.train()["num_env_steps_sampled_lifetime"] == 24
        stop.set()
        result = Trainer(algo).during(
            lambda: [time.sleep(0.01) for _ in iter(lambda: steps[-1], "ended")]
        )
    assert result[-1]["env_runners"]["num_episodes_lifetime"] == 0  # Its return is not whole.


def test_new_runners_keep_a_port_that_was_chosen_for_them(trainer):
    run = trainer(PPO)
    run.algo.reconfigure({"seed": 5})
    assert (
        run.during(lambda: count_up(run.client, 0, 2, []))[-1]["env_runners"]["episode_len_mean"]
        == 2
    )


def test_with_no_client_a_run_says_so_and_stops_when_asked(trainer, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(external_collector, "_FIRST_SILENCE", 0.05)
    run = trainer(PPO, steps=8)
    assert run.algo.fit(seconds=0.4, progress=False)["stop_reason"] == "seconds"
    assert caplog.text.count(f"Waiting for a simulator to call {run.url}") == 1
    run.algo._engine.runners._runner._collector._notice = lambda: os.kill(
        os.getpid(), signal.SIGINT
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run.algo.fit(out=tmp_path / "run", progress=False)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (tmp_path / "run/checkpoints/000002").is_dir()


def test_what_cannot_work_is_refused_early(trainer):
    run = trainer(PPO)
    port = int(run.url.rpartition(":")[2])
    with pytest.raises(ConfigError, match=f"Cannot listen on port {port}"):
        trainer(PPO, external(port=port))
    for attempt in run.algo.evaluate, lambda: trainer(PPO, evaluation_interval=1):
        with pytest.raises(ConfigError, match="evaluation_config"):
            attempt()
    with pytest.raises(ConfigError, match="same ids"):
        ExternalEnv({"a": NUMBER}, {"b": CHOICE})
    with pytest.raises(ConfigError, match=r"never calls Mine\.run"):
        type("Mine", (ExternalEnv,), {"run": print})(NUMBER, CHOICE)
    with pytest.raises(PolicyClientError, match="'typo' is unknown"):
        run.client.log_returns("typo", 1)
    with pytest.raises(PolicyClientError, match=r"Gave up after 0\.05 s"):
        PolicyClient(f"127.0.0.1:{free_port()}", timeout=0.05).start_episode()


def test_the_client_runs_as_one_file_with_only_the_standard_library(trainer, tmp_path):
    run = trainer(PPO)
    (tmp_path / "copied.py").write_bytes(Path(rondo.client.__file__).read_bytes())
    code = f"import copied; c = copied.PolicyClient({run.url!r}); e = c.start_episode()"
    code += "; c.get_action(e, [0]); c.end_episode(e, reward=3)"
    command = [sys.executable, "-S", "-E", "-c", code]
    result = run.during(lambda: subprocess.run(command, cwd=tmp_path, check=True))[-1]
    assert result["env_runners"]["episode_return_mean"] == 3
    check = "import sys, rondo.client; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
