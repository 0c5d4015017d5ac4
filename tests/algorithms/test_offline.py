"""Learning from datasets."""

import json
import shutil
from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from rondo import ConfigError, Policy, PolicySpec
from rondo.connectors import ActionLambda, FrameStacking, MeanStdFilter
from rondo.offline import minari_dataset
from tests.algorithms.task import Task, best, demonstrate, score, tiny
from tests.support import (
    Row,
    bytes_held,
    changed_policies,
    learner_of,
    record_rows,
    train,
    value_of,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def written_by_minari(episodes, action_space, name="theirs/data-v0"):
    """Each episode is (observations, actions, rewards, how it ends) and perhaps infos."""
    buffers = [
        EpisodeBuffer(
            observations=np.array(obs, np.float32),
            actions=np.array(actions, action_space.dtype),
            rewards=list(rewards),
            terminations=[False] * (len(rewards) - 1) + [ending == "terminated"],
            truncations=[False] * (len(rewards) - 1) + [ending == "truncated"],
            infos=dict(*infos),
        )
        for obs, actions, rewards, ending, *infos in episodes
    ]
    observations = spaces.Box(-np.inf, np.inf, buffers[0].observations.shape[1:])
    own = {"observation_space": observations, "action_space": action_space}
    minari.create_dataset_from_buffers(name, buffers, **own)
    return name


@pytest.mark.parametrize("by", ["id", "folder", "data folder"])
def test_the_learner_gets_just_the_rows_that_minari_wrote(by, run, minari_home):
    episodes = [
        ([[0], [1], [2]], [[10], [17.5]], [1, 2], "terminated"),
        ([[3], [4]], [[20]], [3], "truncated"),
        ([[5], [6]], [[15]], [4], "merely stops"),
    ]
    name = written_by_minari(episodes, spaces.Box(10, 20, (1,), np.float64))
    input_ = {"id": name, "folder": minari_home / name, "data folder": minari_home / name / "data"}
    algo = run("BC", env=None, input_=input_[by])
    rows = record_rows(algo)
    result = algo.fit(env_steps=60, progress=False)
    assert {row._replace(action=row.action[0]) for row in rows["default_policy"]} == {
        Row((0,), -1, 1, False, False, (1,)),
        Row((1,), 0.5, 2, True, False, ()),
        Row((3,), 1, 3, False, True, (4,)),
        Row((5,), 0, 4, False, True, (6,)),
    }
    assert result["num_env_steps_trained_lifetime"] == len(rows["default_policy"]) == 60
    assert result["env_runners"]["episode_return_mean"] is None


def test_marwils_critic_learns_the_datasets_discounted_returns(run):
    episode = np.eye(3), [0, 1], [1, 2], "terminated"
    name = written_by_minari([episode], spaces.Discrete(2))
    algo = run("MARWIL", env=None, input_=name, gamma=0.5, lr=0.03, num_epochs=8)
    train(algo, 12)
    assert [value_of(algo, obs) for obs in np.eye(3)[:2]] == pytest.approx([2, 2], abs=0.1)


@pytest.mark.parametrize(
    "memory",
    [
        {"env_to_module": [MeanStdFilter(), FrameStacking(2)]},
        {"model_config": {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 2}},
        {"model_config": {"use_lstm": True, "lstm_cell_size": 8, "lstm_use_prev_action": True}},
    ],
    ids=["stacking", "lstm", "previous action"],
)
def test_cloning_can_remember(memory, run):
    """The second action is told by the first observation alone."""
    episodes = [([[cue], [0], [0]], [0, cue > 0], [0, 0], "terminated") for cue in (-1, 1)]
    name = written_by_minari(episodes, spaces.Discrete(2))
    algo = run("BC", env=None, input_=name, lr=0.03, num_epochs=5, **memory)
    train(algo, 6)
    for cue in -1, 1:
        actor = algo.get_policy().actor()
        assert [actor.act(np.float32([seen])) for seen in (cue, 0)] == [0, cue > 0]


def test_recorded_masks_reach_the_loss(run):
    own = run("BC", "masked").train()["learners"]["default_policy"]
    assert own["policy_loss"] == pytest.approx(np.log(2), abs=0.02)  # Two of four are allowed.


def test_a_recorded_action_that_its_mask_forbids_does_not_wreck_the_loss(run):
    """Taxi, for one, only advises with its masks, and plays whatever it is given."""
    infos = {"action_mask": np.int8([[1, 1, 0]] * 2)}
    name = written_by_minari([([[0], [1]], [2], [0], "terminated", infos)], spaces.Discrete(3))
    own = run("BC", env=None, input_=name).train()["learners"]["default_policy"]
    assert own["policy_loss"] == pytest.approx(np.log(3), abs=0.02)


def test_a_large_dataset_is_not_held_in_memory(run, monkeypatch):
    episode = np.zeros((3, 5000)), [0, 1], [0, 0], "terminated"
    name = written_by_minari([episode] * 60, spaces.Discrete(2))  # 3.6 MB.
    held = []
    for budget in 2**17, 2**27:
        monkeypatch.setattr(minari_dataset, "_CACHE_BYTES", budget)
        algo = run("BC", env=None, input_=name, model_config={"fcnet_hiddens": [1]})
        train(algo, 2)
        held.append(bytes_held(algo))
    assert held[1] - held[0] > 3_200_000


def test_a_cloned_policy_outlives_its_dataset_and_starts_a_ppo_run(run, tmp_path):
    folder = demonstrate(tmp_path / "expert", best)
    cloning = run("BC", env=None, input_=folder, lr=0.03, env_to_module=[MeanStdFilter()])
    train(cloning, 10)
    path = cloning.save(tmp_path / "cloned")
    shutil.rmtree(folder)
    assert Policy.from_checkpoint(path).act(np.float32([1, 0, 0])) == 1

    ppo = run("PPO", policies={"default_policy": PolicySpec(checkpoint=path)})
    assert not changed_policies(cloning.get_weights(), ppo.get_weights())
    assert score(ppo) == 1
    result = ppo.train()
    assert type(learner_of(ppo)).__name__ == "PPOLearner"
    assert result["env_runners"]["episode_return_mean"] > 2  # Chance earns 1.
    assert changed_policies(cloning.get_weights(), ppo.get_weights()) == {"default_policy"}


def replace(column, values):
    def damage(data):
        with h5py.File(data / "main_data.hdf5", "a") as file:
            del file[f"episode_11/{column}"]
            if values is not None:
                file[f"episode_11/{column}"] = values

    return damage


def describe_as(**changes):
    def damage(data):
        metadata = json.loads((data / "metadata.json").read_text()) | changes
        kept = {key: value for key, value in metadata.items() if value is not None}
        (data / "metadata.json").write_text(json.dumps(kept))

    return damage


DAMAGE = {
    "empty": (describe_as(total_episodes=0), "is empty"),
    "missing episodes": (describe_as(total_episodes=13), "episode 12"),
    "no spaces": (describe_as(action_space=None), "does not state its spaces"),
    "bad json": (lambda data: (data / "metadata.json").write_text("{"), "its description"),
    "no data": (lambda data: (data / "main_data.hdf5").unlink(), "damaged"),
    "garbage": (lambda data: (data / "main_data.hdf5").write_text("garbage"), "episode 0"),
    "no column": (replace("actions", None), "episode 11"),
    "nan reward": (replace("rewards", np.full(4, np.nan)), "episode 11"),
    "nan obs": (replace("observations", np.full((5, 3), np.nan, np.float32)), "episode 11"),
    "short obs": (replace("observations", np.zeros((4, 3), np.float32)), "episode 11"),
    "wide obs": (replace("observations", np.zeros((5, 4), np.float32)), "episode 11"),
    "unknown action": (replace("actions", np.full(4, 7)), "episode 11"),
    "short flags": (replace("terminations", np.zeros(2, bool)), "episode 11"),
    "wide mask": (replace("infos/action_mask", np.ones((5, 7), bool)), "episode 11"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_dataset_is_refused_before_training(case, run, random_play, tmp_path):
    folder = Path(shutil.copytree(random_play("masked"), tmp_path / "broken"))
    damage, message = DAMAGE[case]
    damage(folder / "data")
    with pytest.raises(ConfigError, match=f"dataset .*broken.*{message}"):
        run("BC", env=None, input_=folder)


class Narrower(Task):
    def __init__(self):
        super().__init__("box")
        self.action_space = spaces.Box(10, 15, (2,), np.float64)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input_": None}, "offline_data"),
        ({"input_": "nobody/nothing-v0"}, "no Minari dataset 'nobody/nothing-v0'"),
        ({"env": "Pendulum-v1"}, "The dataset .* spaces"),
        ({"env": Task}, "The dataset .* spaces"),
        ({"env": Narrower}, "The dataset .* spaces"),
        ({"evaluation_interval": 1}, "env"),
        ({"module_to_env": [ActionLambda(abs, space=Task("box").action_space)]}, "module_to_env"),
    ],
)
def test_an_offline_config_that_cannot_work_is_refused(settings, message, random_play):
    config = tiny("BC", None, input_=random_play("box")).update_from_dict(settings)
    with pytest.raises(ConfigError, match=message):
        config.build()


def test_without_an_env_there_are_no_returns(run):
    algo = run("BC", env=None)
    with pytest.raises(ConfigError, match="env"):
        algo.evaluate()
    with pytest.raises(ConfigError, match="Limit env_steps"):
        algo.fit(episode_return=1)
