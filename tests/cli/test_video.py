"""`rondo evaluate --video`."""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from rondo import Callback
from tests.checkpoint.helpers import Dial, contents, saved_run
from tests.support import PPO

imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")


class Lamp(Dial):
    """Its brightness is 30 times the steps that are left. Its pay and its drawing are random."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode=None, width=33, fault=None):
        super().__init__()
        self.render_mode, self.width, self.fault = render_mode, width, fault

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.np_random.random(), *rest

    def render(self):
        assert self.render_mode == "rgb_array"
        self.np_random.random()
        if self.fault == "late" and len(self.seeds) == 3:
            raise ValueError("the bulb blew")
        if self.fault == "pygame":
            raise gymnasium.error.DependencyNotInstalled("pygame is not installed")
        frame = np.full((21, self.width, 3), 30 * self.left, np.uint8)
        return {"floats": frame / 255, "text": "o"}.get(self.fault, frame)


class AlwaysDraws(Dial):
    def render(self):
        return np.full((16, 16), 30 * self.left)


class Counts(Callback):
    def on_episode_end(self, *, metrics_logger):
        metrics_logger.log_value("counted", 1, reduce="sum")


def film(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    facts = next(reader)
    frames = [np.frombuffer(raw, np.uint8).reshape(*facts["size"][::-1], 3) for raw in reader]
    return facts["fps"], frames


def steps_left(frames):
    return [round(frame[8, frame.shape[1] // 2].mean() / 30) for frame in frames]


@pytest.mark.parametrize("name", ["a.mp4", "a.GIF", "-%d:.webm"])
def test_the_video_shows_the_episodes_that_were_scored(run, name):
    saved_run("saved", Lamp, callbacks_class=Counts)
    line = "evaluate saved --episodes 2 --seed 1 --explore --json"
    plain = run(line)[1]
    assert run(f"{line} --video={name}")[:2] == (0, plain)
    assert json.loads(plain)["counted"] == 2
    fps, frames = film(Path(name).absolute())
    assert (fps, steps_left(frames)) == (10, [2, 1, 0, 3, 2, 1, 0])
    assert {path.name for path in Path().iterdir()} == {"saved", name}


def test_a_sweep_is_one_captioned_video_though_sizes_differ(run):
    saved_run("saved", Lamp, evaluation_num_env_runners=2)
    assert run("evaluate saved --episodes 1 --seed 1 --sweep width=120,80 --video a.mp4")[0] == 0
    frames = film("a.mp4")[1]
    assert steps_left(frames) == [2, 1, 0, 2, 1, 0]
    captions = [frame[24:].mean(axis=2) > 128 for frame in frames]
    assert captions[0].sum() > 50 and (captions[0] != captions[3]).sum() > 50


def test_an_env_that_draws_without_a_render_mode(run):
    saved_run("saved", AlwaysDraws)
    assert run("evaluate saved --episodes 1 --seed 2 --video a.mp4")[0] == 0
    fps, frames = film("a.mp4")
    assert (fps, steps_left(frames)) == (30, [3, 2, 1, 0])


@pytest.mark.parametrize(
    ("env", "settings", "rate"),
    [
        ("CartPole-v1", {"env_config": {"max_episode_steps": 3}}, 50),
        ("mpe/simple_spread-v4", {"env_config": {"max_cycles": 3}}, 10),
        ("classic/tictactoe-v3", {}, 1),
    ],
)
def test_each_env_api_is_filmed(run, env, settings, rate):
    with PPO.config(env, **settings).build() as algo:
        algo.save("saved")
        scores = algo.evaluate(1, seed=0)["env_runners"]
    filmed = json.loads(run("evaluate saved --episodes 1 --json --video a.mp4")[1])
    assert filmed["module_episode_returns"] == scores["module_episode_returns"]
    fps, frames = film("a.mp4")
    assert (fps, len(frames)) == (rate, scores["episode_lengths"][0] + 1)
    assert np.abs(frames[0].astype(int) - frames[-1]).max() > 50


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--video a.avi", ".mp4, .webm, .gif"),
        ("--video saved", "is a folder"),
        ("--video nowhere/a.mp4", "make the folder nowhere"),
        ("--set env_config.fault=late", "the bulb blew"),
        ("--set env_config.fault=floats", "float64 array"),
        ("--set env_config.fault=text", "gave a str"),
        ("--set env_config.fault=pygame", "'.[video]'"),
        (f"--set env={Dial.__module__}:Dial", "gave nothing"),
        ("--sweep wdith=1,2", "'width'"),
        ("--sweep render_mode=human,ansi", "leave out render_mode"),
        ("--set evaluation_num_env_runners=2", "leave out evaluation_num_env_runners"),
        ("--set evaluation_config.num_envs_per_env_runner=2", "one episode at a time"),
    ],
)
def test_a_refusal_or_a_failure_leaves_the_old_file(run, options, words):
    saved_run("saved", Lamp)
    Path("old.mp4").write_text("precious")
    before = contents(".")
    code, _, errors = run(f"evaluate saved --video old.mp4 {options}")
    assert (code, words in errors, contents(".")) == (2, True, before), errors


def test_a_vector_env_is_refused(run):
    saved_run("saved", two_carts)
    code, _, errors = run("evaluate saved --video a.mp4 --trusted")
    assert (code, "vector env" in errors, Path("a.mp4").exists()) == (2, True, False), errors


def two_carts():
    return gymnasium.make_vec("CartPole-v1", 2)


def test_a_failing_encoder_is_reported(run, monkeypatch, tmp_path):
    saved_run("saved", Lamp)
    (encoder := tmp_path / "ffmpeg").write_text("#!/bin/sh\necho No space left >&2\nexit 1\n")
    encoder.chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(encoder))
    before = contents(".")
    code, _, errors = run("evaluate saved --video a.mp4")
    assert (code, "No space left" in errors, contents(".")) == (2, True, before)


def test_a_missing_extra_is_named_before_anything_is_read(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    code, _, errors = run("evaluate nowhere --video a.mp4")
    assert (code, "pip install '.[video]'" in errors) == (2, True)
