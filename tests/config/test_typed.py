"""The typed builders: what editors and type checkers see of a config."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import rondo
from rondo import AlgorithmConfig, PPOConfig
from rondo.compat.rllib import ALIASES

ROOT = Path(__file__).parents[2]
GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate_builders.py"))
BUILT_IN = [name for name in rondo.__all__ if re.fullmatch(r"[A-Z\d]+Config", name)]

PRELUDE = """\
from pathlib import Path
from typing import Any, assert_type
import numpy as np
from rondo.config import typed
from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import UNSET
from rondo.config.policy_spec import PolicySpec
class Mine(AlgorithmConfig): ...
class PPO(typed.PPOBuilder): ...
ppo, dqn, bc = PPO(), typed.DQNBuilder(), typed.BCBuilder()
shape = {"fcnet_hiddens": [8], "my_width": 3}
"""
GOOD = """\
assert_type(ppo.environment("CartPole-v1").training(clip_param=0.1).debugging(seed=None), PPO)
assert_type(ppo.num_epochs, int)
assert_type(dqn.double_q, bool)
assert_type(ppo.num_sgd_iter, int)
assert_type(PPO.from_dict({}).gamma, float)
ppo.training(train_batch_size=1e4, num_epochs=np.int64(3), gamma=np.float32(1), grad_clip=None)
ppo.training(lr=[[0, 1e-3], [10, 0]], entropy_coeff=((0, 1), (1e3, 0)), kl_coeff=UNSET)
ppo.framework("torch").rollouts(num_rollout_workers=1).resources(num_gpus=0).api_stack().build_algo()
ppo.training(sgd_minibatch_size=8, model={"fcnet_hiddens": (8,)}, use_gae=True, lr_schedule=None)
ppo.env_runners(observation_filter="MeanStdFilter", rollout_fragment_length="auto")
ppo.environment(env=lambda: 1, env_config={1: 2}).rl_module(model_config=shape, encoder="a:B")
ppo.multi_agent(policies={"a", "b"}, policies_to_train=("a",), policy_mapping_fn=lambda *_: "a")
ppo.multi_agent(policies={"a": PolicySpec(), "b": {"act": "random"}, "c": None})
ppo.callbacks(object, on_episode_end=print).fault_tolerance(sample_timeout_s=None)
dqn.training(replay_buffer_config={"type": "PrioritizedReplayBuffer"}, hiddens=[8])
bc.offline_data(input_=Path("data"))
ppo.lr = 0.1
Mine().training(momentum=0.5).environment("CartPole-v1").momentum
"""
BAD = """\
ppo.training(clip_parm=0.1)  # call-arg
ppo.training(num_epochs="3")  # arg-type
ppo.training(seed=1)  # call-arg
dqn.training(clip_param=0.1)  # call-arg
ppo.training(num_sgd_iter="3")  # arg-type
ppo.learners(compute="numba")  # arg-type
ppo.callbacks(on_episode_ended=print)  # call-arg
ppo.offline_data(input_="data")  # call-arg
ppo.clip_parm  # attr-defined
dqn.clip_param  # attr-defined
ppo.as_seen_by  # attr-defined
"""


def test_the_stub_is_current():
    stub = GENERATOR["STUB"].read_text(encoding="utf-8")
    assert stub == GENERATOR["render"](), "Run `python docs/generate_builders.py`."


def every_setting():
    """For each algorithm, a line that reads each setting and one that gives it its default."""
    for name in BUILT_IN:
        config = getattr(rondo, name)()
        builder = f"typed.{config.algorithm}Builder()"
        for setting, section in config.sections().items():
            keyword = setting.replace("callbacks_on", "on")
            yield f"{builder}.{section}({keyword}={config[setting]!r}).{setting}\n"
    for alias in ALIASES.keys() - {"lambda"}:
        yield f"ppo.training({alias}=UNSET)\n"


def test_mypy_takes_good_calls_and_refuses_bad_ones(tmp_path):
    pytest.importorskip("mypy")
    program = PRELUDE + BAD + GOOD + "".join(every_setting())
    (tmp_path / "program.py").write_text(program)
    # Only the modules that shape the answer are read, which keeps torch out of it.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = skip\nignore_missing_imports = True\n"
        "[mypy-rondo.config.*]\nfollow_imports = silent\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--cache-dir", os.devnull, "program.py"],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(ROOT / "src")},
        capture_output=True,
        text=True,
    )
    found = re.findall(r"^program.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    lines = enumerate(program.splitlines(), 1)
    expected = [
        (str(number), line.partition("  # ")[2]) for number, line in lines if "  # " in line
    ]
    assert found == expected, done.stdout + done.stderr


def test_a_builder_is_the_plain_base_class_at_run_time():
    from rondo.config.typed import PPOBuilder

    assert PPOBuilder is AlgorithmConfig


def test_dir_lists_the_settings_and_not_the_resolver():
    names = set(dir(PPOConfig()))
    assert {"lr", "clip_param", "model_config", "training"} <= names
    assert not {"double_q", "as_seen_by", "team_settings", "is_for_policy"} & names
    assert PPOConfig().is_for_policy("lr") and not PPOConfig().is_for_policy("seed")
