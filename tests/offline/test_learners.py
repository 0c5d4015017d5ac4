import json

import minari
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces

from rondo import Algorithm, ConfigError, Policy, PolicySpec
from tests.algorithms.task import best, demonstrate, score, tiny
from tests.support import changed_policies, learner_of, train

COLUMNS = {"eps_id": "who", "obs": ["place", "fuel"], "actions": "move", "rewards": "pay"}
QUICK = {"train_batch_size": 64, "min_sample_timesteps_per_iteration": 6400, "lr": 0.01, "tau": 0.2}


def detour(episodes=200):
    """Most of the log goes left at the start, for 1. Right pays nothing, and then 3 for going left
    or -3 for going right, which most of the log does too."""
    generator, rows = np.random.default_rng(0), []
    for who in range(episodes):
        if generator.random() < 0.6:
            rows.append([who, "start", 2, "left", 1])
        else:
            last = ["left", 3] if generator.random() < 0.4 else ["right", -3]
            rows += [[who, "start", 2, "right", 0], [who, "fork", 1, *last]]
    return pd.DataFrame(rows, columns=["who", "place", "fuel", "move", "pay"])


def on_table(name, table, **settings):
    quick = QUICK if name in ("IQL", "CQL") else {"lr": 0.03, "train_batch_size": 200}
    return tiny(name, None, input_=table, columns=COLUMNS, **quick | settings)


@pytest.mark.parametrize(
    ("name", "settings", "moves"),
    [
        ("IQL", {"expectile": 0.9}, ["right", "left"]),
        ("CQL", {}, ["right", "left"]),
        ("CQL", {"min_q_weight": 100}, ["left", "right"]),
        ("BC", {"held_out_share": 0.2}, ["left", "right"]),
    ],
)
def test_q_learners_find_the_path_that_the_log_seldom_takes(name, settings, moves):
    with on_table(name, detour(), **settings).build() as algo:
        result = train(algo, 3)
        policy = algo.get_policy()
        assert [policy.act(["start", 2]), policy.act({"fuel": 1, "place": "fork"})] == moves
        assert np.isfinite(result["learners"]["default_policy"]["held_out_loss"])
        with pytest.raises(ConfigError, match=r"had no 'frok' in 'place'.*'fork'"):
            policy.act(["frok", 1])


def a_batch(learner):
    data = learner.spec.data
    return learner.tensors(learner.feed.batch_of(data.log, data.training_rows))


def test_the_loss_of_iql_by_its_equations(run):
    learner = learner_of(run("IQL", "box", expectile=0.7, beta=0.5, gamma=0.9))
    batch, network = a_batch(learner), learner.network
    _, found = learner.loss(batch)
    with torch.no_grad():
        now, later = (network.outputs({"obs": batch[key]}) for key in ("obs", "next_obs"))
        q = learner.critics(batch["obs"], batch["actions"]).numpy()
        log_probs = network.distribution(network.policy_of(now)).log_prob(batch["actions"]).numpy()
    assert set(batch["discounts"].tolist()) == {0, np.float32(0.9)}
    gaps = q.min(0) - now["value"].numpy()
    targets = (batch["rewards"] + batch["discounts"] * later["value"]).numpy()
    weights = np.exp(0.5 * gaps / gaps.std())
    expected = {
        "vf_loss": np.mean(abs(0.7 - (gaps < 0)) * gaps**2),
        "qf_loss": np.mean((q[0] - targets) ** 2) + np.mean((q[1] - targets) ** 2),
        "policy_loss": -np.average(log_probs, weights=weights),
    }
    assert {key: found[key].item() for key in expected} == pytest.approx(expected, rel=1e-4)


def test_the_penalty_of_cql_is_the_log_sum_over_allowed_actions_less_the_logged_value(run):
    learner = learner_of(run("CQL", "masked"))
    batch = a_batch(learner)
    q = learner.network.policy_outputs(batch["obs"]).detach().numpy()
    logged = q[np.arange(len(q)), batch["actions"].numpy().ravel()]
    expected = np.log((np.exp(q) * batch["action_mask"].numpy()).sum(1)) - logged
    assert learner.loss(batch)[1]["cql_loss"].item() == pytest.approx(expected.mean(), rel=1e-4)

    learner = learner_of(run("CQL", "box", num_actions=200, twin_q=False))
    batch, grid = a_batch(learner), torch.cartesian_prod(*[torch.linspace(-0.975, 0.975, 40)] * 2)
    with torch.no_grad():
        sums = [learner.critics(obs.expand(1600, -1), grid).exp().mean() for obs in batch["obs"]]
        logged = learner.critics(batch["obs"], batch["actions"]).mean()
    expected = (4 * torch.stack(sums)).log().mean() - logged
    assert learner.loss(batch)[1]["cql_loss"].item() == pytest.approx(expected.item(), abs=0.1)


@pytest.mark.parametrize(
    ("name", "kind", "online"),
    [("IQL", "box", "PPO"), ("CQL", "discrete", "DQN"), ("CQL", "box", "SAC")],
)
def test_a_policy_learnt_from_random_play_goes_on_online(run, tmp_path, name, kind, online):
    table = demonstrate(tmp_path / "log.csv", episodes=100, kind=kind)
    offline = run(name, kind, input_=table, gamma=0.5, **QUICK)
    train(offline, 2)
    assert score(offline) > 0.4  # Random play earns 0.25 or less.
    spec = PolicySpec(checkpoint=offline.save(tmp_path / "saved"))
    live = run(online, kind, policies={"default_policy": spec})
    assert score(live) == pytest.approx(score(offline))
    before = live.get_weights()
    train(live, 2)
    assert changed_policies(before, live.get_weights())


def test_a_run_keeps_its_best_by_estimate_and_opens_without_its_data(tmp_path):
    detour(400).to_csv(table := tmp_path / "log.csv", index=False)
    config = on_table("CQL", table, evaluation_interval=1, held_out_share=0.5)
    with config.build() as algo:
        algo.fit(iterations=2, out=tmp_path / "run", progress=False)
    lines = (tmp_path / "run/metrics.jsonl").read_text().splitlines()
    scores = [json.loads(line)["evaluation"] for line in lines]
    means = [one["env_runners"]["episode_return_mean"] for one in scores]
    assert means == [one["estimates"]["dr"]["value"] for one in scores]
    assert max(means) == pytest.approx(3, abs=0.3)

    table.rename(moved := tmp_path / "moved.csv")
    assert Policy.from_checkpoint(tmp_path / "run/best").act(["start", 2]) == "right"
    with Algorithm.from_checkpoint(tmp_path / "run/best") as opened:
        assert opened.iteration == 1 + np.argmax(means)
        assert opened.get_policy().act(["fork", 1]) == "left"
        with pytest.raises(ConfigError, match=r"without its data.*input_"):
            opened.train()
    with Algorithm.from_checkpoint(tmp_path / "run", overrides={"input_": moved}) as resumed:
        assert resumed.train()["training_iteration"] == 3


def test_an_evaluation_needs_rewards_and_gives_no_credit_without_support():
    table, columns = detour().drop(columns="pay"), COLUMNS | {"rewards": None}
    with pytest.raises(ConfigError, match="needs rewards"):
        tiny("BC", None, input_=table, columns=columns, evaluation_interval=1).build()
    fuel, extra = np.random.default_rng(0).uniform(-1, 1, (2, 600))
    table = pd.DataFrame({"obs": fuel, "actions": 3 * fuel + extra, "rewards": extra})
    with tiny("IQL", None, input_=table, held_out_share=0.5).build() as algo:
        weights = algo.get_weights()
        weights["default_policy"]["policy_head.0.bias"] += 5  # Always the largest action.
        algo.set_weights(weights)
        scores = algo.evaluate()
    found = scores["estimates"]
    assert found["dr"]["value"] > found["logged"]["value"]
    assert scores["env_runners"]["episode_return_mean"] == found["logged"]["value"]


def test_a_run_from_a_frame_keeps_its_labels_on_a_table_that_lacks_some(tmp_path):
    with on_table("IQL", detour()).build() as algo:
        path = algo.save(tmp_path / "saved")
    with Algorithm.from_checkpoint(path) as opened, pytest.raises(ConfigError, match="DataFrame"):
        opened.train()
    rights = detour().query("move == 'right' and place == 'start'")
    with Algorithm.from_checkpoint(path, overrides={"input_": rights}) as resumed:
        resumed.train()
        assert resumed.get_policy().action_space == spaces.Discrete(2)
        assert resumed.get_policy().act(["start", 2]) == "right"
    with pytest.raises(ConfigError, match="holds 'up', which the policy does not know"):
        Algorithm.from_checkpoint(path, overrides={"input_": rights.assign(move="up")})


def test_marwil_learns_from_a_table_whose_last_steps_have_no_next_observation(run, tmp_path):
    table = pd.read_csv(demonstrate(tmp_path / "log.csv", best)).drop(columns="new_obs")
    algo = run("MARWIL", input_=table, lr=0.03)
    train(algo, 10)
    assert score(algo) > 0.9


def test_a_minari_dataset_makes_its_env_again(run, tmp_path):
    algo = run("PPO", env="CartPole-v1", env_config={"max_episode_steps": 7})
    algo.record(tmp_path / "poles", 1)
    env = minari.MinariDataset(tmp_path / "poles/data").recover_environment()
    assert (env.spec.id, env.spec.max_episode_steps) == ("CartPole-v1", 7)
