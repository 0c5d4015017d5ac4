"""`/act`, the Open Inference Protocol, `--watch` and the command."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton

from rondo import Policy
from rondo.serving import models
from tests.serving.conftest import Plain, config_of
from tests.serving.test_acting import ROWS
from tests.web import fuzz, send

OBS = [0.1, 0.2, 0.3]
INFER = "/v2/models/default_policy/infer"


def test_replicas_share_an_episode_through_its_state(saved, serve):
    urls, state = [serve(saved("memory")), serve(saved("memory"))], None
    actor = Policy.from_checkpoint(saved("memory")).actor()
    for step, obs in enumerate(ROWS[0].tolist()):
        info = {"action_mask": [step % 2, 1, 1]}
        body = {"obs": obs, "state": state, "reward": obs[0], "info": info}
        status, answer = send(urls[step % 2], "/act", body)
        action = actor.act(obs, obs[0], info)
        assert (status, answer) == (200, {"action": action, "logp": 0, "state": actor.get_state()})
        state = answer["state"]


def test_every_policy_that_is_no_script_is_served_and_shown_with_its_spaces(saved, serve):
    url, obs = serve(saved("team")), [0.5] * 16
    hunter = Policy.from_checkpoint(saved("team"), "a/b")
    for agent in "adversary_1", "adversary_2":
        answer = send(url, "/act", {"obs": obs, "policy": "a/b", "agent": agent})[1]
        assert answer["action"] == hunter.actor(agent).act(obs)
    assert "['a/b', 'prey']" in send(url, "/act", {"obs": obs})[1]["error"]
    assert send(url, "/act", {"obs": obs, "policy": "bot"})[0] == 404
    assert [entry["name"] for entry in send(url, "/v2/models/a/b")[1]["inputs"]] == ["obs", "agent"]
    route = send(url, "/openapi.json")[1]["paths"]["/act"]["post"]
    bodies = route["requestBody"]["content"]["application/json"]["schema"]["anyOf"]
    assert {b["title"]: b["properties"]["obs"]["maxItems"] for b in bodies} == {
        "a/b": 16,
        "prey": 14,
    }


def test_a_bad_request_gets_its_cause(saved, serve):
    url = serve(saved("memory"))
    state = send(url, "/act", {"obs": OBS})[1]["state"]
    tensor = {"name": "obs", "shape": [1, 3], "datatype": "FP32", "data": OBS}
    memory = {"name": "state_in_1", "shape": [1, 3], "datatype": "FP32", "data": OBS}
    for path, body, cause in [
        ("/act", {"obs": OBS[:2]}, "shape (2,)"),
        ("/act", {"obs": [0, 0, float("nan")]}, "not finite"),
        ("/act", {"obs": [0, 0, 1e39]}, "not finite"),
        ("/act", {"obs": "0.1"}, "does not hold numbers"),
        ("/act", {"observation": OBS}, "Unknown key 'observation'"),
        ("/act", {"obs": OBS, "reward": float("inf")}, "reward"),
        ("/act", {"obs": OBS, "explore": "no"}, "explore"),
        ("/act", {"obs": OBS, "info": {"action_mask": [1, 0]}}, "mask has 2 entries"),
        ("/act", {"obs": OBS, "state": state | {"first": True}}, "altered"),
        ("/act", {"obs": OBS, "state": {"after": "x"}}, "state is not one"),
        ("/act", {"obs": OBS, "episode": "e"}, "--log"),
        ("/act", b'{"obs": ' + b"[" * 10**5, "nested too deeply"),
        ("/act", b"\x80\x04K\x01.", "Invalid JSON"),
        ("/reward", {"id": "x", "reward": 1}, "--log"),
        ("/predict", {}, "no route"),
        (INFER, {"inputs": [tensor | {"shape": [3]}]}, "shape [3]"),
        (INFER, {"inputs": [tensor | {"data": [1]}]}, "must be 3 numbers"),
        (INFER, {"inputs": [tensor | {"shape": [10**9, 3]}]}, "10,000 rows"),
        (INFER, {"inputs": [tensor, memory]}, "lacks the inputs ['state_in_0', 'state_in_2']"),
        (INFER, {"inputs": [tensor], "outputs": [{"name": "actions"}]}, "Did you mean 'action'"),
        ("/v2/models/default_policy/versions/9/ready", None, "version"),
    ]:
        status, answer = send(url, path, body)
        assert 400 <= status < 500 and cause in answer["error"], (body, answer)


@pytest.mark.parametrize("name", ["memory", "nested"])
def test_no_request_from_the_schema_or_near_it_breaks_the_server(saved, serve, tmp_path, name):
    statuses = fuzz(serve(saved(name), log=tmp_path / "log.jsonl"), examples=8)
    assert {200, 422} <= statuses["/act"]
    assert 422 in statuses["/v2/models/{model}/infer"]
    assert statuses["/v2"] == statuses["/v2/models/{model}"] == {200}


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_gets_the_policys_actions(saved, serve, binary):
    url, policy = serve(saved("memory")), Policy.from_checkpoint(saved("memory"))
    with closing(triton.InferenceServerClient(url.removeprefix("http://"))) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("default_policy") and not client.is_model_ready("other")
        inputs = client.get_model_metadata("default_policy", "1")["inputs"]
        datatypes, carried, state = {entry["name"]: entry["datatype"] for entry in inputs}, {}, None
        assert list(datatypes) == [
            "obs",
            "reward",
            "action_mask",
            *(f"state_in_{n}" for n in "012"),
        ]
        for step, obs in enumerate(ROWS):
            given = {"obs": obs, "reward": obs[:, 0] * (step > 0), "action_mask": obs > -0.5}
            tensors = [
                triton.InferInput(name, list(x.shape), datatypes[name]).set_data_from_numpy(
                    x, binary
                )
                for name, x in (given | carried).items()
            ]
            names = ["action", *(f"state_out_{n}" for n in "012")]
            asked = None if binary else [triton.InferRequestedOutput(n, False) for n in names]
            result = client.infer("default_policy", tensors, outputs=asked)
            actions, state = policy.act_batch(
                obs, state, rewards=given["reward"], action_masks=given["action_mask"]
            )
            assert result.as_numpy("action").tolist() == actions.tolist()
            carried = {f"state_in_{n}": result.as_numpy(f"state_out_{n}") for n in "012"}
        np.testing.assert_array_equal(carried["state_in_2"], state["network"])


def save_choosing(algo, action, path):
    weights = algo.get_weights()
    bias = next(
        k for k, v in weights["default_policy"].items() if "policy_head" in k and v.ndim == 1
    )
    weights["default_policy"][bias] = 100 * np.eye(algo.get_policy().action_space.n)[action]
    algo.set_weights(weights)
    return Path(algo.save(path))


def test_watching_swaps_in_only_sound_checkpoints_and_drops_no_request(
    serve, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(models, "WATCH_SECONDS", 0.02)
    answers, stop, folder = [], threading.Event(), tmp_path / "checkpoints"

    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def ask():
        while not stop.is_set():
            status, answer = send(url, "/act", {"obs": OBS})
            answers.append((status, answer.get("action")))

    wider = config_of("plain").environment(Plain, env_config={"masked": False})
    wider.environment(env_config={"actions": type(Plain().action_space)(4)})
    with config_of("plain").build() as algo, wider.build() as other:
        save_choosing(algo, 0, folder / "1")
        url, asker = serve(tmp_path, watch=True), threading.Thread(target=ask, daemon=True)
        asker.start()
        until(lambda: answers)
        damaged = save_choosing(algo, 1, tmp_path / "aside")
        next(damaged.glob("policies*.safetensors")).write_bytes(b"0")
        damaged.rename(folder / "2")
        until(lambda: "Falling back" in caplog.text)
        save_choosing(other, 3, folder / "3")
        until(lambda: "Restart the server" in caplog.text)
        save_choosing(algo, 2, folder / "4")
        until(lambda: answers[-1] == (200, 2))
    stop.set()
    asker.join()
    assert set(answers) == {(200, 0), (200, 2)} and answers == sorted(answers)


def test_the_command_serves_until_ctrl_c(saved):
    command = [sys.executable, "-m", "rondo", "serve", saved("plain"), "--port", "0", "--explore"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split(" at ")[1].split(",")[0]
            assert send(url, "/act", {"obs": OBS})[1]["logp"] < 0
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()
