"""Every script in examples/ runs, and every config builds."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from rondo import AlgorithmConfig

EXAMPLES = Path(__file__).parent.parent / "examples"
# A script that is not listed runs with no arguments.
ARGUMENTS = {
    "battle_against_frozen_dqn.py": "--pretrain-steps 1 --steps 1100 --episodes 1",
    "compiled_envs.py": "--steps 20000",
    "connect_four_league.py": "--steps 1 --episodes 4",
    "deploy_policy.py": "--steps 1",
    "evaluate_many_configs.py": "--steps 1 --episodes 1",
    "resume_with_changes.py": "--steps 2000 --runners 0",
    "self_play.py": "--steps 1 --episodes 2",
    "tag_against_frozen_prey.py": "--pretrain-steps 1 --steps 1100 --episodes 1",
}
RESUMES = r"bit for bit\.\n.*: "
PRINTS = {
    "attention_memory.py": RESUMES + r"learnt (0\.9\d|1\.00), random 0\.25",
    "autoregressive_actions.py": RESUMES + r"learnt 0\.[78]\d, random 0\.2\d, best 0\.8",
    "battle_against_frozen_dqn.py": r"(?s)bit-identical.*Wrote \d+ frames to battle.gif",
    "compiled_envs.py": r"Path compiled, .* mean return \d\d",
    "connect_four_league.py": r"look-ahead +1\d+  wins 100% against early",
    "curiosity.py": r"Plain PPO climbs [0-5] of.*\n.*bit-identical.*\n.*climbs 16 of 16",
    "custom_encoder.py": r"(9\d|100)% of episodes reach the goal",
    "custom_loss.py": r"weight norm \d",
    "deploy_policy.py": r"Loaded policy: (\d+)\nIn the changed env: \1\n",
    "evaluate_many_configs.py": r"(g = .*: mean return +-\d+.*\n){5}",
    "neighbours_joint_connector.py": r"Alone: [12]\.\d of 4.*\nWith neighbours: 4\.0 of 4",
    "own_algorithm.py": r"bit-identical.*\n.*15\], and earns 1",
    "pointer_network.py": RESUMES + r"learnt 1\.[34]\d, random 2\.\d+, best 1\.3",
    "resume_with_changes.py": r"(?s)lr 0\.0003,.*lr 0\.0001,",
    "serve_and_improve.py": r"(?s)earns (19|20)\.\d.*should earn 2[345]\.\d.*It earns 2[345]\.",
    "shared_trunk.py": RESUMES + r"learnt (0\.9\d|1\.00), random 0\.27",
    "tag_against_frozen_prey.py": r"bit-identical",
}
# Modules that only the `envs` extra installs, by the envs that need them.
NEEDS = {
    "Box2D": "LunarLander|BipedalWalker|CarRacing",
    "gymnasium_robotics": "gymnasium_robotics:",
    "minatar": "minatar",
    "mujoco": "Ant-|HalfCheetah|Hopper|Humanoid|Inverted|Pusher|Reacher|Swimmer|Walker2d",
}


def files(pattern):
    return pytest.mark.parametrize("path", sorted(EXAMPLES.glob(pattern)), ids=lambda p: p.name)


@files("[!f]*/*.py")  # Those in from_rllib have tests of their own.
def test_a_script_runs(path, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path), *ARGUMENTS.get(path.name, "").split()])
    runpy.run_path(str(path), run_name="__main__")
    assert re.search(PRINTS.get(path.name, ""), "".join(capfd.readouterr()))


@files("configs/*.yaml")
def test_a_config_builds(path):
    config = AlgorithmConfig.from_yaml(path)
    for module, envs in NEEDS.items():
        if re.match(envs, config.env):
            pytest.importorskip(module)
    with config.env_runners(num_env_runners=0, num_envs_per_env_runner=2).build() as algo:
        assert all(algo.get_weights(algo.trained_policies).values()) and algo.trained_policies
