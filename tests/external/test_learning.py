"""What learners get from simulators, row by row, and that they learn from it."""

import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from rondo import AlgorithmConfig
from rondo.client import PolicyClientError
from rondo.connectors import FrameStacking
from tests.external.conftest import CHOICE, NUMBER, Trainer, external
from tests.support import DQN, MADDPG, MAPPO, PPO, QMIX, Row, learner_of, on_delivery
from tests.web import send

RAW = {"normalize_observations": False}


def count_up(client, start, length, expected, truncated=False):
    """An episode whose observations count up from `start`, and whose rewards are ten times that."""
    episode = client.start_episode()
    for number in range(start, start + length):
        action, is_last = client.get_action(episode, [number]), number == start + length - 1
        client.log_returns(episode, 4 * number)
        client.log_returns(episode, 6 * number)
        ends = is_last and not truncated, is_last and truncated
        after = () if ends[0] else (number + 1,)
        expected.append(Row((number,), action, 10 * number, *ends, after))
    client.end_episode(episode, [start + length], truncated)


@pytest.mark.parametrize("recipe", [PPO, DQN], ids=lambda recipe: recipe.name)
def test_interleaved_episodes_give_exactly_their_rows(trainer, recipe):
    run, expected = trainer(recipe, **RAW), []

    def simulator(number):
        for start in range(100 * number, 100 * number + 30, 10):
            count_up(run.client, start, 2 + number, expected, truncated=number % 2 == 1)

    result = run.during(*(partial(simulator, number) for number in range(4)))[-1]
    assert sorted(run.rows["default_policy"]) == sorted(expected)
    assert result["num_env_steps_sampled_lifetime"] == len(expected)
    assert result["env_runners"]["episode_len_mean"] == 3.5
    total = sum(row.reward for row in expected)
    assert result["env_runners"]["episode_return_mean"] == pytest.approx(total / 12)


@pytest.mark.parametrize("recipe", [PPO, DQN], ids=lambda recipe: recipe.name)
def test_an_abandoned_episode_is_truncated_at_its_last_observation(trainer, recipe):
    run = trainer(recipe, external(episode_timeout_s=1, max_open_episodes=1), steps=5, **RAW)
    expected = []

    def simulator():
        episode = run.client.start_episode()
        first, _ = (run.client.get_action(episode, [n], reward=n) for n in (0, 1))
        with pytest.raises(PolicyClientError, match="max_open_episodes"):
            run.client.start_episode()
        while send(run.url, "/status")[1]["open_episodes"]:
            time.sleep(0.05)
        with pytest.raises(PolicyClientError, match="truncated after 1 s"):
            run.client.get_action(episode, [2])
        expected.append(Row((0,), first, 1, False, True, (1,)))
        count_up(run.client, 10, 8, expected)

    results = run.during(simulator)
    assert run.rows["default_policy"] == expected
    assert sum(result["env_runners"].get("num_episodes_abandoned", 0) for result in results) == 1
    assert results[-1]["env_runners"]["num_episodes_lifetime"] == 2


def test_each_episode_has_its_own_memory_and_masks_and_waiting_requests_are_one_batch(trainer):
    model = {"use_lstm": True, "lstm_cell_size": 4}
    run = trainer(PPO, steps=24, env_to_module=[FrameStacking(2)], model_config=model, **RAW)
    policy = run.algo._engine.runners._runner._stepper.collectors["default_policy"].policy
    reference, select, sizes, tables = run.algo.get_policy(), policy.select_actions, [], []
    on_delivery(learner_of(run.algo), lambda _, table: tables.append(dict(table.columns)))

    def slowly(observed, *arguments):
        sizes.append(len(observed["slots"]))
        time.sleep(0.05)
        return select(observed, *arguments)

    def simulator(number):
        episode = run.client.start_episode()
        for step in range(4):
            info = {"action_mask": np.arange(2) == step % 2}
            assert run.client.get_action(episode, [10 * number + step], info) == step % 2
        run.client.end_episode(episode)

    policy.select_actions = slowly
    run.during(*(partial(simulator, number) for number in range(1, 7)))
    assert sum(sizes) == 24 and max(sizes) >= 3
    (rows,) = tables
    for (before, now), state in zip(rows["obs"].tolist(), rows["state_in"], strict=True):
        assert before == (now - 1 if now % 10 else 0)
        actor = reference.actor()
        for earlier in range(int(now) // 10 * 10, int(now)):
            actor.act([earlier])
        np.testing.assert_allclose(
            state, actor.memory.get_state().get("network", [0])[0], atol=1e-5
        )


def test_a_replay_learner_learns_from_logged_actions_in_the_envs_units(trainer):
    config = AlgorithmConfig.from_dict(
        {"algorithm": "SAC", "min_sample_timesteps_per_iteration": 1}
    )
    with config.environment(external(actions=spaces.Box(0, 10, (1,)))).build() as algo:
        run = Trainer(algo)

        def simulator():
            episode = run.client.start_episode()
            assert run.client.log_action(episode, [0], [7.5]) == [7.5]
            with pytest.raises(PolicyClientError, match="outside the bounds"):
                run.client.log_action(episode, [1], [11])
            run.client.end_episode(episode, reward=2)

        run.during(simulator)
    assert [(row.action, row.reward) for row in run.rows["default_policy"]] == [([0.5], 2)]


def test_logged_actions_count_in_no_on_policy_loss(trainer):
    run, batches = trainer(PPO, steps=4, gamma=1.0, lambda_=1.0, **RAW), []
    learner_of(run.algo).update = batches.append

    def simulator():
        episode = run.client.start_episode()
        for step in range(4):
            ask = partial(run.client.log_action, action=1) if step % 2 else run.client.get_action
            ask(episode, [step])
            run.client.log_returns(episode, 1)
        run.client.end_episode(episode)

    run.during(simulator)
    assert [row.action for row in run.rows["default_policy"][1::2]] == [1, 1]
    assert batches[0]["obs"].ravel().tolist() == [0, 2]
    assert batches[0]["value_targets"].tolist() == pytest.approx([4, 2])


def test_an_episode_that_is_not_for_training_is_greedy_and_leaves_no_trace(trainer):
    run = trainer(DQN, epsilon=1.0)
    policy = run.algo.get_policy()

    def simulator():
        episode = run.client.start_episode(training_enabled=False)
        for step in range(-10, 10):
            assert run.client.get_action(episode, [step], reward=1) == policy.act([step])
        run.client.end_episode(episode)

    scores = run.during(simulator)[-1]["env_runners"]
    assert not run.rows and scores["num_env_steps_sampled_lifetime"] == 0
    assert (scores["episode_return_mean"], scores["non_training_episode_return_mean"]) == (None, 20)


@pytest.mark.parametrize("recipe", [PPO, MAPPO, MADDPG, QMIX], ids=lambda recipe: recipe.name)
def test_agents_that_die_or_are_left_give_exactly_their_rows(trainer, recipe):
    run, expected = trainer(recipe, external(agents=[0, 1]), **RAW), []

    def simulator(start):
        client, episode = run.client, run.client.start_episode()
        first = client.get_action(episode, {0: [start], 1: [start + 10]})
        client.log_returns(episode, {0: 1, 1: 2}, multiagent_done_dict={1: True, "__all__": False})
        second = client.get_action(episode, {0: [start + 1]})
        with pytest.raises(PolicyClientError, match="Agent 1 is done"):
            client.get_action(episode, {0: [0], 1: [0]})
        client.end_episode(episode, {0: [start + 2]}, truncated=True, reward={0: 3})
        expected.append(Row((start,), first[0], 1, False, False, (start + 1,)))
        expected.append(Row((start + 10,), first[1], 2, True, False, ()))
        expected.append(Row((start + 1,), second[0], 3, False, True, (start + 2,)))
        client.get_action(episode := client.start_episode(), {0: [-1], 1: [-1]})
        if recipe in (MADDPG, QMIX):
            with pytest.raises(PolicyClientError, match="lacks agent 1"):
                client.get_action(episode, {0: [0]})
        client.end_episode(episode, truncated=True)

    run.during(*(partial(simulator, start) for start in (0, 100, 200)))
    assert sorted(row for rows in run.rows.values() for row in rows) == sorted(expected)


def test_agents_with_their_own_spaces_and_policies_take_turns(trainer):
    env = external({"x": NUMBER, "o": spaces.Discrete(5)}, {"x": CHOICE, "o": spaces.Discrete(3)})
    run = trainer(PPO, env, policy_mapping={"x": "x", "o": "o"}, **RAW)

    def simulator():
        episode = run.client.start_episode()
        assert run.client.get_action(episode, {"x": [1]}).keys() == {"x"}
        assert run.client.log_action(episode, {"o": 4}, {"o": 2}, reward={"x": 1}) == {"o": 2}
        run.client.get_action(episode, {"x": [2]}, reward={"x": 2, "o": 5})
        run.client.end_episode(episode, reward={"x": 10, "o": -10})

    run.during(simulator)
    assert [(row.reward, row.next_obs) for row in run.rows["x"]] == [(3, (2,)), (10, ())]
    assert [(row.action, row.reward, row.terminated) for row in run.rows["o"]] == [(2, -5, True)]


@pytest.mark.skipif(not shutil.which("node"), reason="It needs Node.")
def test_a_cartpole_in_javascript_is_trained(trainer):
    env = external(spaces.Box(-np.inf, np.inf, (4,)))
    run = trainer(PPO, env, steps=400, num_epochs=8, lr=0.01, minibatch_size=100)
    script = Path(__file__).parents[2] / "examples/simulators/cartpole.js"
    with subprocess.Popen(["node", script, run.url, "4"], stdout=subprocess.DEVNULL) as node:
        try:
            run.algo.reconfigure({"metrics_num_episodes_for_smoothing": 20})
            result = run.algo.fit(episode_return=50, env_steps=12_000, seconds=120, progress=False)
        finally:
            node.kill()
    assert result["stop_reason"] == "episode_return"
