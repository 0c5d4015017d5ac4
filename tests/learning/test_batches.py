"""What reaches a loss: `next_obs`, `infos`, added columns, and rewards at today's scale."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rondo import ConfigError
from rondo.algorithms import A3CLearner, DQNLearner, MADDPGLearner, MAPPOLearner, PPOLearner
from rondo.connectors import ClipRewards, Connector, ScaleRewards
from rondo.maths.trees import concatenate, map_tree
from rondo.networks import unpad
from tests.learning.helpers import assert_resumes_exactly, subclass
from tests.support import learner_of, train


class Clock(gymnasium.Env):
    """It shows the time, pays 1, and ends at 5. `cost` is the int 0 for 15 steps, then 0.5."""

    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Discrete(2)
    steps = 0

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        info = {"time": self.time, "last": self.time == 5, "cost": 0.5 if self.steps > 15 else 0}
        return np.float32([self.time]), 1.0, self.time == 5, False, info


def watching(base, **members):
    """A learner class, and a function that joins the batches that its loss has had since."""
    batches = []

    def term(self, batch):
        batches.append(
            map_tree(
                lambda c: c.numpy().copy(),
                unpad(batch, tuple(batch.keys() - {"seq_lens", "state_in"})),
            )
        )
        return 0

    def take():
        joined = concatenate(batches)
        batches.clear()
        return joined

    return subclass(base, term=term, **members), take


class Derive(Connector):
    """It adds `after`, and `toll`: ints while there is no cost, and then floats."""

    needs_next_obs, info_keys = True, ("cost",)

    def __call__(self, batch, context):
        tolls = np.array([cost or 0 for cost in batch["infos"]["cost"].tolist()])
        return batch | {"after": batch["next_obs"][:, 0], "toll": tolls}


@pytest.mark.parametrize(
    ("base", "settings"),
    [
        (PPOLearner, {}),
        (PPOLearner, {"model_config": {"use_lstm": True, "max_seq_len": 3}}),
        (MAPPOLearner, {}),
        (A3CLearner, {}),
    ],
)
def test_an_on_policy_loss_gets_what_each_action_led_to(run, base, settings):
    mine, take = watching(base, needs_next_obs=True, info_keys=("time", "last"))
    run(base.__name__.removesuffix("Learner"), env=Clock, learner_class=mine, **settings).train()
    batch = take()
    np.testing.assert_array_equal(batch["next_obs"], batch["obs"] + 1)
    np.testing.assert_array_equal(batch["infos"]["time"], batch["next_obs"][:, 0], strict=True)
    np.testing.assert_array_equal(batch["infos"]["last"], batch["terminateds"])
    assert batch["terminateds"].sum() == 6


def test_with_replay_infos_and_added_columns_are_those_of_the_rows_own_step(run):
    mine, take = watching(DQNLearner, info_keys=("time",))
    algo = run("DQN", env=Clock, learner_class=mine, learner=[Derive()], training_intensity=8)
    algo.train()
    assert set(take()["infos"]["cost"]) == {0}
    result = algo.train()
    batch = take()
    time, goes_on = batch["obs"][:, 0], batch["discounts"] > 0
    for column in batch["infos"]["time"], batch["after"]:
        np.testing.assert_array_equal(column, time + 1, strict=True)
    assert set(time) == set(range(5)) and set(batch["toll"]) == {0, 0.5}
    np.testing.assert_array_equal(batch["toll"], batch["infos"]["cost"], strict=True)
    assert (batch["next_obs"][goes_on, 0] > time[goes_on]).all()
    plain = run("DQN", env=Clock).train()
    sizes = [r["learners"]["default_policy"]["replay_bytes"] for r in (result, plain)]
    assert sizes[0] - sizes[1] >= 500 * 4 * 4  # Four further numbers for each entry.


class Penalise(Connector):
    info_keys = ("time",)

    def __call__(self, batch, context):
        return batch | {"rewards": batch["rewards"] - batch["infos"]["time"]}


@pytest.mark.parametrize(("name", "settings"), [("PPO", {}), ("DQN", {"n_step": 1})])
def test_a_connector_can_ask_by_itself_and_the_run_resumes_exactly(run, name, settings, tmp_path):
    mine, take = watching({"PPO": PPOLearner, "DQN": DQNLearner}[name])
    algo = run(name, env=Clock, learner_class=mine, learner=[Penalise()], **settings)
    assert_resumes_exactly(algo, tmp_path / "saved")
    batch = take()
    np.testing.assert_array_equal(batch["rewards"], -batch["obs"][:, 0])


def test_asking_keeps_the_kernels(run):
    for name in "PPO", "DQN":
        assert run(name, env=Clock, learner=[Derive()], compute="kernels").train()["learners"]


def test_a_replays_columns_follow_changes_and_older_states(run, caplog):
    mine, take = watching(DQNLearner)
    algo = run("DQN", env=Clock, learner_class=mine, learner=[Derive()])
    untrained = algo.get_state()
    algo.train()
    algo.set_state(untrained)
    algo.train()
    assert "zeros" not in caplog.text and take()["after"].min() >= 1
    algo.reconfigure({"learner": [Penalise()]})
    algo.train()
    assert "before it kept ['time'], and the loss gets zeros" in caplog.text
    assert list(take()["infos"]) == ["time"]
    algo.reconfigure({"learner": []})
    algo.train()
    assert not {"infos", "after", "toll"} & take().keys()


class Changing(Connector):
    needs_next_obs = True

    def __init__(self, name):
        self.column = name

    def __call__(self, batch, context):
        return batch | {self.column: batch["next_obs"] + 1}


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("DQN", {"learner": [Changing("next_obs")]}, "changes `next_obs`"),
        ("DQN", {"learner": [Changing("weights")]}, "'weights', which the batch has already"),
        ("DQN", {"learner": [Changing("loss_mask")]}, "Replay keeps every row"),
        ("PPO", {"learner_class": subclass(info_keys="time")}, "must be a tuple of names"),
        (
            "MADDPG",
            {"learner_class": subclass(MADDPGLearner, info_keys=("time",))},
            "each decision",
        ),
    ],
)
def test_what_could_not_reach_the_loss_is_refused(run, name, settings, message):
    with pytest.raises(ConfigError, match=message):
        run(name, env=Clock, **settings).train()


def test_a_loss_that_did_not_ask_is_told_how(run):
    algo = run("PPO", learner_class=subclass(term=lambda self, batch: batch["next_obs"].sum()))
    with pytest.raises(KeyError, match=r"(?s)next_obs.*needs_next_obs and info_keys"):
        algo.train()


@pytest.mark.parametrize(("n_step", "after"), [(1, []), (3, [ClipRewards(0, 0.5)])])
def test_with_replay_every_row_gets_todays_reward_scale(run, n_step, after):
    mine, take = watching(DQNLearner)
    connectors = [ScaleRewards(), *after]
    algo = run("DQN", env=Clock, learner_class=mine, learner=connectors, n_step=n_step, gamma=0.9)
    train(algo, 2)
    take()
    learner = learner_of(algo)
    for _ in range(10):
        learner.update(learner.feed.batch_of(learner.feed.sample(learner.generator)))
    batch, returns = take(), np.cumsum(0.9 ** np.arange(5))  # Whole episodes have been seen.
    reward = min(1 / np.tile(returns, 12).std(ddof=1), 0.5 if after else np.inf)
    summed = np.minimum(n_step, 5 - batch["obs"][:, 0].astype(int))
    np.testing.assert_allclose(batch["rewards"], reward * returns[summed - 1], rtol=1e-4)
