"""What learners are given when connectors are in use."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal

from rondo import ConfigError
from rondo import connectors as c
from tests.connectors.helpers import Film, Tap, image, observed_in, spy_on_loss
from tests.envs.test_probes import Masked
from tests.support import DQN, PPO, gathered, train
from tests.toy_envs import GAMES, AnySpaces, Life, ParallelGame
from tests.training.test_states import assert_continues

replaying = pytest.mark.only("DQN", "MADDPG")


def stacks(frames, depth=3):
    padded = np.vstack([np.zeros((depth - 1, len(frames[0]))), frames])
    return np.array([padded[t : t + depth].ravel() for t in range(len(frames))])


def assert_among(rows, candidates):
    distances = np.abs(rows[:, None] - np.vstack(candidates)).max(axis=2)
    assert rows.dtype == np.float32 and distances.min(axis=1).max() < 1e-4
    assert len(set(distances.argmin(axis=1))) > 8


@replaying
@pytest.mark.parametrize("filter_first", [True, False])
def test_replay_shows_what_the_acting_policy_would_see_now(recipe, build, filter_first):
    spy, batches = spy_on_loss(recipe)
    pipeline = [c.MeanStdFilter(), c.FrameStacking(3)][:: 1 if filter_first else -1]
    ring = {"replay_buffer_config": {"capacity": 41}}
    algo = build(Film, env_to_module=pipeline, learner_class=spy, **ring)
    train(algo, 4)
    policy, tap = algo.get_policy(), Tap()
    policy.env_to_module.append(tap)
    state, by_hand = policy.env_to_module[c.MeanStdFilter].get_state(), []
    deviation = np.sqrt(state["squares"] / (state["count"] - 1))
    for episode in gathered(algo, "episodes"):
        frames, actor = np.array([obs for obs, _, _ in episode]), policy.actor()
        standard = ((frames if filter_first else stacks(frames)) - state["mean"]) / deviation
        by_hand.append(stacks(standard) if filter_first else standard)
        for frame in frames:
            actor.act(frame)
    assert_allclose(np.vstack(tap.batches()), np.vstack(by_hand), atol=1e-4)
    assert_among(observed_in(batches[-1]), by_hand)
    if recipe is DQN:
        assert_among(batches[-1]["next_obs"].numpy(), [rows[1:] for rows in by_hand])


def test_learners_see_the_true_previous_actions_and_rewards(recipe, build):
    spy, batches = spy_on_loss(recipe)
    pipeline = [c.PrevActionsPrevRewards(), c.FrameStacking(3)]
    ring = {"replay_buffer_config": {"capacity": 41}} if recipe.name in ("DQN", "MADDPG") else {}
    algo = build(Film, env_to_module=pipeline, learner_class=spy, **ring)
    train(algo, 4)
    by_hand = [
        stacks([[*obs, action == 0, action == 1, reward] for obs, action, reward in episode])
        for episode in gathered(algo, "episodes")
    ]
    assert_among(observed_in(batches[-1]), by_hand)


class Total(c.Connector):
    """Memory with no limit: the sum of the episode's observations."""

    def output_space(self, space):
        return AnySpaces().observation_space

    def initial_memory(self):
        return {"sum": np.zeros(2, np.float32)}

    def __call__(self, batch, context):
        context.memory["sum"] += batch
        return context.memory["sum"]


def test_memory_with_no_limit_is_stored_or_refused(recipe, build):
    spy, batches = spy_on_loss(recipe)
    if recipe.name == "MADDPG":
        with pytest.raises(ConfigError, match="must set `lookback`"):
            build(Film, env_to_module=[Total()])
        return
    algo = build(Film, env_to_module=[Total()], learner_class=spy)
    train(algo, 2)
    sums = [np.cumsum([obs for obs, _, _ in steps], axis=0) for steps in gathered(algo, "episodes")]
    assert_among(observed_in(batches[-1]), sums)


@replaying
def test_replay_holds_100_000_stacked_atari_steps_in_0_9_gb(build):
    own = {"replay_buffer_config": {"capacity": 50}, "model_config": {"conv_filters": [[2, 8, 8]]}}
    pipeline = [c.FrameStacking(4)]
    algo = build(lambda: AnySpaces(image(84, 84)), steps=8, env_to_module=pipeline, **own)
    report = algo.train()["learners"]["default_policy"]
    assert 84 * 84 < report["replay_bytes"] / report["replay_capacity"] < 0.9e9 / 100_000


@pytest.mark.only("PPO", "MAPPO")
@pytest.mark.parametrize("epochs", [1, 5])
def test_the_learner_pipeline_runs_once_for_each_batch(build, epochs):
    algo = build(Film, learner=[tap := Tap()], num_epochs=epochs, minibatch_size=12)
    assert (
        train(algo, 3)["learners"]["default_policy"]["num_gradient_updates_lifetime"] == 6 * epochs
    )
    assert [len(batch["rewards"]) for batch in tap.batches()] == [24] * 3
    columns = {"obs", "actions", "rewards", "terminateds", "truncateds", "action_logp", "loss_mask"}
    assert columns <= tap.batches()[0].keys() and "advantages" not in tap.batches()[0]


@pytest.mark.parametrize("connector", [c.ClipRewards(0, 0.25), c.ScaleRewards(clip=0.25)])
def test_reward_connectors_reach_the_loss_and_not_the_reported_returns(recipe, build, connector):
    spy, batches = spy_on_loss(recipe)
    own = {"n_step": 1} if recipe is DQN else {}
    algo = build(lambda: Film(3), learner=[connector], learner_class=spy, **own)
    assert train(algo, 2)["env_runners"]["episode_return_mean"] >= 6
    assert batches[-1]["rewards"].max() == 0.25


class SkipFirstSteps(c.Connector):
    def __call__(self, batch, context):
        return batch | {"loss_mask": ~batch["first"]}


def test_rows_that_a_connector_masks_reach_no_loss(start):
    spy, batches = spy_on_loss(PPO)
    start(PPO, lambda: Film(3), learner=[SkipFirstSteps()], learner_class=spy).train()
    assert sorted(batches[0]["obs"][:, 1].tolist()) == [40] * 8 + [80] * 8


def test_the_default_learner_connectors_can_be_replaced(start):
    own = {"add_default_connectors_to_learner_pipeline": False}
    with pytest.raises(ConfigError, match=r"no 'advantages'.*GeneralAdvantageEstimation"):
        start(PPO, Film, **own).train()
    gae, tap = c.GeneralAdvantageEstimation(gamma=0, standardize=False), Tap()
    start(PPO, Film, learner=[gae, tap], **own).train()
    assert_allclose(tap.batches()[0]["value_targets"], tap.batches()[0]["rewards"], rtol=1e-5)


def test_a_users_gae_is_not_silently_overwritten_by_the_default_one(start):
    spy, batches = spy_on_loss(PPO)
    start(PPO, Film, learner=[c.GeneralAdvantageEstimation(gamma=0)], learner_class=spy).train()
    assert_allclose(batches[0]["value_targets"], batches[0]["rewards"], rtol=1e-5)


@pytest.mark.only("PPO", "DQN")
def test_dense_networks_keep_the_kernels_with_connectors_and_masks(build):
    own = {"env_to_module": [c.FlattenObservations(), c.MeanStdFilter(), c.FrameStacking(2)]}
    own |= {"module_to_env": [Tap()], "learner": [c.ScaleRewards()]}
    fast, slow = (build(lambda: Masked("info"), compute=way, **own) for way in ("auto", "torch"))
    first, second = (algo.train()["learners"]["default_policy"] for algo in (fast, slow))
    assert (first["compute"], second["compute"]) == ("kernels", "torch")
    assert first["total_loss"] == pytest.approx(second["total_loss"], rel=1e-3)
    assert first["grad_norm"] == pytest.approx(second["grad_norm"], rel=1e-3)


def test_a_run_with_statistics_and_memory_continues_bit_for_bit(recipe, caplog):
    pipeline = [c.PrevActionsPrevRewards(), c.MeanStdFilter(), c.FrameStacking(3)]
    config = recipe.config(ParallelGame, steps=22, env_to_module=pipeline, learner=["ScaleRewards"])
    assert_continues(config, 2, caplog)


def test_agents_that_share_a_policy_are_told_apart(recipe, build):
    spy, batches = spy_on_loss(recipe)
    algo = build(ParallelGame, env_to_module=[c.AgentIdOneHot()], learner_class=spy)
    algo.train()
    rows, policy = observed_in(batches[0]), algo.get_policy()
    assert set(rows[:, 1]) == {0, 1}
    assert_equal(rows[:, 3:], np.eye(2)[rows[:, 1].astype(int)])
    assert policy.trace([7, 8, 9], agent_id="b")[0]["output"].tolist() == [7, 8, 9, 0, 1]
    with pytest.raises(ConfigError, match=r"actor\(agent_id="):
        policy.act([7, 8, 9])


@pytest.mark.parametrize("api", ["parallel", "aec"])
def test_each_agent_has_a_frame_stack_of_its_own_from_its_birth(recipe, build, api):
    spy, batches = spy_on_loss(recipe)
    lives = {"a": Life(0, 5, True), "b": Life(0, 2), "c": Life(3, 8, True)}
    algo = build(lambda: GAMES[api](lives), env_to_module=[c.FrameStacking(3)], learner_class=spy)
    train(algo, 3)
    frames = {}
    for _, obs, _ in gathered(algo, "moves"):
        frames.setdefault(obs[:2], []).append(obs)  # By episode and agent.
    assert_among(np.vstack(list(map(observed_in, batches))), list(map(stacks, frames.values())))


@pytest.mark.only("PPO", "MAPPO", "MADDPG")
def test_learners_see_previous_box_actions_as_the_acting_policy_did(recipe, build):
    spy, batches = spy_on_loss(recipe)
    pipeline = [c.PrevActionsPrevRewards(), tap := Tap()]
    actions = spaces.Box(10, 20, (2,))
    own = {"env_to_module": pipeline, "learner_class": spy}
    algo = build(lambda: AnySpaces(action_space=actions), **own)
    train(algo, 2)
    acted_on = [batch for batch in tap.batches() if len(batch) <= 2]  # Replay reruns larger ones.
    assert_among(observed_in(batches[-1]), acted_on)
