"""`rondo train` on RLlib's experiment files."""

import json
import re
from pathlib import Path

import pytest

from rondo import AlgorithmConfig, ConfigError
from rondo.compat.rllib.experiments import ExperimentFile

EXPERIMENT = """\
cartpole-ppo:
    env: CartPole-v1
    run: PPO
    stop:
        sampler_results/episode_reward_mean: 150
        timesteps_total: 1e2
    checkpoint_config: {checkpoint_frequency: 1, checkpoint_at_end: true}
    local_dir: results
    config:
        framework: torch
        num_workers: 0
        num_envs_per_worker: 2
        lambda: 0.9
        train_batch_size: 64
        num_sgd_iter: 2
        observation_filter: MeanStdFilter
        env_config: {sutton_barto_reward: no}
        model:
            fcnet_hiddens: [8]
            vf_share_layers: true
"""


def test_an_experiment_trains_as_it_is(run):
    Path("ppo.yaml").write_text(EXPERIMENT)
    assert run("train ppo.yaml --set lambda=0.8")[0] == 0
    folder = Path("results/cartpole-ppo")
    config = AlgorithmConfig.from_yaml(folder / "config.yaml")
    assert (config.lambda_, config.num_epochs, config.checkpoint_interval) == (0.8, 2, 1)
    assert config.env_config == {"sutton_barto_reward": False} and len(config.env_to_module) == 1
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    assert [line["num_env_steps_sampled_lifetime"] for line in lines] == [64, 128]


def test_grids_and_samples_are_sweeps_and_seeds_also_without_a_name(tmp_path):
    (path := tmp_path / "grid.yaml").write_text(
        "run: DQN\nenv: {grid_search: [CartPole-v1, Acrobot-v1]}\nnum_samples: 3\n"
        "storage_path: null\n"
        "stop: {env_runners: {episode_return_mean: -90}, training_iteration: 5}\n"
        "config: {model: {fcnet_hiddens: {grid_search: [[8], [16]]}}, lr: 1e-3}\n"
    )
    file = ExperimentFile(path)
    assert file.sweeps == {"env": ["CartPole-v1", "Acrobot-v1"], "model.fcnet_hiddens": [[8], [16]]}
    assert file.folder is None
    assert (file.seeds, file.limits) == (3, {"episode_return": -90, "iterations": 5})
    config = file.config(AlgorithmConfig.from_dict, {k: v[1] for k, v in file.sweeps.items()})
    assert (config.env, config.model_config["fcnet_hiddens"], config.lr) == (
        "Acrobot-v1",
        [16],
        1e-3,
    )


def test_all_that_cannot_be_honoured_is_listed_at_once(run):
    text = EXPERIMENT.replace("torch", "tf2").replace("timesteps_total", "info/kl")
    text = text.replace("local_dir", "restore").replace("lambda", "simple_optimizer")
    Path("ppo.yaml").write_text(text.replace("num_sgd_iter: 2", "num_sgd_iter: -2"))
    status, _, errors = run("train ppo.yaml")
    found = dict(re.findall(r"ppo.yaml, line (\d+): (.*)", errors))
    assert status == 2 and list(found) == ["6", "8", "10", "13", "15"]
    assert "cannot stop on 'info/kl'" in found["6"] and "PyTorch" in found["10"]
    assert not Path("runs").exists()
    Path("two.yaml").write_text(EXPERIMENT + EXPERIMENT.replace("cartpole-ppo", "again"))
    with pytest.raises(ConfigError, match="line 21: there are several experiments"):
        ExperimentFile(Path("two.yaml"))
